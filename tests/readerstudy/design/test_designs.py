"""Split plots, repeats, practice, side-by-side reads, and changes after launch."""

from uuid import uuid4

import pytest
from django.urls import reverse

from readerstudy.cases import case_operations
from readerstudy.common.errors import InputError
from readerstudy.design import protocol
from readerstudy.design.protocol_templates import PREFERENCE_ITEM
from readerstudy.jobs import job_queue
from readerstudy.launch import launching
from readerstudy.launch.schedule import get_schedule
from readerstudy.members import membership
from readerstudy.models import Read, Study
from readerstudy.reading import blinded
from readerstudy.reading.answers import save_answer
from readerstudy.reading.sessions import get_session_state
from readerstudy.records import integrity, ratings
from tests.factories import advance_days, create_study_fixture, finish_session, finish_study, get_session, score_read


def launch_study(study_fixture):
    job_queue.run_job(launching.enqueue_launch(study_fixture.study, study_fixture.coordinator).id)
    study_fixture.study.refresh_from_db()


def get_scheduled_cases(plan):
    return {slot.case for session in plan.sessions for slot in session}


def test_split_plot_groups_share_no_case(db):
    study = create_study_fixture(case_count=6, reader_count=4, groups=2).study
    first_reader_cases, second_reader_cases, third_reader_cases, fourth_reader_cases = map(
        get_scheduled_cases, get_schedule(study)
    )
    assert (first_reader_cases, second_reader_cases) == (third_reader_cases, fourth_reader_cases)
    assert (len(first_reader_cases), len(first_reader_cases | second_reader_cases)) == (3, 6)


def test_a_repeat_waits_for_its_washout_and_is_exported_as_a_repeat(db):
    study_fixture = create_study_fixture(case_count=4, reader_count=1, repeat_percent=50)
    for number in range(1, 4):
        finish_session(get_session(study_fixture.reader, number))
        assert get_session_state(get_session(study_fixture.reader, number + 1)) == "washout"
        advance_days(14)
    finish_study(study_fixture)
    reads = {(row[1], row[2], row[8]) for row in ratings.build_rating_rows(study_fixture.study)}
    assert (len(reads), sum(repeat for *_, repeat in reads)) == (14, 2)
    assert all((case, arm, 0) in reads for case, arm, _ in reads)


def test_sessions_of_one_pass_require_no_washout_between_them(db):
    study_fixture = create_study_fixture(case_count=6, reader_count=1, sessions_per_pass=2)
    finish_session(get_session(study_fixture.reader, 1))
    advance_days(10)
    finish_session(get_session(study_fixture.reader, 2))
    assert get_session_state(get_session(study_fixture.reader, 3)) == "washout"
    advance_days(4)
    finish_session(get_session(study_fixture.reader, 3))
    assert get_session_state(get_session(study_fixture.reader, 4)) == "washout"


def test_practice_is_scheduled_first_returns_feedback_when_finished_and_is_not_analysed(draft, client):
    client.force_login(draft.coordinator)
    form = {"arm": "reference", "feedback": "Left frontal bleed.", "expected-iph": 5}
    client.post(reverse("readerstudy:practice-case", args=[draft.study.id, "C002"]), form)
    launch_study(draft)
    assert get_session_state(get_session(draft.reader, 1)) == "waiting"
    read = get_session(draft.reader, 0).reads.get()
    assert blinded.serialize_read(read)["feedback"] is None
    score_read(read)
    assert blinded.serialize_read(read)["feedback"] == {"text": "Left frontal bleed.", "expected": {"iph": 5}}
    finish_session(read.session)
    assert get_session_state(get_session(draft.reader, 1)) == "open"
    finish_study(draft)
    assert {row[1] for row in ratings.build_rating_rows(draft.study)} == {"C001", "C003"}


def test_side_by_side_reads_are_scheduled_last_and_are_unblinded_in_the_export(draft):
    design = protocol.serialize_design(draft.study)
    arms = [arm | {"side_by_side": arm["key"] != "reference"} for arm in design["arms"]]
    protocol.apply_protocol(
        draft.study, {"arms": arms, "items": [*design["items"], PREFERENCE_ITEM]}, draft.coordinator
    )
    launch_study(draft)
    finish_study(draft, lambda read, item: 1 if read.arms[0].key == "corrected" else 5)
    rows = ratings.build_preference_rows(draft.study)
    assert {row[3] for row in rows} == {"motion", "corrected"}
    assert [row[-2:] for row in rows] == [("corrected", 2)] * 6
    assert get_session(draft.reader, 4).kind == "comparison"
    assert len(ratings.build_rating_rows(draft.study)) == 2 * 3 * 3 * 12


