"""Training examples for the physics preset: the solver's output on simulated scans, including failed motion fits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.align import align_slices
from correction.engine.core.shapes import SIZE
from correction.engine.ct.physics.detector_examples import sample_detector_examples
from correction.engine.ct.physics.networks import ODD_MOTION_FEATURE
from correction.engine.ct.physics.slabs import Slab
from correction.engine.simulation.ct.pairs import CtPair

CROP_SHAPE = (224, 192)
DETECTOR_EXAMPLES_PER_PAIR = 40
# The detector has false positives, so the networks are also trained to preserve a motion-free slab.
FALSE_POSITIVE_FRACTION = 0.1
FIRST_STAGE_BATCH_FRACTION = 0.25


@dataclass(frozen=True)
class Example:
    """A pair with its network-independent preprocessing. aligned: the input scan after `align_slices`."""

    pair: CtPair
    slabs: list[Slab]
    aligned: Tensor
    detector_examples: tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Rollout:
    """Examples, concatenated along z, with the refiner's inputs at every iteration of their reconstruction.

    volumes: scan, aligned, target, lesion_hu and lesions, each (slices, 256, 256).
    neighbours: (moved slices, neighbours) indices into them.
    solutions: (iterations, slices, 256, 256). estimates, motions: (iterations, moved slices, ...).
    """

    volumes: dict[str, Tensor]
    is_moved: Tensor
    neighbours: Tensor
    solutions: Tensor
    estimates: Tensor
    motions: Tensor
    detector_examples: list[Tensor]


def prepare_example(pair: CtPair, rng: np.random.Generator) -> Example:
    z_positions_mm, is_flagged = np.arange(len(pair.is_moved)) * pair.slice_spacing_mm, pair.is_moved.clone()
    slabs = []
    for indices in np.split(np.arange(len(z_positions_mm)), np.flatnonzero(np.diff(pair.slab_labels)) + 1):
        if pair.is_moved[indices[0]] or rng.random() < FALSE_POSITIVE_FRACTION:
            slabs.append(Slab.from_heights(indices, z_positions_mm, 1))
            is_flagged[indices] = True
    aligned_hu = align_slices(pair.motion_corrupted.float(), is_flagged).half()
    return Example(pair, slabs, aligned_hu, sample_detector_examples(pair, DETECTOR_EXAMPLES_PER_PAIR, rng))


def sample_batch(pool: Sequence[Rollout], batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
    first_stage_size = max(1, round(batch_size * FIRST_STAGE_BATCH_FRACTION))
    batch: dict[str, Tensor] = {}
    for sample_part, count in (
        (_sample_refiner_batch, batch_size),
        (_sample_first_stage_batch, first_stage_size),
        (_sample_detector_batch, batch_size + 1),
    ):
        counts = np.bincount(rng.integers(len(pool), size=count), minlength=len(pool))
        parts = [sample_part(rollout, int(count), rng) for rollout, count in zip(pool, counts, strict=True) if count]
        batch |= {name: torch.cat([part[name] for part in parts]).float() for name in parts[0]}
    return batch


class _Augmentation:
    """A random crop and mirroring."""

    def __init__(self, rng: np.random.Generator) -> None:
        starts = [int(np.clip(rng.normal(0.5, 0.3), 0, 1) * (SIZE - side)) for side in CROP_SHAPE]
        self.rows, self.columns = (slice(start, start + side) for start, side in zip(starts, CROP_SHAPE, strict=True))
        self.flipped_axes = [axis for axis in (-2, -1) if rng.random() < 0.5]

    def gather_crops(self, images: Tensor, *indices: Tensor) -> Tensor:
        return images[..., self.rows, self.columns][indices].flip(self.flipped_axes)


def _sample_indices(upper_bound: int, count: int, device: torch.device, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.integers(upper_bound, size=count)).to(device, non_blocking=True)


def _sample_slices(rollout: Rollout, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Return random rows of `rollout.neighbours`, their centre slices, and their neighbours in a random direction."""
    rows = _sample_indices(len(rollout.neighbours), count, rollout.neighbours.device, rng)
    neighbours = rollout.neighbours[rows].flip([1] if rng.random() < 0.5 else [])
    return rows, neighbours[:, neighbours.shape[1] // 2], neighbours


def _sample_refiner_batch(rollout: Rollout, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
    rows, centre_indices, neighbours = _sample_slices(rollout, count, rng)
    iterations, augmentation = _sample_indices(len(rollout.solutions), count, rows.device, rng), _Augmentation(rng)
    motion = rollout.motions[iterations, rows]
    motion[:, ODD_MOTION_FEATURE] *= (-1) ** len(augmentation.flipped_axes)
    return {
        "solution": augmentation.gather_crops(rollout.solutions, iterations[:, None], neighbours),
        "is_moved": rollout.is_moved[neighbours],
        "estimate": augmentation.gather_crops(rollout.estimates, iterations, rows),
        "motion": motion,
        **{
            name: augmentation.gather_crops(rollout.volumes[name], centre_indices)
            for name in ("scan", "target", "lesion_hu", "lesions")
        },
    }


def _sample_first_stage_batch(rollout: Rollout, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
    _, centre_indices, neighbours = _sample_slices(rollout, count, rng)
    augmentation = _Augmentation(rng)
    return {
        "first_aligned": augmentation.gather_crops(rollout.volumes["aligned"], neighbours),
        "first_is_moved": rollout.is_moved[neighbours],
        "first_target": augmentation.gather_crops(rollout.volumes["target"], centre_indices),
    }


def _sample_detector_batch(rollout: Rollout, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
    stacks, labels = rollout.detector_examples
    rows = _sample_indices(len(stacks), count, stacks.device, rng)
    flipped_stacks = stacks[rows].flip(_Augmentation(rng).flipped_axes)
    return {"detector_stacks": flipped_stacks, "detector_labels": labels[rows]}
