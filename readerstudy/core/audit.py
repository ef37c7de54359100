"""The audit log. Each study's events form an HMAC chain, so that direct database edits are detectable."""

import hmac
import json
import secrets
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from readerstudy.core.erasable_detail import HASHES_KEY, DetailRow, iter_detail_rows, merge_detail
from readerstudy.models import AuditEvent, AuditHead, Case, ErasableDetail, Study, User

NO_STUDY_ID = UUID(int=0)
# In the detail of an event from which an erasure removed signed data: the signature of what remains.
REDACTION_KEY = "redacted"


class Action(StrEnum):
    """The type of an audit event. The values are signed and stored, so they cannot change."""

    # Accounts
    LOGGED_IN = "logged in"
    LOGIN_FAILED = "login failed"
    EMAIL_ADDRESS_CHANGED = "email address changed"
    PASSWORD_CHANGED = "password changed"
    RESET_LINK_CREATED = "reset link made"
    API_TOKEN_CREATED = "API token made"
    API_TOKEN_REVOKED = "API token revoked"
    TWO_FACTOR_ENABLED = "two-factor login turned on"
    TWO_FACTOR_DISABLED = "two-factor login turned off"
    RECOVERY_CODES_CREATED = "recovery codes made"
    RECOVERY_CODE_USED = "recovery code used"
    LOGIN_LINK_CREATED = "login link made"
    SSO_LINKED = "single sign-on linked"
    SSO_UNLINKED = "single sign-on unlinked"
    ACCOUNT_DEACTIVATED = "account deactivated"
    ACCOUNT_ACTIVATED = "account activated"

    # Studies
    STUDY_CREATED = "study created"
    DESIGN_CHANGED = "design changed"
    EXAMPLES_CHANGED = "example images changed"
    FINDING_ACKNOWLEDGED = "finding acknowledged"
    STUDY_LAUNCHED = "study launched"
    SCHEDULE_UNBLINDED = "schedule unblinded"
    READING_ENDED = "reading ended"
    STUDY_REOPENED = "study reopened"
    CASES_COPIED_IN = "cases taken from a study"
    CASES_COPIED_OUT = "cases taken by a study"
    STUDY_DISCARDED = "study discarded"
    STUDY_DELETED = "study deleted"
    EXPORT_DOWNLOADED = "downloaded"
    IMAGES_EXPORTED = "images exported"
    ARCHIVE_STARTED = "archive started"
    ARCHIVE_EXPORTED = "archive exported"
    ARCHIVE_IMPORTED = "archive imported"

    # Members
    MEMBER_INVITED = "member invited"
    MEMBER_JOINED = "member joined"
    MEMBER_REMOVED = "member removed"
    READER_PROFILE_CHANGED = "reader profile changed"
    SCORES_COUNTED = "scores counted"
    EMAIL_SENT = "email sent"
    EMAIL_FAILED = "email failed"

    # Cases
    PACS_SEARCHED = "PACS searched"
    PACS_RETRIEVAL_STARTED = "PACS retrieval started"
    INBOX_SERIES_DELETED = "inbox series deleted"
    CASES_IMPORTED = "cases imported"
    LABELS_DOWNLOADED = "list of labels downloaded"
    CASE_REMOVED = "case removed"
    CASE_ERASED = "case erased"
    CASE_EXCLUDED = "case excluded"
    CASE_INCLUDED = "case included"
    CASE_UNBLINDED = "case unblinded"
    DETAIL_ERASED = "detail erased"
    PATIENT_DECLARED = "patient declared"
    OTHER_PATIENT_CONFIRMED = "confirmed as not the erased patient"
    SCREENING_CHANGED = "screening counts changed"
    CASE_ANSWERED = "case annotated"
    PRACTICE_SET = "practice set"
    OVERLAYS_UPLOADED = "overlays uploaded"
    OVERLAYS_REMOVED = "overlays removed"
    PIXELS_BLANKED = "pixels blanked"
    CASE_TABLE_UPLOADED = "case table uploaded"
    CASE_VALUES_ATTACHED = "case values attached"
    CASE_VALUES_DELETED = "case values deleted"
    TRUTH_CHANGED = "truth changed"
    TRUTH_RULE_CHANGED = "rule for expert truth changed"
    TRUTH_SET = "truth and lesions set"
    CASE_COLUMN_PURGED = "case column purged"

    # Reading
    DISPLAY_CHECKED = "display checked"
    READ_OPENED = "read opened"
    IMAGES_SENT = "images sent"
    ANSWERED = "answered"
    ANSWERS_LOCKED = "answers locked"
    ANSWER_CHANGED = "answer changed"
    LATE_ANSWER_RECEIVED = "answer arrived after closing"
    SESSION_CLOSED = "session closed"

    # Correction
    MODEL_ADDED = "model added"
    ARM_STARTED = "arm started"
    IMAGES_MEASURED = "images measured"
    ARM_DECLARED = "arm declared"
    ARM_SOURCES_CHANGED = "arm sources changed"
    ARM_DISCARDED = "arm discarded"

    # Analysis
    PLAN_CHANGED = "plan changed"
    PLAN_FROZEN = "plan frozen"
    RESULTS_VIEWED = "results seen"
    PANEL_EXPORTED = "image panel exported"
    RUNS_UPDATED = "stored runs updated"
    RUN_ERASED = "case erased from a run"
    SCREENING_STARTED = "screening started"
    SCREENING_RESULTS_UPLOADED = "screening results uploaded"
    SCREENING_FINISHED = "screening finished"
    SCREENING_IMAGES_DELETED = "screening images deleted"
    PHANTOM_CHECK_STARTED = "phantom_check_started"
    PHANTOM_CALLS_RECORDED = "phantom_calls_recorded"
    PHANTOM_CHECK_WITHDRAWN = "phantom_check_withdrawn"


