"""Properties of the complex MR signal that change how motion appears in the magnitude image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.shapes import sample_smooth_noise, sample_white_noise
from correction.engine.simulation.mri.kspace import Movement, SliceSimulator

MAX_PHASE_STD_RADIANS = 1.5
NOISE_STD_RANGE = (0.002, 0.015)
PARTIAL_FOURIER_FRACTIONS = (5 / 8, 6 / 8, 7 / 8)
MAX_THROUGH_PLANE_SHIFT_SLICES = 0.7


@dataclass(frozen=True)
class SignalModel:
    """phase: radians. noise: the coil's complex noise in k-space. Both are (slices, readout, phase).

    is_acquired: (phase,) false for the lines that partial Fourier omits, in FFT order.
    through_plane_shifts: (slices,) how far the object has moved towards the adjacent slice in the corrupted lines.
    """

    phase: Tensor
    noise: Tensor
    is_acquired: Tensor
    through_plane_shifts: Tensor

    def simulate_images(
        self, stack: Tensor, motions: Sequence[Sequence[Movement]], is_line_corrupted: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the magnitude images of `stack` without and with `motions`. Both have the same noise."""
        signal = torch.polar(stack, self.phase)
        adjacent_signal = torch.cat([signal[1:], signal[-2:-1]])
        moved_signal = signal + (adjacent_signal - signal) * self.through_plane_shifts[:, None, None]
        moved_spectra = torch.stack(
            [
                SliceSimulator(image, (1.0, 1.0)).simulate_spectrum(movements)
                for image, movements in zip(moved_signal, motions, strict=True)
            ]
        )
        spectra = torch.fft.fft2(signal)
        corrupted_spectra = torch.where(is_line_corrupted[:, None], moved_spectra, spectra)
        return self._reconstruct(spectra), self._reconstruct(corrupted_spectra)

    def _reconstruct(self, spectra: Tensor) -> Tensor:
        return torch.fft.ifft2((spectra + self.noise) * self.is_acquired).abs()


def sample_signal_model(shape: tuple[int, ...], rng: np.random.Generator) -> SignalModel:
    slice_count, row_count, line_count = shape
    phase = sample_smooth_noise(rng, shape, 3, line_count / 2.5) * rng.uniform(0, MAX_PHASE_STD_RADIANS)
    noise_std = math.exp(rng.uniform(*np.log(NOISE_STD_RANGE))) * math.sqrt(row_count * line_count)
    acquired_fraction = rng.choice(PARTIAL_FOURIER_FRACTIONS) if rng.random() < 0.35 else 1
    max_shift = MAX_THROUGH_PLANE_SHIFT_SLICES if rng.random() < 0.4 else 0
    return SignalModel(
        phase,
        torch.view_as_complex(sample_white_noise(rng, (*shape, 2))) * noise_std,
        torch.fft.fftfreq(line_count) >= 0.5 - acquired_fraction,
        torch.from_numpy(rng.uniform(0, max_shift, slice_count)).float(),
    )
