"""Reads an overlay table and mask files into positions in the patient coordinates of a scan."""

import math
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from imaging.masks import Mask, build_mask, compute_box_corners, transform_points
from imaging.modalities import get_modality
from imaging.scan_results import SourceFile
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import CASE_ALIASES
from readerstudy.common.tables import MISSING_VALUES, Table, read_table
from readerstudy.core.storage import Record

MAX_ROWS = 100_000
MAX_BOXES_PER_CASE = 100
MAX_LABEL_LENGTH = 60
PATIENT_AXES, VOXEL_AXES = ("x", "y", "z"), ("column", "row", "slice")
BOX_COLUMNS = [f"{axis}_{end}" for axis in PATIENT_AXES + VOXEL_AXES for end in ("min", "max")]
NUMBER_COLUMNS = ("score", "box_score", *BOX_COLUMNS)
ALIASES = {
    **CASE_ALIASES,
    **dict.fromkeys(["ai_score", "case_score", "probability"], "score"),
    **{name.replace("_", ""): name for name in BOX_COLUMNS},
}
MASK_NAME_PATTERN = re.compile(r"(.+?)(?:[ _-](?:mask|seg|segmentation))?\.(nii|nii\.gz|png)", re.IGNORECASE)


@dataclass
class CaseFindings:
    """One case's rows of an overlay table."""

    score: float | None = None
    boxes: list[dict[str, Any]] = field(default_factory=list)


def read_overlay_table(file: IO[bytes]) -> Table:
    table = read_table(file, required=["case"], aliases=ALIASES)
    if len(table.row_numbers) > MAX_ROWS:
        raise InputError(f"{table.name} has {len(table.row_numbers):,} rows; the limit is {MAX_ROWS:,}.")
    if not table.columns.keys() & {"score", *BOX_COLUMNS}:
        raise InputError(
            f"{table.name} has neither a score nor a box. Its columns are case, and score or x_min, x_max, y_min, "
            "y_max, z_min, z_max in millimetres, or column_min to slice_max in voxels."
        )
    return table


def parse_findings(table: Table, labels: dict[str, str], images: dict[str, Record]) -> dict[str, CaseFindings]:
    """Return the findings by case label. `labels` maps case names to labels, and `images` maps these to scans."""
    numbers = {key: table.parse_numbers(key) for key in NUMBER_COLUMNS if key in table.columns}
    findings: dict[str, CaseFindings] = {}
    for index, (row_number, cells) in enumerate(table.iterate_rows()):
        if not (label := labels.get(cells["case"])):
            continue
        values = {key: column[index] for key, column in numbers.items() if not math.isnan(column[index])}
        try:
            _add_row(findings.setdefault(label, CaseFindings()), values, cells.get("label", ""), images[label])
        except ValueError as cause:
            raise table.build_error(row_number, str(cause)) from None
    return findings


def _add_row(findings: CaseFindings, values: dict[str, float], label: str, image: Record) -> None:
    if "score" in values:
        if findings.score not in (None, values["score"]):
            raise ValueError("the case has another score in an earlier row. Give each box's own score as box_score.")
        findings.score = values["score"]
    if not values.keys() & BOX_COLUMNS:
        return
    if len(label) > MAX_LABEL_LENGTH or "\0" in label:
        raise ValueError(f"the label must be text of at most {MAX_LABEL_LENGTH} characters.")
    if len(findings.boxes) == MAX_BOXES_PER_CASE:
        raise ValueError(f"the case has more than {MAX_BOXES_PER_CASE} boxes.")
    corners = _compute_corners(values, image)
    if not overlaps_image(corners, image):
        raise ValueError("the box lies outside the scan.")
    label = "" if label.casefold() in MISSING_VALUES else label
    findings.boxes.append({"label": label, "score": values.get("box_score"), "corners": corners.round(3).tolist()})