class Event(NamedTuple):
    """The signed fields of an `AuditEvent`."""

    study_id: UUID | None
    user_id: int | None
    action: str
    detail: dict[str, Any]
    at: datetime


_encode_canonical_json = json.JSONEncoder(sort_keys=True, default=str, check_circular=False).encode


def _compute_hmac(key: str, *parts: Any) -> str:
    return hmac.digest(key.encode(), _encode_canonical_json(parts).encode(), "sha256").hex()


def sign_state(state: Any) -> str:
    """Return an HMAC of the JSON value `state` that is identical on SQLite and PostgreSQL."""
    return _compute_hmac(str(settings.AUDIT_KEY), "state", _normalize_json(state))


def _compute_digest(key: str, seal: str, event: Event) -> str:
    return _compute_hmac(key, seal, *event[:-1], event.at.timestamp())


def compute_digest_and_seal(key: str, seal: str, event: Event) -> tuple[str, str]:
    """Return the digest of `event` and the next seal. Chaining on `seal` makes truncation detectable after appends."""
    digest = _compute_digest(key, seal, event)
    return digest, compute_seal(key, digest)


def compute_seal(key: str, digest: str) -> str:
    return _compute_hmac(key, digest)


def sign_redaction(key: str, seal: str, event: Event, digest: str) -> str:
    """Return the signature that binds the redacted `event` to its original `digest` and its position in the chain."""
    detail = {name: value for name, value in event.detail.items() if name != REDACTION_KEY}
    return _compute_hmac(key, REDACTION_KEY, digest, seal, *event._replace(detail=detail)[:-1], event.at.timestamp())


def is_authentic(key: str, seal: str, event: Event, digest: str) -> bool:
    """Return whether `event` matches its stored `digest`, or its redaction signature. `seal` precedes the event."""
    if REDACTION_KEY in event.detail:
        return event.detail[REDACTION_KEY] == sign_redaction(key, seal, event, digest)
    return digest == _compute_digest(key, seal, event)


def _parse_json_float(text: str) -> float | int:
    """Parse a JSON float as PostgreSQL would return it: without a positive exponent or a negative zero."""
    return int(Decimal(text)) if "e+" in text else float(text) + 0.0


def _normalize_json(value: Any) -> Any:
    """Return `value` as either database would return it from a JSON column."""
    return json.loads(json.dumps(value), parse_float=_parse_json_float)


def compute_detail_hash(salt: str, content: Any) -> str:
    return _compute_hmac(salt, content)


def generate_salt() -> str:
    return secrets.token_hex(16)


