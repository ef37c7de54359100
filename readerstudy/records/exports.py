"""The CSV exports that coordinators and statisticians can download, apart from analysis results."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from readerstudy.case_tasks.regions import REGION_COLUMNS, build_region_rows
from readerstudy.common.tables import encode_csv
from readerstudy.core import audit, signed_state
from readerstudy.core.erasable_detail import iter_full_details
from readerstudy.core.signals import answers_accessed
from readerstudy.launch.schedule import ERASED_SLOT, get_schedule
from readerstudy.models import AuditEvent, Study, User
from readerstudy.models.reading import format_arm_keys
from readerstudy.reading.display_checks import DISPLAY_CHECK_COLUMNS, build_display_check_rows
from readerstudy.reading.late_answers import LATE_ANSWER_COLUMNS, build_late_answer_rows
from readerstudy.records import marks, ratings, scored_marks

AUDIT_COLUMNS = ("at", "user", "action", "detail", "digest")


@dataclass(frozen=True)
class Export:
    description: str
    columns: Sequence[str]
    build_rows: Callable[[Study], Iterable[Sequence[Any]]]
    contains_answers: bool = True


def _build_schedule_rows(study: Study) -> Iterable[ratings.Row]:
    excluded_labels = set(study.cases.exclude(excluded_reason="").values_list("label", flat=True))
    for plan in get_schedule(study):
        is_withdrawn = not plan.reader.active
        for session_number, slots in enumerate(plan.sessions, start=1):
            for position, slot in enumerate(slots, start=1):
                if slot == ERASED_SLOT:
                    continue
                arm, right_arm = format_arm_keys(slot.arms).values()
                flags = int(slot.case in excluded_labels), int(is_withdrawn)
                yield plan.reader.label, session_number, position, slot.case, arm, slot.repeat, right_arm, *flags


def redact_detail(detail: dict[str, Any]) -> dict[str, Any]:
    """Return `detail` without scores, read ids and signatures, so that the audit log reveals no interim results."""
    hidden_keys = ("value", "read", signed_state.DETAIL_KEY, audit.REDACTION_KEY)
    return {key: value for key, value in detail.items() if key not in hidden_keys}


def build_audit_rows(study: Study | None) -> Iterable[ratings.Row]:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    fields = ("id", "at", "user__username", "action", "detail", "digest")
    events = AuditEvent.objects.filter(study=study).values_list(*fields, named=True)
    redacted_actions = (audit.Action.ANSWERED, audit.Action.ANSWER_CHANGED)
    for event, detail in iter_full_details(events.iterator(), skipped_actions=redacted_actions):
        yield event.at.isoformat(), event.user__username, event.action, encode(redact_detail(detail)), event.digest


EXPORTS = {
    "reads": Export(
        "Every read: active time, slices seen, display size, comments", ratings.READ_COLUMNS, ratings.build_read_rows
    ),
    "other-answers": Export(
        "Answers to the items under Other", ratings.RATING_COLUMNS, ratings.build_other_answer_rows
    ),
    "marks": Export(
        "Points that readers marked, with their ratings and the lesions that they hit",
        scored_marks.MARK_COLUMNS,
        scored_marks.build_mark_rows,
    ),
    "lesions": Export(
        "The lesions that marks are scored against",
        scored_marks.LESION_COLUMNS,
        scored_marks.build_lesion_rows,
        contains_answers=False,
    ),
    "measurements": Export(
        "Answers to the items under Measurement", ratings.RATING_COLUMNS, ratings.build_measurement_rows
    ),
    "shapes": Export("Lines, angles and regions that readers drew", marks.SHAPE_COLUMNS, marks.build_shape_rows),
    "ranks": Export("Rankings, unblinded: a row per arm", ratings.RANK_COLUMNS, ratings.build_rank_rows),
    "preferences": Export("Side-by-side answers, unblinded", ratings.PREFERENCE_COLUMNS, ratings.build_preference_rows),
    "regions": Export(
        "Each arm's noise, SNR and CNR in the coordinator's regions",
        REGION_COLUMNS,
        build_region_rows,
        contains_answers=False,
    ),
    "late-answers": Export(
        "Answers that arrived after their session had closed, which are not analysed",
        LATE_ANSWER_COLUMNS,
        build_late_answer_rows,
    ),
    "display-checks": Export(
        "Readers' display checks: result, screen size, pixel ratio, renderer",
        DISPLAY_CHECK_COLUMNS,
        build_display_check_rows,
        contains_answers=False,
    ),
    "schedule": Export(
        "Who reads what, in which order",
        ("reader", "session", "position", "case", "arm", "repeat", "right_arm", "excluded", "withdrawn"),
        _build_schedule_rows,
        contains_answers=False,
    ),
    "audit": Export("The audit trail", AUDIT_COLUMNS, build_audit_rows, contains_answers=False),
}


def encode_answers_csv(study: Study, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Return `rows` as CSV, with an extra `simulated` column if `study.simulated` is true."""
    if study.simulated:
        return encode_csv([*columns, "simulated"], ([*row, "yes"] for row in rows))
    return encode_csv(columns, rows)


def build_export_csv(study: Study, name: str) -> bytes:
    export = EXPORTS[name]
    if export.contains_answers or study.is_rehearsal:
        return encode_answers_csv(study, export.columns, export.build_rows(study))
    return encode_csv(export.columns, export.build_rows(study))


def export_csv(study: Study, name: str, user: User) -> bytes:
    audit.record(audit.Action.EXPORT_DOWNLOADED, study=study, user=user, file=f"{name}.csv")
    if EXPORTS[name].contains_answers:
        answers_accessed.send(Study, study=study, user=user, resource=f"{name}.csv")
    return build_export_csv(study, name)
