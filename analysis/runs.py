"""Stored analysis runs. Each is computed by `analyze` from the same files that it offers for download."""

import gzip
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Max
from django.urls import reverse

from analysis import case_tables, erasure, history, plans
from analysis.arm_inputs import build_measures_csv, build_sources_csv
from analysis.inputs import (
    ARM_SOURCES_TABLE,
    CASES_TABLE,
    LESIONS_TABLE,
    MARKS_TABLE,
    MEASURES_TABLE,
    RATINGS_TABLE,
    AnalysisInputs,
    analyze_inputs,
    analyze_inputs_cached,
    count_changed_results,
)
from analysis.lesion_inputs import build_lesions_csv, build_marks_csv
from analysis.mark_items import get_item_labels
from analysis.models import RUNS_STATE_NAME, Run
from analysis.phantom_checks.records import build_study_blocks
from analysis.report.context import ReportContext, get_versions
from analysis.report.files import FILE_BUILDERS, MANUSCRIPT_FILE, build_results_csv
from analysis.run_inputs import load_inputs
from analysis.stats import Analysis, Plan
from analysis.study_facts import collect_study_facts
from imaging.modalities import CT
from readerstudy.common.errors import InputError
from readerstudy.core import audit, signed_state
from readerstudy.core.concurrency import ConflictError, lock_study
from readerstudy.models import Series, Study, User
from readerstudy.records.exports import encode_answers_csv
from readerstudy.records.ratings import (
    RATING_COLUMNS,
    VERSION_COLUMNS,
    append_context_columns,
    build_measurement_rows,
    build_preference_rows,
    build_rank_rows,
    build_rating_rows,
    iterate_version_rows,
    list_not_applicable,
)

# Floating-point results can differ in the last digits between processors.
RELATIVE_TOLERANCE = 1e-9


def build_ratings_csv(study: Study) -> bytes:
    """Return the analysed scores as CSV, with side-by-side answers in the format of `analysis.stats.side_by_side`."""
    rank_rows = [row[: len(RATING_COLUMNS)] for row in build_rank_rows(study)]
    rows = [*build_rating_rows(study), *build_measurement_rows(study), *rank_rows]
    empty_cells = (None,) * (len(RATING_COLUMNS) - 5)
    comparison_rows = [
        (reader, case, left_arm, item, steps if preferred_arm != right_arm else -steps, *empty_cells, right_arm)
        for reader, case, item, left_arm, right_arm, _, preferred_arm, steps in build_preference_rows(study)
    ]
    if not rows and not comparison_rows:
        raise InputError(
            "No quality, lesion, measurement or side-by-side score has been saved yet. For others, see Records."
        )
    # Add an empty-score row for each arm or item without reads, so that the plan's names still resolve.
    reader, case, arm, item = (rows or comparison_rows)[0][:4]
    items = set(plans.select_planned_items(study).values_list("key", flat=True)) - {row[3] for row in rows}
    arms = set(study.arms.values_list("key", flat=True)) - {row[2] for row in rows + comparison_rows}
    unscored_keys = [(arm, unscored_key) for unscored_key in sorted(items)] + [
        (unscored_key, item) for unscored_key in sorted(arms)
    ]
    rows += [(reader, case, *arm_and_item, None, *empty_cells) for arm_and_item in unscored_keys]
    columns: tuple[str, ...] = RATING_COLUMNS
    if comparison_rows:
        columns, rows = (*RATING_COLUMNS, "right_arm"), [(*row, None) for row in rows] + comparison_rows
    if not_applicable_keys := list_not_applicable(study, plans.select_planned_items(study)):
        rows = [(*row, None) for row in rows]
        rows += [(*key, *[None] * (len(columns) - len(key)), 1) for key in not_applicable_keys]
        columns = (*columns, "not_applicable")
    return encode_answers_csv(study, *append_context_columns(study, columns, rows))


