"""Module 4: the modulation of each bar pattern, and the highest resolved frequency."""

import numpy as np

from analysis.phantom import design
from analysis.phantom.sections import Section

# The visual detection threshold for bars in the ACR's display window.
MIN_RESOLVED_MODULATION = 0.025
# Minimum ratio of a pattern's amplitude to the noise at the same frequency.
MIN_RESOLVED_SNR = 4.0

# The machined pitch and direction differ a little from the nominal ones.
_SIGNAL_PERTURBATIONS = np.outer(np.linspace(0.96, 1.04, 5), np.exp(1j * np.radians([-1.5, 0, 1.5]))).ravel()
# Directions away from the bar normal, in which the same frequency contains only noise.
_NOISE_DIRECTIONS = np.exp(1j * np.radians(np.linspace(40, 140, 9)))


def measure_bars(section: Section) -> dict:
    """Return the highest resolved frequency in lp/cm, and the modulation by frequency.

    Modulation is the fundamental's amplitude relative to that of ideal bars, which is the MTF at that frequency.
    It is None above the Nyquist frequency, where the signal is aliased.
    """
    background_hu = float(np.median(section.get_disc_values(design.Disc(0j, 40))))
    modulation: dict[str, float | None] = {}
    resolved_frequency, all_resolved = 0, True
    for frequency, region in design.BAR_REGIONS.items():
        if frequency / 10 > 1.01 / (2 * section.pixel_size):
            modulation[str(frequency)] = None
            continue
        values, offsets = section.get_disc_pixels(region)
        window = np.cos(np.pi / 2 * np.abs(offsets) / region.radius) ** 2
        mean = np.average(values, weights=window)
        wave_vectors = design.BAR_NORMAL * frequency / 10 * np.concatenate([_SIGNAL_PERTURBATIONS, _NOISE_DIRECTIONS])
        phases = 2 * np.pi * np.outer(np.conj(wave_vectors), offsets).real
        amplitudes = 2 * np.abs(np.exp(1j * phases) @ (window * (values - mean))) / window.sum()
        signal, noise = (
            amplitudes[: len(_SIGNAL_PERTURBATIONS)].max(),
            np.median(amplitudes[len(_SIGNAL_PERTURBATIONS) :]),
        )
        modulation[str(frequency)] = mtf = float(signal / (4 / np.pi * (mean - background_hu)))
        all_resolved = all_resolved and mtf >= MIN_RESOLVED_MODULATION and signal >= MIN_RESOLVED_SNR * noise
        resolved_frequency = frequency if all_resolved else resolved_frequency
    return {"resolution_lp_per_cm": resolved_frequency, "modulation": modulation}
