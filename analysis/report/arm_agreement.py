"""Report tables, figures and conclusion text for the agreement between arms, which needs no truth."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from analysis.report.context import ReportContext, capitalize_first
from analysis.report.elements import Figure, ReportTable, format_interval, format_number
from analysis.report.figures import COLOURS, TEXT_COLOUR, build_plot, escape_label
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.agreement import (
    AGREEMENT_LIMITS,
    ARM_KAPPA,
    ICC,
    INTERCHANGEABILITY,
    AgreementEndpoint,
    Bound,
)
from analysis.stats.estimate import Estimate

MAX_PLOTTED_POINTS = 2000
LIMIT_HEADINGS = {"bias": "Bias", "sd": "SD", "lower_limit": "Lower limit", "upper_limit": "Upper limit"}


def build_interchangeability_tables(context: ReportContext) -> Iterator[ReportTable]:
    dataset = context.dataset
    for pair in dataset.pairs:
        first, second = map(context.name_arm, pair)
        table = ReportTable(
            "Interchangeability",
            context.format_title("Interchangeability and kappa between arms", pair),
            ["Item", "Cases", "Same arm", "Across arms", "Index", "Kappa"],
            f"Estimate ({context.ci_label}). Same arm: how often two readers agree in {first}. Across arms: how often "
            f"they agree when one of them reads {second}. The index is the agreement lost, for these readers. Kappa is "
            "between one reader's two reads, averaged over readers: of the decision for a lesion, and otherwise of "
            "the score, with quadratic weights.",
            spans=[("", 2), ("Two readers", 3), ("One reader", 1)],
        )
        for item in dataset.scored_items:
            get_row = partial(context.results.get, INTERCHANGEABILITY.table, item, build_comparison_key(*pair))
            label = context.get_label(item)
            if dataset.is_continuous(item) and not dataset.has_decisions(item):
                label += " (mean squared difference)"
            table.add_row(
                label,
                table.format_n(get_row(INTERCHANGEABILITY.key)),
                *(table.format_value(get_row(statistic)) for statistic in ("within_baseline", "between_arms")),
                table.format_estimate(get_row(INTERCHANGEABILITY.key), signed=True),
                table.format_estimate(
                    context.results.get(ARM_KAPPA.table, item, build_comparison_key(*pair), "kappa"), 2
                ),
            )
        yield table


def build_limit_tables(context: ReportContext) -> Iterator[ReportTable]:
    for pair in context.dataset.pairs:
        table = ReportTable(
            "Limits of agreement",
            context.format_title("Bland-Altman limits of agreement", pair),
            ["Item", "Cases", *LIMIT_HEADINGS.values()],
            f"{context.format_difference(*pair)} ({context.ci_label}). The limits hold 95% of one reader's "
            "differences, and allow for variation among cases and among readers.",
        )
        for item in context.dataset.continuous_items:
            get_row = partial(context.results.get, AGREEMENT_LIMITS.table, item, build_comparison_key(*pair))
            cells = [table.format_estimate(get_row(statistic)) for statistic in LIMIT_HEADINGS]
            table.add_row(context.get_label(item), table.format_n(get_row("bias")), *cells)
        yield table


def build_bland_altman_figures(context: ReportContext) -> Iterator[Figure]:
    for pair in context.dataset.pairs:
        for item in context.dataset.continuous_items:
            get_row = partial(context.results.get, AGREEMENT_LIMITS.table, item, build_comparison_key(*pair))
            rows = [row for name in ("bias", *AGREEMENT_LIMITS.statistics) if (row := get_row(name))]
            if not rows or not all(row.estimate.is_known for row in rows):
                continue
            scores = context.dataset.get_scores([item], pair).reshape(2, -1)
            scores = scores[:, ~np.isnan(scores).any(axis=0)]
            step = -(-scores.shape[1] // MAX_PLOTTED_POINTS)
            first_scores, second_scores = scores[:, ::step]
            points = {
                "type": "scatter",
                "mode": "markers",
                "x": ((first_scores + second_scores) / 2).tolist(),
                "y": (second_scores - first_scores).tolist(),
                "marker": {"color": COLOURS[0], "size": 5, "opacity": 0.6},
            }
            lines = [
                {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": row.value, "y1": row.value}
                | {"line": {"width": 1, "color": TEXT_COLOUR, "dash": "solid" if row.statistic == "bias" else "dash"}}
                for row in rows
            ]
            panel = build_plot(
                [points],
                height=300,
                xaxis={"title": {"text": "Mean of the two arms"}},
                yaxis={"title": {"text": escape_label(context.format_difference(*pair))}},
                shapes=lines,
            )
            caption = "A point is one reader's two measurements of a case. The lines are the bias and the limits."
            caption += f" One point in {step} is shown." if step > 1 else ""
            yield Figure(
                context.format_title(f"Bland-Altman plot{context.format_items([item])}", pair), caption, [panel]
            )


def _get_estimates(context: ReportContext, endpoint: AgreementEndpoint, item: str) -> list[Estimate]:
    dataset = context.dataset
    if endpoint is ICC:
        arm = dataset.pairs[0][1] if dataset.pairs else dataset.arms[0]
    else:
        arm = build_comparison_key(*dataset.pairs[0])
    rows = [context.results.get(endpoint.table, item, arm, statistic) for statistic in endpoint.statistics]
    return [row.estimate if row else Estimate() for row in rows]


def _format_estimate(context: ReportContext, estimate: Estimate) -> str:
    return f"{format_number(estimate.value)} ({context.ci_label} {format_interval(estimate)})"


def describe_primary_agreement(context: ReportContext, endpoint: AgreementEndpoint) -> tuple[str, str]:
    """Return the headline and the paragraph of a plan whose primary endpoint is `endpoint`."""
    dataset, margin, label = context.dataset, context.plan.margin, context.primary_endpoint_label
    estimates = _get_estimates(context, endpoint, context.plan.primary_item or "")
    if undefined_estimates := [estimate for estimate in estimates if not estimate.has_interval]:
        return f"No conclusion can be drawn on {label}.", f"It has no interval. {undefined_estimates[0].note}"
    if endpoint is ICC:
        scope = f"in {context.name_arm(dataset.pairs[0][1] if dataset.pairs else dataset.arms[0])}"
    else:
        scope = "of {1} against {0}".format(*map(context.name_arm, dataset.pairs[0]))
    verb = "are" if len(estimates) > 1 else "is"
    values = " and ".join(_format_estimate(context, estimate) for estimate in estimates)
    text = f"The primary endpoint is {label}, {scope}: {values}. {endpoint.explanation}"
    if not margin:
        return (
            f"{capitalize_first(label)} {verb} {values}.",
            f"{text} Only a margin set beforehand could show that this is good enough, and the plan has none.",
        )
    low, high = estimates[0].low, estimates[-1].high
    is_met, criterion = {
        Bound.LOWER: (low > margin, f"above {margin:g}"),
        Bound.UPPER: (high < margin, f"below {margin:g}"),
        Bound.BOTH: (max(-low, high) < margin, f"within ±{margin:g}"),
    }[endpoint.bound]
    text += f" The plan requires the whole {context.ci_label} to lie {criterion}."
    if is_met:
        return f"{capitalize_first(label)} {verb} {criterion}, the margin.", text
    return f"The study did not show that {label} {verb} {criterion}, the margin.", text


def describe_agreement_without_truth(context: ReportContext) -> str:
    """Describe the interchangeability of the lesion that has no truth and the highest upper limit."""
    dataset = context.dataset
    estimates = {
        item: estimate
        for item in dataset.lesion_items
        if np.isnan(dataset.get_truth([item])).all()
        and (estimate := _get_estimates(context, INTERCHANGEABILITY, item)[0]).has_interval
    }
    if not estimates or context.plan.primary_endpoint is INTERCHANGEABILITY:
        return ""
    item = max(estimates, key=lambda name: estimates[name].high)
    return (
        f"Without a truth, the arms can be compared by interchangeability. The index{context.format_items([item])}"
        f" is {_format_estimate(context, estimates[item])}{', the least favourable' if len(estimates) > 1 else ''}. "
        f"{INTERCHANGEABILITY.explanation}"
    )