def test_an_excluded_case_is_omitted_from_reading_and_analysis_and_its_answers_are_preserved(study_fixture, client):
    finish_session(get_session(study_fixture.reader))
    opens_at = get_session(study_fixture.reader, 2).opens_at
    case_operations.exclude_case(
        study_fixture.study.cases.get(label="C002"), study_fixture.coordinator, reason="Consent withdrawn"
    )
    assert get_session(study_fixture.reader, 2).opens_at == opens_at
    client.force_login(study_fixture.readers[1])
    read = get_session(study_fixture.readers[1]).reads.get(case__label="C002")
    assert client.get(reverse("readerstudy:api-pixels", args=[read.id])).status_code == 410
    assert "taken that case out" in client.get(reverse("readerstudy:read", args=[read.id]), follow=True).text
    late_answer = {"item": "edh", "value": 1, "base_version": 0, "request_id": uuid4()}
    assert (
        client.post(reverse("readerstudy:api-answers", args=[read.id]), late_answer, "application/json").status_code
        == 200
    )
    advance_days(14)
    finish_study(study_fixture)
    assert study_fixture.study.state == Study.State.FINISHED
    assert {row[1] for row in ratings.build_rating_rows(study_fixture.study)} == {"C001", "C003"}
    assert sum(row[1] == "C002" for row in ratings.iterate_version_rows(study_fixture.study)) == 13


def test_an_exclusion_can_be_undone_only_until_a_session_closes_without_the_case(study_fixture):
    case = study_fixture.study.cases.first()
    finish_session(get_session(study_fixture.readers[1]))
    case_operations.exclude_case(case, study_fixture.coordinator, reason="By mistake")
    case_operations.include_case(case, study_fixture.coordinator)
    case_operations.exclude_case(case, study_fixture.coordinator, reason="Wrong patient")
    finish_session(get_session(study_fixture.reader))
    with pytest.raises(InputError, match="a closed session has no answer"):
        case_operations.include_case(case, study_fixture.coordinator)


@pytest.mark.parametrize("keep_scores", [True, False])
def test_a_replacement_reads_the_same_arms_and_other_schedules_are_unchanged(study_fixture, client, keep_scores):
    for reader in study_fixture.readers:
        finish_session(get_session(reader))
    original_reads = list(Read.objects.order_by("id").values())
    replaced_member = study_fixture.reader.memberships.get()
    membership.replace_reader(
        replaced_member, name="Successor", keep_scores=keep_scores, actor=study_fixture.coordinator
    )
    assert list(Read.objects.filter(session__reader__number__lt=3).order_by("id").values()) == original_reads
    old_schedule, _, new_schedule = get_schedule(study_fixture.study)
    assert [set(session) for session in old_schedule.sessions] == [set(session) for session in new_schedule.sessions]
    assert {row[0] for row in ratings.build_rating_rows(study_fixture.study)} == (
        {"R1", "R2"} if keep_scores else {"R2"}
    )
    client.force_login(study_fixture.reader)
    assert client.get(reverse("readerstudy:study", args=[study_fixture.study.id])).status_code == 404


def test_withdrawing_the_last_unfinished_reader_does_not_end_the_study_and_their_scores_can_be_excluded(study_fixture):
    unfinished_member = study_fixture.readers[1].memberships.get()
    score_read(get_session(study_fixture.readers[1]).reads.first())
    for number in (1, 2, 3):
        finish_session(get_session(study_fixture.reader, number))
        advance_days(14)
    membership.remove_member(unfinished_member, actor=study_fixture.coordinator)
    assert Study.objects.get().state == Study.State.OPEN
    with pytest.raises(InputError, match="already been removed"):
        membership.remove_member(unfinished_member, actor=study_fixture.coordinator)
    membership.set_analysis_inclusion(unfinished_member, in_analysis=False, actor=study_fixture.coordinator)
    assert {row[0] for row in ratings.build_rating_rows(study_fixture.study)} == {"R1"}


def test_a_discarded_draft_is_deleted_with_its_cases(draft, client):
    case_operations.exclude_case(draft.study.cases.first(), draft.coordinator, reason="Duplicate")
    client.force_login(draft.coordinator)
    page = client.post(reverse("readerstudy:discard", args=[draft.study.id]), follow=True)
    assert "You are in no study" in page.text
    assert not draft.study.cases.exists()
    assert integrity.verify_study(draft.study) == []


def test_a_reader_added_after_launch_is_assigned_the_unused_rotation(study_fixture):
    membership.add_member(study_fixture.study, name="Third", role="reader", actor=study_fixture.coordinator)
    first_sessions = [set(plan.sessions[0]) for plan in get_schedule(study_fixture.study)]
    assert len(set.union(*first_sessions)) == 9


def test_an_unreadable_case_finishes_the_read_and_is_reported_to_the_coordinator(study_fixture, client):
    read = get_session(study_fixture.reader).reads.first()
    for item, value in (("edh", 1), ("unreadable", "Vertex <cut> off")):
        save_answer(read, item=item, value=value, base_version=0, request_id=uuid4())
    assert read.finished
    assert ratings.build_rating_rows(study_fixture.study) == []
    client.force_login(study_fixture.coordinator)
    assert "Vertex &lt;cut&gt; off" in client.get(reverse("readerstudy:study", args=[study_fixture.study.id])).text
    save_answer(read, item="unreadable", value=None, base_version=1, request_id=uuid4())
    assert (read.finished, len(ratings.build_rating_rows(study_fixture.study))) == (False, 1)
