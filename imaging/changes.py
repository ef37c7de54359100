"""Per-slice magnitude of the change that a correction made."""

import numpy as np

from imaging.grid import compute_anatomy_threshold, reorient_for_display
from imaging.rendering import compute_window_presets
from imaging.volume import Volume

HIGHLIGHTED_SLICE_COUNT = 5


def compute_change_by_slice(input_volume: Volume, corrected_volume: Volume) -> list[float]:
    """Return each displayed slice's absolute change in the default window, divided by the largest anatomy area."""
    window, anatomy_threshold = compute_window_presets(input_volume)[0], compute_anatomy_threshold(input_volume)
    window_min, window_max = window.center - window.width / 2, window.center + window.width / 2
    slice_changes, anatomy_areas = [], []
    for input_slice, corrected_slice in zip(
        reorient_for_display(input_volume).voxels, reorient_for_display(corrected_volume).voxels, strict=True
    ):
        slice_changes.append(
            abs(corrected_slice.clip(window_min, window_max) - input_slice.clip(window_min, window_max)).sum()
        )
        anatomy_areas.append((np.maximum(input_slice, corrected_slice) > anatomy_threshold).sum())
    # Use one divisor for all slices; otherwise the small slices at the vertex would always rank highest.
    return [round(float(slice_change / max(*anatomy_areas, 1)), 3) for slice_change in slice_changes]


def find_most_changed_slices(changes: list[float]) -> list[int]:
    return [index for index in np.argsort(changes)[::-1][:HIGHLIGHTED_SLICE_COUNT].tolist() if changes[index] > 0]
