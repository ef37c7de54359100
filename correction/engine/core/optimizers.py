"""The Muon optimizer for convolutions. On these models it reaches a given loss in far fewer steps than Adam."""

from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM, WEIGHT_DECAY = 0.95, 0.03
ADAM_BETAS = (0.9, 0.99)
# The quintic Newton-Schulz iteration of Jordan et al. (2024).
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5


class ConvolutionMuon(torch.optim.Optimizer):
    """Muon for channels-last kernels and matrices. Torch's takes only matrices, in bfloat16: slow on many CPUs."""

    def __init__(self, kernels: list[nn.Parameter], lr: float) -> None:
        super().__init__(kernels, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        learning_rate = self.param_groups[0]["lr"]
        for kernel in self.param_groups[0]["params"]:
            if kernel.grad is None:
                continue
            gradient, state = kernel.grad.movedim(1, -1).flatten(1), self.state[kernel]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(gradient)
            update = _orthogonalize_matrix(
                gradient.lerp(state["momentum_buffer"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            )
            # Match the magnitude of Adam's updates, so that both optimizers can use one learning rate.
            step_size = learning_rate * 0.2 * max(update.shape) ** 0.5
            _flatten_kernel(kernel).mul_(1 - learning_rate * WEIGHT_DECAY).sub_(update, alpha=step_size)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = (matrix / matrix.norm().clamp(min=1e-7)).to(torch.bfloat16 if matrix.is_cuda else torch.float32)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def create_muon_and_adam(model: nn.Module, lr: float, *, include_linear: bool = False) -> list[torch.optim.Optimizer]:
    kernels: list[nn.Parameter] = []
    other_parameters: list[nn.Parameter] = []
    for name, parameter in model.named_parameters():
        is_kernel = parameter.ndim >= 4 or (include_linear and parameter.ndim == 2 and name.endswith(".weight"))
        is_hidden_kernel = is_kernel and min(parameter.shape[:2]) > 4 and "head." not in name
        (kernels if is_hidden_kernel else other_parameters).append(parameter)
    return [ConvolutionMuon(kernels, lr), torch.optim.Adam(other_parameters, lr / 2, ADAM_BETAS, fused=True)]


def _flatten_kernel(kernel: Tensor) -> Tensor:
    return kernel.movedim(1, -1).view(len(kernel), -1)
