"""Infers the acquisition plane of a volume."""

import numpy as np

from imaging.volume import Volume

# Exceeds the 4:3 pixel aspect ratio of a reduced phase resolution.
THICK_SLICE_RATIO = 1.5


def get_acquisition_axis(volume: Volume) -> int:
    """Return the slice axis of `voxels`: 0, unless another has `THICK_SLICE_RATIO` times the median spacing."""
    spacing = np.array(volume.spacing)
    has_thick_axis = volume.slice_indices is None and spacing.max() >= THICK_SLICE_RATIO * np.median(spacing)
    return int(spacing.argmax()) if has_thick_axis else 0