def _compute_corners(values: dict[str, float], image: Record) -> np.ndarray:
    """Return the corners, in patient LPS mm, of a box in millimetres or in inclusive 0-based voxel indices."""
    is_in_voxels = any(key.startswith(VOXEL_AXES) for key in values)
    if get_modality(image["modality"]).is_projection:
        if not is_in_voxels:
            raise ValueError("a radiograph has no patient coordinates: give column_min, column_max, row_min, row_max.")
        values = {"slice_min": 0, "slice_max": 0} | values
    keys = [[f"{axis}_{end}" for axis in (VOXEL_AXES if is_in_voxels else PATIENT_AXES)] for end in ("min", "max")]
    if missing_keys := [key for end_keys in keys for key in end_keys if key not in values]:
        raise ValueError(f"the box has no {', '.join(missing_keys)}.")
    lower, upper = (np.array([values[key] for key in end_keys]) for end_keys in keys)
    if (lower > upper).any():
        raise ValueError("a minimum of the box exceeds its maximum.")
    if not is_in_voxels:
        return compute_box_corners(lower, upper, np.eye(4))
    if (slice_indices := image["slice_indices"]) and max(lower[2], 0) <= min(upper[2], len(slice_indices) - 1):
        lower[2], upper[2] = np.interp([lower[2], upper[2]], range(len(slice_indices)), slice_indices)
    return compute_box_corners(lower - 0.5, upper + 0.5, image["affine"])


def overlaps_image(corners: np.ndarray, image: Record) -> bool:
    """Return whether the box with `corners`, in patient LPS mm, overlaps the stored `image`."""
    voxel_corners = transform_points(corners, np.linalg.inv(image["affine"]))
    last_voxel = np.array(image["shape"][::-1], float) - 1
    if image["slice_indices"]:
        last_voxel[2] = image["slice_indices"][-1]
    return bool(((voxel_corners.max(axis=0) > -0.5) & (voxel_corners.min(axis=0) < last_voxel + 0.5)).all())


def parse_mask_name(file_name: str) -> str:
    """Return the case name in `file_name`, as in “case1.nii.gz” or “case1_mask.nii.gz”."""
    if not (match := MASK_NAME_PATTERN.fullmatch(file_name)):
        raise InputError(f"{file_name}: a mask is a .nii, .nii.gz or .png file that is named after its case.")
    return match[1]


def read_mask(file: Any, image: Record) -> Mask | None:
    """Return the mask in the uploaded `file` for the scan `image`, or None if it is empty."""
    is_projection = get_modality(image["modality"]).is_projection
    try:
        if file.name.lower().endswith(".png") != is_projection:
            raise InputError("the mask of a radiograph is a PNG file, and that of a volume a NIfTI file")
        mask = _read_png_mask(file, image) if is_projection else _read_nifti_mask(file)
        if mask and not overlaps_image(mask.corners, image):
            raise InputError("the mask lies outside the scan, so it is of another scan or has lost its position")
    except InputError as error:
        raise InputError(f"{file.name}: {error}.") from None
    return mask


def _read_nifti_mask(file: Any) -> Mask | None:
    from imaging.nifti import read_nifti

    with tempfile.NamedTemporaryFile() as copy:
        copy.writelines(file.chunks())
        copy.flush()
        volume = read_nifti(SourceFile(path=Path(copy.name), name=PurePosixPath("mask.nii"))).volume
    return build_mask(volume.voxels, volume.affine)


def _read_png_mask(file: Any, image: Record) -> Mask | None:
    from PIL import Image

    try:
        with Image.open(file, formats=["PNG"]) as picture:
            if list(picture.size) != image["shape"][:0:-1]:
                width, height = image["shape"][:0:-1]
                raise InputError(f"it has {picture.width}×{picture.height} pixels, and the image {width}×{height}")
            is_grey = len(picture.getbands()) == 1
            pixels = np.asarray(picture) if is_grey else np.asarray(picture.convert("RGB")).max(axis=2)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise InputError("it is not a PNG file, or it is damaged") from None
    return build_mask(pixels[None], np.array(image["affine"]))
