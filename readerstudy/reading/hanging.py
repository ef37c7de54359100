"""The images of a read, as the viewer needs them to lay out its panes."""

from typing import Any

import numpy as np

from imaging.modalities import get_modality
from readerstudy.models import Read, Series
from readerstudy.reading import transport
from readerstudy.reading.windows import get_series_windows

PLACEMENT_DECIMALS = 5
PAIR_LABELS = ("Left image", "Right image")


def get_compared_labels(arm_count: int) -> list[str]:
    """Return the label that readers see on each of `arm_count` compared arms, by position."""
    if arm_count == len(PAIR_LABELS):
        return list(PAIR_LABELS)
    return [f"Image {number}" for number in range(1, arm_count + 1)]  # Readers rank by typing these digits.


def _serialize_image(series: Series) -> dict[str, Any]:
    """Return the display grid of `series`. `steps` are in patient LPS mm, with gantry tilt as a shear."""
    display: Any = series.display
    return {
        **dict(zip(("slices", "rows", "columns"), display["shape"], strict=True)),
        "spacing": display["spacing"],
        "steps": {
            axis: [row[index] for row in display["affine"][:3]] for index, axis in enumerate(("column", "row", "slice"))
        },
        "unit": get_modality(display["modality"]).unit,
        "is_projection": get_modality(display["modality"]).is_projection,
        "first_slice": transport.get_first_slice_index(display["shape"][0]),
        "windows": [window._asdict() for window in get_series_windows(series)],
    }


def _serialize_placement(series: Series, first_series: Series) -> dict[str, Any]:
    displays: Any = first_series.display, series.display
    transform = np.linalg.solve(*(display.get("placement", np.eye(4)) for display in displays))
    # Rounding errors, and the sign of a zero, could differ between arms.
    transform = transform.round(PLACEMENT_DECIMALS) + 0.0
    return {"origin": transform[:3, 3].tolist(), "axes": transform[:3, :3].T.tolist()}


def serialize_viewports(read: Read) -> dict[str, Any]:
    """Return the `viewports` and `image` fields of the payload of `read`."""
    arms = read.arms
    series_types = list(dict.fromkeys(series.series_type for series in read.shown_series))
    viewports = []
    for series in read.shown_series:
        compared_index = arms.index(series.arm) if read.is_side_by_side and not series.series_type.common else None
        labels = [] if compared_index is None else [get_compared_labels(len(arms))[compared_index]]
        if len(series_types) > 1:
            labels.append(series.series_type.name)
        viewports.append(
            {
                "label": " · ".join(labels),
                "compared_index": compared_index,
                "series_index": series_types.index(series.series_type),
                "is_common": series.series_type.common,
                "image": _serialize_image(series),
                "placement": _serialize_placement(series, read.shown_series[0]),
            }
        )
    return {"image": viewports[0]["image"], "viewports": viewports}
