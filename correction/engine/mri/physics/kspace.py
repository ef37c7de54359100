"""The forward model of rigid in-plane motion. Images are real and (readout, phase); spectra are (lines, readout).

A real image has a conjugate-symmetric spectrum, so line k stands for the acquired lines +k and -k: its two sides.
A pose is (degrees, readout shift, phase shift), with shifts in pixels.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

OVERSAMPLING = 2


@dataclass(frozen=True)
class LineMotion:
    """poses: (poses, 3), of which the first is the rest pose. pose_indices: (lines, 2), the pose of each side."""

    poses: Tensor
    pose_indices: Tensor

    @property
    def is_line_moved(self) -> Tensor:
        return (self.pose_indices > 0).any(1)

    def label_segments(self) -> Tensor:
        """Return, for each line, the index of its run of consecutive lines that have the same two poses."""
        return self.pose_indices.diff(dim=0, prepend=self.pose_indices[:1]).ne(0).any(1).cumsum(0)


class KSpace:
    """The Fourier transforms of images of one `shape`. pixel_aspect: the readout spacing over the phase spacing."""

    def __init__(self, shape: tuple[int, int], pixel_aspect: float, device: torch.device) -> None:
        self.shape, self.pixel_aspect = shape, pixel_aspect
        self.readout_frequencies = torch.fft.fftfreq(shape[0], device=device)
        self.line_frequencies = torch.fft.rfftfreq(shape[1], device=device)
        readout_response, phase_response = (_compute_bicubic_response(side, device) for side in shape)
        self._deapodization = OVERSAMPLING / (readout_response[:, None] * phase_response)

    def to_spectrum(self, image: Tensor) -> Tensor:
        return torch.fft.rfft2(torch.fft.ifftshift(image), norm="ortho").T

    def to_image(self, spectrum: Tensor) -> Tensor:
        return torch.fft.fftshift(torch.fft.irfft2(spectrum.T, self.shape, norm="ortho"))

    def oversample_spectrum(self, image: Tensor) -> Tensor:
        """Return the spectrum of `image` in the form that `sample_rotated_lines` interpolates."""
        row_count, column_count = self.shape
        padding = (column_count - column_count // 2, column_count // 2, row_count - row_count // 2, row_count // 2)
        padded_image = torch.fft.ifftshift(F.pad(image * self._deapodization, padding))
        return torch.view_as_real(torch.fft.fftshift(torch.fft.fft2(padded_image, norm="ortho"))).permute(2, 0, 1)[None]

    def sample_rotated_lines(
        self,
        oversampled_spectrum: Tensor,
        degrees: Tensor,
        line_frequencies: Tensor,
        readout_frequencies: Tensor,
        mode: Literal["bicubic", "bilinear"] = "bicubic",
    ) -> Tensor:
        """Return lines of the image's spectrum after a rotation. `degrees` broadcasts against `line_frequencies`."""
        radians, line_frequencies = degrees.deg2rad()[..., None], line_frequencies[..., None]
        rows = radians.cos() * readout_frequencies - radians.sin() * self.pixel_aspect * line_frequencies
        columns = radians.sin() / self.pixel_aspect * readout_frequencies + radians.cos() * line_frequencies
        # Frequency 0 is half a sample after the centre of the oversampled spectrum.
        grid = torch.stack([2 * columns + 0.5 / self.shape[1], 2 * rows + 0.5 / self.shape[0]], dim=-1)
        samples = F.grid_sample(oversampled_spectrum, grid.flatten(0, -3)[None], mode, align_corners=False)
        return torch.complex(*samples[0]).view(rows.shape)


class MotionOperator:
    """The linear map from a motion-free image to the complex image that a scanner reconstructs under `motion`."""

    def __init__(self, kspace: KSpace, motion: LineMotion) -> None:
        self.kspace = kspace
        self.lines, sides = torch.nonzero(motion.pose_indices).T
        poses = motion.poses[motion.pose_indices[self.lines, sides]]
        self.degrees, self.line_frequencies = poses[:, 0], kspace.line_frequencies[self.lines]
        self.ramps = compute_shift_ramps(poses, self.line_frequencies, kspace.readout_frequencies)
        self.imaginary_factors = 1j * (2.0 * sides[:, None] - 1)

    def compute_real_part(self, image: Tensor) -> Tensor:
        return image + self._sum_lines(self._compute_line_changes(image))

    def compute_complex_image(self, image: Tensor) -> Tensor:
        changes = self._compute_line_changes(image)
        return torch.complex(image + self._sum_lines(changes), self._sum_lines(changes * self.imaginary_factors))

    def _compute_line_changes(self, image: Tensor) -> Tensor:
        kspace = self.kspace
        rotated_lines = kspace.sample_rotated_lines(
            kspace.oversample_spectrum(image), self.degrees, self.line_frequencies, kspace.readout_frequencies
        )
        return (rotated_lines * self.ramps - kspace.to_spectrum(image)[self.lines]) / 2

    def _sum_lines(self, changes: Tensor) -> Tensor:
        spectrum = changes.new_zeros(len(self.kspace.line_frequencies), changes.shape[1])
        return self.kspace.to_image(spectrum.index_add(0, self.lines, changes))


def compute_phasors(cycles: Tensor) -> Tensor:
    radians = 2 * math.pi * cycles
    return torch.complex(radians.cos(), radians.sin())


def compute_shift_ramps(poses: Tensor, line_frequencies: Tensor, readout_frequencies: Tensor) -> Tensor:
    """Return the (..., lines, readout) phase ramps of the shifts of `poses`, which is (..., lines or 1, 3)."""
    return compute_phasors(-poses[..., 1:2] * readout_frequencies) * compute_phasors(
        -poses[..., 2:3] * line_frequencies[:, None]
    )


def scale_lines(image: Tensor, gains: Tensor) -> Tensor:
    """Multiply the lines of the spectrum of `image` by `gains`, which is (..., lines)."""
    return torch.fft.irfft(torch.fft.rfft(image) * gains[..., None, :], image.shape[-1])


def build_taper(image: Tensor, width: int) -> Tensor:
    """Return weights of the shape of `image` that rise from 0 at its border to 1 at `width` pixels inside."""
    positions = (torch.arange(side, device=image.device) + 0.5 for side in image.shape)
    rows, columns = ((torch.minimum(x, x.flip(0)) / width).clamp(max=1).mul(math.pi / 2).sin() for x in positions)
    return (rows[:, None] * columns).square()


def _compute_bicubic_response(side: int, device: torch.device) -> Tensor:
    """Return the factor by which bicubic interpolation of the oversampled spectrum attenuates each pixel."""
    offsets = torch.linspace(-2, 2, 401, device=device)
    distances = offsets.abs()
    # Keys' kernel with a = -0.75, as in `grid_sample`.
    kernel = torch.where(
        distances <= 1, 1.25 * distances**3 - 2.25 * distances**2 + 1, -0.75 * (distances - 1) * (distances - 2) ** 2
    )
    positions = (torch.arange(side, device=device) - side // 2) / (OVERSAMPLING * side)
    return (kernel * (2 * math.pi * positions[:, None] * offsets).cos()).sum(1) / kernel.sum()
