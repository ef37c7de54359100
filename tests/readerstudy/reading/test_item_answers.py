"""Drawn answers, conditions, multiple choice and rankings, from the design to the exports."""

import csv
import io
from collections import Counter
from uuid import uuid4

import pytest
from django.urls import reverse

from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.design import protocol, studies
from readerstudy.launch.randomization import build_reader_schedule
from readerstudy.models import Annotation, Read
from readerstudy.reading.answers import StaleAnswerError, get_current_answers, save_answer
from readerstudy.records import exports, integrity, ratings
from tests.designs import DETECTION_ITEMS, RANKING_ITEM, launch_ranking_study
from tests.factories import create_study_fixture, create_user, get_session


def build_annotation(*points, **fields):
    return {
        "viewport": 0,
        "points": [dict(zip(("slice", "row", "column"), point, strict=True)) for point in points],
        **fields,
    }


MARKS = [build_annotation((2, 16, 22), rating=3), build_annotation((4, 8, 8), rating=1)]
LINE = build_annotation((2, 10, 10), (2, 13, 14), plane="axial")
ELLIPSE = build_annotation((2, 14.5, 9.5), (2, 16.5, 11.5), plane="axial")


@pytest.fixture
def detection_study(db):
    return create_study_fixture(case_count=1, reader_count=1, items=DETECTION_ITEMS)


@pytest.fixture
def read(detection_study):
    return get_session(detection_study.reader).reads.get()


def save_answers(read, **values):
    """Save `values` over the current answers, and return whether `read` is then finished."""
    for key, value in values.items():
        current = get_current_answers(read).get(key)
        save_answer(read, item=key, value=value, base_version=current.version if current else 0, request_id=uuid4())
    return Read.objects.get(id=read.id).finished


def export_rows(study_fixture, name, *columns):
    content = exports.export_csv(study_fixture.study, name, study_fixture.coordinator).decode("utf-8-sig")
    return [tuple(row[column] for column in columns) for row in csv.DictReader(io.StringIO(content))]


def test_a_hidden_item_is_not_required_and_its_stale_answer_is_not_exported(detection_study, read):
    assert not save_answers(read, bleeds=MARKS, signs=[2, 1], density=[ELLIPSE], diameter=[LINE])
    assert save_answers(read, side=2)
    assert [row[3:5] for row in ratings.build_rating_rows(detection_study.study)] == [("bleeds", 3)]
    assert export_rows(detection_study, "marks", "slice", "rating") == [("2.0", "3"), ("4.0", "1")]
    assert export_rows(detection_study, "other-answers", "score") == [("edema; shift",), ("right",)]
    assert export_rows(detection_study, "shapes", "kind", "length_mm") == [("line", "20.0"), ("ellipse", "")]

    assert save_answers(read, bleeds=[], signs=[])
    assert [row[3:5] for row in ratings.build_rating_rows(detection_study.study)] == [("bleeds", 0)]
    assert export_rows(detection_study, "marks", "item", "slice", "rating") == [("bleeds", "", "")]
    assert export_rows(detection_study, "other-answers", "score") == [("(none)",)]
    assert export_rows(detection_study, "shapes", "item") == export_rows(detection_study, "measurements", "item")
    assert export_rows(detection_study, "shapes", "item") == [("density",)]
    assert not save_answers(read, bleeds=None)
    assert len(list(ratings.iterate_version_rows(detection_study.study))) == 8


def test_the_server_measures_a_shape_and_signs_the_result(detection_study, read, client):
    client.force_login(detection_study.reader)
    client.get(reverse("readerstudy:api-read", args=[read.id]))
    body = {"item": "density", "value": [ELLIPSE | {"measures": {"mean": 999}}], "base_version": 0}
    url = reverse("readerstudy:api-answers", args=[read.id])
    (shape,) = client.post(url, body | {"request_id": uuid4()}, content_type="application/json").json()["value"]
    values = storage.load_volume(read.shown_series[0].display).voxels[2, 15:17, 10:12]
    expected = {"mean": values.mean(), "sd": values.std(ddof=1), "voxel_count": 4, "area_mm2": 50.2655}
    assert shape["measures"] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(StaleAnswerError):
        save_answer(read, item="density", value=[], base_version=0, request_id=uuid4())
    save_answers(read, bleeds=[])
    assert integrity.verify_study(detection_study.study) == []
    Annotation.objects.update(measures={"mean": 999})
    assert integrity.verify_study(detection_study.study) == ["The stored answers differ from those in the trail."]


