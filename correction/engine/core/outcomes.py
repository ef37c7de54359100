"""Per-slab results of a correction. This module must not import torch, because the web process displays them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np


class SlabStatus(StrEnum):
    CORRECTED = "corrected"
    STILL = "still"
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class SlabOutcome:
    """first_slice, last_slice: inclusive indices, from the lowest slice for CT, and as stored for MRI.

    misfit_ratio: the misfit with the fitted motion divided by the misfit without motion; None if none was fitted.
    poses: for a corrected slab, evenly spaced over the rotation: mm along, then degrees about, the left, posterior
    and superior axes. An MRI slab is one slice, with its distinct poses in the readout, phase and slice axes.
    """

    first_slice: int
    last_slice: int
    status: SlabStatus
    misfit_ratio: float | None = None
    poses: list[list[float]] = field(default_factory=list)

    def format_slices(self) -> str:
        """Return the slice range with 1-based numbers, as a viewer displays them."""
        first_number, last_number = self.first_slice + 1, self.last_slice + 1
        return str(first_number) if first_number == last_number else f"{first_number}–{last_number}"

    def compute_motion_range(self) -> tuple[float, float]:
        """Return the largest translation (mm) and rotation (degrees) between any two of `poses`."""
        poses = np.array(self.poses).reshape(-1, 2, 3)
        shift_mm, rotation_degrees = np.linalg.norm(poses[:, None] - poses, axis=-1).max((0, 1), initial=0).tolist()
        return shift_mm, rotation_degrees

    def format_status(self) -> str:
        if self.status == SlabStatus.CORRECTED:
            return "corrected for motion of {:.1f} mm and {:.1f}°".format(*self.compute_motion_range())
        if self.status == SlabStatus.UNEXPLAINED:
            return "looks moved, but no rigid motion explains it; copied unchanged"
        return "still; copied unchanged"


def merge_still_slabs(slabs: Sequence[SlabOutcome]) -> list[SlabOutcome]:
    """Merge consecutive STILL slabs, because the boundaries between them cannot be detected in the scan."""
    merged_slabs: list[SlabOutcome] = []
    for slab in slabs:
        if merged_slabs and merged_slabs[-1].status == slab.status == SlabStatus.STILL:
            merged_slabs[-1] = replace(merged_slabs[-1], last_slice=slab.last_slice, misfit_ratio=None)
        else:
            merged_slabs.append(slab)
    return merged_slabs
