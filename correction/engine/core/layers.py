"""Layers shared by both bundled models. Changing them changes the output of stored weights."""

from torch import Tensor, nn


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = init_near_zero_(nn.Conv2d(width, width, 3, padding=1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)


def init_near_zero_(layer: nn.Conv2d) -> nn.Conv2d:
    """Scale the parameters of `layer` by 0.1 in place, so that a network without normalisation trains stably."""
    for parameter in layer.parameters():
        parameter.data *= 0.1
    return layer
