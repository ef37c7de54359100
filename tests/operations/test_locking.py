"""Concurrent operations on one study. On PostgreSQL, an incorrect lock order causes a deadlock in these tests."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier
from uuid import uuid4

import pytest
from django.db import connection, transaction

from readerstudy.cases import case_operations
from readerstudy.common.errors import InputError
from readerstudy.core import audit, database
from readerstudy.jobs import job_queue
from readerstudy.members import membership
from readerstudy.models import Answer, Job, Member, ReadingSession, Study
from readerstudy.reading.answers import StaleAnswerError, save_answer
from readerstudy.reading.sessions import SessionLockedError, close_session, end_reading
from readerstudy.records import integrity
from tests.factories import create_study_fixture, create_user, get_session, score_read

pytestmark = pytest.mark.usefixtures("home", "transactional_db")


def run_concurrently(*functions):
    barrier = Barrier(len(functions))

    def call_after_barrier(function):
        barrier.wait()
        try:
            with suppress(InputError, SessionLockedError, StaleAnswerError):
                return function()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(call_after_barrier, functions))


def make_save_callback(user, request_id=None):
    read = get_session(user).reads.first()
    return lambda: save_answer(read, item="sharpness", value=3, base_version=0, request_id=request_id or uuid4())


def test_one_answer_sent_by_many_requests_is_stored_once():
    study_fixture, request_id = create_study_fixture(), uuid4()
    run_concurrently(
        *(make_save_callback(study_fixture.readers[0], request_id) for _ in range(4)),
        *(make_save_callback(study_fixture.readers[1]) for _ in range(4)),
    )
    assert (Answer.objects.count(), integrity.verify_study(study_fixture.study)) == (2, [])


def test_concurrent_readers_and_coordinators_preserve_audit_log_integrity():
    study_fixture = create_study_fixture(reader_count=5)
    coordinator, new_user = study_fixture.coordinator, create_user("newcomer")
    invited_member = membership.add_member(study_fixture.study, name="Invited", role="statistician", actor=coordinator)
    token = membership.create_invitation_token(invited_member)

    def make_reading_callback(session):
        return lambda: [*map(score_read, session.reads.all()), close_session(session)]

    def load_member(user):
        return Member.objects.get(user=user)

    run_concurrently(
        *(make_reading_callback(get_session(reader)) for reader in study_fixture.readers),
        lambda: membership.remove_member(load_member(study_fixture.readers[0]), actor=coordinator),
        lambda: membership.replace_reader(load_member(study_fixture.readers[1]), name="Successor", actor=coordinator),
        lambda: case_operations.exclude_case(study_fixture.study.cases.first(), coordinator, reason="Wrong patient"),
        lambda: membership.accept_invitation(token, new_user),
        lambda: membership.create_invitation_token(invited_member),
    )
    assert integrity.verify_study(study_fixture.study) == []
    assert ReadingSession.objects.filter(closed_at__isnull=False).count() >= 3


def test_no_answer_is_stored_after_reading_has_ended():
    study_fixture = create_study_fixture(reader_count=4)
    sessions = [get_session(reader) for reader in study_fixture.readers]
    run_concurrently(
        *(lambda session=session: list(map(score_read, session.reads.all())) for session in sessions),
        lambda: (score_read(sessions[0].reads.last()), end_reading(study_fixture.study, study_fixture.coordinator)),
        lambda: end_reading(study_fixture.study, study_fixture.coordinator),
    )
    assert study_fixture.study.events.last().action == "reading ended"


def finish_job(context):
    with context.finish_atomically():
        audit.record(audit.Action.EXPORT_DOWNLOADED, study=context.job.study.lock_for_update(), user=None)


def test_jobs_that_finish_while_they_are_cancelled_store_their_results_or_nothing():
    study = create_study_fixture(launch=False).study
    job_queue.register_handler("finishing", f"{__name__}.finish_job")
    cancel_jobs = transaction.atomic(lambda: (study.lock_for_update(), job_queue.cancel_jobs(Job.objects.all())))
    for _ in range(10):
        queued_jobs = [job_queue.enqueue_job("finishing", "Finish", study=study, user=None) for _ in range(3)]
        run_concurrently(*(lambda job=job: job_queue.run_job(job.id) for job in queued_jobs * 2), cancel_jobs)
    assert set(Job.objects.values_list("state", flat=True)) <= {"done", "cancelled"}
    assert (
        study.events.filter(action=audit.Action.EXPORT_DOWNLOADED).count() == Job.objects.filter(state="done").count()
    )


def test_a_snapshot_blocks_no_reader_and_sees_none_of_their_answers():
    study_fixture = create_study_fixture()
    save_callback = make_save_callback(study_fixture.reader)
    with database.open_snapshot():
        assert Study.objects.exists()
        run_concurrently(save_callback)
        assert not Answer.objects.exists()
    assert Answer.objects.exists()
