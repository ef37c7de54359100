"""Rescales a case's MR arms or radiographs to a common range that fits int16. They have no unit to preserve."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imaging.modalities import Window
from imaging.values import INT16
from imaging.volume import Volume

# A window width in this range gives enough grey levels, and headroom below the int16 maximum.
ACCEPTED_LEVEL_RANGE = (100, 8000)
DEFAULT_LEVEL = 1000
# Arms whose window widths differ by more than this ratio are in different units, which would unblind readers.
MAX_SAME_UNIT_RATIO = 1.3


class Rescale(NamedTuple):
    """Maps a value to `(value - offset) * factor`."""

    offset: float = 0
    factor: float = 1

    def apply(self, volume: Volume) -> Volume:
        if self == Rescale():
            return volume
        voxels = volume.voxels - np.float32(self.offset)
        voxels *= np.float32(self.factor)
        fields = dict(volume.fields)
        if "WindowCenter" in fields:
            fields["WindowCenter"] = (float(fields["WindowCenter"]) - self.offset) * self.factor
            fields["WindowWidth"] = float(fields["WindowWidth"]) * self.factor
        return replace(volume, voxels=voxels, fields=fields)


def compute_rescales(windows: Sequence[Window]) -> list[Rescale]:
    """Return a `Rescale` for each arm that maps the lower bound of its default window, in `windows`, to zero.

    Arms in the first arm's unit share its factor. Other arms are scaled to its rescaled window width.
    """
    reference_width = windows[0].width
    target_level = (
        reference_width if ACCEPTED_LEVEL_RANGE[0] <= reference_width <= ACCEPTED_LEVEL_RANGE[1] else DEFAULT_LEVEL
    )
    rescales = []
    for window in windows:
        has_same_unit = 1 / MAX_SAME_UNIT_RATIO < window.width / reference_width < MAX_SAME_UNIT_RATIO
        rescales.append(
            Rescale(
                window.center - window.width / 2, target_level / (reference_width if has_same_unit else window.width)
            )
        )
    return rescales


def compute_window_rescales(radiographs: Iterable[Volume]) -> list[Rescale]:
    """Return a `Rescale` for each of `radiographs` that maps its own window to one shared window, without clipping.

    Each arm then appears as its file specifies, while the window that readers receive is equal in all arms.
    """
    rows = [
        (image.fields["WindowCenter"], image.fields["WindowWidth"], image.voxels.min(), image.voxels.max())
        for image in radiographs
    ]
    centers, widths, minima, maxima = np.array(rows, float).T
    widths_below, widths_above = ((centers - minima) / widths).max(), ((maxima - centers) / widths).max()
    shared_width = min(widths.max(), (INT16.max - 1) / max(widths_below + widths_above, 1))
    # An integer offset keeps integer values distinct when they are rounded.
    return [
        Rescale(float(np.floor(center - widths_below * width + 1e-6)), float(shared_width / width))
        for center, width in zip(centers, widths, strict=True)
    ]
