"""Validating, measuring and storing annotations: the answers that are drawn, and a read's unrated lesion marks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imaging.shapes import Shape, ShapeKind, measure_shape
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.design.item_kinds import get_item_kind
from readerstudy.design.item_kinds.annotations import AXES, is_voxel, round_voxel
from readerstudy.models import Annotation, AnnotationSet, Item, Read, Series
from readerstudy.models.design import MAX_MARKS

MEASURE_DECIMALS = 4


def _is_inside_image(voxel: dict[str, float], series: Series, margin_fraction: float = 0) -> bool:
    display: Any = series.display
    return all(
        -0.5 - margin_fraction * size <= voxel[axis] <= size - 0.5 + margin_fraction * size
        for axis, size in zip(AXES, display["shape"], strict=True)
    )


def _is_viewport(position: Any, shown_series: Sequence[Series]) -> bool:
    return type(position) is int and 0 <= position < len(shown_series)


def validate_marks(value: Any, read: Read, items: dict[str, Item]) -> list[dict[str, Any]] | None:
    """Return the rounded marks, or None if empty. Each has a markable key of `items` and a voxel inside the image."""
    markable_keys = [key for key, item in items.items() if item.is_markable]

    def is_valid_mark(mark: Any) -> bool:
        return (
            isinstance(mark, dict)
            and set(mark) - {"viewport"} == {"item", *AXES}
            and mark["item"] in markable_keys
            and _is_viewport(position := mark.get("viewport", 0), read.shown_series)
            and is_voxel(mark)
            and _is_inside_image(mark, read.shown_series[position])
        )

    if not isinstance(value, list) or len(value) > MAX_MARKS or not all(map(is_valid_mark, value)):
        raise InputError(f"Marks are a list of up to {MAX_MARKS} points inside the image, each with a lesion item.")
    return [
        {"item": mark["item"], **round_voxel(mark)} | ({"viewport": mark["viewport"]} if mark.get("viewport") else {})
        for mark in value
    ] or None


def validate_item_answer(item: Item, value: Any, shown_series: Sequence[Series]) -> Any:
    """Return the stored form of `value`, an answer to `item` about the viewports' `shown_series`.

    A shape's `measures` are computed from the voxels as shown, so they reveal no more of an arm than its image does.
    """
    value = get_item_kind(item).validate_answer(value)
    for annotation in value if item.kind in Item.ANNOTATION_KINDS else ():
        if not _is_viewport(annotation["viewport"], shown_series):
            raise InputError(f"An annotation's viewport is a whole number from 0 to {len(shown_series) - 1}.")
        series: Any = shown_series[annotation["viewport"]]
        is_shape = item.kind != Item.Kind.MARKS
        # The corners of a shape that is near an edge can lie outside the image.
        if not all(_is_inside_image(point, series, 1 if is_shape else 0) for point in annotation["points"]):
            raise InputError(f"An annotation of {item.label} lies outside the image.")
        if is_shape:
            measures = measure_shape(build_shape(item, annotation, series), storage.load_volume(series.display).voxels)
            annotation["measures"] = {name: round(number, MEASURE_DECIMALS) + 0 for name, number in measures.items()}
    return value


def build_shape(item: Item, annotation: dict[str, Any], series: Series) -> Shape:
    display: Any = series.display
    points = np.array([[point[axis] for axis in reversed(AXES)] for point in annotation["points"]])
    return Shape(ShapeKind(item.kind), annotation["plane"], points, np.array(display["affine"]), display["shape"])


def transform_voxels(voxels: Sequence[dict[str, float]], affine: Any) -> list[list[float]]:
    """Return [x, y, z] for each of `voxels`. `affine` is a 4×4 map from (column, row, slice, 1)."""
    matrix = np.array(affine)
    return [(matrix @ [voxel["column"], voxel["row"], voxel["slice"], 1])[:3].tolist() for voxel in voxels]


def create_annotation_set(
    read: Read, item: Item | None, value: list[dict[str, Any]] | None, items: dict[str, Item], **version_fields: Any
) -> AnnotationSet:
    """Store the validated `value` as a new version of the answer to `item`, or of the lesion marks if that is None.

    Release 0.1.0 stored no grid transform, and recomputing one loads every scan of the case. Saving must not depend on
    that, so `patient_points` is null until `readerstudy.records.marks` computes it.
    """
    viewports = list(read.viewports.all())
    annotation_set = read.annotation_sets.create(item=item, no_findings=value == [], **version_fields)
    annotations = []
    for position, entry in enumerate(value or []):
        annotation = Annotation(
            annotation_set=annotation_set,
            position=position,
            viewport=viewports[entry.get("viewport", 0)],
            item=item or items[entry["item"]],
            voxel_points=entry["points"] if item else [round_voxel(entry)],
            **{name: entry[name] for name in ("plane", "rating", "measures") if name in entry},
        )
        display: Any = annotation.viewport.series.display
        if "to_patient" in display:
            annotation.patient_points = transform_voxels(annotation.voxel_points, display["to_patient"])
        annotations.append(annotation)
    Annotation.objects.bulk_create(annotations)
    return annotation_set
