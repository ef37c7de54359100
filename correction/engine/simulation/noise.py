"""Simulation of a noisier acquisition: low-dose noise for CT, and Rician noise for MR."""

import numpy as np
from scipy import fft

from correction.engine.core.axial import AxialView, validate_ct_volume
from correction.engine.core.mr_stack import MriStack
from correction.engine.simulation.severities import NOISE_LEVELS
from imaging.modalities import MR, get_modality
from imaging.values import MAX_UNDECLARED_PADDING_HU, cast_voxels
from imaging.volume import Volume
from readerstudy.common.errors import InputError

# The σ of the Gaussian reconstruction kernel. The noise power spectrum peaks at 1 / (2π√2 σ) = 0.25 cycles/mm.
KERNEL_MM = 0.45
# MR noise per unit of NOISE_LEVELS, as a fraction of the reference intensity.
MR_NOISE_PER_LEVEL = 0.002


def add_noise(volume: Volume, *, seed: int, severity: str, reference: Volume | None = None) -> Volume:
    """Return `volume` with added noise. The noise sample depends only on `seed`, `severity` and the grid.

    reference: the scan whose intensity scales MR noise; by default `volume`.
    """
    if severity not in NOISE_LEVELS:
        raise InputError(f"For noise, the severity is one of {', '.join(NOISE_LEVELS)}, not {severity}.")
    rng = np.random.default_rng(seed)
    level = rng.uniform(*NOISE_LEVELS[severity])
    if get_modality(volume.modality) is MR:
        sigma = level * MR_NOISE_PER_LEVEL * MriStack(reference or volume).reference_intensity
        real, imaginary = sigma * rng.standard_normal((2, *volume.voxels.shape), np.float32)
        return volume.replace_voxels(cast_voxels(np.hypot(volume.voxels + real, imaginary), volume.voxels.dtype))
    validate_ct_volume(volume)
    axial_view = AxialView(volume)
    voxels = axial_view.volume.voxels
    noisy_voxels = cast_voxels(voxels + level * _sample_ct_noise(axial_view.volume, rng), voxels.dtype)
    return axial_view.restore_orientation(np.where(voxels <= MAX_UNDECLARED_PADDING_HU, voxels, noisy_voxels))


def _sample_ct_noise(axial: Volume, rng: np.random.Generator) -> np.ndarray:
    """Return unit-variance noise with the spectrum of filtered back-projection: a ramp times the squared kernel."""
    shape, (_, row_mm, column_mm) = axial.voxels.shape, axial.spacing
    frequencies = np.hypot(fft.fftfreq(shape[1], row_mm)[:, None], fft.rfftfreq(shape[2], column_mm))
    amplitudes = np.sqrt(frequencies) * np.exp(-2 * (np.pi * KERNEL_MM * frequencies) ** 2)
    noise = fft.irfft2(fft.rfft2(rng.standard_normal(shape, np.float32)) * amplitudes.astype(np.float32), shape[1:])
    return noise / noise.std()
