"""The report's entries and cautions on changes of truth after launch, with the primary result before and after."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from uuid import UUID

from analysis.inputs import CASES_TABLE, analyze_inputs
from analysis.models import Run
from analysis.report.elements import format_interval, format_number, format_p_clause, join_names
from analysis.run_inputs import load_inputs
from analysis.stats import Analysis
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.agreement import AgreementEndpoint
from readerstudy.cases.case_tables.truth_changes import TRUTH_KEY, TRUTH_VALUES, TruthDifferences
from readerstudy.common.errors import InputError
from readerstudy.common.tables import encode_csv
from readerstudy.common.text import format_count
from readerstudy.core import audit
from readerstudy.core.erasable_detail import iter_full_details
from readerstudy.models import AuditEvent, Study

ACTIONS = (
    audit.Action.CASE_TABLE_UPLOADED,
    audit.Action.CASE_COLUMN_PURGED,
    audit.Action.TRUTH_CHANGED,
    audit.Action.TRUTH_SET,
)
TRUTH_NAMES = {value: name for name, value in TRUTH_VALUES.items()}
NOT_COMPUTABLE = "not computable"


@dataclass(frozen=True)
class TruthChange:
    event: AuditEvent
    differences: TruthDifferences
    reason: str


def _list_changes(study: Study, until: datetime | None) -> list[TruthChange]:
    events = study.events.filter(action__in=ACTIONS).select_related("user")
    return [
        TruthChange(event, detail[TRUTH_KEY], detail["reason"])
        for event, detail in iter_full_details(events)
        if TRUTH_KEY in detail and (until is None or event.at <= until)
    ]


def _revert_change(cases_csv: bytes, differences: TruthDifferences) -> bytes:
    """Return the case table `cases_csv` with the old values of `differences`."""
    reader = csv.DictReader(io.StringIO(cases_csv.decode("utf-8-sig"), newline=""))
    rows = list(reader)
    for row in rows:
        row.update({item: values[0] for item, values in differences.get(row["case"], {}).items() if item in row})
    for item in {item for case_differences in differences.values() for item in case_differences}:
        # Only a wholly empty column defers to the reference arm.
        if all(row.get(item) in (None, "", "unknown") for row in rows):
            for row in rows:
                row[item] = ""
    header = reader.fieldnames or []
    return encode_csv(header, ([row[name] for name in header] for row in rows))


@lru_cache(maxsize=64)
def _compute_primary_result(run_id: UUID, inputs_hash: str, cases_csv: bytes) -> str:
    """Return the run's primary result with `cases_csv` as its case table. `inputs_hash` invalidates the cache."""
    inputs = load_inputs(Run.objects.get(id=run_id))
    try:
        analysis = analyze_inputs(
            replace(inputs, tables=inputs.tables | {CASES_TABLE: cases_csv}), tables=["mrmc", "candidates"]
        )
    except InputError:
        return NOT_COMPUTABLE
    plan, pairs = analysis.plan, analysis.dataset.pairs
    if not pairs or not plan.primary_item:
        return NOT_COMPUTABLE
    if isinstance(plan.primary_endpoint, AgreementEndpoint):
        return "independent of the truth"
    if not analysis.dataset.is_family_primary:
        return format_primary_difference(analysis, pairs[0])
    arm_names = Run.objects.get(id=run_id).study.get_arm_names()
    return join_names(
        [
            f"{format_primary_difference(analysis, pair)} for {arm_names.get(pair[1], pair[1])}"
            for pair in analysis.dataset.candidate_pairs
        ]
    )


def format_primary_difference(analysis: Analysis, pair: tuple[str, str]) -> str:
    """Return the primary difference of `pair` with the interval and p-value that the conclusion states."""
    plan, endpoint, is_family = analysis.plan, analysis.plan.comparison_endpoint, analysis.dataset.is_family_primary
    table, p_statistic = ("candidates", "p_or_holm") if is_family else (endpoint.table, "p_or")
    difference, p = (
        analysis.results.get(table, plan.primary_item or "", build_comparison_key(*pair), statistic)
        for statistic in (endpoint.difference_statistic, p_statistic)
    )
    if not difference or not difference.estimate.is_known:
        return NOT_COMPUTABLE
    text = format_number(difference.value, endpoint.digits, signed=True)
    if not p or not difference.estimate.has_interval:
        return f"{text} (not testable)"
    interval = format_interval(difference.estimate, endpoint.digits)
    ci_prefix, p_prefix = ("simultaneous ", "Holm ") if is_family else ("", "")
    p_clause = p_prefix + format_p_clause(p.value, plan.alpha)
    return f"{text} ({ci_prefix}{100 * (1 - plan.alpha):g}% CI {interval}; {p_clause})"


def _has_mark_endpoint(run: Run) -> bool:
    """Return whether the primary result depends on the lesions, whose earlier positions a run does not store."""
    return run.plan["primary_item"] in (run.plan.get("mark_items") or ())


def _list_primary_results(run: Run, changes: list[TruthChange]) -> list[str]:
    """Return the primary result before each of `changes`, then after the last. All use the run's ratings and plan."""
    tables = [load_inputs(run).tables[CASES_TABLE]]
    for change in reversed(changes):
        tables.append(_revert_change(tables[-1], change.differences))
    return [_compute_primary_result(run.id, run.inputs_hash, table) for table in reversed(tables)]


def _describe_differences(study: Study, differences: TruthDifferences) -> str:
    item_labels = dict(study.items.values_list("key", "label"))
    labels_by_transition: dict[str, list[str]] = {}
    for label in sorted(differences):
        for item, (old_value, new_value) in sorted(differences[label].items()):
            transition = f"{item_labels.get(item, item)} from {TRUTH_NAMES[old_value]} to {TRUTH_NAMES[new_value]}"
            labels_by_transition.setdefault(transition, []).append(label)
    return "; ".join(f"{transition} in {join_names(labels)}" for transition, labels in labels_by_transition.items())


def list_entries(
    study: Study, first_viewed_at: datetime | None, until: datetime | None, run: Run | None
) -> Iterator[tuple[datetime, str]]:
    """Yield (timestamp, description) for each change. With a `run`, each has the primary result before and after."""
    changes = _list_changes(study, until)
    result_texts = [""] * len(changes)
    if run and changes and not _has_mark_endpoint(run):
        result_texts = [
            f" The primary difference was {before} before this change, and {after} after it."
            for before, after in pairwise(_list_primary_results(run, changes))
        ]
    for change, result_text in zip(changes, result_texts, strict=True):
        event = change.event
        is_after_results = first_viewed_at is not None and first_viewed_at < event.at
        timing = "after results had been seen" if is_after_results else "before any result had been seen"
        differences_text = _describe_differences(study, change.differences)
        yield (
            event.at,
            f"{event.user} changed the truth, {timing}: {differences_text}.{result_text} Reason: {change.reason}",
        )


def list_cautions(run: Run, until: datetime) -> Iterator[str]:
    if changes := _list_changes(run.study, until):
        case_count = len({label for change in changes for label in change.differences})
        if _has_mark_endpoint(run):
            effect = "Any run from before the change has the results with the earlier lesions."
        else:
            first_result, *_, last_result = _list_primary_results(run, changes)
            effect = f"The primary difference is {first_result} with the earlier truth, and {last_result} now."
        yield (
            f"The truth of {format_count(case_count, 'case')} was changed after launch. {effect} The record has the "
            "labels and reasons."
        )
