"""Replaces each version of a "marks" note with an `AnnotationSet`.

The voxel coordinates are copied unchanged, because audit events sign them. `patient_points` stays null: computing it
needs the scans, which a migration must not depend on.
"""

from typing import Any

from django.db import migrations

VERSION_FIELDS = ("read_id", "version", "request_id", "saved_at")
AXES = ("slice", "row", "column")


def get_managers(apps: Any, *model_names: str) -> list[Any]:
    return [apps.get_model("readerstudy", name).objects for name in model_names]


def move_marks_to_annotations(apps: Any, schema_editor: Any) -> None:
    notes, annotation_sets, items, viewports = get_managers(apps, "Note", "AnnotationSet", "Item", "Viewport")
    annotation_model = apps.get_model("readerstudy", "Annotation")
    item_ids = {(study_id, key): item_id for study_id, key, item_id in items.values_list("study", "key", "id")}
    mark_notes = notes.filter(key="marks")
    for note in mark_notes.order_by("id").iterator():
        annotation_set = annotation_sets.create(**{name: getattr(note, name) for name in VERSION_FIELDS})
        viewport_id, study_id = viewports.values_list("id", "read__case__study").get(read=note.read_id, position=0)
        annotation_model.objects.bulk_create(
            annotation_model(
                annotation_set=annotation_set,
                position=position,
                viewport_id=viewport_id,
                item_id=item_ids[study_id, mark["item"]],
                voxel_points=[{axis: mark[axis] for axis in AXES}],
            )
            for position, mark in enumerate(note.value or [])
        )
    mark_notes.delete()


def move_annotations_to_marks(apps: Any, schema_editor: Any) -> None:
    notes, annotation_sets, annotations = get_managers(apps, "Note", "AnnotationSet", "Annotation")
    for annotation_set in annotation_sets.order_by("id").iterator():
        rows = annotation_set.annotations.order_by("position").values_list("item__key", "voxel_points")
        marks = [{"item": key, **voxel} for key, (voxel,) in rows]
        version_fields = {name: getattr(annotation_set, name) for name in VERSION_FIELDS}
        notes.create(key="marks", value=marks or None, **version_fields)
    annotations.all().delete()
    annotation_sets.all().delete()


class Migration(migrations.Migration):
    dependencies = [("readerstudy", "0013_annotations")]
    operations = [migrations.RunPython(move_marks_to_annotations, move_annotations_to_marks)]
