"""The Gaussian prior on a trajectory's knots."""

import torch
from torch import Tensor

from correction.engine.simulation.ct.trajectory import evaluate_spline_basis

# Standard deviations in millimetres: of a pose, and of its first and second differences over an eighth of a rotation.
POSE_STD, VELOCITY_STD, ACCELERATION_STD = 20.0, 3.0, 1.5
# The scale factor of these standard deviations for each of the six pose parameters.
PARAMETER_SCALES = (1.0, 1.0, 0.4, 0.6, 0.6, 0.7)
INITIAL_POSE_STD = 0.5


def build_knot_precision(knots: Tensor) -> Tensor:
    """Return the precision matrix (..., parameters, parameters) of the flattened (..., knot count, 6) `knots`.

    A rotation usually starts in the pose of the previous slab. Either endpoint of the trajectory can be the start, so
    the endpoint nearer to zero has a heavy-tailed zero-mean prior. That term is reweighted from `knots`.
    """
    basis = evaluate_spline_basis(torch.linspace(0, 1, 9, device=knots.device), knots.shape[-2])
    rows = torch.cat([basis / POSE_STD, basis.diff(dim=0) / VELOCITY_STD, basis.diff(n=2, dim=0) / ACCELERATION_STD])
    smoothness_precision = torch.kron(rows.T @ rows, (knots.new_tensor(PARAMETER_SCALES) ** -2).diag())
    endpoint_slice = slice(None, None, knots.shape[-2] - 1)
    squared_distances = knots[..., endpoint_slice, :].square().sum(-1, keepdim=True)
    endpoint_precision = torch.zeros_like(knots)
    endpoint_precision[..., endpoint_slice, :] = (-squared_distances).softmax(-2) / (
        INITIAL_POSE_STD**2 + squared_distances / 12
    )
    return smoothness_precision + torch.diag_embed(endpoint_precision.flatten(-2))


def compute_knot_penalty(knots: Tensor) -> Tensor:
    knot_vector = knots.flatten(-2)[..., None]
    return (knot_vector.mT @ build_knot_precision(knots) @ knot_vector)[..., 0, 0]
