import io
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command
from django.urls import reverse

from readerstudy.cases import case_operations
from readerstudy.core import audit
from readerstudy.members import membership
from readerstudy.models import Answer, AuditEvent, Case, Member, Read, Series, Viewport
from readerstudy.reading.answers import save_answer
from readerstudy.records import integrity
from tests.factories import get_session, score_read

pytestmark = pytest.mark.postgresql


@pytest.fixture
def study(study_fixture, client):
    read = get_session(study_fixture.reader).reads.first()
    client.force_login(study_fixture.reader)
    client.get(reverse("readerstudy:read", args=[read.id]))
    score_read(read)
    client.force_login(study_fixture.coordinator)
    return study_fixture.study


def test_the_audit_log_records_views_answers_unblinding_and_downloads(study, client):
    client.get(reverse("readerstudy:case", args=[study.id, "C001"]))
    text = client.get(reverse("readerstudy:export", args=[study.id, "audit"])).text
    for entry in ("reader1,read opened", "reader1,answered", "coordinator,case unblinded", "coordinator,downloaded"):
        assert entry in text
    assert "value" not in text
    assert "trail is whole" in client.post(reverse("readerstudy:verify", args=[study.id]), follow=True).text


def get_scored_viewport():
    return Viewport.objects.filter(read__finished=True)


TAMPERING_ACTIONS = {
    "a changed event": lambda: AuditEvent.objects.filter(action="read opened").update(user=None),
    "a removed event": lambda: AuditEvent.objects.filter(action="read opened").delete(),
    "a cut end": lambda: AuditEvent.objects.filter(action=audit.Action.EXPORT_DOWNLOADED).delete(),
    "a changed answer": lambda: Answer.objects.filter(item__key="edh").update(value=5),
    "a removed answer": lambda: Answer.objects.filter(item__key="edh").delete(),
    "swapped arms": lambda: get_scored_viewport().update(
        series=Series.objects.filter(case__reads__finished=True).exclude(viewports__read__finished=True)[0]
    ),
    "another case's image in the same arm": lambda: get_scored_viewport().update(
        series=get_scored_viewport().get().series.arm.series.exclude(case__reads__finished=True)[0]
    ),
    "a changed case": lambda: Read.objects.filter(finished=True).update(
        case=Case.objects.exclude(reads__finished=True)[0]
    ),
    "a removed viewport": lambda: get_scored_viewport().delete(),
    "a read made unreadable": lambda: Read.objects.filter(finished=True).update(unreadable_reason="Blank"),
    "an excluded case": lambda: Case.objects.filter(label="C001").update(excluded_reason="Unwelcome"),
    "a reader left out": lambda: Member.objects.filter(number=1).update(in_analysis=False),
}


@pytest.mark.parametrize("tamper", TAMPERING_ACTIONS.values(), ids=TAMPERING_ACTIONS)
def test_tampering_is_detected_even_after_further_events(study, tamper):
    audit.record(audit.Action.EXPORT_DOWNLOADED, study=study, user=None)
    assert integrity.verify_study(study) == []
    tamper()
    assert integrity.verify_study(study)
    audit.record(audit.Action.EXPORT_DOWNLOADED, study=study, user=None)
    assert integrity.verify_study(study)


def test_legitimate_changes_are_not_reported_as_tampering(study_fixture, study):
    first_case, second_case, _ = study.cases.all()
    for case in (first_case, second_case):
        case_operations.exclude_case(case, study_fixture.coordinator, reason="Duplicate")
    case_operations.include_case(first_case, study_fixture.coordinator)
    membership.remove_member(study_fixture.reader.memberships.get(), keep_scores=False, actor=study_fixture.coordinator)
    for read in get_session(study_fixture.readers[1]).reads.all():
        save_answer(read, item="unreadable", value="Blank", base_version=0, request_id=uuid4())
    save_answer(read, item="unreadable", value=None, base_version=1, request_id=uuid4())
    assert integrity.verify_study(study) == []


@pytest.mark.django_db(transaction=True)
def test_the_command_prints_logins_and_fails_on_tampering(study, client):
    client.post(reverse("readerstudy:login"), {"username": "reader1", "password": "wrong"})
    call_command("audit", stdout=(stdout := io.StringIO()))
    assert "reader1,login failed" in stdout.getvalue()
    Answer.objects.update(value=5)
    with pytest.raises(CommandError, match="study: The stored answers differ"):
        call_command("audit", stdout=stdout)


def test_dates_show_in_the_browsers_time_zone_until_another_is_chosen(study, client):
    url = reverse("readerstudy:records", args=[study.id])
    client.cookies["time_zone"] = "Asia/Tokyo"
    assert " JST" in client.get(url).text
    client.post(reverse("readerstudy:account"), {"time_zone": "Africa/Nairobi"})
    assert " EAT" in client.get(url).text
