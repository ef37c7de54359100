"""Tables of agreement among readers, repeat reads and drift."""

from collections.abc import Iterator
from functools import partial

from analysis.report.context import ReportContext
from analysis.report.elements import Cell, ReportTable
from analysis.stats.reliability import ICC_NAMES
from analysis.stats.rows.readers import ALL_TARGETS


def build_icc_tables(context: ReportContext) -> Iterator[ReportTable]:
    arms = context.dataset.arms if len(context.dataset.arms) > 1 else ()
    table = ReportTable(
        "Table B",
        "Table B. Intraclass correlation among readers",
        ["Item", "Targets", "All arms", *map(context.get_arm_heading, arms)],
        f"ICC(2,1), also written ICC(A,1) ({context.ci_label}). A target is one case in one arm.",
    )
    for item in context.dataset.ratings.items:
        rows = [context.results.get("icc", item, arm, "icc2_1") for arm in ("all", *arms)]
        table.add_row(context.get_label(item), table.format_n(rows[0]), *map(table.format_estimate, rows))
        all_target_rows = [context.results.get("icc", item, arm, "icc2_1", ALL_TARGETS) for arm in ("all", *arms)]
        if any(all_target_rows):
            footnote = "Every target with 2 reads or more. The row above has those that every reader scored."
            rows = [all_target_row or row for all_target_row, row in zip(all_target_rows, rows, strict=True)]
            label = Cell(f"{context.get_label(item)}, all targets", marker=table.add_footnote(footnote))
            table.add_row(label, table.format_n(rows[0]), *map(table.format_estimate, rows))
    yield table


def build_icc_form_tables(context: ReportContext) -> Iterator[ReportTable]:
    table = ReportTable(
        "ICC forms",
        "Intraclass correlation, all six forms",
        [
            "Item",
            "Targets",
            *(
                f"{shrout_fleiss_name} {mcgraw_wong_name}"
                for shrout_fleiss_name, mcgraw_wong_name in ICC_NAMES.values()
            ),
        ],
        f"All arms together ({context.ci_label}). Shrout and Fleiss's name, then McGraw and Wong's.",
    )
    for item in context.dataset.ratings.items:
        rows = [context.results.get("icc", item, "all", form) for form in ICC_NAMES]
        table.add_row(
            context.get_label(item), table.format_n(rows[0]), *(table.format_estimate(row, 2) for row in rows)
        )
    yield table


def build_kappa_tables(context: ReportContext) -> Iterator[ReportTable]:
    table = ReportTable(
        "Kappa",
        "Kappa among readers",
        ["Item", "Targets", f"Fleiss's ({context.ci_label})", "Linear weights", "Quadratic weights"],
        "All arms together. Weighted kappas are Cohen's, averaged over pairs of readers; results.csv has each pair.",
    )
    for item in context.dataset.ratings.items:
        rows = [context.results.get("kappa", item, "all", statistic) for statistic in ("fleiss", "linear", "quadratic")]
        table.add_row(context.get_label(item), table.format_n(rows[0]), *map(table.format_estimate, rows))
    yield table


def build_repeatability_tables(context: ReportContext) -> Iterator[ReportTable]:
    ratings = context.dataset.ratings
    table = ReportTable(
        "Repeats",
        "Readers against their own repeat reads",
        ["Item", "Reader", "Repeats", "Same score", "Quadratic kappa", "ICC(2,1)"],
        f"Estimate ({context.ci_label}).",
        label_columns=2,
    )
    for item in ratings.items:
        for group, label in {"all": "All", **{f"reader={reader}": reader for reader in ratings.readers}}.items():
            rows = [
                context.results.get("repeat", item, "all", statistic, group)
                for statistic in ("same_rate", "quadratic", "icc2_1")
            ]
            if rows[0] and rows[0].n:
                cells = [table.format_estimate(row, 2) for row in rows]
                table.add_row(context.get_label(item) if group == "all" else "", label, table.format_n(rows[0]), *cells)
    yield table


def build_drift_tables(context: ReportContext) -> Iterator[ReportTable]:
    ratings = context.dataset.ratings
    is_available = {"session": ratings.session is not None, "position": ratings.position is not None}
    covariates = {"session": "From one session to the next", "position": "From a session's first read to its last"}
    covariates = {name: label for name, label in covariates.items() if is_available[name]}
    table = ReportTable(
        "Drift",
        "Drift by reading session and order",
        ["Item", "Reads", *["Change", "p", "Holm p"] * len(covariates)],
        f"Change in score ({context.ci_label}), apart from case, arm and reader.",
        spans=[("", 2), *((label, 3) for label in covariates.values())],
    )
    for item in ratings.items if covariates else ():
        get_row, cells = partial(context.results.get, "drift", item, "all"), []
        for name in covariates:
            cells.append(table.format_estimate(get_row(f"{name}_slope"), 2, signed=True))
            cells += [
                table.format_p(get_row(statistic), context.plan.alpha) for statistic in (f"p_{name}", f"p_{name}_holm")
            ]
        table.add_row(context.get_label(item), table.format_n(get_row(f"p_{next(iter(covariates))}")), *cells)
    yield table
