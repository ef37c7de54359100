"""Motion in k-space, after Duffy et al. (2021). A slice is (readout, phase), so ghosts lie along its last axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.similarity import compute_ssim

MAX_ATTEMPTS = 60
MAX_SHIFT_MM, MAX_ROTATION_DEGREES = 12.0, 9.0
# The range of the fraction of lines, on each side of the k-space centre, that is never replaced.
PRESERVED_CENTRE_FRACTION_RANGE = (0.008, 0.06)
ANGLES_PER_SLICE = 3


@dataclass(frozen=True)
class Movement:
    """lines: the lines acquired in this pose, indexed from the k-space centre. shift_mm: (readout, phase)."""

    lines: list[int]
    shift_mm: tuple[float, float]
    degrees: float

    @classmethod
    def from_record(cls, entry: dict[str, Any]) -> "Movement":
        readout_shift_mm, phase_shift_mm, degrees = map(float, [*entry["shift_mm"], entry["degrees"]])
        if not np.isfinite([readout_shift_mm, phase_shift_mm, degrees]).all():
            raise ValueError(f"shift_mm and degrees must be finite, got {entry['shift_mm']} and {degrees}")
        return cls([int(line) for line in entry["lines"]], (readout_shift_mm, phase_shift_mm), degrees)


class SliceSimulator:
    """motion_free: a real or complex (readout, phase) image with bright tissue near 1. pixel_mm: its spacing."""

    def __init__(self, motion_free: Tensor, pixel_mm: tuple[float, float]) -> None:
        self.motion_free, self.pixel_mm = motion_free, pixel_mm
        self.spectra = {0.0: torch.fft.fft2(motion_free)}

    def simulate_image(self, movements: Sequence[Movement]) -> Tensor:
        return torch.fft.ifft2(self.simulate_spectrum(movements)).abs()

    def simulate_spectrum(self, movements: Sequence[Movement]) -> Tensor:
        """Return k-space after replacing each movement's lines with those of the moved object."""
        spectrum = self.spectra[0.0].clone()
        readout, phase = (torch.fft.fftfreq(n, mm) for n, mm in zip(self.motion_free.shape, self.pixel_mm, strict=True))
        for movement in movements:
            lines = torch.tensor(movement.lines, dtype=torch.long)
            cycles = readout[:, None] * movement.shift_mm[0] + phase[lines] * movement.shift_mm[1]
            ramp = torch.polar(torch.ones(()), -2 * math.pi * cycles)
            spectrum[:, lines] = self._get_rotated_spectrum(movement.degrees)[:, lines] * ramp
        return spectrum

    def sample_motion(
        self, rng: np.random.Generator, band: tuple[float, float], max_attempts: int = MAX_ATTEMPTS, stride: int = 1
    ) -> tuple[list[Movement], float]:
        """Return the first sampled motion with an SSIM inside `band`, and that SSIM; ([], 1.0) after `max_attempts`."""
        angles = rng.uniform(-1, 1, ANGLES_PER_SLICE) * rng.uniform(0, MAX_ROTATION_DEGREES)
        for _ in range(max_attempts):
            movements = sample_movements(self.motion_free.shape[1], angles, rng)
            similarity = float(
                compute_ssim(self.simulate_image(movements).clamp(0, 1), self.motion_free.clamp(0, 1), stride)
            )
            if band[0] < similarity < band[1]:
                return movements, similarity
        return [], 1.0

    def _get_rotated_spectrum(self, degrees: float) -> Tensor:
        """Return the cached spectrum of the image rotated by `degrees`. Interpolation is easier in the image domain."""
        if degrees not in self.spectra:
            cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            aspect = self.motion_free.shape[0] * self.pixel_mm[0] / (self.motion_free.shape[1] * self.pixel_mm[1])
            matrix = torch.tensor([[[cos, -sin * aspect, 0], [sin / aspect, cos, 0]]])
            grid = F.affine_grid(matrix, [1, 1, *self.motion_free.shape], align_corners=False)
            image = self.motion_free
            channels = torch.stack([image.real, image.imag]) if image.is_complex() else image[None]
            rotated_channels = F.grid_sample(channels[None], grid, "bicubic", align_corners=False)[0]
            rotated_image = torch.complex(*rotated_channels) if image.is_complex() else rotated_channels[0]
            self.spectra[degrees] = torch.fft.fft2(rotated_image)
        return self.spectra[degrees]


def sample_movements(line_count: int, angles: np.ndarray, rng: np.random.Generator) -> list[Movement]:
    """Assign random poses to scattered lines or blocks of the `line_count` lines. Rotations come from `angles`."""
    lines = np.arange(line_count) - line_count // 2
    is_preserved = abs(lines) <= max(1, line_count * math.exp(rng.uniform(*np.log(PRESERVED_CENTRE_FRACTION_RANGE))))
    # Lines near the k-space centre cause the strongest ghosts, so some samples concentrate there.
    probabilities = np.exp(-abs(lines) / (line_count * rng.choice([0.07, 0.2, 10]))) * ~is_preserved
    probabilities /= probabilities.sum()
    pose_count = int(rng.integers(1, 9))
    pose_by_line = np.full(line_count, -1)
    scattered_probability, max_block_length = (
        rng.choice([0, 1, 0.5], p=[0.55, 0.25, 0.2]),
        line_count * rng.choice([0.05, 0.1, 0.15, 0.3]),
    )
    for pose in range(pose_count):
        if rng.random() < scattered_probability:
            pose_by_line[
                rng.choice(line_count, 1 + int(line_count * rng.uniform(0.03, 0.5) / pose_count), p=probabilities)
            ] = pose
        else:
            block_centre = rng.choice(lines, p=probabilities) + rng.uniform(-0.5, 0.5)
            pose_by_line[abs(lines - block_centre) <= rng.uniform(1, max(2, max_block_length)) / 2] = pose
    pose_by_line[is_preserved] = -1
    max_shift_mm = rng.uniform(2, MAX_SHIFT_MM)
    return [
        Movement(
            lines[pose_by_line == pose].tolist(),
            tuple(rng.uniform(-max_shift_mm, max_shift_mm, 2).tolist()),
            float(rng.choice(angles)),
        )
        for pose in range(pose_count)
        if (pose_by_line == pose).any()
    ]
