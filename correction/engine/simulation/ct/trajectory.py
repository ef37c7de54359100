"""The head's motion during one rotation of the gantry, for a batch of slabs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

# Rotations are expressed as the arc length at this radius, so that all six pose parameters are in millimetres.
ROTATION_RADIUS_MM = 80.0
NOMINAL_SOURCE_MM = 595.0


@dataclass(frozen=True)
class Trajectory:
    """knots: (slabs, knot count, 6) poses, evenly spaced in time: translation along, then rotation about, the x
    (left), y (posterior) and z (superior) axes through the slab's centre. A natural cubic spline interpolates them.

    start_angle: (slabs,) the central ray's heading at time 0, in radians.
    fan: (slabs,) NOMINAL_SOURCE_MM divided by the source distance. Negating it equals adding π to start_angle.
    The opposite direction of rotation is the same trajectory reversed in time.
    """

    knots: Tensor
    start_angle: Tensor
    fan: Tensor

    def __len__(self) -> int:
        return len(self.knots)

    def __getitem__(self, index: Tensor | slice) -> "Trajectory":
        return Trajectory(self.knots[index], self.start_angle[index], self.fan[index])

    @staticmethod
    def concatenate(parts: Sequence["Trajectory"]) -> "Trajectory":
        return Trajectory(
            *(torch.cat([getattr(part, name) for part in parts]) for name in ("knots", "start_angle", "fan"))
        )

    def select(self, condition: Tensor, other: "Trajectory") -> "Trajectory":
        """Return this trajectory for the slabs where `condition` is true, and `other` where it is false."""
        return Trajectory(
            self.knots.where(condition[:, None, None], other.knots),
            self.start_angle.where(condition, other.start_angle),
            self.fan.where(condition, other.fan),
        )

    def move_seam(self, radians: float) -> "Trajectory":
        """Return a rotation that starts `radians` later, with the same pose at each heading."""
        times = torch.linspace(0, 1, self.knots.shape[1], device=self.knots.device) + radians / (2 * np.pi)
        return Trajectory(evaluate_spline_basis(times, len(times)) @ self.knots, self.start_angle + radians, self.fan)

    def compute_amplitudes_mm(self) -> Tensor:
        """Return (slabs, 2), the knots' root-mean-square distance from their mean: in-plane, and through-plane."""
        variances = self.knots.var(1)
        return torch.stack([variances[:, [0, 1, 5]].sum(1), variances[:, 2:5].sum(1)], dim=1).sqrt()

    def sample_poses(self, count: int) -> Tensor:
        """Return (slabs, count, 6) poses from the start of the rotation to its end."""
        times = torch.linspace(0, 1, count, device=self.knots.device)
        return evaluate_spline_basis(times, self.knots.shape[1]) @ self.knots


@cache
def _get_spline_coefficients(knot_count: int, device: torch.device) -> Tensor:
    spline = CubicSpline(np.linspace(0, 1, knot_count), np.eye(knot_count), bc_type="natural")
    return torch.tensor(spline.c, dtype=torch.float32, device=device)


def evaluate_spline_basis(times: Tensor, knot_count: int) -> Tensor:
    """Return (*times.shape, knot_count) weights of the knots at `times`, in rotations."""
    segment_index = (times * (knot_count - 1)).floor().clamp(0, knot_count - 2)
    offset = (times - segment_index / (knot_count - 1))[..., None]
    cubic, quadratic, linear, constant = _get_spline_coefficients(knot_count, times.device)[:, segment_index.long()]
    return ((cubic * offset + quadratic) * offset + linear) * offset + constant
