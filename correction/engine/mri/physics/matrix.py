"""Converts between a stored matrix, which the scanner may have interpolated, and one near the acquired matrix."""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from correction.engine.core.mr_stack import MIN_SIDE

# The acquired band is taken to be BAND_MARGIN times the band with this fraction of the energy of the derivative.
BAND_ENERGY_FRACTION, BAND_MARGIN = 0.97, 1.12
# A band that fills more of the stored matrix than this is used as stored.
MAX_RESAMPLED_BAND_FRACTION = 0.8


def select_working_shape(slices: Tensor, acquired_shape: tuple[int, int] | None) -> tuple[int, int]:
    """Return the smallest shape that holds `acquired_shape`, which is estimated from the spectrum if it is None.

    Both axes are scaled alike, because the networks are trained on square pixels.
    """
    row_count, column_count = slices.shape[1:]
    if acquired_shape:
        fraction = max(acquired_shape[0] / row_count, acquired_shape[1] / column_count)
    else:
        fraction = BAND_MARGIN * max(_estimate_band_fraction(slices), _estimate_band_fraction(slices.mT))
    if fraction > MAX_RESAMPLED_BAND_FRACTION or fraction * min(row_count, column_count) < MIN_SIDE:
        return row_count, column_count
    return next_fast_len(math.ceil(fraction * row_count), True), next_fast_len(math.ceil(fraction * column_count), True)


def resize_spectrum(images: Tensor, shape: tuple[int, int]) -> Tensor:
    """Resample `images` to `shape` by truncating or zero-filling k-space, which keeps each line as it is."""
    for side in shape:
        images = images.mT
        if side != images.shape[-1]:
            images = torch.fft.irfft(torch.fft.rfft(images, norm="forward"), side, norm="forward")
    return images


def _estimate_band_fraction(slices: Tensor) -> float:
    """Return the fraction of the frequencies along the last axis that holds nearly all detail."""
    window = torch.hann_window(slices.shape[-1] - 1, periodic=False, device=slices.device)
    energy = torch.fft.rfft(slices.diff() * window).abs().square().sum((0, 1)).cumsum(0)
    return int(torch.searchsorted(energy, BAND_ENERGY_FRACTION * energy[-1])) / len(energy)
