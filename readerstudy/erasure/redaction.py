"""Removes a case's data from the events of release 0.1.0, which have it in their signed detail.

A redacted event retains its digest, so the chain is unchanged, and gets a second signature over the remaining content.
The read id is removed with an answer. It is random, so the digest can no longer be used to test a guessed value.
"""

from typing import Any

from django.conf import settings
from django.db.models import OuterRef, Q, Subquery

from readerstudy.core import audit
from readerstudy.models import AuditEvent, Case

PATIENT_DATA_KEYS = {"value", "reason"}


def find_case_event_ids(case: Case, *, after_id: int = 0) -> list[int]:
    """Return the ids of the events that may have data of `case`. With `after_id=0`, this scans the study's log."""
    is_about_case = Q(detail__case=case.label) | Q(action=audit.Action.FINDING_ACKNOWLEDGED)
    return list(case.study.events.filter(is_about_case, id__gt=after_id).values_list("id", flat=True))


def _redact_detail(event: AuditEvent, label: str, *, removes_read_id: bool) -> dict[str, Any]:
    if event.action == audit.Action.FINDING_ACKNOWLEDGED:
        remarks = event.detail["cases"]
        return event.detail | {"cases": remarks | {label: ""}} if remarks.get(label) else event.detail
    removed_keys = PATIENT_DATA_KEYS | {"read"} if removes_read_id else PATIENT_DATA_KEYS
    return {key: value for key, value in event.detail.items() if key not in removed_keys}


def redact_events(case: Case, event_ids: list[int]) -> None:
    """Remove the data of `case` from the events with `event_ids`. Requires the study lock."""
    events = AuditEvent.objects.filter(id__in=event_ids)
    has_signed_answers = events.filter(detail__has_key="value").exists()
    previous_events = case.study.events.filter(id__lt=OuterRef("id")).order_by("-id")
    key = str(settings.AUDIT_KEY)
    for row in events.annotate(previous_digest=Subquery(previous_events.values("digest")[:1])):
        detail = _redact_detail(row, case.label, removes_read_id=has_signed_answers)
        if detail == row.detail:
            continue
        seal = audit.compute_seal(key, row.previous_digest) if row.previous_digest else ""
        event = audit.Event(row.study_id, row.user_id, row.action, row.detail, row.at)
        # An event that was tampered with gets no signature, so that the integrity check still reports it.
        if audit.is_authentic(key, seal, event, row.digest):
            detail = detail | {
                audit.REDACTION_KEY: audit.sign_redaction(key, seal, event._replace(detail=detail), row.digest)
            }
        AuditEvent.objects.filter(id=row.id).update(detail=detail)
