"""The report's entries and cautions on reused cases, reopening, declared patients and readers' details."""

from collections.abc import Iterator
from datetime import datetime

from analysis.models import Run
from analysis.report.elements import join_names
from readerstudy.common.text import format_count
from readerstudy.core import audit
from readerstudy.models import AuditEvent, Study

CAUTIONS = {
    audit.Action.STUDY_REOPENED: (
        "The study was reopened for another reader after results had been seen. No test allows for that."
    ),
    audit.Action.PATIENT_DECLARED: "Which cases share a patient was changed after results had been seen.",
}
REHEARSAL_CAUTION = "This is a rehearsal, read with no washout. Its results are not those of a study."


def _describe_origin(event: AuditEvent) -> str:
    detail = event.detail
    cases_text = format_count(len(detail["cases"]), "case")
    suffix = ", whose results had been seen" if detail["results_seen"] else ""
    return f"{event.user} took {cases_text} from the study “{detail['other_study']}”{suffix}."


def list_entries(study: Study, first_viewed_at: datetime | None) -> Iterator[tuple[datetime, str]]:
    """Yield (timestamp, description). `first_viewed_at` is the time at which results were first seen."""
    actions = [*CAUTIONS, audit.Action.CASES_COPIED_IN, audit.Action.READING_ENDED, audit.Action.READER_PROFILE_CHANGED]
    ended_at = None
    for event in study.events.filter(action__in=actions).select_related("user"):
        detail, is_after_results = event.detail, first_viewed_at is not None and first_viewed_at < event.at
        timing = "after results had been seen" if is_after_results else "before any result had been seen"
        if event.action == audit.Action.CASES_COPIED_IN:
            yield event.at, _describe_origin(event)
        elif event.action == audit.Action.READING_ENDED:
            ended_at = event.at
        elif event.action == audit.Action.STUDY_REOPENED:
            yield ended_at or event.at, "Reading ended."
            yield (
                event.at,
                f"{event.user} reopened the study for {detail['reader']}, {timing}. Reason: {detail['reason']}",
            )
        elif event.action == audit.Action.PATIENT_DECLARED:
            suffix = f", apart from {join_names(detail['separated'])}" if detail["separated"] else ""
            yield event.at, f"{event.user} declared {join_names(detail['cases'])} to be one patient{suffix}, {timing}."
        elif is_after_results and not study.members.filter(user=event.user, number__isnull=False).exists():
            yield event.at, f"{event.user} changed the site, speciality or experience of {detail['reader']}, {timing}."


def list_cautions(run: Run, first_viewed_at: datetime | None) -> Iterator[str]:
    if run.study.is_rehearsal:
        yield REHEARSAL_CAUTION
    if first_viewed_at:
        later_events = run.study.events.filter(at__gt=first_viewed_at, at__lte=run.created_at)
        yield from (caution for action, caution in CAUTIONS.items() if later_events.filter(action=action).exists())
