"""Partition of slices into gantry rotations (slabs), and the indices of each slab's context slices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

CONTEXT = 3
# The solver processes a slab in blocks of at most this many slices, which bounds its memory use.
BLOCK_SLICE_COUNT = 4
DEFAULT_SLAB_MM = 10.0
MIN_SLAB_MM, MAX_SLAB_MM = 5.0, 40.0
# Log odds against a slab height that differs from DEFAULT_SLAB_MM by a factor of e.
HEIGHT_PENALTY = 10.0
MAX_LOGIT = 6.0
# From a logistic regression on simulated scans of the training heads.
BOUNDARY_LOGIT_SLOPE, BOUNDARY_LOGIT_OFFSET = 10.0, -0.6


@dataclass(frozen=True)
class Slab:
    """indices: its consecutive slices. bounds: the first and last slice of its scan.

    stride: the index step between neighbouring slices. slice_spacing_mm: the distance between them.
    """

    indices: np.ndarray
    bounds: tuple[int, int]
    stride: int
    slice_spacing_mm: float

    @classmethod
    def from_heights(cls, indices: np.ndarray, z_positions_mm: np.ndarray, stride: int) -> "Slab":
        spacings = np.gradient(z_positions_mm)[indices] if len(z_positions_mm) > 1 else np.array([DEFAULT_SLAB_MM])
        return cls(indices, (0, len(z_positions_mm) - 1), stride, float(spacings.mean()) * stride)

    def shift(self, offset: int) -> "Slab":
        """Return this slab in a concatenation of scans, in which its scan starts at `offset`."""
        return Slab(
            self.indices + offset,
            (self.bounds[0] + offset, self.bounds[1] + offset),
            self.stride,
            self.slice_spacing_mm,
        )

    def get_neighbours(self) -> np.ndarray:
        """Return (slices, 2·CONTEXT + 1) indices, clipped to `bounds`."""
        return (self.indices[:, None] + self.stride * np.arange(-CONTEXT, CONTEXT + 1)).clip(*self.bounds)

    def split_into_blocks(self) -> list[np.ndarray]:
        """Return sequences of slice indices `stride` apart, which together cover the slab."""
        runs = [self.indices[start :: self.stride] for start in range(min(self.stride, len(self.indices)))]
        return [block for run in runs for block in np.array_split(run, math.ceil(len(run) / BLOCK_SLICE_COUNT))]


def average_slabs(volume: Tensor, slabs: Sequence[Slab]) -> Tensor:
    """Return (slabs, 2·CONTEXT + 1, rows, columns): each slab's mean slice at every neighbour offset."""
    return torch.stack([volume[torch.from_numpy(slab.get_neighbours())].mean(0) for slab in slabs])


def score_boundaries(slices: Tensor, stride: int) -> np.ndarray:
    """Return per-slice logits that the slice `stride` below is in another rotation, conditional on motion in either.

    Slices of one rotation share their pose and streaks, so they differ less than slices across a slab boundary.
    """
    if len(slices) <= 2 * stride:
        return np.zeros(len(slices))
    log_differences = (slices[stride:] - slices[:-stride]).abs().mean((1, 2)).add(1e-3).log().cpu().numpy()
    padded_differences = np.pad(log_differences, stride, mode="reflect")
    excess_differences = log_differences - (padded_differences[2 * stride :] + padded_differences[: -2 * stride]) / 2
    return np.pad(BOUNDARY_LOGIT_SLOPE * excess_differences + BOUNDARY_LOGIT_OFFSET, (stride, 0))


def partition_into_rotations(
    z_positions_mm: np.ndarray, stride: int, motion_logits: np.ndarray, boundary_logits: np.ndarray
) -> list[np.ndarray]:
    """Return the slice indices of every rotation, for the slab height and phase that best fit the logits.

    motion_logits: the per-slice logits that the slice was acquired during motion.
    boundary_logits: from `score_boundaries`.
    """
    if len(z_positions_mm) == 1:
        return [np.arange(1)]
    slice_spacing_mm = float(np.median(np.diff(z_positions_mm)))
    motion_logits, boundary_logits = (logits.clip(-MAX_LOGIT, MAX_LOGIT) for logits in (motion_logits, boundary_logits))
    motion_probabilities = 1 / (1 + np.exp(-motion_logits))
    boundary_scores = (
        np.maximum(motion_probabilities[stride:], motion_probabilities[:-stride]) * boundary_logits[stride:]
    )
    # Scanners acquire an integer number of slices per rotation; in a resampled scan it may be fractional.
    slice_counts = np.arange(
        max(1, round(MIN_SLAB_MM / slice_spacing_mm)), max(1, round(MAX_SLAB_MM / slice_spacing_mm)) + 1
    )
    best_score, best_labels = -np.inf, np.zeros(len(z_positions_mm), int)
    for height_mm in {DEFAULT_SLAB_MM, *(slice_counts * slice_spacing_mm).tolist()}:
        for offset_mm in np.arange(slice_spacing_mm / 8, height_mm, slice_spacing_mm / 4):
            labels = np.unique((z_positions_mm - z_positions_mm[0] + offset_mm) // height_mm, return_inverse=True)[1]
            score = boundary_scores @ (labels[stride:] != labels[:-stride])
            score += np.bincount(labels, motion_logits).clip(min=0).sum()
            score = score / stride - HEIGHT_PENALTY * abs(math.log(height_mm / DEFAULT_SLAB_MM))
            if score > best_score:
                best_score, best_labels = score, labels
    return np.split(np.arange(len(z_positions_mm)), np.flatnonzero(np.diff(best_labels)) + 1)
