"""The conjugate-gradient solver that the CT and MRI reconstructions share."""

from collections.abc import Callable

import torch
from torch import Tensor

LinearOperator = Callable[[Tensor], Tensor]


def solve_conjugate_gradients(
    apply_preconditioner: LinearOperator, apply_remainder: LinearOperator, right_hand_side: Tensor, iteration_count: int
) -> Tensor:
    """Solve (M⁻¹ + D) x = `right_hand_side` for each entry along axis 0, given products with M and with D.

    M is the preconditioner and D the remainder of the matrix. M is never inverted, so it can be a prior's covariance.
    """
    residual = whitened_direction = right_hand_side  # `whitened_direction` is M⁻¹ times `direction`.
    direction = apply_preconditioner(residual)
    residual_norm, solution = _compute_inner_product(residual, direction), torch.zeros_like(direction)
    for _ in range(iteration_count):
        product = apply_remainder(direction) + whitened_direction
        step_size = residual_norm / _compute_inner_product(direction, product).clamp(min=1e-9)
        solution.addcmul_(step_size, direction)
        residual = residual - step_size * product
        preconditioned_residual = apply_preconditioner(residual)
        previous_norm, residual_norm = residual_norm, _compute_inner_product(residual, preconditioned_residual)
        momentum = residual_norm / previous_norm.clamp(min=1e-9)
        direction = preconditioned_residual.addcmul_(momentum, direction)
        whitened_direction = residual.addcmul(momentum, whitened_direction)
    return solution


def _compute_inner_product(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(tuple(range(1, x.ndim)), keepdim=True)
