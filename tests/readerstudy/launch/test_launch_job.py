"""A launch stages its rows in many transactions. Whatever happens between two of them, it is all or nothing."""

from contextlib import contextmanager

import pytest

from readerstudy.cases import case_operations
from readerstudy.core import storage
from readerstudy.design import protocol, staged_launch
from readerstudy.erasure import patients
from readerstudy.jobs import job_queue
from readerstudy.launch import launch_job
from readerstudy.members import membership
from readerstudy.models import Job, Read, ReadingSession, Series, Viewport
from readerstudy.reading.sessions import get_active_readers, get_session_state, track_read_access
from readerstudy.records import integrity, ratings
from tests.factories import create_study_fixture, join_study, start_launch
from tests.study_cache import get_cached_study

pytestmark = pytest.mark.postgresql


class KilledError(BaseException):
    """Like SIGKILL, it bypasses every `except Exception`."""


def create_draft_with_shared_series():
    """The common series is stored in the last arm, so that its copies precede the original."""
    series_types = [{"name": "Head"}, {"name": "Scout", "common": True}]
    fixture = create_study_fixture(case_count=2, launch=False, series_types=series_types)
    Series.objects.filter(series_type__common=True).update(arm=fixture.study.arms.last())
    return fixture


@pytest.fixture
def draft(db):
    return get_cached_study(create_draft_with_shared_series)


def run_with_interruption(job, interrupt, *, is_due):
    """Run `job`, and call `interrupt` before the first of its transactions at which `is_due()` is true."""
    write_atomically, pending_calls = job_queue.JobContext.write_atomically, [interrupt]

    @contextmanager
    def interrupt_and_write(context):
        if pending_calls and is_due():
            pending_calls.pop()()
        with write_atomically(context):
            yield

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job_queue.JobContext, "write_atomically", interrupt_and_write)
        job_queue.run_job(job.id)
    assert not pending_calls
    job.refresh_from_db()


def is_fully_staged():
    return Read.objects.count() == 2 * 2 * 3


def kill_worker():
    raise KilledError


def assert_nothing_staged():
    assert not ReadingSession.objects.exists()
    assert not Series.objects.filter(display__isnull=False).exists()


def assert_launched(study):
    study.refresh_from_db()
    assert study.state == "open"
    assert (Read.objects.count(), Viewport.objects.count()) == (2 * 2 * 3, 2 * 2 * 3 * 2)
    assert not Series.objects.filter(display=None).exists()
    assert [get_session_state(session) for session in ReadingSession.objects.filter(number=1)] == ["open", "open"]
    assert integrity.verify_study(study) == []


def test_a_launch_killed_at_any_step_leaves_a_draft_and_its_next_attempt_completes(draft, client):
    job = start_launch(draft.study, draft.coordinator)
    client.force_login(draft.reader)
    stages = [lambda: Series.objects.filter(display__isnull=False).count() == 8, Read.objects.exists, is_fully_staged]
    for is_due in stages:
        with pytest.raises(KilledError):
            run_with_interruption(job, kill_worker, is_due=is_due)
        draft.study.refresh_from_db()
        assert draft.study.is_draft
        assert client.get(f"/api/studies/{draft.study.id}/sessions/").json()["count"] == 0
        assert ratings.build_read_rows(draft.study) == []
        Job.objects.update(state=Job.State.QUEUED)
    assert client.get(f"/api/reads/{Read.objects.filter(session__reader__user=draft.reader)[0].id}/").status_code == 423
    job_queue.run_job(job.id)
    assert_launched(draft.study)


def erase_first_case(draft):
    case = draft.study.cases.first()
    keys = [consequence.key for consequence in patients.describe_patient_erasure(case, draft.coordinator)]
    patients.erase_patient(case, draft.coordinator, acknowledged=keys)


EDITS = {
    "design": lambda draft: protocol.apply_protocol(draft.study, {"repeat_percent": 50}, draft.coordinator),
    "removed case": lambda draft: case_operations.remove_case(draft.study.cases.first(), draft.coordinator),
    "excluded case": lambda draft: case_operations.exclude_case(draft.study.cases.first(), None, reason="Motion"),
    "erased case": erase_first_case,
    "added reader": lambda draft: membership.add_member(draft.study, name="A", role="reader", actor=draft.coordinator),
    "removed reader": lambda draft: membership.remove_member(
        get_active_readers(draft.study).first(), actor=draft.coordinator
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_during_staging_succeeds_and_stops_the_launch(draft, edit):
    original_ids = set(Series.objects.values_list("id", flat=True))
    job = start_launch(draft.study, draft.coordinator)
    run_with_interruption(job, lambda: EDITS[edit](draft), is_due=is_fully_staged)
    assert (job.state, job.message) == (Job.State.FAILED, staged_launch.DRAFT_CHANGED_MESSAGE)
    assert_nothing_staged()
    remaining_ids = set(Series.objects.values_list("id", flat=True))
    assert remaining_ids <= original_ids
    assert len(remaining_ids) == 4 * draft.study.cases.count()


def test_a_second_request_or_a_retried_job_does_not_disturb_a_launch(draft):
    stopped_job = start_launch(draft.study, draft.coordinator)
    job_queue.cancel_jobs(Job.objects.all())
    job = start_launch(draft.study, draft.coordinator)

    def launch_again():
        assert start_launch(draft.study, draft.coordinator) == job
        job_queue.retry_jobs(Job.objects.all())
        job_queue.run_job(stopped_job.id)

    run_with_interruption(job, launch_again, is_due=Read.objects.exists)
    assert Job.objects.get(id=stopped_job.id).message == "The study is already being launched."
    assert_launched(draft.study)


def test_maintenance_deletes_the_rows_and_files_of_a_cancelled_launch(draft, django_capture_on_commit_callbacks):
    job = start_launch(draft.study, draft.coordinator)
    run_with_interruption(job, lambda: job_queue.cancel_jobs(Job.objects.all()), is_due=is_fully_staged)
    path = storage.get_frames_path(Series.objects.first().display["frames"])
    with django_capture_on_commit_callbacks(execute=True):
        job_queue.run_maintenance()
    assert_nothing_staged()
    assert storage.is_deletion_candidate(path)


def test_a_patient_seen_just_before_the_last_transaction_starts_the_washout(draft):
    other = create_study_fixture("other-", case_count=1, launch=False)
    join_study(other.study, draft.reader, "reader")
    job_queue.run_job(start_launch(other.study, other.coordinator).id)
    other_reads = Read.objects.filter(session__reader__user=draft.reader, session__number=1)
    read, compute_first_sessions = other_reads.get(), launch_job._compute_first_sessions

    def compute_then_read(readers):
        sessions = compute_first_sessions(readers)
        with track_read_access(read):
            return sessions

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch_job, "_compute_first_sessions", compute_then_read)
        job_queue.run_job(start_launch(draft.study, draft.coordinator).id)
    sessions = ReadingSession.objects.filter(reader__study=draft.study, number=1).order_by("reader__number")
    assert list(map(get_session_state, sessions)) == ["washout", "open"]