# Further inputs of `analyze_inputs`, by file name. A builder returns CSV, or None if the study has no such data.
# Runs and study archives store them. A table with data of single cases must have their labels in a `case` column.
EXTRA_TABLE_BUILDERS: dict[str, Callable[[Study], bytes | None]] = {
    MEASURES_TABLE: build_measures_csv,
    ARM_SOURCES_TABLE: build_sources_csv,
    MARKS_TABLE: build_marks_csv,
    LESIONS_TABLE: build_lesions_csv,
}


def build_inputs(study: Study, plan: Plan) -> AnalysisInputs:
    tables = {RATINGS_TABLE: build_ratings_csv(study), CASES_TABLE: case_tables.build_case_csv(study)}
    extra_tables = {name: content for name, build in EXTRA_TABLE_BUILDERS.items() if (content := build(study))}
    return AnalysisInputs(tables | extra_tables, plan.to_dict())


def _compress_content(content: bytes) -> bytes:
    return gzip.compress(content, 3, mtime=0)


def get_or_create_run(study: Study, user: User | None, plan: Plan) -> Run:
    """Return the run for the current scores of `study` and `plan`. A stored run with identical inputs is reused."""
    # Query the progress before the scores, so that a concurrent finish cannot mark interim scores as final.
    interim_progress = history.describe_progress(study)
    input_events = study.events.exclude(action__in=[audit.Action.RESULTS_VIEWED, audit.Action.RUNS_UPDATED])
    latest_event_id = input_events.aggregate(newest=Max("id", default=0))["newest"]
    if not interim_progress:
        # After reading ends, only audited actions change the scores, so skip the expensive export if there were none.
        for run in study.runs.filter(interim="", current_as_of=latest_event_id):
            if (run.plan, run.versions) == (plan.to_dict(), get_versions()):
                return run
    inputs = build_inputs(study, plan)
    inputs_hash = inputs.compute_hash(get_versions(), interim_progress)
    if stored_run := study.runs.filter(inputs_hash=inputs_hash).first():
        if stored_run.current_as_of != latest_event_id:
            stored_run.current_as_of = latest_event_id
            with (
                lock_study(study),
                signed_state.record_change(RUNS_STATE_NAME, audit.Action.RUNS_UPDATED, study=study, user=user),
            ):
                stored_run.save(update_fields=["current_as_of"])
        return stored_run
    analysis = analyze_inputs_cached(inputs)
    fields: dict[str, Any] = {
        "ratings": _compress_content(inputs.tables[RATINGS_TABLE]),
        "cases": _compress_content(inputs.tables[CASES_TABLE]),
        "extra_tables": {name: content.decode() for name, content in inputs.extra_tables.items()},
        "plan": inputs.plan,
        "results": _compress_content(build_results_csv(ReportContext(analysis=analysis, title=study.name))),
        "ratings_hash": analysis.ratings_hash,
        "versions": get_versions(),
        "interim": interim_progress,
        "current_as_of": latest_event_id,
        "user": user,
    }
    with (
        lock_study(study),
        signed_state.record_change(RUNS_STATE_NAME, audit.Action.RUNS_UPDATED, study=study, user=user),
    ):
        if study.events.filter(action=audit.Action.CASE_ERASED, id__gt=latest_event_id).exists():
            raise ConflictError("A patient was erased while the results were computed. Try again.")
        return study.runs.get_or_create(inputs_hash=inputs_hash, defaults=fields)[0]


def count_irreproducible_results(run: Run) -> int:
    """Recompute `run` from its stored inputs, and return the number of stored results that differ."""
    return _count_changed_results(run, analyze_inputs(load_inputs(run)))


def _count_changed_results(run: Run, analysis: Analysis) -> int:
    return count_changed_results(gzip.decompress(run.results), analysis, RELATIVE_TOLERANCE)


