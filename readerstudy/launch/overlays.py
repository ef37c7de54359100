"""Maps a case's overlays from patient coordinates to the display grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imaging.masks import Mask, resample_mask, transform_points
from readerstudy.common.errors import InputError
from readerstudy.models import Case, Overlay, Series

AXES = ("column", "row", "slice")


def format_voxel(point: np.ndarray) -> dict[str, float]:
    return dict(zip(AXES, point.round(2).tolist(), strict=True))


def _map_box(box: dict[str, Any], display: Any) -> dict[str, Any]:
    corners = transform_points(box["corners"], np.linalg.inv(display["to_patient"]))
    if ((corners.max(axis=0) < -0.5) | (corners.min(axis=0) > np.array(display["shape"][::-1]) - 0.5)).any():
        raise InputError("a box of its overlay lies outside the grid that readers see.")
    lower, upper = format_voxel(corners.min(axis=0)), format_voxel(corners.max(axis=0))
    return {"label": box["label"], "score": box["score"], "lower": lower, "upper": upper}


def _map_mask(stored_mask: dict[str, Any], display: Any) -> dict[str, Any]:
    mask = resample_mask(Mask.from_json(stored_mask), display["to_patient"], display["shape"])
    if not mask:
        raise InputError("the mask of its overlay lies outside the grid that readers see.")
    size = format_voxel(np.array(mask.voxels.shape[::-1]))
    return {"start": format_voxel(mask.affine[:3, 3]), "size": size, "bits": mask.to_json()["bits"]}


def prepare_overlays(case: Case, case_series: Sequence[Series]) -> list[Overlay]:
    """Return the case's overlays with `display` set, but not saved. `case_series` have their `display` set."""
    displays = {series.arm.key: series.display for series in case_series if series.series_type.position == 0}
    overlays = []
    for overlay in case.overlays.select_related("arm"):
        if display := displays.get(overlay.arm.images_from or overlay.arm.key):
            boxes = [_map_box(box, display) for box in overlay.boxes]
            overlay.display = {"boxes": boxes, "mask": overlay.mask and _map_mask(overlay.mask, display)}
            overlays.append(overlay)
    return overlays
