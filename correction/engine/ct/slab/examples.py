"""Training examples for SlabModel: pairs aligned as in inference, with lesions added to both input and target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.align import align_slices
from correction.engine.core.shapes import SIZE, sample_scanner_noise
from correction.engine.ct.slab import detector
from correction.engine.ct.slab.networks import NEIGHBOUR_OFFSETS
from correction.engine.simulation.ct.anatomy.lesions import sample_lesions
from correction.engine.simulation.ct.pairs import CtPair
from imaging.modalities import AIR_HU

CROP_SHAPE = (208, 176)
LESIONS_PER_LITRE = 170
# Motion can make an acquired lesion unrecoverable. Full weight would train the network to hallucinate bleeds.
ACQUIRED_LESION_WEIGHT = 0.5
# The detector has false positives, so the restorer is also trained to preserve a motion-free slice.
MOTION_FREE_PROBABILITY = 0.05


@dataclass(frozen=True)
class Example:
    """Images are float16 (slices, 256, 256). lesion_hu: the added lesions. lesion_weights: their loss weights."""

    pair: CtPair
    aligned: Tensor
    target: Tensor
    lesion_hu: Tensor
    lesion_weights: Tensor
    phantoms: Tensor


def prepare_example(pair: CtPair, rng: np.random.Generator) -> Example:
    motion_free, aligned_hu = pair.motion_free.float(), align_slices(pair.motion_corrupted.float(), pair.is_moved)
    # Add the same lesions and noise to input and target, so that the network learns to preserve them.
    lesion_hu, lesion_weights = sample_lesions(
        motion_free, pair.slice_spacing_mm, LESIONS_PER_LITRE * rng.uniform(0.3, 1.7), rng, before_acquisition=False
    )
    shared_hu = lesion_hu + sample_scanner_noise(rng, motion_free.shape, rng.uniform(0, 2.5))
    aligned_hu, target = ((stack + shared_hu).clamp_(min=AIR_HU).half() for stack in (aligned_hu, motion_free))
    return Example(
        pair, aligned_hu, target, lesion_hu.half(), lesion_weights.half(), detector.sample_phantoms(rng.spawn(1)[0])
    )


def sample_batch(pool: Sequence[Example], batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
    crops = [_sample_crop(pool[index], rng) for index in rng.integers(len(pool), size=batch_size)]
    batch = {name: torch.stack([crop[name] for crop in crops]).float() for name in crops[0]}
    return batch | detector.sample_batch(
        [(example.pair, example.phantoms) for example in pool], max(2, batch_size * 3 // 4), rng.spawn(1)[0]
    )


def _sample_crop(example: Example, rng: np.random.Generator) -> dict[str, Tensor]:
    is_moved = example.pair.is_moved
    centre_index = (
        rng.integers(len(is_moved)) if rng.random() < MOTION_FREE_PROBABILITY else rng.choice(np.flatnonzero(is_moved))
    )
    indices = (centre_index + np.array(NEIGHBOUR_OFFSETS) * rng.choice([-1, 1])).clip(0, len(is_moved) - 1)
    starts = [int(np.clip(rng.normal(0.5, 0.25), 0, 1) * (SIZE - side)) for side in CROP_SHAPE]
    rows, columns = (slice(start, start + side) for start, side in zip(starts, CROP_SHAPE, strict=True))
    flipped_axes = [axis for axis in (1, 2) if rng.random() < 0.5]
    return {
        "stacks": example.aligned[:, rows, columns][indices].flip(flipped_axes),
        "moved": is_moved[indices] | (torch.from_numpy(indices) == centre_index),
        "target": example.target[centre_index, None, rows, columns].flip(flipped_axes),
        "lesion_hu": example.lesion_hu[:, rows, columns][indices].flip(flipped_axes),
        "lesions": example.lesion_weights[centre_index, None, rows, columns].flip(flipped_axes),
        "scanned_lesions": ACQUIRED_LESION_WEIGHT
        * example.pair.lesion_weights[centre_index, None, rows, columns].flip(flipped_axes),
    }