def build_report_context(run: Run, build_url: Callable[[str], str] = str) -> ReportContext:
    """Return the report context of `run`. `build_url` converts a site path to the URL used in links."""
    study, analysis = run.study, analyze_inputs_cached(load_inputs(run))
    cautions = list(history.list_cautions(run))
    if erasure_text := erasure.describe_erased_run(run):
        cautions.insert(0, f"{erasure_text} This report is computed without them; stored-results.csv is the original.")
    elif run.versions != get_versions() and (changed_count := _count_changed_results(run, analysis)):
        cautions.append(
            f"This run was first made with other versions of the software, and {changed_count} results differ now."
        )
    provenances = Series.objects.filter(case__study=study, made_from__isnull=False).values_list("provenance", flat=True)
    model_hashes = (
        {provenance.get("model_sha256", "") for provenance in provenances} if study.modality == CT.code else set()
    )
    run_number = study.runs.filter(created_at__lte=run.created_at).count()
    context = ReportContext(
        analysis=analysis,
        title=study.name,
        item_labels=get_item_labels(study),
        arm_labels=study.get_arm_names(),
        cautions=cautions,
        history=history.list_entries(study, run),
        phantom_blocks=lambda include_figures: build_study_blocks(model_hashes, include_figures=include_figures),
        ratings_file_sha256=hashlib.sha256(gzip.decompress(run.ratings)).hexdigest(),
        run_label=f"Run {run_number}, made {history.format_timestamp(run.created_at)}",
    )
    cases = {change.case for change in analysis.results.reclassified}
    return replace(
        context, case_urls={case: build_url(reverse("readerstudy:case", args=[study.id, case])) for case in cases}
    )


def build_manuscript_context(run: Run) -> ReportContext:
    """Return the report context of `run` with its `facts`, which need a pass over every read."""
    context = build_report_context(run)
    return replace(context, facts=collect_study_facts(run, context.dataset.ratings))


@dataclass(frozen=True)
class RunSummary:
    """`number` counts a study's runs from 1. `changes` describes how the inputs differ from the previous run's."""

    run: Run
    number: int
    changes: list[str]
    erased_labels: list[str]


def list_runs(study: Study) -> list[RunSummary]:
    """Return the runs of `study`, newest first."""
    summaries: list[RunSummary] = []
    previous_run: Run | None = None
    erased_labels = erasure.get_erased_labels_by_run(study)
    for run in study.runs.defer("results").select_related("user").order_by("created_at"):
        changes: list[str] = list(_describe_changes(previous_run, run)) if previous_run else []
        summaries.append(RunSummary(run, len(summaries) + 1, changes, erased_labels.get(str(run.id), [])))
        previous_run = run
    return summaries[::-1]


def _describe_changes(previous_run: Run, run: Run) -> Iterator[str]:
    if previous_run.ratings != run.ratings:
        yield "Ratings"
    if previous_run.cases != run.cases:
        yield "Case table"
    for name in sorted(previous_run.extra_tables | run.extra_tables):
        if previous_run.extra_tables.get(name) != run.extra_tables.get(name):
            yield name
    if changes := plans.describe_differences(run.study, Plan.from_dict(previous_run.plan), Plan.from_dict(run.plan)):
        yield f"Plan: {changes}"
    if previous_run.interim != run.interim:
        yield "Reading went on" if run.interim else "Reading ended"
    if previous_run.versions != run.versions:
        yield "Software version"


def _build_answer_versions_csv(run: Run) -> bytes:
    cutoff = run.created_at.isoformat()
    return encode_answers_csv(
        run.study, VERSION_COLUMNS, (row for row in iterate_version_rows(run.study) if row[-1] <= cutoff)
    )


STORED_FILES: dict[str, Callable[[Run], bytes]] = {
    "ratings.csv": lambda run: gzip.decompress(run.ratings),
    "cases.csv": lambda run: gzip.decompress(run.cases),
    "answers.csv": _build_answer_versions_csv,
    "stored-results.csv": lambda run: gzip.decompress(run.results),
}


def build_run_file(run: Run, name: str, build_url: Callable[[str], str] = str) -> bytes:
    if name in run.extra_tables:
        return run.extra_tables[name].encode()
    if name == MANUSCRIPT_FILE:
        return FILE_BUILDERS[name](build_manuscript_context(run))
    return (
        STORED_FILES[name](run) if name in STORED_FILES else FILE_BUILDERS[name](build_report_context(run, build_url))
    )
