"""Every measurement of one scan, in the regions of a given layout."""

import numpy as np

from analysis.phantom import design
from analysis.phantom.artifacts import measure_artifacts
from analysis.phantom.bars import measure_bars
from analysis.phantom.geometry import find_beads, measure_slice_thickness
from analysis.phantom.sections import Section

# The quantization noise of integer HU values. As a lower bound, it keeps the CNR of a noise-free scan finite.
MIN_NOISE_HU = 12**-0.5


def measure_scan(sections: dict[int, list[Section]], tilt: complex) -> dict:
    """Return all measurements as JSON-serializable data.

    `sections` has each module's slices, the most central first. `tilt` is `Layout.tilt`.
    """
    beads = find_beads(sections[3])
    positions = [position for position, _ in beads]
    return {
        "slices": {str(module): [section.slice_number for section in slices] for module, slices in sections.items()},
        "ct_numbers": _measure_roi_means(sections[1], design.INSERT_REGIONS),
        **_measure_low_contrast(sections[2]),
        **_measure_uniformity(sections[3][0]),
        **measure_bars(sections[4][0]),
        **measure_artifacts(sections[3], positions),
        "beads_mm": [[position.real, position.imag] for position in positions],
        "bead_distance_mm": abs(positions[0] - positions[1]) if len(positions) == 2 else None,
        "slice_thickness_mm": measure_slice_thickness(sections[1], tilt),
    }


def _measure_roi_means(sections: list[Section], regions: dict[str, design.Disc]) -> dict[str, float]:
    return {
        name: float(np.mean([section.get_disc_values(region).mean() for section in sections]))
        for name, region in regions.items()
    }


def _measure_low_contrast(sections: list[Section]) -> dict:
    """Return the CNR of each slice and their mean. A single slice varies by about 0.15, which can change a verdict."""
    slices = []
    for section in sorted(sections, key=lambda section: section.slice_number):
        rod, background = (section.get_disc_values(design.CONTRAST_REGIONS[name]) for name in ("rod", "background"))
        contrast, noise = float(rod.mean() - background.mean()), max(float(background.std(ddof=1)), MIN_NOISE_HU)
        slices.append(
            {"slice": section.slice_number, "contrast_hu": contrast, "noise_hu": noise, "cnr": contrast / noise}
        )
    return {"cnr": float(np.mean([row["cnr"] for row in slices])), "cnr_by_slice": slices}


def _measure_uniformity(section: Section) -> dict:
    means = _measure_roi_means([section], design.UNIFORMITY_REGIONS)
    return {
        "uniformity_hu": max(abs(mean - means["centre"]) for mean in means.values()),
        "uniformity_means_hu": means,
        "noise_hu": float(section.get_disc_values(design.UNIFORMITY_REGIONS["centre"]).std(ddof=1)),
    }
