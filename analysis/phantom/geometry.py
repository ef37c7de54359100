"""Lengths: the slice thickness from module 1's wire ramps, and the distance between module 3's beads."""

import numpy as np
from scipy import ndimage

from analysis.phantom import design
from analysis.phantom.sections import Section, compute_robust_sd

_STEP_MM = 0.1
# Wires and beads are detected if they exceed both this multiple of the local noise and MIN_CONTRAST_HU.
MIN_DETECTION_SNR = 5.0
MIN_CONTRAST_HU = 5.0
BEAD_SEARCH_MM = 7.0
BEAD_EXTENT_MM = 2.5


def measure_slice_thickness(sections: list[Section], tilt: complex) -> float | None:
    """Return the slice profile's FWHM in mm, averaged over the ramps that contain all of it, or None if none does.

    tilt: `Layout.tilt`. Both ramps slope in the same direction, so each degree of tilt changes their width by 7%.
    """
    widths = [
        width
        for section in sections
        for centre in design.RAMP_CENTRES
        if (width := _measure_ramp_width(section, centre))
    ]
    return float(np.mean(widths)) * (design.WIRE_Z_STEP / design.WIRE_PITCH - tilt.imag) if widths else None


def _measure_ramp_width(section: Section, centre: complex) -> float | None:
    # Exclude the ends of the ramp, where the profile would be truncated by the last wire.
    half_length = design.RAMP_HALF_LENGTH - 2 * design.WIRE_PITCH
    ramp_points = centre + 1j * np.arange(-half_length, half_length, _STEP_MM)

    def sample_profile(min_offset: float, max_offset: float) -> np.ndarray:
        lateral_offsets = np.outer([-1, 1], np.linspace(min_offset, max_offset, 8)).ravel()
        means = section.sample_points(ramp_points[:, None] + lateral_offsets).mean(axis=1)
        return ndimage.uniform_filter1d(means, round(design.WIRE_PITCH / _STEP_MM))

    background = sample_profile(13, 16)
    shading = np.polyval(np.polyfit(ramp_points.imag, background, 1), ramp_points.imag)
    # Sample only the outer part of the wires: the central wire is longer and crosses the midline.
    wire_profile = sample_profile(5.8, 8.8) - shading
    wire_profile -= np.median(wire_profile[wire_profile <= wire_profile.min() + np.ptp(wire_profile) / 3])
    if wire_profile.max() <= max(MIN_DETECTION_SNR * compute_robust_sd(background - shading), MIN_CONTRAST_HU):
        return None
    # Use the median of the plateau as the maximum, because noise biases the peak value upwards.
    half_maximum = np.median(wire_profile[wire_profile > 0.75 * wire_profile.max()]) / 2
    is_above_half = wire_profile > half_maximum
    return None if is_above_half[0] or is_above_half[-1] else float(is_above_half.sum()) * _STEP_MM


def find_beads(sections: list[Section]) -> list[tuple[complex, Section]]:
    """Return the position of each detected bead and the slice in which it is brightest."""
    return [bead for nominal_position in design.BEADS if (bead := _find_bead(sections, nominal_position))]


def _find_bead(sections: list[Section], nominal_position: complex) -> tuple[complex, Section] | None:
    patches = [section.get_disc_pixels(design.Disc(nominal_position, BEAD_SEARCH_MM)) for section in sections]
    peak_index = int(np.argmax([values.max() - np.median(values) for values, _ in patches]))
    values, offsets = patches[peak_index]
    values = values - np.median(values)
    bead_mask = np.abs(offsets - offsets[values.argmax()]) <= BEAD_EXTENT_MM
    # Reject rings and streaks, which are also bright but extend beyond BEAD_EXTENT_MM.
    if values.max() <= max(
        MIN_DETECTION_SNR * compute_robust_sd(values), 1.3 * values[~bead_mask].max(), MIN_CONTRAST_HU
    ):
        return None
    weights = np.maximum(values[bead_mask] - values.max() / 4, 0)
    return complex(nominal_position + np.average(offsets[bead_mask], weights=weights)), sections[peak_index]
