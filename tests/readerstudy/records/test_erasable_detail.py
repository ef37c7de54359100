import json
from uuid import uuid4

import pytest
from django.db.models import ProtectedError
from django.urls import reverse

from analysis import history
from readerstudy.cases import case_operations
from readerstudy.core import audit, erasable_detail
from readerstudy.models import Answer, AuditEvent, Case, ErasableDetail, Note
from readerstudy.overview.discarding import discard_draft
from readerstudy.reading.answers import save_answer
from readerstudy.reading.late_answers import list_late_answers
from readerstudy.reading.sessions import SessionLockedError
from readerstudy.records import integrity
from tests.factories import create_study_fixture, finish_session, get_session, score_read, start_launch

pytestmark = pytest.mark.postgresql

PLANTED_TEXT = "Zorblat"


def dump_signed_details():
    return json.dumps(list(AuditEvent.objects.values_list("detail", flat=True)))


@pytest.fixture
def read(study_fixture):
    read = get_session(study_fixture.reader).reads.first()
    score_read(read)
    return read


@pytest.fixture
def draft(db):
    """A draft whose case C001 has an exclusion reason, which an acknowledged launch warning repeats."""
    draft = create_study_fixture(case_count=4, launch=False)
    case_operations.exclude_case(draft.study.cases.get(label="C001"), draft.coordinator, reason=PLANTED_TEXT)
    case_operations.exclude_case(draft.study.cases.get(label="C002"), draft.coordinator, reason="Duplicate")
    start_launch(draft.study, draft.coordinator).delete()
    return draft


def test_answers_comments_and_late_answers_are_signed_only_as_hashes_that_differ(study_fixture, read):
    save_answer(read, item="comment", value=PLANTED_TEXT, base_version=0, request_id=uuid4())
    finish_session(read.session)
    read.refresh_from_db()
    with pytest.raises(SessionLockedError):
        save_answer(read, item="comment", value=f"Late {PLANTED_TEXT}", base_version=1, request_id=uuid4())
    assert PLANTED_TEXT not in dump_signed_details()
    assert '"value"' not in dump_signed_details()
    assert [answer.value for answer in list_late_answers(study_fixture.study)] == [f"Late {PLANTED_TEXT}"]
    events = AuditEvent.objects.filter(erasable_details__content__value=3)
    assert len({json.dumps(event.detail["erasable"]) for event in events}) == Answer.objects.count()
    assert integrity.verify_study(study_fixture.study) == []


def test_the_page_api_export_and_history_show_reasons_but_no_hashes(draft, client, monkeypatch):
    monkeypatch.setattr(erasable_detail, "EVENT_BATCH_SIZE", 3)
    study = draft.study
    assert PLANTED_TEXT not in dump_signed_details()
    client.force_login(draft.coordinator)
    events = client.get(f"/api/studies/{study.id}/events/").json()["results"]
    details = {event["action"]: event["detail"] for event in events}
    assert details["case excluded"] == {"case": "C002", "reason": "Duplicate"}
    assert details["finding acknowledged"]["cases"] == {"C001": PLANTED_TEXT, "C002": "Duplicate"}
    for url in (
        reverse("readerstudy:records", args=[study.id]),
        reverse("readerstudy:export", args=[study.id, "audit"]),
    ):
        text = client.get(url).text
        assert (text.count(PLANTED_TEXT), "erasable" in text) == (2, False)
    assert [reason for *_, reason in history._list_data_changes(study)] == [
        f" Reason: {PLANTED_TEXT}",
        " Reason: Duplicate",
    ]


def move_details_to_another_study(details):
    other_study = create_study_fixture("other-", launch=False).study
    details.update(case=other_study.cases.get(label=details.first().case.label))


def add_unsigned_detail(details):
    event = AuditEvent.objects.get(action="study launched")
    ErasableDetail.objects.create(event=event, case=details.first().case, salt="0", content={"seed": 2})


# The answers are edited to match, so that only the hashes reveal the change.
TAMPERING_ACTIONS = {
    "deleted": lambda details: (details.delete(), Answer.objects.all().delete()),
    "changed": lambda details: (details.update(content={"value": 5}), Answer.objects.update(value=5)),
    "not a mapping": lambda details: details.update(content=[]),
    "moved to another case": lambda details: details.update(case=Case.objects.filter(audit_details=None).first()),
    "moved to another study": move_details_to_another_study,
    "added": add_unsigned_detail,
}


@pytest.mark.parametrize("tamper", TAMPERING_ACTIONS.values(), ids=TAMPERING_ACTIONS)
def test_tampering_with_detail_is_detected(study_fixture, read, tamper):
    tamper(ErasableDetail.objects.all())
    assert any("detail" in error for error in integrity.verify_study(study_fixture.study))


def test_a_signed_erasure_covers_only_its_case_and_earlier_events(study_fixture, read):
    study, other_read = study_fixture.study, read.session.reads.exclude(case=read.case).first()
    score_read(other_read)
    audit.erase_details(study, study_fixture.coordinator, [read.case])
    assert not read.case.audit_details.exists()
    assert integrity.verify_study(study) == [
        "The stored answers differ from those in the trail.",
        "The stored readers, cases or arms of reads differ from those in the trail.",
    ]
    read.answers.all().delete()
    assert integrity.verify_study(study) == []

    save_answer(read, item="comment", value="Later", base_version=0, request_id=uuid4())
    for model in (ErasableDetail, Answer, Note):
        model.objects.all().delete()
    errors = integrity.verify_study(study)
    assert sorted(error.split()[4] for error in errors) == sorted([read.case.label, other_read.case.label])


def test_removing_a_case_or_discarding_its_draft_erases_its_detail_with_a_signed_event(draft):
    study, case = draft.study, draft.study.cases.get(label="C001")
    with pytest.raises(ProtectedError, match="ErasableDetail"):
        case.delete()
    case_operations.remove_case(case, draft.coordinator)
    assert set(ErasableDetail.objects.values_list("case__label", flat=True)) == {"C002"}
    assert integrity.verify_study(study) == []
    assert [reason for *_, reason in history._list_data_changes(study)] == ["", " Reason: Duplicate"]

    discard_draft(study, draft.coordinator)
    assert not ErasableDetail.objects.exists()
    assert integrity.verify_study(study) == []
    erasures = study.events.filter(action="detail erased").values_list("detail", flat=True)
    assert list(erasures) == [{"cases": ["C001"]}, {"cases": ["C002"]}]
