"""Reads lesions from a table of centres and radii, or from a mask."""

import math
from dataclasses import replace
from enum import StrEnum
from typing import IO

import numpy as np

from imaging.masks import Mask, transform_points
from imaging.modalities import get_modality
from readerstudy.cases.overlays.parsing import MAX_ROWS, PATIENT_AXES, VOXEL_AXES, overlaps_image
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import CASE_ALIASES
from readerstudy.common.tables import MISSING_VALUES, Table, read_table
from readerstudy.models import Series
from readerstudy.truth.lesions import Lesion, Position, check_lesion_count

MIN_RADIUS_MM, MAX_RADIUS_MM = 0.01, 500
NUMBER_COLUMNS = (*PATIENT_AXES, *VOXEL_AXES, "radius", "diameter", "weight")
ALIASES = {
    **CASE_ALIASES,
    **{
        template.format(axis): axis
        for axis in PATIENT_AXES
        for template in ("{}_mm", "coord_{}", "center_{}", "centre_{}")
    },
    "radius_mm": "radius",
    "diameter_mm": "diameter",
    "lesion_id": "lesion",
}


class Coordinates(StrEnum):
    LPS = "lps"
    RAS = "ras"


def read_lesion_table(file: IO[bytes]) -> Table:
    table = read_table(file, required=["case"], aliases=ALIASES)
    if len(table.row_numbers) > MAX_ROWS:
        raise InputError(f"{table.name} has {len(table.row_numbers):,} rows; the limit is {MAX_ROWS:,}.")
    keys = table.columns.keys()
    if not (keys >= set(PATIENT_AXES) or keys >= {"column", "row"}) or not keys & {"radius", "diameter"}:
        raise InputError(
            f"{table.name} needs the columns case; x, y and z in millimetres, or column, row and slice in voxels; and "
            "radius or diameter in millimetres."
        )
    return table


def get_text(cells: dict[str, str], key: str) -> str:
    text = cells.get(key, "")
    return "" if text.casefold() in MISSING_VALUES else text


class CaseLesions:
    """Collects the table rows of one case and item. Rows with the same name locate one lesion in several scans."""

    def __init__(self) -> None:
        self.lesions_by_name: dict[str | int, Lesion] = {}
        self.has_empty_row = False

    def add_row(self, values: dict[str, float], name: str, series: Series, coordinates: str) -> None:
        """Add a row whose numeric cells are `values`. A row without any states that the case has no lesion."""
        if values.keys() - {"weight"}:
            position = Position.from_series(series, _compute_center(values, series, coordinates))
            lesion = Lesion(len(self.lesions_by_name) + 1, _get_radius(values), [position], values.get("weight", 1.0))
            self._add_lesion(name or lesion.number, lesion)
        elif name.strip("0"):
            raise InputError("the lesion has no position")
        else:
            self.has_empty_row = True
        if self.has_empty_row and self.lesions_by_name:
            raise InputError("the case has both a lesion and a row with no position, which means no lesion")

    def _add_lesion(self, name: str | int, lesion: Lesion) -> None:
        (position,) = lesion.positions
        if lesion.weight <= 0:
            raise InputError(f"weight must be above 0, not {lesion.weight:g}")
        if any(position in other.positions for other in self.lesions_by_name.values()):
            raise InputError("an earlier row has a lesion at the same position")
        if earlier := self.lesions_by_name.get(name):
            if any(replace(other, center=position.center) == position for other in earlier.positions):
                raise InputError("an earlier row has the same lesion in the same scan")
            if (earlier.radius_mm, earlier.weight) != (lesion.radius_mm, lesion.weight):
                raise InputError("a lesion must have the same radius and weight in every arm")
            lesion = replace(earlier, positions=[*earlier.positions, position])
        self.lesions_by_name[name] = lesion
        check_lesion_count(len(self.lesions_by_name))


def _get_radius(values: dict[str, float]) -> float:
    radius = values.get("radius", values.get("diameter", math.nan) / 2)
    if not MIN_RADIUS_MM <= radius <= MAX_RADIUS_MM:
        raise InputError(f"the lesion needs a radius from {MIN_RADIUS_MM} to {MAX_RADIUS_MM} mm")
    return radius


def _compute_center(values: dict[str, float], series: Series, coordinates: str) -> np.ndarray:
    """Return the centre in patient LPS millimetres. Raise InputError if it is outside the scan."""
    image = series.image
    is_in_voxels = not values.keys() & PATIENT_AXES and bool(values.keys() & VOXEL_AXES)
    if get_modality(image["modality"]).is_projection:
        if not is_in_voxels:
            raise InputError("a radiograph has no patient coordinates: give column and row")
        values = {"slice": 0} | values
    axes = VOXEL_AXES if is_in_voxels else PATIENT_AXES
    if missing_axes := [axis for axis in axes if axis not in values]:
        raise InputError(f"the lesion has no {', '.join(missing_axes)}")
    center, hint = np.array([values[axis] for axis in axes]), ""
    if is_in_voxels:
        if (indices := image["slice_indices"]) and -0.5 < center[2] < len(indices) - 0.5:
            center[2] = np.interp(center[2], range(len(indices)), indices)
        elif indices:
            center[2] = -1  # Outside the scan, whose uneven coordinates can exceed its slice count.
        center = transform_points(center, image["affine"])
    elif not coordinates:
        raise InputError("set coordinates to lps (DICOM, ITK) or ras (NIfTI, 3D Slicer). They differ in x and y")
    else:
        mirrored_center = center * [-1, -1, 1]
        if coordinates == Coordinates.RAS:
            center, mirrored_center = mirrored_center, center
        if overlaps_image(mirrored_center[None], image):
            hint = f". It would be inside as {'LPS' if coordinates == Coordinates.RAS else 'RAS'} coordinates"
    if not overlaps_image(center[None], image):
        raise InputError(f"the lesion lies outside the {series.arm.name} scan of {series.case.label}{hint}")
    return center


def extract_lesions(mask: Mask, series: Series) -> list[Lesion]:
    """Return a sphere for each connected part of `mask`: at its centroid, and just large enough to contain it."""
    from scipy import ndimage

    components, count = ndimage.label(mask.voxels, np.ones((3, 3, 3)))
    check_lesion_count(count)
    half_pixel_mm = float(np.median(np.linalg.norm(mask.affine[:3, :3], axis=0))) / 2
    lesions = []
    for number, bounds in enumerate(ndimage.find_objects(components), start=1):
        indices = np.argwhere(components[bounds] == number) + [axis_bounds.start for axis_bounds in bounds]
        points = transform_points(indices[:, ::-1], mask.affine)
        center = points.mean(axis=0)
        if not overlaps_image(center[None], series.image):
            raise InputError(f"a lesion lies outside the {series.arm.name} scan of {series.case.label}")
        radius = float(np.linalg.norm(points - center, axis=1).max()) + half_pixel_mm
        lesions.append(Lesion(number, round(radius, 3), [Position.from_series(series, center)]))
    return lesions
