"""The analysis history shown in reports: changes to the plan or data, and interim views of the results."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby, pairwise

from django.db.models import Count, Max, Q
from django.utils import timezone
from django.utils.formats import date_format

from analysis import conduct_history, follow_up_history, lesion_inputs, plans, truth_history
from analysis.models import PlanVersion, Run
from analysis.report.context import decapitalize, format_arm_phrase
from analysis.report.elements import join_names
from analysis.stats import Plan
from readerstudy.cases.erased import describe_possibly_erased_cases
from readerstudy.common.text import format_count
from readerstudy.core import audit
from readerstudy.core.erasable_detail import iter_full_details
from readerstudy.models import AnnotationSet, Answer, AuditEvent, Read, ReadingSession, Role, Study, User
from readerstudy.reading.late_answers import list_late_answers


def _format_read_counts(study: Study) -> str:
    reads = Read.objects.due().filter(session__reader__study=study).exclude(session__kind=ReadingSession.Kind.PRACTICE)
    expected_reads = reads.filter(Q(finished=True) | Q(session__reader__active=True))
    counts = expected_reads.aggregate(finished_count=Count("id", filter=Q(finished=True)), expected_count=Count("id"))
    return f"{counts['finished_count']:,} of {format_count(counts['expected_count'], 'read')}"


def describe_progress(study: Study) -> str:
    """Return text such as “12 of 40 reads”, or "" if `study` is finished."""
    return "" if study.state == Study.State.FINISHED else _format_read_counts(study)


def record_results_view(study: Study, user: User | None, resource: str) -> None:
    if any(model.objects.filter(item__study=study).exists() for model in (Answer, AnnotationSet)):
        audit.record(audit.Action.RESULTS_VIEWED, study=study, user=user, what=resource, early=describe_progress(study))


def format_timestamp(timestamp: datetime) -> str:
    return date_format(timezone.localtime(timestamp), "DATETIME_FORMAT")


def _get_first_view_time(study: Study) -> datetime | None:
    return study.events.filter(action=audit.Action.RESULTS_VIEWED).values_list("at", flat=True).first()


def _list_interim_views(study: Study) -> list[tuple[datetime, str]]:
    """Return (timestamp, description) per interim view. Consecutive events with equal user and progress count once."""
    events = [
        event
        for event in study.events.filter(action=audit.Action.RESULTS_VIEWED).select_related("user")
        if event.detail["early"]
    ]
    first_events = [next(group) for _, group in groupby(events, lambda event: (event.user_id, event.detail["early"]))]
    return [
        (
            first_event.at,
            f"{first_event.user or 'The administrator'} saw the results before reading had ended, at "
            f"{first_event.detail['early']}.",
        )
        for first_event in first_events
    ]


def _list_data_changes(study: Study) -> Iterator[tuple[AuditEvent, str, str]]:
    """Yield (event, description, reason) for each audit event that changes which reads are analysed."""
    withdrawn_readers = list(study.members.filter(role=Role.READER, active=False))
    actions = [
        audit.Action.CASE_EXCLUDED,
        audit.Action.CASE_INCLUDED,
        audit.Action.CASE_ERASED,
        audit.Action.MEMBER_REMOVED,
        audit.Action.SCORES_COUNTED,
        audit.Action.DESIGN_CHANGED,
    ]
    for event, detail in iter_full_details(study.events.filter(action__in=actions).select_related("user")):
        actor = event.user or "The import"
        is_after_launch = study.launched_at and study.launched_at < event.at
        if event.action == audit.Action.CASE_EXCLUDED:
            reason = f" Reason: {detail['reason']}" if "reason" in detail else ""
            yield event, f"{actor} excluded case {detail['case']}", reason
        elif event.action == audit.Action.CASE_ERASED:
            yield event, f"{event.user or 'The administrator'} erased the patient of case {detail['case']}", ""
        elif event.action == audit.Action.CASE_INCLUDED:
            yield event, f"{actor} took back the exclusion of case {detail['case']}", ""
        elif is_after_launch and detail.get("role") == Role.READER:
            label = " or ".join(reader.label for reader in withdrawn_readers if reader.name == detail["name"])
            yield event, f"{actor} withdrew reader {label}", ""
        elif event.action == audit.Action.SCORES_COUNTED:
            yield (
                event,
                f"{actor} {'counted' if detail['counted'] else 'left out'} the scores of {detail['reader']}",
                "",
            )
        elif is_after_launch and "items" in detail:
            yield event, f"{actor} changed the items ahead of the first answer", ""


def _list_case_table_changes(study: Study) -> Iterator[tuple[AuditEvent, str, str]]:
    """Yield (event, description, text with the replaced and removed counts per column) for each change."""
    yield from lesion_inputs.list_changes(study)
    actions = [audit.Action.CASE_TABLE_UPLOADED, audit.Action.CASE_COLUMN_PURGED, audit.Action.TRUTH_CHANGED]
    for event in study.events.filter(action__in=actions).select_related("user"):
        actor, detail = event.user or "The import", event.detail
        if event.action == audit.Action.CASE_COLUMN_PURGED:
            yield event, f"{actor} purged the case table's column {detail['column']}", ""
            continue
        if event.action == audit.Action.TRUTH_CHANGED:
            yield event, f"{actor} edited the case table ({detail['item']} of {detail['case']})", ""
            continue
        source_name = "manifest" if detail.get("source") == "manifest" else "case table"
        overwrite_text = "".join(
            f" For {name}, it replaced {format_count(counts['replaced'], 'value')} and removed {counts['removed']:,}."
            for name, counts in sorted(detail.get("counts", {}).items())
            if counts["replaced"] or counts["removed"]
        )
        yield event, f"{actor} uploaded a {source_name} ({join_names(detail['columns']) or 'empty'})", overwrite_text


def _list_unreadable_reads(study: Study) -> Iterator[tuple[datetime, str]]:
    reads = Read.objects.filter(session__reader__study=study, case__in=study.cases.analysed())
    reads = reads.exclude(unreadable_reason="").select_related("session__reader", "case").prefetch_related("viewports")
    for read in reads.annotate(at=Max("notes__saved_at", filter=Q(notes__key="unreadable"))):
        display_text = (
            "side by side" if read.is_side_by_side else f"in {format_arm_phrase(decapitalize(read.arms[0].name))}"
        )
        description = f"{read.session.reader.label} could not read case {read.case.label} {display_text}"
        yield read.at, f"{description}, and that read is left out. Reason: {read.unreadable_reason}"


def get_cutoff(run: Run) -> datetime:
    """Return the later of `run.created_at` and the time of the last audit event at which `run` was reused."""
    return max([run.created_at, *run.study.events.filter(id=run.current_as_of).values_list("at", flat=True)])


def list_entries(study: Study, run: Run | None = None) -> list[tuple[str, str]]:
    """Return (formatted timestamp, description) entries, oldest first, up to the cutoff of `run` if there is one."""
    until = get_cutoff(run) if run else None
    first_viewed_at, entries = _get_first_view_time(study), _list_interim_views(study)

    def describe_timing(timestamp: datetime) -> str:
        return (
            "after results had been seen"
            if first_viewed_at and first_viewed_at < timestamp
            else "before any result had been seen"
        )

    versions = list(study.plan_versions.exclude(stage=PlanVersion.Stage.DRAFT).select_related("user"))
    entries += [(version.created_at, "The plan was frozen at launch.") for version in versions[:1]]
    for previous_version, next_version in pairwise(versions):
        changes = plans.describe_differences(
            study, *(Plan.from_dict(plans.load_settings(version)) for version in (previous_version, next_version))
        )
        description = (
            f"{next_version.user} changed the plan, {describe_timing(next_version.created_at)}: {changes}. Reason: "
            f"{next_version.reason}"
        )
        entries.append((next_version.created_at, description))
    entries += [
        (event.at, f"{description}, {describe_timing(event.at)}.{counts}")
        for event, description, counts in _list_case_table_changes(study)
    ]
    entries += [
        (event.at, f"{description}, {describe_timing(event.at)}.{reason}")
        for event, description, reason in _list_data_changes(study)
    ]
    entries += _list_unreadable_reads(study)
    entries += follow_up_history.list_entries(study, first_viewed_at)
    entries += conduct_history.list_entries(study, until)
    entries += truth_history.list_entries(study, first_viewed_at, until, run)
    for late_answer in list_late_answers(study):
        description = f"{late_answer.reader} sent an answer for case {late_answer.case} ({late_answer.item_label})"
        entries.append((late_answer.at, f"{description} after its session had closed. It is not analysed."))
    if study.finished_at:
        entries.append((study.finished_at, f"Reading ended, at {_format_read_counts(study)}."))
    return [
        (format_timestamp(timestamp), description)
        for timestamp, description in sorted(entries)
        if until is None or timestamp <= until
    ]


def list_cautions(run: Run) -> Iterator[str]:
    study, first_viewed_at = run.study, _get_first_view_time(run.study)
    yield from follow_up_history.list_cautions(run, first_viewed_at)
    yield from conduct_history.list_cautions(study, get_cutoff(run))
    yield from truth_history.list_cautions(run, get_cutoff(run))
    yield from lesion_inputs.list_cautions(study)
    if erasure_caution := describe_possibly_erased_cases(study.cases.analysed()):
        yield erasure_caution
    if run.interim:
        yield f"Interim results, from {run.interim}. They may change, and the tests make no allowance for early looks."
    elif interim_views := _list_interim_views(study):
        yield (
            f"Results were seen before reading ended ({format_count(len(interim_views), 'look')}). No test allows "
            "for that."
        )
    frozen_plan = plans.get_frozen_plan(study)
    if frozen_plan and (changes := plans.describe_differences(study, frozen_plan, Plan.from_dict(run.plan))):
        amended_versions = study.plan_versions.filter(stage=PlanVersion.Stage.AMENDED, created_at__lte=run.created_at)
        timing_clause = (
            ", and after results had been seen"
            if first_viewed_at and amended_versions.filter(created_at__gt=first_viewed_at).exists()
            else ""
        )
        yield f"This is not the plan that was set beforehand. It was changed after launch{timing_clause}: {changes}."
    if first_viewed_at and any(
        first_viewed_at < event.at <= run.created_at for event, *_ in _list_case_table_changes(study)
    ):
        yield "The table of truth and subgroups was changed after results had been seen."
    if first_viewed_at and any(first_viewed_at < event.at <= run.created_at for event, *_ in _list_data_changes(study)):
        yield "Cases or readers were taken out, or put back, after results had been seen. The record lists them."
