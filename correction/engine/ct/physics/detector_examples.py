"""Training examples for the physics preset's motion detector."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.shapes import SIZE, blur_slices
from correction.engine.ct.slab.detector import NEIGHBOUR_OFFSETS, augment_scanner_effects, sample_phantoms
from correction.engine.simulation.ct.pairs import CtPair
from imaging.modalities import AIR_HU

PHANTOM_FRACTION, MOTION_FREE_FRACTION = 0.06, 0.2


def sample_detector_examples(pair: CtPair, example_count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return `example_count` slice stacks and their motion labels, the arguments of `Detector.compute_loss`."""
    phantoms = sample_phantoms(rng)
    stacks, labels = zip(*(_sample_example(pair, phantoms, rng) for _ in range(example_count)), strict=True)
    downsampled_stacks = [
        augment_scanner_effects(F.avg_pool2d(_augment_resolution(stack, rng), 2), rng) for stack in stacks
    ]
    return torch.stack(downsampled_stacks).half(), torch.tensor(labels, dtype=torch.float32)


def _sample_example(pair: CtPair, phantoms: Tensor, rng: np.random.Generator) -> tuple[Tensor, bool]:
    random_value = rng.random()
    if random_value < PHANTOM_FRACTION:
        # Phantoms change abruptly between modules, and must be labelled motion-free.
        modules = rng.integers(len(phantoms), size=2)
        return phantoms[np.where(np.array(NEIGHBOUR_OFFSETS) > rng.integers(-3, 3), *modules)], False
    # Simulate reversed slice order, doubled slice spacing and single-slice scans (stride 0).
    centre_index, stride = (
        rng.integers(len(pair.is_moved)),
        rng.choice([0, 1, 2], p=[0.03, 0.87, 0.1]) * rng.choice([-1, 1]),
    )
    indices = (centre_index + np.array(NEIGHBOUR_OFFSETS) * stride).clip(0, len(pair.is_moved) - 1)
    if random_value < PHANTOM_FRACTION + MOTION_FREE_FRACTION:
        return pair.motion_free[indices], False
    return pair.motion_corrupted[indices], bool(pair.is_moved[centre_index])


def _augment_resolution(stack: Tensor, rng: np.random.Generator) -> Tensor:
    """Simulate coarse pixels, soft kernels and other head sizes, which must not be detected as motion."""
    density = stack.float().clamp(min=AIR_HU)[None] - AIR_HU
    if rng.random() < 0.2:
        side_length = 2 * round(SIZE * np.exp(rng.uniform(-0.5, 0.55)) / 2)
        density = F.pad(F.interpolate(density, side_length, mode="bilinear"), ((SIZE - side_length) // 2,) * 4)
    if rng.random() < 0.25:
        downsampled_density = F.interpolate(
            density, round(SIZE / rng.uniform(1.1, 2.2)), mode="bilinear", antialias=True
        )
        density = F.interpolate(F.interpolate(downsampled_density, 2 * SIZE), SIZE, mode="area")
    elif rng.random() < 0.2:
        density = blur_slices(density, rng.uniform(0.4, 1.1))
    return density[0] + AIR_HU
