"""MRI training pairs: short stacks of slices, without and with simulated motion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.mr_stack import MIN_SIDE, MriStack
from correction.engine.core.similarity import compute_reference_intensity
from correction.engine.simulation.mri.acquisition import (
    apply_scanner_effects,
    apply_surface_coil_effects,
    sharpen_slices,
)
from correction.engine.simulation.mri.kspace import SliceSimulator
from correction.engine.simulation.mri.scenes import AbdomenGenerator
from correction.engine.simulation.mri.signal import sample_signal_model
from imaging.planes import THICK_SLICE_RATIO
from imaging.volume import Volume
from readerstudy.common.errors import InputError

SIZES = (160, 192, 256, 256, 320, 320)
SLICE_COUNT = 5
# A low limit reduces training time. A slice with no accepted attempt is a valid motion-free example.
MAX_MOTION_ATTEMPTS = 10
# In a 3D acquisition, one movement corrupts the same k-space lines in every slice.
SHARED_MOTION_PROBABILITY = 0.12
COMPLEX_SIGNAL_PROBABILITY = 0.5
CROP_PROBABILITY = 0.2


class SliceSampler:
    """Samples the slices of a motion-free scan that contain anatomy, in all three planes if it is near isotropic."""

    def __init__(self, volume: Volume) -> None:
        stack = MriStack(volume)
        self.voxels, self.reference_intensity = stack.voxels, stack.reference_intensity
        self.is_isotropic = (
            max(volume.spacing) < THICK_SLICE_RATIO * min(volume.spacing) and len(self.voxels) >= MIN_SIDE
        )
        is_foreground = self.voxels > 0.1 * self.reference_intensity
        self.slice_keys = []
        for axis in range(3 if self.is_isotropic else 1):
            areas = np.moveaxis(is_foreground, axis, 0).sum((1, 2))
            self.slice_keys += [(axis, index) for index in np.flatnonzero(areas > 0.35 * areas.max())]
        if not self.slice_keys:
            raise InputError("The scan is empty.")

    def sample_stack(self, rng: np.random.Generator) -> Tensor:
        """Return SLICE_COUNT slices around a random slice, with bright tissue near 1."""
        axis, index = self.slice_keys[rng.integers(len(self.slice_keys))]
        indices = index + (np.arange(SLICE_COUNT) - SLICE_COUNT // 2) * (rng.integers(1, 5) if self.is_isotropic else 1)
        slices = np.moveaxis(self.voxels, axis, 0)[indices.clip(0, self.voxels.shape[axis] - 1)]
        return torch.from_numpy(slices.astype(np.float32) / self.reference_intensity).clamp_(min=0)


@dataclass(frozen=True)
class MriPair:
    """Images are (slices, readout, phase), bright tissue near 1. is_line_corrupted: (slices, phase), in FFT order."""

    motion_free: Tensor
    motion_corrupted: Tensor
    is_line_corrupted: Tensor

    def to_volumes(self) -> tuple[Volume, Volume]:
        return Volume(self.motion_free.numpy(), np.eye(4), "MR"), Volume(self.motion_corrupted.numpy(), np.eye(4), "MR")


def sample_pair(
    scans: Sequence[SliceSampler],
    seed: Sequence[int],
    band: tuple[float, float],
    generated_fraction: float,
    *,
    skip_augmentation: bool = False,
    vary_acquisition: bool = False,
    add_coil_effects: bool = False,
    sharpen_anatomy: bool = False,
) -> MriPair:
    """Sample a pair, deterministically in `scans` and `seed`. If `scans` is empty, the anatomy is synthetic.

    skip_augmentation: use real slices without padding to a square, zoom or scanner effects.
    vary_acquisition: give some pairs a random `SignalModel`, and crop the field of some after the acquisition.
    add_coil_effects: apply `apply_surface_coil_effects` before the motion.
    sharpen_anatomy: sharpen synthetic anatomy, which otherwise has under half the fine detail of a real scan.
    """
    rng = np.random.default_rng(seed)
    size = int(rng.choice(SIZES))
    real_stacks = [scans[index].sample_stack(rng) for index in rng.integers(len(scans), size=3)] if scans else []
    if not scans or rng.random() < generated_fraction:
        cropped_stacks = [_crop_to_foreground(stack) for stack in real_stacks]
        anatomy = AbdomenGenerator(SLICE_COUNT, size, cropped_stacks, rng).generate_stack()
        motion_free = apply_scanner_effects(sharpen_slices(anatomy, rng) if sharpen_anatomy else anatomy, rng)
    elif skip_augmentation:
        return simulate_pair(real_stacks[0].mT if rng.random() < 0.5 else real_stacks[0], band, rng)
    else:
        motion_free = _augment_geometry(real_stacks[0], size, rng)
        motion_free = apply_scanner_effects(motion_free, rng) if rng.random() < 0.6 else motion_free
    if add_coil_effects:
        motion_free = apply_surface_coil_effects(motion_free, rng)
    # Vary the scale, since a volume's reference intensity may come from brighter slices than these.
    motion_free = motion_free / (compute_reference_intensity(motion_free[:, ::3, ::3].numpy()) * rng.uniform(0.9, 1.25))
    is_complex = vary_acquisition and rng.random() < COMPLEX_SIGNAL_PROBABILITY
    pair = simulate_pair(motion_free, band, rng, is_complex=is_complex)
    if vary_acquisition and size > SIZES[0] and rng.random() < CROP_PROBABILITY:
        return _crop_pair(pair, SIZES[SIZES.index(size) - 1], rng)
    return pair


def simulate_pair(
    motion_free: Tensor, band: tuple[float, float], rng: np.random.Generator, *, is_complex: bool = False
) -> MriPair:
    simulators = [SliceSimulator(image, (1.0, 1.0)) for image in motion_free]
    if rng.random() < SHARED_MOTION_PROBABILITY:
        motions = [simulators[len(motion_free) // 2].sample_motion(rng, band, MAX_MOTION_ATTEMPTS, stride=5)[0]] * len(
            motion_free
        )
    else:
        motions = [simulator.sample_motion(rng, band, MAX_MOTION_ATTEMPTS, stride=5)[0] for simulator in simulators]
    is_line_corrupted = torch.zeros(len(motion_free), motion_free.shape[2], dtype=torch.bool)
    for row, movements in zip(is_line_corrupted, motions, strict=True):
        row[[line for movement in movements for line in movement.lines]] = True
    if is_complex:
        signal_model = sample_signal_model(motion_free.shape, rng)
        images = signal_model.simulate_images(motion_free.clamp(min=0), motions, is_line_corrupted)
        return MriPair(*images, is_line_corrupted & signal_model.is_acquired)
    motion_corrupted = [
        simulator.simulate_image(movements) for simulator, movements in zip(simulators, motions, strict=True)
    ]
    return MriPair(motion_free, torch.stack(motion_corrupted), is_line_corrupted)


def _crop_pair(pair: MriPair, size: int, rng: np.random.Generator) -> MriPair:
    """Crop `pair` to `size` squared. Each line of the result takes the label of the line nearest in frequency."""
    line_count = pair.motion_free.shape[2]
    top, left = rng.integers(line_count - size + 1, size=2)
    window = np.s_[:, top : top + size, left : left + size]
    nearest_lines = (torch.fft.fftfreq(size) * line_count).round().long()
    return MriPair(pair.motion_free[window], pair.motion_corrupted[window], pair.is_line_corrupted[:, nearest_lines])


def _crop_to_foreground(stack: Tensor) -> Tensor:
    rows, columns = (torch.nonzero((stack > 0.05).any((0, axis)))[:, 0] for axis in (2, 1))
    return stack[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def _augment_geometry(stack: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """Rotate `stack` by a random multiple of 90°, enlarge it if it is small, and pad or crop it to `size`."""
    stack = _crop_to_foreground(stack).rot90(int(rng.integers(4)), (1, 2))
    zoom = size * rng.uniform(0.6, 1) / max(stack.shape[1:])
    if zoom > 1.2:
        stack = F.interpolate(stack[None], scale_factor=min(zoom, 1.7), mode="bicubic")[0].clamp_(min=0)
    top, left = (int((size - side) * rng.uniform(0.2, 0.8)) for side in stack.shape[1:])
    return F.pad(stack, (left, size - stack.shape[2] - left, top, size - stack.shape[1] - top))
