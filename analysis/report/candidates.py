"""The report's table and conclusion text for several candidates against one baseline."""

from collections.abc import Iterator
from functools import partial

from analysis.report.context import ReportContext, capitalize_first
from analysis.report.elements import ReportTable, format_interval, format_number, format_p_clause, join_names
from analysis.stats.dataset import build_comparison_key
from analysis.stats.estimate import Estimate


def build_candidate_tables(context: ReportContext) -> Iterator[ReportTable]:
    plan, pairs = context.plan, context.dataset.candidate_pairs
    if not pairs:
        return
    endpoint = plan.comparison_endpoint
    table = ReportTable(
        "Candidates",
        f"Each candidate against {context.name_arm(pairs[0][0])}: {context.primary_endpoint_label}",
        ["Candidate", "Cases", "Difference", "p", "Holm p"],
        f"Candidate minus baseline, with simultaneous {context.ci_label}s (Bonferroni). Holm p is adjusted over the "
        "candidates. Each pair has its own error, so p can differ from that in the tables of pairs.",
    )
    for pair in pairs:
        get_row = partial(context.results.get, "candidates", plan.primary_item or "", build_comparison_key(*pair))
        table.add_row(
            context.get_arm_heading(pair[1]),
            table.format_n(get_row("p_or")),
            table.format_estimate(get_row(endpoint.difference_statistic), endpoint.digits, signed=True),
            *(table.format_p(get_row(statistic), plan.alpha) for statistic in ("p_or", "p_or_holm")),
        )
    yield table


def _get_verdict(context: ReportContext, difference: Estimate, adjusted_p: float) -> str:
    """With a margin, the verdict rests on the simultaneous interval, which covers both kinds of claim at once."""
    plan = context.plan
    if not difference.has_interval:
        return "could not be tested"
    sign = context.dataset.get_sign(plan.primary_item or "")
    benefit = difference.apply_sign(sign)
    better, worse = ("is higher", "is lower") if sign > 0 else ("is better (lower)", "is worse (higher)")
    direction = better if benefit.value > 0 else worse
    if not plan.margin:
        return direction if adjusted_p < plan.alpha else "is not shown to be either higher or lower"
    if benefit.low > 0:
        return direction
    if benefit.low > -plan.margin:
        return f"{worse} by less than the margin" if benefit.high < 0 else f"is non-inferior within {plan.margin:g}"
    return direction if benefit.high < 0 else "is not shown to be non-inferior"


def describe_candidates(context: ReportContext) -> tuple[str, str]:
    """Return a headline and a paragraph on `dataset.candidate_pairs`, which must not be empty."""
    plan, pairs = context.plan, context.dataset.candidate_pairs
    endpoint, baseline, item = plan.comparison_endpoint, context.name_arm(pairs[0][0]), plan.primary_item or ""
    arms_by_verdict: dict[str, list[str]] = {}
    sentences = [
        f"Each of {len(pairs)} candidates was compared with {baseline} on {context.primary_endpoint_label}, with "
        f"the chance of any false finding among them held at {plan.alpha:g}.{context.describe_direction([item])}"
    ]
    for pair in pairs:
        get_row = partial(context.results.get, "candidates", item, build_comparison_key(*pair))
        difference, p = (
            row.estimate if row else Estimate() for row in map(get_row, (endpoint.difference_statistic, "p_or_holm"))
        )
        candidate = context.name_arm(pair[1])
        arms_by_verdict.setdefault(_get_verdict(context, difference, p.value), []).append(candidate)
        if not difference.has_interval:
            sentences.append(f"{capitalize_first(candidate)} cannot be tested. {difference.note}")
            continue
        sentences.append(
            f"{capitalize_first(candidate)} minus {baseline} is "
            f"{format_number(difference.value, endpoint.digits, signed=True)} (simultaneous {context.ci_label} "
            f"{format_interval(difference, endpoint.digits)}; Holm {format_p_clause(p.value, plan.alpha)})."
        )
    clauses = [f"{verdict} in {join_names(arms)}" for verdict, arms in arms_by_verdict.items()]
    return f"Against {baseline}, {context.primary_endpoint_label} {'. It '.join(clauses)}.", " ".join(sentences)
