"""Parallel-beam projection and filtered back-projection of square images. Lengths are in pixels from the centre.

A view within 45° of the x axis integrates along the lines y = y0 + x·tan(angle), and the other views do the same in the
image rotated by 90°. In these coordinates, each transform is one matrix product per detector frequency.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

# The projection table extends this many radians beyond ±45°, so that a ray's table half is invariant to head rotation.
ANGLE_MARGIN = 0.17
# Detector samples per pixel in the projection table, which is interpolated linearly.
OVERSAMPLING = 2
MAX_CACHED_SIZE = 256
FREQUENCY_BATCH_SIZE = 16


def get_centred_axis(count: int, device: torch.device) -> Tensor:
    return torch.arange(count, device=device, dtype=torch.float32) - (count - 1) / 2


class _Shear:
    """For each frequency k, the matrix exp(2πi·k·p·q / period), for axes p and q that are symmetric about zero."""

    def __init__(self, output_axis: Tensor, input_axis: Tensor, period: int, is_cached: bool) -> None:
        self.unit_phase = torch.outer(output_axis.chunk(2)[1], input_axis.chunk(2)[1]) * (2 * math.pi / period)
        self.frequencies = torch.arange(period // 2 + 1, device=output_axis.device)[:, None, None]
        self.cached = [self._build_matrices(self.frequencies)] if is_cached else None

    def _build_matrices(self, frequencies: Tensor) -> tuple[Tensor, Tensor]:
        phase = frequencies * self.unit_phase
        return phase.cos(), phase.sin()

    def _iterate_matrices(self) -> Iterator[tuple[Tensor, Tensor]]:
        return iter(self.cached or map(self._build_matrices, self.frequencies.split(FREQUENCY_BATCH_SIZE)))

    def apply(self, spectra: Tensor, adjoint: bool = False) -> Tensor:
        """Map (images, inputs, frequencies) to (images, outputs, frequencies). Symmetry saves 3/4 of the products."""
        lower_half, upper_half = spectra.chunk(2, dim=1)
        lower_half = lower_half.flip(1)
        even_part, odd_part = (
            torch.view_as_real(part.permute(2, 1, 0).contiguous()).flatten(2)
            for part in (upper_half + lower_half, upper_half - lower_half)
        )
        parts, start = [], 0
        for cos, sin in self._iterate_matrices():
            batch = slice(start, start := start + len(cos))
            parts.append(
                (cos.mT @ even_part[batch], sin.mT @ odd_part[batch])
                if adjoint
                else (cos @ even_part[batch], sin @ odd_part[batch])
            )
        even_part, odd_part = (
            torch.view_as_complex((batches[0] if len(batches) == 1 else torch.cat(batches)).unflatten(2, (-1, 2)))
            .permute(2, 1, 0)
            .contiguous()
            for batches in zip(*parts, strict=True)
        )
        imaginary_unit = -1j if adjoint else 1j
        return torch.cat(
            [even_part.add(odd_part, alpha=-imaginary_unit).flip(1), even_part.add(odd_part, alpha=imaginary_unit)],
            dim=1,
        )


class Radon:
    """The transforms for images of `size` × `size` pixels, whose content lies within the inscribed circle.

    A sinogram is (2·view_count, detector_count). View v has the heading (v + ½)·angle_step − π/4 from x towards y.
    Its detectors are cos(angle) pixels apart, where angle is the heading modulo π/2, within ±π/4.
    """

    def __init__(self, size: int, view_count: int, device: torch.device) -> None:
        self.size, self.view_count, self.angle_step = size, view_count, math.pi / 2 / view_count
        self.detector_count, self.filter_period = size + 2 * math.ceil(size / 4), size + 2 * math.ceil(size * 3 / 4)
        self.table_view_count = view_count + 2 * math.ceil(ANGLE_MARGIN / self.angle_step)
        self.angles = get_centred_axis(view_count, device) * self.angle_step
        self.table_angles = get_centred_axis(self.table_view_count, device) * self.angle_step
        axis, is_cached = get_centred_axis(size, device), size <= MAX_CACHED_SIZE
        self._projection = _Shear(self.table_angles.tan(), axis, self.detector_count, is_cached)
        self._back_projection = _Shear(axis, -self.angles.tan(), self.filter_period, is_cached)
        frequency = torch.fft.rfftfreq(self.detector_count, device=device)
        # Dividing by sinc² compensates for the mean blur of the table's linear interpolation.
        self._table_gain = OVERSAMPLING / (frequency / OVERSAMPLING).sinc().square() / self.table_angles.cos()[:, None]
        self._table_gain[:, -1] = 0

    def build_filter(self, blur_pixels: Tensor) -> Tensor:
        """Return the ramp filter with a Gaussian kernel for each of `blur_pixels`: (batch, 1, views, frequencies)."""
        period, device = self.filter_period, blur_pixels.device
        lag = torch.fft.fftfreq(period, 1 / period, device=device).round()
        ramp = torch.fft.rfft(torch.where(lag % 2 == 1, -1 / (math.pi * lag) ** 2, (lag == 0) / 4)).real
        # A sheared Nyquist term is not real, which cuFFT's inverse transform does not allow.
        ramp[-1] = 0
        cos = self.angles.cos()[:, None]
        frequency = torch.fft.rfftfreq(period, device=device) / cos
        kernel = (-2 * (math.pi * blur_pixels[:, None, None, None] * frequency).square()).exp()
        return kernel * ramp * (self.angle_step / cos)

    def get_table_coordinates(self, half: Tensor, angles: Tensor, offsets: Tensor) -> Tensor:
        """Return grid_sample's table coordinates of the lines at `offsets` pixels from the centre. half: 0 or 1."""
        column = (2 * offsets / angles.cos() - (1 - 1 / OVERSAMPLING)) / self.detector_count
        last_row = (self.table_view_count - 1) / 2
        row = (angles / self.angle_step).clamp(-last_row, last_row) / self.table_view_count + (half - 0.5)
        return torch.stack([column, row.expand_as(column)], dim=-1)

    def project(self, images: Tensor) -> Tensor:
        """Project (..., size, size) to line integrals, (..., 2·table_view_count, OVERSAMPLING·detector_count)."""
        halves = torch.stack([images.mT, images.flip(-1)], dim=-3).flatten(0, -3)
        margin = (self.detector_count - self.size) // 2
        spectra = self._projection.apply(torch.fft.rfft(F.pad(halves, (margin, margin))))
        table = torch.fft.irfft(spectra.mul_(self._table_gain), OVERSAMPLING * self.detector_count)
        return table.view(*images.shape[:-2], 2 * self.table_view_count, -1)

    def project_adjoint(self, table: Tensor) -> Tensor:
        spectra = torch.fft.rfft(table.reshape(-1, self.table_view_count, table.shape[-1]))
        spectra = spectra[..., : self.detector_count // 2 + 1] * (self._table_gain / OVERSAMPLING)
        margin = (self.detector_count - self.size) // 2
        halves = torch.fft.irfft(self._projection.apply(spectra, adjoint=True))[..., margin : margin + self.size]
        return _merge_halves(halves).view(*table.shape[:-2], self.size, self.size)

    def reconstruct(self, sinograms: Tensor, filters: Tensor) -> Tensor:
        """Return the filtered back-projection of `sinograms`, (batch, channels, 2·view_count, detector_count)."""
        spectra = torch.fft.rfft(
            sinograms.reshape(len(sinograms), -1, self.view_count, self.detector_count), self.filter_period
        )
        spectra = self._back_projection.apply(spectra.mul_(filters).flatten(0, 1))
        margin = (self.detector_count - self.size) // 2
        halves = torch.fft.irfft(spectra)[..., margin : margin + self.size]
        return _merge_halves(halves).view(*sinograms.shape[:2], self.size, self.size)

    def reconstruct_adjoint(self, images: Tensor, filters: Tensor) -> Tensor:
        halves = torch.stack([images.mT, images.flip(-1)], dim=-3).flatten(0, -3)
        margin = (self.detector_count - self.size) // 2
        spectra = torch.fft.rfft(F.pad(halves, (margin, self.filter_period - self.size - margin)))
        spectra = self._back_projection.apply(spectra, adjoint=True).unflatten(0, (len(images), -1))
        sinograms = torch.fft.irfft(spectra.mul_(filters))[..., : self.detector_count]
        return sinograms.reshape(*images.shape[:2], 2 * self.view_count, self.detector_count)


def _merge_halves(halves: Tensor) -> Tensor:
    return halves[1::2].flip(-1) + halves[::2].mT


@lru_cache(maxsize=6)
def get_radon(size: int, view_count: int, device: torch.device) -> Radon:
    with torch.inference_mode(False):
        return Radon(size, view_count, device)
