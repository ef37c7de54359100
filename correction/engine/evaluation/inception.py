"""The feature extractor of Inception v3 (Szegedy et al. 2016), as a function of its published weights.

timm and torchvision have this network, but both need a torchvision that is compiled for the installed torch.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

INPUT_SIZE = 299
BATCH_NORM_EPSILON = 1e-3


class InceptionFeatures:
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = weights

    def __call__(self, images: Tensor) -> Tensor:
        """Return the (count, 2048) pooled features of (count, 3, 299, 299) `images` with values from -1 to 1."""
        x = self._convolve(images, "Conv2d_1a_3x3", stride=2)
        x = self._convolve(self._convolve(x, "Conv2d_2a_3x3", is_padded=False), "Conv2d_2b_3x3")
        x = self._convolve(F.max_pool2d(x, 3, 2), "Conv2d_3b_1x1")
        x = F.max_pool2d(self._convolve(x, "Conv2d_4a_3x3", is_padded=False), 3, 2)
        for block in ("5b", "5c", "5d"):
            x = self._apply_block(x, block, ["5x5", "3x3dbl"])
        x = self._apply_reduction(x, "6a", ["3x3", "3x3dbl"])
        for block in ("6b", "6c", "6d", "6e"):
            x = self._apply_block(x, block, ["7x7", "7x7dbl"])
        x = self._apply_reduction(x, "7a", ["3x3", "7x7x3"])
        for block in ("7b", "7c"):
            x = self._apply_block(x, block, ["3x3", "3x3dbl"])
        return x.mean((2, 3))

    def _apply_block(self, x: Tensor, block: str, branches: list[str]) -> Tensor:
        outputs = [self._apply_branch(x, f"Mixed_{block}.branch{branch}") for branch in ("1x1", *branches)]
        return torch.cat([*outputs, self._convolve(F.avg_pool2d(x, 3, 1, 1), f"Mixed_{block}.branch_pool")], dim=1)

    def _apply_reduction(self, x: Tensor, block: str, branches: list[str]) -> Tensor:
        outputs = [self._apply_branch(x, f"Mixed_{block}.branch{branch}", last_stride=2) for branch in branches]
        return torch.cat([*outputs, F.max_pool2d(x, 3, 2)], dim=1)

    def _apply_branch(self, x: Tensor, prefix: str, last_stride: int = 1) -> Tensor:
        """Apply the layers PREFIX, or PREFIX_1, PREFIX_2 and so on. A last pair PREFIX_Na, PREFIX_Nb is parallel."""
        layers = sorted(
            key.removesuffix(".conv.weight")
            for key in self.weights
            if key.endswith(".conv.weight") and key.startswith((f"{prefix}.", f"{prefix}_"))
        )
        last_layers = layers[-2:] if layers[-1].endswith("b") else layers[-1:]
        for layer in layers[: -len(last_layers)]:
            x = self._convolve(x, layer)
        return torch.cat([self._convolve(x, layer, stride=last_stride) for layer in last_layers], dim=1)

    def _convolve(self, x: Tensor, layer: str, *, stride: int = 1, is_padded: bool = True) -> Tensor:
        """Apply a convolution, batch normalisation and ReLU. A strided convolution is never padded."""
        padding = "same" if is_padded and stride == 1 else "valid"
        x = F.conv2d(x, self.weights[f"{layer}.conv.weight"], stride=stride, padding=padding)
        mean, variance, scale, bias = (
            self.weights[f"{layer}.bn.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
        )
        return F.batch_norm(x, mean, variance, scale, bias, eps=BATCH_NORM_EPSILON).relu_()
