"""What pages and tables report after exclusions, withdrawals and an early end."""

import csv
from uuid import uuid4

import pytest
from django.urls import reverse

from readerstudy.cases import case_operations
from readerstudy.jobs import job_queue
from readerstudy.launch import known_scans
from readerstudy.launch.schedule import count_sessions
from readerstudy.members import membership
from readerstudy.models import User
from readerstudy.reading import reminders
from readerstudy.reading.answers import save_answer
from readerstudy.reading.sessions import SessionLockedError, check_session_open, end_reading
from readerstudy.records import ratings
from tests.factories import (
    create_study_fixture,
    create_user,
    finish_session,
    get_session,
    join_study,
    score_read,
    start_launch,
)
from tests.pages import collapse_whitespace


@pytest.fixture
def get_page(study_fixture, client):
    client.force_login(study_fixture.coordinator)
    return lambda route, *args, **query: client.get(
        reverse(f"readerstudy:{route}", args=[study_fixture.study.id, *args]), query
    )


def test_readers_who_did_not_finish_are_not_reported_as_finished(study_fixture, get_page):
    finish_session(get_session(study_fixture.reader))
    end_reading(study_fixture.study, study_fixture.coordinator)
    page = get_page("study").text
    assert "Finished on" not in page
    assert "Stopped in session 2, at 0 of 3" in page
    assert "Stopped in session 1, at 0 of 3" in page


def test_only_reads_with_an_answer_are_in_the_analysis(study_fixture):
    finished_read, partial_read, retracted_read = get_session(study_fixture.reader).reads.all()
    score_read(finished_read)
    item = study_fixture.study.items.first().key
    for read, value, base_version in [(partial_read, 3, 0), (retracted_read, 3, 0), (retracted_read, None, 1)]:
        save_answer(read, item=item, value=value, base_version=base_version, request_id=uuid4())
    column_index = ratings.READ_COLUMNS.index("in_analysis")
    assert [row[column_index] for row in ratings.build_read_rows(study_fixture.study)] == [1, 1] + [0] * 16


def test_the_schedule_reflects_exclusions_and_withdrawals(study_fixture, get_page):
    case_operations.exclude_case(
        study_fixture.study.cases.first(), study_fixture.coordinator, reason="Consent withdrawn"
    )
    membership.remove_member(study_fixture.readers[1].memberships.get(), actor=study_fixture.coordinator)
    page = get_page("schedule")
    assert [(reader.label, sum(counts)) for reader, _, counts, _ in page.context["rows"]] == [("R1", 2)] * 3
    assert "not listed below: R2" in collapse_whitespace(page)
    rows = csv.DictReader(get_page("export", "schedule").content.decode("utf-8-sig").splitlines())
    assert {(row["reader"], row["withdrawn"]) for row in rows} == {("R1", "0"), ("R2", "1")}


@pytest.mark.parametrize("options", [{"case_count": 6}, {"case_count": 7, "groups": 2, "repeat_percent": 10}])
def test_a_draft_reports_the_session_count_that_launch_stores(db, options):
    draft = create_study_fixture(launch=False, sessions_per_pass=3, **options)
    draft.study.refresh_from_db()
    draft_count = count_sessions(draft.study)
    job_queue.run_job(start_launch(draft.study, draft.coordinator).id)
    draft.study.refresh_from_db()
    assert draft_count == count_sessions(draft.study) < 9


def test_a_results_view_after_the_end_is_not_flagged_as_early(study_fixture, get_page):
    score_read(get_session(study_fixture.reader).reads.first())
    get_page("export", "reads")
    end_reading(study_fixture.study, study_fixture.coordinator)
    get_page("export", "reads")
    events = get_page("records", action="results seen").context["events"]
    assert ["early" in dict(detail) for _, detail in events] == [False, True]


def test_there_is_no_reminder_for_a_reader_who_has_not_joined(study_fixture, get_page):
    membership.add_member(study_fixture.study, name="Absent", role="reader", actor=study_fixture.coordinator)
    assert [reminder.session.reader.label for reminder, _ in get_page("study").context["reminders"]] == ["R1", "R2"]
    assert {row["reader"] for row in get_page("api-sessions").json()["results"] if row["reminder"]} == {"R1", "R2"}


def test_no_reminder_is_emailed_to_a_deactivated_account(study_fixture, settings, mailoutbox):
    settings.EMAIL_HOST = "localhost"
    User.objects.filter(id=study_fixture.reader.id).update(email="deactivated@example.org", is_active=False)
    User.objects.filter(id=study_fixture.readers[1].id).update(email="active@example.org")
    reminders.send_due_reminders()
    assert [email.to for email in mailoutbox] == [["active@example.org"]]


def test_email_failures_are_shown_to_the_coordinator_until_a_retry_succeeds(
    study_fixture, client, get_page, settings, monkeypatch
):
    def refuse_connection(*_):
        raise ConnectionRefusedError(111, "Connection refused")

    settings.EMAIL_HOST = "localhost"
    User.objects.filter(id=study_fixture.reader.id).update(email="reader@example.org")
    monkeypatch.setattr(reminders, "RETRY_DELAY_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr("readerstudy.core.email.send_mail", refuse_connection)
        reminders.send_due_reminders()
        reminders.send_due_reminders()
        invitation = {"name": "New", "role": "reader", "email": "new@example.org"}
        page = client.post(reverse("readerstudy:people", args=[study_fixture.study.id]), invitation, follow=True)
    assert "could not be sent (Connection refused)" in page.text
    assert study_fixture.study.events.filter(action="email failed").count() == 1
    assert "could not be sent to R1" in get_page("study").text
    reminders.send_due_reminders()
    assert "could not be sent" not in get_page("study").text


def test_a_late_reader_with_prior_access_to_the_scans_requires_approval(study_fixture, client, get_page):
    other_fixture = create_study_fixture("other-", case_count=2, launch=False)
    new_user = create_user("outsider")
    join_study(study_fixture.study, new_user, "reader")
    check_session_open(get_session(new_user))
    reader = join_study(study_fixture.study, other_fixture.statistician, "reader")
    with pytest.raises(SessionLockedError, match="until the coordinator has approved"):
        check_session_open(reader.sessions.first())
    assert "R4 other-statistician belongs to another study with the same scans (C001, C002)" in collapse_whitespace(
        get_page("study")
    )
    assert get_page("api-approve-reader", reader.id).json() == {"known_cases": ["C001", "C002"]}
    client.post(reverse("readerstudy:approve-reader", args=[study_fixture.study.id, reader.id]))
    check_session_open(reader.sessions.first())
    assert "belongs to another study" not in get_page("study").text
    assert study_fixture.study.events.last().detail["cases"] == {"C001": "R4", "C002": "R4"}


def test_an_overlap_that_arises_after_launch_is_reported_unless_launch_accepted_it(study_fixture, get_page):
    other_fixture = create_study_fixture("other-", case_count=2, launch=False)
    join_study(other_fixture.study, study_fixture.reader, "reader")
    assert [reader.label for reader in get_page("study").context["known_cases"]] == ["R1"]
    job_queue.run_job(start_launch(other_fixture.study, other_fixture.coordinator).id)
    assert known_scans.find_unacknowledged_cases(other_fixture.study) == {}
