"""Noise power spectrum and edge sharpness, for CT and MR. Arrays are (slices, rows, columns) in contrast units."""

import numpy as np
from scipy import fft, signal

from correction.engine.evaluation.anatomy import Anatomy
from correction.engine.evaluation.metrics import divide_or_nan
from correction.engine.evaluation.observer import extract_patches, sample_patch_centres

SPECTRUM_PATCH_MM = 24
SPECTRUM_PATCH_COUNT = 300
# The centres of the radial bins, in cycles/mm.
FREQUENCY_STEP = 0.05
FREQUENCIES = FREQUENCY_STEP * np.arange(1, 21)
EDGE_PERCENTILE = 98


def compute_noise_spectrum(patches: np.ndarray, pixel_mm: np.ndarray) -> np.ndarray:
    """Return the radial mean of the power spectrum of `patches` at FREQUENCIES, in units²·mm². NaN above Nyquist."""
    row_count, column_count = patches.shape[1:]
    window = np.outer(signal.windows.hann(row_count, sym=False), signal.windows.hann(column_count, sym=False))
    spectra = fft.fft2((patches - patches.mean(axis=(1, 2), keepdims=True)) * window)
    power = np.square(abs(spectra)).mean(axis=0) * pixel_mm.prod() / np.square(window).sum()
    radii = np.hypot(fft.fftfreq(row_count, pixel_mm[0])[:, None], fft.fftfreq(column_count, pixel_mm[1]))
    masks = [
        (abs(radii - frequency) <= FREQUENCY_STEP / 2) & (frequency <= 0.501 / pixel_mm.max())
        for frequency in FREQUENCIES
    ]
    return np.array([power[mask].mean() if mask.any() else np.nan for mask in masks])


def measure_error_spectrum(anatomy: Anatomy, values: np.ndarray, is_degraded: np.ndarray) -> np.ndarray:
    """Return the noise power spectrum of `values` minus the clean scan, in the interior of the degraded slices."""
    patch_shape = tuple(np.round(SPECTRUM_PATCH_MM / anatomy.spacing[1:]).astype(int))
    centres = sample_patch_centres(anatomy, is_degraded, patch_shape, SPECTRUM_PATCH_COUNT)
    if not len(centres):
        return np.full(len(FREQUENCIES), np.nan)
    patches, clean_patches = (
        extract_patches(scan, centres, patch_shape).clip(*anatomy.response_window) for scan in (values, anatomy.values)
    )
    return compute_noise_spectrum(patches - clean_patches, anatomy.spacing[1:])


def summarize_spectrum(spectrum: np.ndarray) -> dict[str, float]:
    """Return the standard deviation that `spectrum` integrates to, and its mean frequency."""
    variance = np.nansum(2 * np.pi * FREQUENCIES * spectrum) * FREQUENCY_STEP
    return {
        "nps_sd": float(np.sqrt(variance)) if np.isfinite(spectrum).any() else np.nan,
        "nps_frequency": divide_or_nan(np.nansum(FREQUENCIES * spectrum), np.nansum(spectrum)),
    }


def measure_sharpness(anatomy: Anatomy, clean_values: np.ndarray, values: np.ndarray) -> float:
    """Return the slope of `values` across the steepest edges of `clean_values`, relative to their own slope."""
    clean_values, values = clean_values.clip(*anatomy.edge_window), values.clip(*anatomy.edge_window)
    products = squares = 0.0
    for axis in (1, 2):
        clean_steps = np.diff(clean_values, axis=axis)
        magnitudes = abs(clean_steps)
        is_edge = magnitudes >= np.percentile(magnitudes.ravel()[::7], EDGE_PERCENTILE)
        edge_steps = clean_steps[is_edge].astype(float)
        products += edge_steps @ np.diff(values, axis=axis)[is_edge].astype(float)
        squares += edge_steps @ edge_steps
    return divide_or_nan(products, squares)