def test_invalid_answers_are_rejected_with_their_cause(read):
    for key, value, message in [
        ("bleeds", 3, "a list of up to 200"),
        ("bleeds", [build_annotation((2, 16, 22))], "a rating from 1 to 3"),
        ("bleeds", [build_annotation((9, 16, 22), rating=1)], "outside the image"),
        ("bleeds", [MARKS[0] | {"viewport": 1}], "viewport is a whole number from 0 to 0"),
        ("bleeds", [MARKS[0] | {"points": [{"slice": float("nan"), "row": 1, "column": 1}]}], "has 1 points"),
        ("diameter", [LINE, LINE], "a list of up to 1"),
        ("diameter", [LINE | {"plane": []}], "needs a plane"),
        ("signs", [4], "whole numbers from 1 to 3"),
    ]:
        with pytest.raises(InputError, match=message):
            save_answers(read, **{key: value})


def test_conditions_are_validated_and_survive_a_copy(db):
    coordinator = create_user("coordinator", may_create_studies=True)
    present = {"key": "present", "label": "Present", "kind": "yes_no"}
    side = {
        "key": "side",
        "label": "Side",
        "kind": "text",
        "condition_item": "present",
        "condition_answers": [1, "YES"],
    }
    study = studies.create_study(coordinator, name="A", items=[present, side])
    assert studies.copy_study(study, coordinator).items.get(key="side").condition_answers == ["yes"]
    for items, message in [
        ([side, present], "the key of an earlier item"),
        ([present, side | {"condition_answers": ["maybe"]}], "answers to “Present”: no; yes"),
        ([present | {"kind": "text"}, side], "which has no choices"),
        ([present | {"required": False}, side], "required, with no condition"),
        ([present | {"kind": "line", "role": "quality"}], "goes under Measurement or Other"),
        ([present | {"kind": "marks", "role": "lesion"}], "labels of a mark's confidence"),
        ([RANKING_ITEM], "needs 2 to 5 arms marked side by side, not 0"),
    ]:
        with pytest.raises(InputError, match=message):
            protocol.apply_protocol(study, {"items": items}, coordinator)


def test_a_ranking_is_exported_as_the_rank_of_each_arm(db):
    study_fixture = launch_ranking_study(case_count=1, reader_count=1)
    read = get_session(study_fixture.reader).reads.get()
    with pytest.raises(InputError, match="each of the ranks 1 to 3 once"):
        save_answers(read, rank=[1, 1, 2])
    assert save_answers(read, rank=[2, 3, 1])
    expected = [(arm.key, "rank", rank) for arm, rank in zip(read.arms, "231", strict=True)]
    assert export_rows(study_fixture, "ranks", "arm", "item", "score") == expected


@pytest.mark.parametrize("arm_count", [3, 4, 5])
def test_ranked_arms_take_each_position_equally_often_by_reader_and_by_case(arm_count):
    arms, cases = list("abcde"[:arm_count]), [f"C{number}" for number in range(6 * arm_count)]
    schedules = [
        build_reader_schedule(seed=1, reader=turn, rotation=turn, cases=cases, arms=[], side_by_side=arms)[0]
        for turn in range(arm_count)
    ]
    for slots in schedules:
        assert set(Counter(pair for slot in slots for pair in enumerate(slot.arms)).values()) == {6}
    placements = {(slot.case, *pair) for slots in schedules for slot in slots for pair in enumerate(slot.arms)}
    assert len(placements) == len(cases) * arm_count**2
    assert len({slot.arms for slot in schedules[0]}) > arm_count
