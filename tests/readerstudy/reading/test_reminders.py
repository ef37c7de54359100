from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone
from icalendar import Calendar

from readerstudy.design import protocol
from readerstudy.jobs import job_queue
from readerstudy.models import User
from readerstudy.reading import reminders
from readerstudy.reading.progress import compute_projected_end, compute_reader_progress
from tests.factories import advance_days, finish_session, get_session


@pytest.fixture
def collect_subjects(study_fixture, settings, mailoutbox, monkeypatch):
    # The cached study has the same session ids in every test, so an earlier test's failure would delay the email.
    monkeypatch.setattr(reminders, "_failed_at", {})
    settings.EMAIL_HOST = "localhost"
    User.objects.filter(id=study_fixture.reader.id).update(email="reader@example.org")

    def run_maintenance_and_get_subjects():
        mailoutbox.clear()
        job_queue.run_maintenance()
        return [mail.subject for mail in mailoutbox]

    return run_maintenance_and_get_subjects


def test_a_reader_is_emailed_once_when_a_session_opens_and_weekly_when_overdue(study_fixture, collect_subjects):
    assert (collect_subjects(), collect_subjects()) == (["study: session 1 is open"], [])
    advance_days(15)
    assert (collect_subjects(), collect_subjects()) == (["study: session 1 is overdue"], [])
    advance_days(7)
    assert collect_subjects() == ["study: session 1 is overdue"]
    finish_session(get_session(study_fixture.reader))
    assert collect_subjects() == []
    advance_days(14)
    assert collect_subjects() == ["study: session 2 is open"]


def test_a_failed_email_is_retried_after_a_delay(collect_subjects, monkeypatch):
    def refuse_connection(*_):
        raise ConnectionRefusedError

    with monkeypatch.context() as patch:
        patch.setattr("readerstudy.core.email.send_mail", refuse_connection)
        assert collect_subjects() == []
    assert collect_subjects() == []
    monkeypatch.setattr("readerstudy.reading.reminders.RETRY_DELAY_SECONDS", 0)
    assert collect_subjects() == ["study: session 1 is open"]


def test_the_projected_end_includes_sessions_and_washouts(study_fixture):
    projected_end = compute_projected_end(compute_reader_progress(study_fixture.study))
    assert abs(projected_end - study_fixture.study.launched_at - timedelta(days=5 * 14)) < timedelta(minutes=1)


def test_a_readers_calendar_lists_their_own_sessions_with_text_escaped(study_fixture, client):
    name = "A; B,\nEND:VEVENT"
    protocol.apply_protocol(study_fixture.study, {"name": name}, study_fixture.coordinator)
    client.force_login(study_fixture.reader)
    events = Calendar.from_ical(
        client.get(reverse("readerstudy:calendar", args=[study_fixture.study.id])).content
    ).events
    assert [event["summary"] for event in events[:2]] == [f"{name}: session 1", f"{name}: session 2, projected"]
    assert [(event.start - timezone.localdate()).days for event in events] == [0, 28, 56]
