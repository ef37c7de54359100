"""CT training pairs with random anatomy and scanner parameters, without and with simulated motion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from correction.engine.core.shapes import blur_slices, compute_soft_mask, sample_scanner_noise, sample_smooth_noise
from correction.engine.simulation.ct.acquisition import simulate_acquisition
from correction.engine.simulation.ct.anatomy.brain import FINDINGS
from correction.engine.simulation.ct.anatomy.heads import HeadTemplate, generate_head
from correction.engine.simulation.ct.anatomy.lesions import sample_lesions
from correction.engine.simulation.ct.anatomy.objects import add_head_holder
from correction.engine.simulation.ct.motion import SLAB_MM, GantryRotation, sample_motion
from correction.engine.simulation.ct.trajectory import NOMINAL_SOURCE_MM
from imaging.modalities import AIR_HU
from imaging.volume import Volume

GENERATED_HEAD_PROBABILITY = 0.12
GENERATED_BRAIN_PROBABILITY = 0.65
THICK_SLICE_MM = 3.5
MIN_SOURCE_MM, MAX_SOURCE_MM = 280, 800


@dataclass(frozen=True)
class CtPair:
    """motion_free, motion_corrupted: (slices, 256, 256) float16 HU at 1 mm. is_moved: the slices that differ.

    lesion_hu, lesion_weights: the output of `sample_lesions` for the lesions inserted before acquisition.
    slab_labels: the gantry rotation index of each slice.
    """

    motion_free: Tensor
    motion_corrupted: Tensor
    is_moved: Tensor
    lesion_hu: Tensor
    lesion_weights: Tensor
    slice_spacing_mm: float
    slab_labels: np.ndarray

    def to_volumes(self) -> tuple[Volume, Volume]:
        """Return the motion-free and motion-corrupted scans as int16 volumes."""
        return build_volume(self.motion_free, self.slice_spacing_mm), build_volume(
            self.motion_corrupted, self.slice_spacing_mm
        )


def build_volume(hu: Tensor, slice_spacing_mm: float) -> Volume:
    voxels = hu.float().clamp(min=AIR_HU).round().short().numpy()
    return Volume(voxels, np.diag([1, 1, slice_spacing_mm, 1.0]), "CT")


def sample_pair(heads: Sequence[HeadTemplate], seed: Sequence[int], length_mm: float) -> CtPair:
    """Sample a pair, deterministically in `heads` and `seed`. If `heads` is empty, the anatomy is synthetic."""
    rng = np.random.default_rng(seed)
    slice_spacing_mm = float(rng.choice([2.5, 5, rng.uniform(1.7, 6)], p=[0.6, 0.2, 0.2]))
    slice_count = max(4, round(length_mm / max(slice_spacing_mm, 2.5)))
    # A thick slice is the mean of two layers, which simulates the partial volume effect at bone.
    layer_count = 2 if slice_spacing_mm > THICK_SLICE_MM else 1
    layer_mm = slice_spacing_mm / layer_count
    centre_mm = rng.uniform(-25, 30) if rng.random() < 0.85 else rng.uniform(-80, -25)
    layers_mm = (np.arange(slice_count * layer_count) - (slice_count * layer_count - 1) / 2) * layer_mm + centre_mm
    head = _sample_head(heads, layers_mm, rng)
    lesion_hu, lesion_weights = sample_lesions(head, layer_mm, rng.uniform(0, 90), rng, before_acquisition=True)
    head += lesion_hu + sample_scanner_noise(rng, head.shape, rng.uniform(0.3, 3.5))
    holder = add_head_holder(head, layer_mm, rng) - head if rng.random() < 0.65 else torch.zeros_like(head)
    fixed_holder = holder if rng.random() < 0.5 else torch.zeros_like(holder)

    slab_slice_count = max(1, round((SLAB_MM if rng.random() < 0.75 else rng.uniform(5, 20)) / slice_spacing_mm))
    motion = sample_motion(
        layers_mm, rng, moving_fraction=rng.uniform(0.35, 0.75), slab_mm=slab_slice_count * slice_spacing_mm
    )
    # Align slab boundaries with slice boundaries, so that both layers of a slice are in one slab.
    offset_mm = motion.offset_mm // slice_spacing_mm * slice_spacing_mm + layer_mm / 2
    motion = replace(motion, offset_mm=offset_mm, rotations=[_augment_rotation(item, rng) for item in motion.rotations])
    if not motion.compute_moved_mask(layers_mm).any():
        motion = replace(motion, rotations=[replace(motion.rotations[0], slab=0)])
    acquired_hu = fixed_holder + simulate_acquisition(
        head + holder - fixed_holder,
        1.0,
        layers_mm,
        motion,
        kernel_pixels=rng.uniform(0.4, 0.75) if rng.random() < 0.6 else rng.uniform(0, 0.8),
        source_mm=1 / rng.uniform(1 / MAX_SOURCE_MM, 1 / MIN_SOURCE_MM) if rng.random() < 0.6 else NOMINAL_SOURCE_MM,
    )
    motion_free, acquired_hu, lesion_hu, lesion_weights = (
        layers.unflatten(0, (slice_count, -1)).mean(1)
        for layers in (head + holder, acquired_hu, lesion_hu, lesion_weights)
    )
    is_moved = torch.from_numpy(motion.compute_moved_mask(layers_mm)[::layer_count].copy())
    # Scanner noise is independent of head motion, and has the same level in motion-free and corrupted slabs.
    noise = sample_scanner_noise(rng, motion_free.shape, rng.uniform(0, 3.5))
    if rng.random() < 0.5:
        motion_free += noise * ~is_moved[:, None, None]
    motion_corrupted = torch.where(is_moved[:, None, None], acquired_hu + noise, motion_free)
    motion_free, motion_corrupted = (item.clamp_(min=AIR_HU).half() for item in (motion_free, motion_corrupted))
    labels = motion.label_slabs(layers_mm)[::layer_count]
    return CtPair(
        motion_free, motion_corrupted, is_moved, lesion_hu.half(), lesion_weights.half(), slice_spacing_mm, labels
    )


def _sample_head(heads: Sequence[HeadTemplate], layers_mm: np.ndarray, rng: np.random.Generator) -> Tensor:
    findings = [name for name in FINDINGS if rng.random() < 0.12]
    if not heads or rng.random() < GENERATED_HEAD_PROBABILITY:
        # A synthetic head has no neck, so limit how far inferior the slices are centred.
        head = generate_head(layers_mm - min(0, layers_mm.mean() + 10), findings, rng)
    else:
        head = heads[int(rng.integers(len(heads)))].sample_variant(
            layers_mm, findings, rng.random() < GENERATED_BRAIN_PROBABILITY, rng
        )
    # Few real brains are available. Random texture forces the network to take detail from its input.
    texture = sample_smooth_noise(rng, head.shape, float(layers_mm[1] - layers_mm[0]), rng.uniform(2.5, 7))
    head += texture * rng.uniform(0, 2.2) * compute_soft_mask((head - 35).abs() - 50, 30)
    return blur_slices(head, rng.uniform(0.3, 0.6)) if rng.random() < 0.3 else head


def _augment_rotation(rotation: GantryRotation, rng: np.random.Generator) -> GantryRotation:
    """Randomly attenuate, jitter and offset the poses of `rotation`, and reverse the gantry direction."""
    poses = CubicSpline(np.linspace(0, 1, len(rotation.poses)), rotation.poses, bc_type="natural")(np.linspace(0, 1, 9))
    poses[:, 2:5] *= rng.uniform(0.25, 1)
    if rng.random() < 0.25:
        poses *= rng.uniform(0.2, 0.7)
    if rng.random() < 0.4:
        poses[1:] += rng.normal(size=(8, 6)) * poses.std(axis=0) * rng.uniform(0, 0.25)
    if rng.random() < 0.1:
        poses += rng.normal(size=6) * [1.5, 1.5, 0.3, 0.3, 0.3, 1]
    return replace(rotation, poses=poses[:: rng.choice([-1, 1])].tolist())
