"""Nonlinear intensity scales that preserve a few HU of brain contrast alongside 1000 HU of bone contrast."""

import torch
from torch import Tensor

BRAIN_HU = 35.0
BONE_HU = 150
KNEE_HU = 50.0
# (HU, level) knots that approximate a head scan's cumulative histogram. 0 to 80 HU maps to a fifth of the range.
EQUALISATION = ((-1000, -900, -150, 0, 80, 200, 1000, 2000), (-1, -0.7, -0.35, -0.15, 0.25, 0.4, 0.8, 1))


def compand_hu(hu: Tensor) -> Tensor:
    """Map `hu` linearly near BRAIN_HU and logarithmically far from it: air to about -3 and bone to about 3."""
    offset = (hu - BRAIN_HU) / KNEE_HU
    return offset.abs().log1p() * offset.sign()


def expand_to_hu(companded_values: Tensor) -> Tensor:
    return companded_values.abs().expm1() * companded_values.sign() * KNEE_HU + BRAIN_HU


def apply_soft_window(hu: Tensor) -> Tensor:
    """Map `hu` to (-1, 1) with a smoothly saturating brain window."""
    offset = (hu - BRAIN_HU) / KNEE_HU
    return offset * (1 + offset.square()).rsqrt()


def equalise_histogram(hu: Tensor) -> Tensor:
    """Map `hu` to [-1, 1] with the published model's histogram equalisation."""
    return _interpolate_linear(hu, *EQUALISATION)


def invert_equalisation(levels: Tensor) -> Tensor:
    return _interpolate_linear(levels, *EQUALISATION[::-1])


def _interpolate_linear(values: Tensor, knots: tuple[float, ...], knot_values: tuple[float, ...]) -> Tensor:
    x, y = values.new_tensor(knots), values.new_tensor(knot_values)
    values = values.clamp(knots[0], knots[-1]).contiguous()
    segment = torch.bucketize(values, x[1:-1])
    return y[segment] + (values - x[segment]) * (y.diff() / x.diff())[segment]


SOFT_TISSUE_WINDOW = (-20, 120)
