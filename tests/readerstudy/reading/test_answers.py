from uuid import uuid4

import pytest
from django.urls import reverse

from readerstudy.reading.sessions import end_reading
from readerstudy.records.ratings import RATING_COLUMNS, build_rating_rows, iterate_version_rows
from tests.factories import get_session

pytestmark = pytest.mark.postgresql


@pytest.fixture
def read(study_fixture, client):
    client.force_login(study_fixture.reader)
    return get_session(study_fixture.reader).reads.first()


@pytest.fixture
def post_answer(read, client):
    def post_answer_request(**overrides):
        body = {"item": "sdh", "value": 4, "base_version": 0, "request_id": uuid4(), **overrides}
        return client.post(reverse("readerstudy:api-answers", args=[read.id]), body, content_type="application/json")

    return post_answer_request


def test_an_amended_answer_is_exported_and_every_version_is_preserved(study_fixture, read, post_answer, client):
    post_answer()
    assert post_answer(value=2, base_version=1).json() == {"item": "sdh", "value": 2, "version": 2}
    payload = client.get(reverse("readerstudy:api-read", args=[read.id])).json()
    assert payload["answers"] == {"sdh": {"value": 2, "version": 2}}
    series = read.shown_series[0]
    assert build_rating_rows(study_fixture.study) == [("R1", series.case.label, series.arm.key, "sdh", 2, 1, 1, 0, 0)]
    assert [row[4] for row in iterate_version_rows(study_fixture.study)] == [4, 2]


def test_a_duplicate_answer_request_is_saved_once_even_after_reading_ends(study_fixture, read, post_answer):
    request_id = uuid4()
    first_receipt = post_answer(request_id=request_id).json()
    assert post_answer(request_id=request_id).json() == first_receipt
    end_reading(study_fixture.study, study_fixture.coordinator)
    assert post_answer(request_id=request_id).json() == first_receipt
    assert read.answers.count() == 1


def test_a_second_tab_cannot_overwrite_silently(read, post_answer):
    post_answer()
    stale_response = post_answer(value=1)
    assert (stale_response.status_code, stale_response.json()["value"], read.answers.count()) == (409, 4, 1)


@pytest.mark.parametrize(
    "overrides", [{"value": 0}, {"value": 6}, {"value": 2.5}, {"value": "3"}, {"value": True}, {"item": "other"}]
)
def test_a_score_outside_the_scale_is_rejected(read, post_answer, overrides):
    assert (post_answer(**overrides).status_code, read.answers.count()) == (400, 0)


def test_active_time_accumulates(study_fixture, read, post_answer, client):
    post_answer()
    for seconds in (15, 2.5):
        client.post(reverse("readerstudy:api-activity", args=[read.id]), {"seconds": seconds}, "application/json")
    assert build_rating_rows(study_fixture.study)[0][RATING_COLUMNS.index("seconds")] == 17.5
