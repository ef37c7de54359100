"""The marks and shapes exports: what readers drew, in display and source-scan coordinates."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import numpy as np

from readerstudy.core.database import ROW_BATCH_SIZE
from readerstudy.design.item_kinds.annotations import AXES
from readerstudy.launch import display
from readerstudy.models import Annotation, Item, Read, Series, Study
from readerstudy.reading.annotations import transform_voxels
from readerstudy.records.current_answers import AnsweredRead, iterate_answered_reads, select_current_annotation_sets
from readerstudy.records.ratings import Row

READ_COLUMNS = ("reader", "case", "arm", "session", "repeat", "item")
COORDINATE_COLUMNS = (
    *("slice", "row", "column", "x_mm", "y_mm", "z_mm"),
    *("patient_x_mm", "patient_y_mm", "patient_z_mm", "source_slice", "source_row", "source_column"),
)
MARK_COLUMNS = (*READ_COLUMNS, *COORDINATE_COLUMNS, "rating", "series")
MEASURE_COLUMNS = ("length_mm", "angle_degrees", "area_mm2", "mean", "sd", "voxel_count")
SHAPE_COLUMNS = (*READ_COLUMNS, "kind", "series", "plane", *MEASURE_COLUMNS, "voxel_points", "patient_points")


@dataclass(frozen=True)
class AnnotatedRead:
    """A read with its annotations that count. Each has `patient_points`, and `viewport.series` is loaded."""

    read: AnsweredRead
    annotations: list[Annotation]


def iterate_annotated_reads(study: Study, **filters: Any) -> Iterator[AnnotatedRead]:
    """Yield the analysed reads that match `filters`, in reading order. For "no findings", `read.values[key]` is []."""
    annotation_sets = select_current_annotation_sets(study).filter(read__in=Read.objects.filter(**filters))
    current_annotations = Annotation.objects.filter(annotation_set__in=annotation_sets)
    annotations = list(current_annotations.order_by("annotation_set__item__position", "position"))
    series_by_id = _load_series(study, {annotation.viewport.series_id for annotation in annotations})
    annotations_by_read = defaultdict(list)
    for annotation in annotations:
        annotation.viewport.series = series_by_id[annotation.viewport.series_id]
        annotations_by_read[annotation.viewport.read_id].append(annotation)
    _fill_patient_points(annotations)
    for read in iterate_answered_reads(study, **filters):
        read_annotations = annotations_by_read.get(read.id, [])
        yield AnnotatedRead(read, [entry for entry in read_annotations if entry.item.key not in read.hidden_keys])


def _get_read_cells(read: AnsweredRead, item_key: str) -> Row:
    return read.reader, read.case, read.arm_keys[0], read.session, read.repeat, item_key


def list_marks_item_keys(study: Study) -> list[str]:
    return list(study.items.filter(kind=Item.Kind.MARKS).values_list("key", flat=True))


def iterate_read_marks(entry: AnnotatedRead, item_keys: list[str]) -> Iterator[tuple[str, Annotation | None, Row]]:
    """Yield the item key, mark and row in `MARK_COLUMNS` of each mark, then of each "no findings" in `item_keys`."""
    for mark in (annotation for annotation in entry.annotations if not annotation.plane):
        mark_cells = *_compute_coordinates(mark), mark.rating, mark.viewport.series.series_type.name
        yield mark.item.key, mark, (*_get_read_cells(entry.read, mark.item.key), *mark_cells)
    for key in (key for key in item_keys if entry.read.values.get(key) == []):
        yield key, None, (*_get_read_cells(entry.read, key), *[None] * (len(MARK_COLUMNS) - len(READ_COLUMNS)))


def build_shape_rows(study: Study) -> Iterator[Row]:
    """Yield a row in `SHAPE_COLUMNS` for each shape. Its points are JSON lists of [slice, row, column] or [x, y, z]."""
    for entry in iterate_annotated_reads(study):
        for shape in (annotation for annotation in entry.annotations if annotation.plane):
            yield (
                *_get_read_cells(entry.read, shape.item.key),
                *(shape.item.kind, shape.viewport.series.series_type.name, shape.plane),
                *map(shape.measures.get, MEASURE_COLUMNS),
                json.dumps([[point[axis] for axis in AXES] for point in shape.voxel_points]),
                json.dumps(np.round(np.array(shape.patient_points), 2).tolist()),
            )


def _fill_patient_points(annotations: list[Annotation]) -> None:
    """Compute and save the `patient_points` that are null, as they are in a study launched by release 0.1.0."""
    incomplete_annotations = [annotation for annotation in annotations if annotation.patient_points is None]
    for annotation in incomplete_annotations:
        display_record: Any = annotation.viewport.series.display
        annotation.patient_points = transform_voxels(annotation.voxel_points, display_record["to_patient"])
    Annotation.objects.bulk_update(incomplete_annotations, ["patient_points"], batch_size=ROW_BATCH_SIZE)


def _load_series(study: Study, series_ids: set[UUID]) -> dict[UUID, Series]:
    """Return the series with `series_ids` by id, each with `to_patient` in its `display` record."""
    all_series = Series.objects.filter(case__study=study).select_related("case", "series_type")
    series_by_id = {series.id: series for series in all_series if series.id in series_ids}
    for series in series_by_id.values():
        series.display = display.load_display_record(series, study)
    return series_by_id


def _compute_coordinates(annotation: Annotation) -> list[float]:
    """Return the cells of `COORDINATE_COLUMNS`."""
    series: Any = annotation.viewport.series
    image, display_record = series.image, series.display
    (offset_mm,) = transform_voxels(annotation.voxel_points, display_record["affine"])
    (patient_mm,) = annotation.patient_points or []
    ((column, row, slice_index),) = display.compute_source_indices(image, [patient_mm])
    derived_coordinates = (*offset_mm, *patient_mm, slice_index, row, column)
    return [
        *(annotation.voxel[axis] for axis in AXES),
        *(round(float(value), 2) + 0.0 for value in derived_coordinates),
    ]
