"""The sample size report (sentences, table and figure), used by the power page and the `power` command."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from analysis.report.context import ReportContext
from analysis.report.elements import Figure, ReportTable
from analysis.report.figures import COLOURS, DASHES, build_plot
from analysis.stats import Sizing, Variances, pilot_variances
from analysis.stats.endpoints.agreement import AgreementEndpoint
from analysis.stats.endpoints.base import Endpoint, ItemRole
from analysis.stats.endpoints.registry import require_sizable
from analysis.stats.estimate import Scale
from analysis.stats.power import MAX_CASES, MIN_CASES
from readerstudy.common.errors import InputError
from readerstudy.common.text import format_count

READER_COUNTS = (3, 4, 5, 6, 8, 10, 15, 20)
VARIANCE_LABELS = {"var_arm_by_reader": "arm × reader variance", "var_error": "error variance"}


class SampleSizeReport(NamedTuple):
    sentences: list[str]
    table: ReportTable
    figure: Figure


def load_pilot_variances(pilot: ReportContext, *differences: float | None) -> tuple[Variances, str]:
    """Return the variances of `pilot` and a sentence that names their source.

    Raises InputError if any of `differences` (effect and margin) is outside the range of the pilot's endpoint.
    """
    variances, endpoint = pilot_variances(pilot.analysis), pilot.plan.comparison_endpoint
    for difference in filter(None, differences):
        endpoint.check_difference(difference, pilot.primary_endpoint_label, pilot.dataset.primary_scale)
    source = f"The variances are those of {pilot.primary_endpoint_label} in {pilot.title}."
    if pilot.dataset.has_shared_patients:
        cases_per_patient = len(pilot.dataset.patients) / (pilot.dataset.patients.max() + 1)
        source += f" Each “case” here is one patient, with {cases_per_patient:.3g} cases on average, as in the pilot."
    if pilot.dataset.get_sign(pilot.plan.primary_item or "") < 0:
        source += " Lower is better here, so with a margin a positive difference means a lower value."
    if pilot.dataset.is_family_primary:
        candidate_count = len(pilot.dataset.candidate_pairs)
        source += f" The size is for one comparison: for {candidate_count} candidates, divide alpha by that number."
    return variances, f"{source} {pilot.simulated_note}".strip()


def check_pilot_truth(pilot: ReportContext, case_table_name: str) -> None:
    """Raise InputError if `pilot` requires truth from the case table `case_table_name`, which contains none.

    Otherwise the variances would silently be computed with the truth from the reference arm.
    """
    dataset, plan = pilot.dataset, pilot.plan
    if (
        plan.primary_endpoint.item_roles == (ItemRole.LESION,)
        and plan.truth == "table"
        and not any(map(dataset.has_external_truth, dataset.lesion_items))
    ):
        raise InputError(
            f"{case_table_name} has no truth for {pilot.primary_endpoint_label}. Choose its truth column, or take "
            "the truth from the reference arm."
        )


def build_stated_variances(
    components: Mapping[str, Any],
    endpoint: Endpoint | AgreementEndpoint,
    *differences: float | None,
    scale: Scale | None = None,
) -> tuple[Variances, str]:
    """Return `Variances` from the user-supplied `components`, and a sentence that names their source.

    Raises InputError if a variance or any of `differences` is out of range for `endpoint`.
    `scale` is the range of a mean score, if known.
    """
    endpoint = require_sizable(endpoint)
    check_stated_variances(components)
    for difference in filter(None, differences):
        endpoint.check_difference(difference, endpoint.label, scale)
    for name in VARIANCE_LABELS:
        endpoint.check_variance(components[name])
    return Variances(**components), f"The variances are the stated ones, for {endpoint.label}."


def check_stated_variances(components: Mapping[str, Any]) -> None:
    """Raise InputError for a negative variance in `components`. Only a pilot's estimates may be negative."""
    for name, label in VARIANCE_LABELS.items():
        if components.get(name, 0) < 0:
            raise InputError(f"The {label}, {components[name]:g}, is negative. State 0 for a negative estimate.")


def build_sample_size_report(
    sizing: Sizing, *, readers: int | None, cases: int | None, target: float
) -> SampleSizeReport:
    objective = f"find a difference of {sizing.effect:g}"
    if sizing.margin is not None:
        objective = f"show non-inferiority within {sizing.margin:g} at a true difference of {sizing.effect:g}"
    sentences = []
    if readers is not None and cases is not None:
        design = f"{format_count(readers, 'reader')} and {format_count(cases, 'case')}"
        sentences.append(f"With {design}, the power to {objective} is {sizing.power(readers, cases):.1%}.")
    reader_counts = sorted({*READER_COUNTS, *([] if readers is None else [readers])})
    required_cases = {reader_count: sizing.cases_needed(reader_count, target) for reader_count in reader_counts}
    if readers is not None:
        requirement = (
            format_count(case_count, "case")
            if (case_count := required_cases[readers])
            else f"more than {MAX_CASES:,} cases: add readers"
        )
        sentences.append(f"With {format_count(readers, 'reader')}, {target * 100:g}% power needs {requirement}.")
    if sizing.variances.var_arm_by_reader <= 0 and sizing.random_readers:
        sentences.append(
            "The arm-by-reader variance is not positive and is taken as zero, which gives the smallest study. "
            "A pilot with few readers often misses it: try a small positive value too."
        )

    variance_text = ", ".join(
        f"{VARIANCE_LABELS.get(name, name)} {value:.6g}" for name, value in asdict(sizing.variances).items()
    )
    reader_mode, case_mode = (
        "random" if is_random else "fixed" for is_random in (sizing.random_readers, sizing.random_cases)
    )
    alpha_text = f"one-sided alpha {sizing.alpha / 2:g}" if sizing.margin else f"two-sided alpha {sizing.alpha:g}"
    table = ReportTable(
        "Sample size",
        f"Cases needed for {target * 100:g}% power to {objective}",
        ["Readers", "Cases", "Power"],
        f"Hillis's method, {reader_mode} readers, {case_mode} cases, {alpha_text}. Every reader reads every case in "
        f"both arms, with the same share of positive cases as behind the variances: {variance_text}.",
    )
    for reader_count, min_cases in required_cases.items():
        table.add_row(
            str(reader_count),
            *([f"{min_cases:,}", f"{sizing.power(reader_count, min_cases):.1%}"] if min_cases else ["not reached", ""]),
        )
    return SampleSizeReport(
        sentences,
        table,
        _build_power_figure(sizing, readers or 5, max(cases or 0, required_cases[readers or 5] or 500), target),
    )


def _build_power_figure(sizing: Sizing, reader_count: int, case_count: int, target: float) -> Figure:
    case_counts = np.unique(np.linspace(MIN_CASES, max(1.5 * case_count, 50), 80).round())
    lines = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": format_count(count, "reader"),
            "x": case_counts.tolist(),
            "y": sizing.compute_powers(count, case_counts).round(4).tolist(),
            "line": {"color": COLOURS[index], "dash": DASHES[index]},
        }
        for index, count in enumerate(sorted({reader_count, 3, 6, 10}))
    ]
    panel = build_plot(
        lines,
        height=320,
        xaxis={"title": {"text": "Cases"}},
        yaxis={"title": {"text": "Power"}, "range": [0, 1.01], "tickformat": ".0%"},
        shapes=[{"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": target, "y1": target, "line": {"width": 1}}],
        margin={"l": 10, "r": 10, "t": 30, "b": 40},
    )
    return Figure("Power by number of cases", "The level line is the target.", [panel])
