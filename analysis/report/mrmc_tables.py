"""Tables of the multi-reader, multi-case analysis."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import filterfalse

from analysis.report.context import ReportContext, capitalize_first, get_subgroup_label
from analysis.report.elements import Cell, ReportTable
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.base import Endpoint
from analysis.stats.endpoints.registry import MEAN_RANK
from analysis.stats.mrmc import COMPONENTS
from readerstudy.common.text import format_count


def _build_estimate_cells(
    context: ReportContext, table: ReportTable, endpoint: Endpoint, item: str, arms: Sequence[str], group: str
) -> list[Cell]:
    """Return cells for n, the estimate of each of `arms`, and their difference if there are two."""
    get_row, digits = partial(context.results.get, endpoint.table, item, subgroup=group), endpoint.digits
    cells = [table.format_estimate(get_row(arm, endpoint.reported_statistic), digits) for arm in arms]
    if len(arms) == 1:
        return [table.format_n(get_row(arms[0], endpoint.statistic)), *cells]
    difference = get_row(build_comparison_key(*arms), endpoint.difference_statistic)
    return [table.format_n(difference), *cells, table.format_estimate(difference, digits, signed=True)]


def _build_header(context: ReportContext, arms: Sequence[str]) -> list[str]:
    return [
        "Cases",
        *map(context.get_arm_heading, arms),
        *([context.format_difference(*arms)] if len(arms) == 2 else []),
    ]


def build_endpoint_tables(context: ReportContext) -> Iterator[ReportTable]:
    endpoints = dict.fromkeys([context.plan.comparison_endpoint, *context.dataset.endpoints])
    # Rankings have their own tables, which lack only the test of non-inferiority.
    if not (context.plan.primary_endpoint is MEAN_RANK and context.plan.margin):
        del endpoints[MEAN_RANK]
    return _build_endpoint_tables(context, filter(context.dataset.is_detailed, endpoints))


def build_secondary_endpoint_tables(context: ReportContext) -> Iterator[ReportTable]:
    return _build_endpoint_tables(context, filterfalse(context.dataset.is_detailed, context.dataset.endpoints))


def _build_endpoint_tables(context: ReportContext, endpoints: Iterable[Endpoint]) -> Iterator[ReportTable]:
    plan = context.plan
    for endpoint in endpoints:
        title = capitalize_first(endpoint.label)
        for pair in context.arm_groups:
            caption = f"Mean over readers ({context.ci_label}), from every single read; {plan.readers} readers, "
            caption += f"{plan.cases} cases."
            caption += endpoint.format_caption_suffix(plan.cut)
            caption += context.describe_direction(context.plan.get_endpoint_items(endpoint))
            tests = {"p_or": ("p", plan.alpha), "p_or_holm": ("Holm p", plan.alpha)} if len(pair) == 2 else {}
            if tests:
                caption += " Holm p is adjusted over the single items."
            if tests and plan.margin and endpoint is plan.primary_endpoint and context.dataset.is_directed(pair):
                tests["p_noninferiority"] = "NI p", plan.alpha / 2
                tests["p_noninferiority_holm"] = "NI Holm p", plan.alpha / 2
                caption += (
                    f" NI: non-inferiority within {plan.margin:g}, one-sided, shown by p below {plan.alpha / 2:g}."
                )
            header = ["Item", *_build_header(context, pair), *(label for label, _ in tests.values())]
            table = ReportTable(f"MRMC {endpoint.label}", context.format_title(title, pair), header, caption)
            for item in context.plan.get_endpoint_items(endpoint):
                cells = _build_estimate_cells(context, table, endpoint, item, pair, "all")
                for statistic, (_, threshold) in tests.items():
                    cells.append(
                        table.format_p(
                            context.results.get(endpoint.table, item, build_comparison_key(*pair), statistic), threshold
                        )
                    )
                table.add_row(context.get_label(item), *cells)
            yield table


def _build_group_tables(
    context: ReportContext, endpoint: Endpoint, tab: str, title: str, groups: dict[str, str]
) -> Iterator[ReportTable]:
    for pair in context.arm_groups:
        caption = f"Estimate ({context.ci_label}), not adjusted for the number of comparisons."
        table = ReportTable(
            tab,
            context.format_title(title, pair),
            ["Item", "", *_build_header(context, pair)],
            caption,
            label_columns=2,
        )
        for item in context.plan.get_endpoint_items(endpoint):
            available_groups = [
                group
                for group in groups
                if all(context.results.get(endpoint.table, item, arm, endpoint.statistic, group) for arm in pair)
            ]
            for group in available_groups:
                cells = _build_estimate_cells(context, table, endpoint, item, pair, group)
                table.add_row(context.get_label(item) if group == available_groups[0] else "", groups[group], *cells)
        yield table


def build_subgroup_tables(context: ReportContext) -> Iterator[ReportTable]:
    endpoint = context.plan.comparison_endpoint
    groups = {subgroup: get_subgroup_label(subgroup) for subgroup in context.dataset.subgroups}
    yield from _build_group_tables(
        context, endpoint, "Subgroups", f"{capitalize_first(endpoint.label)} by subgroup", groups
    )


def build_reader_group_tables(context: ReportContext) -> Iterator[ReportTable]:
    endpoint = context.plan.comparison_endpoint
    groups = {
        name: f"{get_subgroup_label(name.removeprefix('reader_')).replace(' years:', ', years:')} "
        f"({format_count(mask.sum(), 'reader')})"
        for name, mask in context.dataset.reader_groups.items()
    }
    title = f"{capitalize_first(endpoint.label)} by group of readers"
    yield from _build_group_tables(context, endpoint, "Reader groups", title, groups)


def build_reader_tables(context: ReportContext) -> Iterator[ReportTable]:
    groups = {f"reader={reader}": reader for reader in context.dataset.ratings.readers}
    for endpoint in context.dataset.endpoints:
        yield from _build_group_tables(
            context, endpoint, f"Readers {endpoint.label}", f"{capitalize_first(endpoint.label)} by reader", groups
        )


def build_variance_tables(context: ReportContext) -> Iterator[ReportTable]:
    plan = context.plan
    for endpoint in filter(context.dataset.is_detailed, context.dataset.endpoints) if context.dataset.pairs else ():
        table = ReportTable(
            f"Variance {endpoint.label}",
            f"Variance components of {endpoint.label}",
            ["Item", "Readers", "Reader", "Arm × reader", "Error", "cov1", "cov2", "cov3", "F", "p"],
            "Obuchowski-Rockette components, as estimated. F and p test that all the compared arms are equal.",
        )
        for item in context.plan.get_endpoint_items(endpoint):
            get_row = partial(context.results.get, endpoint.table, item, "all")
            table.add_row(
                context.get_label(item),
                table.format_value(get_row("readers"), 0),
                *(table.format_value(get_row(component), 6) for component in COMPONENTS),
                table.format_value(get_row("f"), 2),
                table.format_p(get_row("p_all_arms"), plan.alpha),
            )
        yield table
