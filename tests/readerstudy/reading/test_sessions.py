from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from readerstudy.models import Study
from tests.factories import advance_days, finish_session, finish_study, get_session, score_read

pytestmark = pytest.mark.postgresql

ANSWER = {"item": "edh", "value": 2, "base_version": 0, "request_id": "5b0c2f0e-6d0f-4a53-9b0a-0c1f6f1f0a11"}


def get_status_codes(client, session):
    """Return the set of HTTP status codes from the pages and endpoints that expose `session`."""
    read = session.reads.first()

    def build_url(route, target=read):
        return reverse(f"readerstudy:{route}", args=[target.id])

    return {
        client.get(build_url("session", session)).status_code,
        client.get(build_url("read")).status_code,
        client.get(build_url("api-read")).status_code,
        client.get(build_url("api-pixels")).status_code,
        client.post(build_url("api-answers"), ANSWER, content_type="application/json").status_code,
        client.post(build_url("api-activity"), {"seconds": 1}, content_type="application/json").status_code,
    }


@pytest.fixture
def reader(study_fixture, client):
    client.force_login(study_fixture.reader)
    return study_fixture.reader


def test_only_the_first_session_is_open_at_launch(reader, client):
    assert get_status_codes(client, get_session(reader, 1)) == {200, 204}
    assert get_status_codes(client, get_session(reader, 2)) == {423}
    assert get_status_codes(client, get_session(reader, 3)) == {423}


def test_a_closed_session_cannot_be_reopened(reader, client):
    finish_session(get_session(reader))
    assert get_status_codes(client, get_session(reader)) == {423}
    advance_days(100)
    assert get_status_codes(client, get_session(reader)) == {423}


def test_the_next_session_opens_only_after_the_washout(reader, client):
    finish_session(get_session(reader))
    advance_days(13.99)
    assert get_status_codes(client, get_session(reader, 2)) == {423}
    advance_days(0.01)
    assert get_status_codes(client, get_session(reader, 2)) == {200, 204}
    assert get_status_codes(client, get_session(reader, 3)) == {423}


def test_a_session_is_locked_while_the_previous_one_is_open(reader, client):
    score_read(get_session(reader).reads.first())
    advance_days(100)
    assert get_status_codes(client, get_session(reader, 2)) == {423}


@pytest.mark.parametrize("route", ["read", "api-read", "api-pixels"])
def test_viewing_a_read_again_restarts_the_washout(reader, client, route):
    first_session = get_session(reader)
    for read in first_session.reads.all():
        score_read(read)
    advance_days(20)
    client.get(reverse(f"readerstudy:{route}", args=[first_session.reads.last().id]))
    client.post(reverse("readerstudy:close-session", args=[first_session.id]))
    advance_days(13)
    assert get_status_codes(client, get_session(reader, 2)) == {423}


def test_reader_and_coordinator_see_the_opening_date(study_fixture, reader, client):
    finish_session(get_session(reader))
    expected_date = f"{timezone.localtime(timezone.now() + timedelta(days=14)):%-d %b %Y}"
    for user in (reader, study_fixture.coordinator):
        client.force_login(user)
        assert expected_date in client.get(reverse("readerstudy:study", args=[study_fixture.study.id])).text


def test_a_session_with_unscored_items_does_not_close(reader, client):
    session = get_session(reader)
    score_read(session.reads.first())
    page = client.post(reverse("readerstudy:close-session", args=[session.id]), follow=True)
    assert "Cases not finished: 2" in page.text
    assert get_session(reader).closed_at is None


def test_the_study_finishes_with_its_last_session(study_fixture):
    finish_study(study_fixture)
    assert study_fixture.study.state == Study.State.FINISHED


def test_ending_early_locks_every_session_and_preserves_the_answers(study_fixture, client):
    read = get_session(study_fixture.reader).reads.last()
    score_read(read)
    client.force_login(study_fixture.coordinator)
    client.post(reverse("readerstudy:end", args=[study_fixture.study.id]))
    client.force_login(study_fixture.reader)
    assert get_status_codes(client, get_session(study_fixture.reader)) == {423}
    assert read.answers.count() == 12