@transaction.atomic(savepoint=False)
def record(
    action: Action,
    *,
    study: Study | None,
    user: User | None,
    erasable: Mapping[Case, dict[str, Any]] | None = None,
    **detail: Any,
) -> None:
    """Append an event to the audit log. All values must be JSON-serializable.

    detail: is signed and can never be deleted, so it must contain no patient data.
    erasable: further detail by case, for patient data such as answers and free text. Only its salted hash is signed.
    """
    head, _ = AuditHead.objects.select_for_update().get_or_create(id=study.id if study else NO_STUDY_ID)
    erasable_rows = [
        ErasableDetail(case=case, salt=generate_salt(), content=_normalize_json(content))
        for case, content in (erasable or {}).items()
    ]
    detail = _normalize_json(detail)
    if erasable_rows:
        detail[HASHES_KEY] = {row.case.label: compute_detail_hash(row.salt, row.content) for row in erasable_rows}
    event = Event(study.id if study else None, user.id if user else None, action.value, detail, timezone.now())
    digest, head.seal = compute_digest_and_seal(str(settings.AUDIT_KEY), head.seal, event)
    stored_event = AuditEvent.objects.create(**event._asdict(), digest=digest)
    for row in erasable_rows:
        row.event = stored_event
        row.save()
    head.save()


@transaction.atomic(savepoint=False)
def erase_details(study: Study, user: User | None, cases: Iterable[Case]) -> None:
    """Delete the erasable detail of `cases` and record a DETAIL_ERASED event. Requires the study lock.

    The log can then no longer verify the answers and exclusions of `cases`, so the caller must delete those too.
    """
    details = ErasableDetail.objects.filter(case__in=cases)
    if labels := sorted(details.values_list("case__label", flat=True).distinct()):
        details.delete()
        record(Action.DETAIL_ERASED, study=study, user=user, cases=labels)


def verify_chain(study: Study | None, on_event: Callable[[Event], None] = lambda event: None) -> list[str]:
    """Return an error message for each break in the HMAC chain, and for changed or missing erasable detail.

    Call `on_event` with every event, oldest first. Its `detail` includes the erasable detail that matches its hash.
    """
    key, seal, errors, verifier = str(settings.AUDIT_KEY), "", [], _DetailVerifier()
    head = AuditHead.objects.filter(id=study.id if study else NO_STUDY_ID).first() or AuditHead()
    rows = AuditEvent.objects.filter(study=study).values_list("id", "digest", *Event._fields[1:], named=True)
    for event_number, (row, detail_rows) in enumerate(iter_detail_rows(rows.iterator()), start=1):
        event = Event(study.id if study else None, row.user_id, row.action, row.detail, row.at)
        if not is_authentic(key, seal, event, row.digest):
            errors.append(f"Event {event_number} was changed, or events before it were removed.")
        seal = compute_seal(key, row.digest)
        valid_rows = verifier.verify_event(event_number, event, detail_rows)
        on_event(event._replace(detail=merge_detail(event.detail, valid_rows)))
    if head.seal != seal or (study and not seal):
        errors.append("Events were removed from the end.")
    return errors + verifier.list_errors()


class _DetailVerifier:
    """Compares erasable detail with the hashes in one study's events, which must be passed in chronological order."""

    def __init__(self) -> None:
        self.changed_event_numbers: list[int] = []
        self.first_missing_event_by_label: dict[str, int] = {}

    def verify_event(self, event_number: int, event: Event, rows: list[DetailRow]) -> list[DetailRow]:
        """Return the `rows` that match their signed hash in `event`."""
        hashes = event.detail.get(HASHES_KEY, {})
        valid_rows = [row for row in rows if hashes.get(row.case_label) == compute_detail_hash(row.salt, row.content)]
        if len(valid_rows) < len(rows):
            self.changed_event_numbers.append(event_number)
        for label in hashes.keys() - {row.case_label for row in rows}:
            self.first_missing_event_by_label.setdefault(label, event_number)
        if event.action == Action.DETAIL_ERASED:
            for label in event.detail.get("cases", []):
                self.first_missing_event_by_label.pop(label, None)
        return valid_rows

    def list_errors(self) -> list[str]:
        changes = [f"The detail of event {number} was changed." for number in self.changed_event_numbers]
        deletions = [
            f"The detail of case {label} was deleted with no record of an erasure, first in event {number}."
            for label, number in sorted(self.first_missing_event_by_label.items())
        ]
        return changes + deletions
