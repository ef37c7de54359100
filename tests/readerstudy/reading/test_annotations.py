from dataclasses import replace
from importlib import import_module
from uuid import uuid4

import pytest
from django.apps import apps
from django.urls import reverse

from readerstudy.models import Annotation, AnnotationSet, Item, Note, Viewport
from readerstudy.reading.sessions import end_reading
from readerstudy.records import integrity
from readerstudy.records.scored_marks import build_mark_rows
from tests.factories import create_study_fixture, get_session, make_head_volume

pytestmark = pytest.mark.postgresql

ORIGIN_MM = (7000, 8000, 9000)
MARKS = [
    {"item": "sdh", "slice": 2, "row": 10.25, "column": 20},
    {"item": "edh", "slice": 0, "row": -0.5, "column": 1},
]


def make_offset_volume(seed):
    volume = make_head_volume(seed)
    affine = volume.affine.copy()
    affine[:3, 3] = ORIGIN_MM
    return replace(volume, affine=affine)


@pytest.fixture
def study_fixture(db):
    return create_study_fixture(case_count=2, reader_count=1, volume=make_offset_volume)


@pytest.fixture
def read(study_fixture, client):
    client.force_login(study_fixture.reader)
    return get_session(study_fixture.reader).reads.first()


@pytest.fixture
def post_marks(read, client):
    def post_marks_request(value, base_version=0, request_id=None):
        body = {"item": "marks", "value": value, "base_version": base_version, "request_id": request_id or uuid4()}
        return client.post(reverse("readerstudy:api-answers", args=[read.id]), body, content_type="application/json")

    return post_marks_request


def test_marks_are_stored_in_patient_coordinates_and_readers_receive_only_voxel_coordinates(read, post_marks, client):
    assert post_marks(MARKS).json() == {"item": "marks", "value": MARKS, "version": 1}
    assert list(Annotation.objects.values_list("item__key", "viewport__read", "patient_points")) == [
        ("sdh", read.id, [[7080, 8041, 9010]]),
        ("edh", read.id, [[7004, 7998, 9000]]),
    ]
    payload = client.get(reverse("readerstudy:api-read", args=[read.id])).json()
    assert payload["answers"] == {"marks": {"value": MARKS, "version": 1}}


def test_marks_have_versions_conflicts_and_idempotent_retries(study_fixture, post_marks):
    study, request_id = study_fixture.study, uuid4()
    first_receipt = post_marks(MARKS, request_id=request_id).json()
    conflict = post_marks(MARKS[:1])
    assert (conflict.status_code, conflict.json()["value"], conflict.json()["version"]) == (409, MARKS, 1)
    post_marks(MARKS[1:], base_version=1)
    assert [row[5] for row in build_mark_rows(study)] == ["edh"]
    assert post_marks([], base_version=2).json() == {"item": "marks", "value": None, "version": 3}
    assert build_mark_rows(study) == []
    for invalid_fields in ({"slice": 6}, {"item": "overall_quality"}, {"patient_points": [[0, 0, 0]]}):
        assert post_marks([MARKS[0] | invalid_fields], base_version=3).status_code == 400
    end_reading(study, study_fixture.coordinator)
    assert post_marks(MARKS, request_id=request_id).json() == first_receipt
    assert post_marks(MARKS, base_version=3).status_code == 423
    assert (AnnotationSet.objects.count(), integrity.verify_study(study)) == (3, [])


def test_any_change_to_a_stored_annotation_is_detected(study_fixture, read, post_marks):
    post_marks(MARKS)
    annotation = Annotation.objects.first()
    for fields in (
        {"voxel_points": [annotation.voxel | {"row": 11.0}], "patient_points": None},
        {"patient_points": [[7080, 8041, 9010.01]]},
        {"item": Item.objects.get(key="edh")},
        {"viewport": Viewport.objects.exclude(read=read).first()},
        {"position": 2},
    ):
        assert integrity.verify_study(study_fixture.study) == []
        Annotation.objects.filter(id=annotation.id).update(**fields)
        assert integrity.verify_study(study_fixture.study), fields
        annotation.save()


def test_the_migration_preserves_every_version_of_a_marks_note(study_fixture, post_marks):
    migration = import_module("readerstudy.migrations.0014_move_marks_to_annotations")
    for base_version, value in enumerate([MARKS[:1], None, MARKS]):
        post_marks(value, base_version)
    versions = AnnotationSet.objects.order_by("version").values_list(*migration.VERSION_FIELDS)
    expected = list(versions.all()), build_mark_rows(study_fixture.study)
    migration.move_annotations_to_marks(apps, None)
    assert [note.value for note in Note.objects.order_by("version")] == [MARKS[:1], None, MARKS]
    assert integrity.verify_study(study_fixture.study) == ["An answer or a list of marks is stored as a note."]

    migration.move_marks_to_annotations(apps, None)
    assert (Note.objects.count(), integrity.verify_study(study_fixture.study)) == (0, [])
    assert (list(versions.all()), build_mark_rows(study_fixture.study)) == expected
    assert integrity.verify_study(study_fixture.study) == []
