from datetime import timedelta

import pytest
from django.utils import timezone

from readerstudy.common.errors import InputError
from readerstudy.design import studies
from readerstudy.erasure.studies import enqueue_study_deletion
from readerstudy.follow_up import copying
from readerstudy.jobs import job_queue
from readerstudy.launch import known_scans
from readerstudy.members import membership
from readerstudy.models import Patient, ReadingSession
from readerstudy.reading.sessions import SessionLockedError, describe_session_state, end_reading, get_session_state
from readerstudy.reading.washout import find_dependent_washout_end
from tests.factories import (
    add_case,
    advance_days,
    finish_session,
    join_study,
    make_head_volume,
    score_read,
    start_launch,
)


def get_session(study, user, number=1):
    return ReadingSession.objects.get(reader__study=study, reader__user=user, number=number)


def launch_with_readers(study, study_fixture):
    for user in study_fixture.readers:
        join_study(study, user, "reader")
    job_queue.run_job(start_launch(study, study_fixture.coordinator).id)
    study.refresh_from_db()
    return study


def count_days_to_opening(session):
    return round((session.opens_at - timezone.now()) / timedelta(days=1))


def test_two_open_studies_postpone_each_other_and_never_both_block(study_fixture):
    first_study, reader = study_fixture.study, study_fixture.reader
    second_study = copying.create_follow_up(first_study, study_fixture.coordinator, name="Second", labels=["C002"])
    launch_with_readers(second_study, study_fixture)
    score_read(get_session(first_study, reader).reads.get(case__label="C001"))
    assert get_session_state(get_session(second_study, reader)) == "open"

    finish_session(get_session(first_study, reader))
    session = get_session(second_study, reader)
    assert count_days_to_opening(session) == 14
    assert describe_session_state(session).startswith("Washout: session 1 opens on")
    with pytest.raises(SessionLockedError):
        score_read(session.reads.get())
    assert get_session_state(get_session(second_study, study_fixture.readers[1])) == "open"

    advance_days(15)
    finish_session(get_session(second_study, reader))
    assert count_days_to_opening(get_session(first_study, reader, 2)) == 14


@pytest.mark.parametrize(("name_check", "expected_days"), [("", 25), ("ff", 0)])
def test_other_scans_of_a_patient_wait_for_the_new_studys_washout(study_fixture, name_check, expected_days):
    first_study, user = study_fixture.study, study_fixture.coordinator
    first_study.cases.filter(label="C001").update(patient=Patient.objects.create(id_hash="a", name_check="01"))
    finish_session(get_session(first_study, study_fixture.reader))
    advance_days(5)
    study = studies.create_study(user, name="Second", washout_days=30)
    add_case(study, "CB001", **{arm: make_head_volume(90 + index) for index, arm in enumerate(study.get_arm_names())})
    study.cases.update(patient=Patient.objects.create(id_hash="a", name_check=name_check))
    launch_with_readers(study, study_fixture)
    assert count_days_to_opening(get_session(study, study_fixture.reader)) == expected_days


def test_a_reader_who_joins_after_launch_waits_too(study_fixture):
    user = study_fixture.coordinator
    finish_session(get_session(study_fixture.study, study_fixture.reader))
    study = copying.create_follow_up(study_fixture.study, user, name="Second", labels=["C001"])
    member = membership.add_member(study, name="Late", role="reader", actor=user)
    job_queue.run_job(start_launch(study, user).id)
    member = membership.accept_invitation(membership.create_invitation_token(member), study_fixture.reader)
    known_scans.approve_reader(member, actor=user)
    assert get_session_state(get_session(study, study_fixture.reader)) == "washout"


def test_a_rehearsal_never_waits_but_restarts_the_real_washout(study_fixture):
    study, reader = study_fixture.study, study_fixture.reader
    finish_session(get_session(study, reader))
    advance_days(10)
    rehearsal = launch_with_readers(copying.create_rehearsal(study, study_fixture.coordinator), study_fixture)
    finish_session(get_session(rehearsal, reader))
    assert count_days_to_opening(get_session(study, reader, 2)) == 14


def test_a_study_cannot_be_deleted_while_another_counts_washout_from_it(study_fixture):
    study, user = study_fixture.study, study_fixture.coordinator
    score_read(get_session(study, study_fixture.reader).reads.get(case__label="C001"))
    end_reading(study, user)
    copying.create_follow_up(study, user, name="Other patients", labels=["C002"])
    assert find_dependent_washout_end(study) is None
    copying.create_follow_up(study, user, name="Same patient", labels=["C001"])
    with pytest.raises(InputError, match="can be deleted from"):
        enqueue_study_deletion(study, user)
    advance_days(14)
    enqueue_study_deletion(study, user)
