"""Report tables on the arms themselves: how each was made, and the measures of its images."""

from collections.abc import Iterator

from analysis.report.context import ReportContext
from analysis.report.elements import Cell, ReportTable
from analysis.stats.dataset import build_comparison_key
from analysis.stats.rows.measures import MEASURES, RESULTS_TABLE

KIND_LABELS = {
    "native": "Built-in network",
    "onnx": "ONNX network",
    "program": "Program",
    "imported": "Finished images, as declared",
    "simulator": "Simulated motion",
}
SHORT_HASH_LENGTH = 12


def build_source_tables(context: ReportContext) -> Iterator[ReportTable]:
    header = ["Arm", "Made from", "By", "Model", "SHA-256", "Settings", "Cases"]
    table = ReportTable(
        "Arms", "Derived arms", header, "Cases: the analysed cases whose images were made so.", label_columns=6
    )
    for source in context.analysis.arm_sources:
        table.add_row(
            context.get_arm_heading(source["arm"]),
            context.get_arm_heading(source["input_arm"]),
            KIND_LABELS.get(source["kind"], source["kind"]),
            f"{source['model']} {source['version']}".strip(),
            source["sha256"][:SHORT_HASH_LENGTH],
            source["settings"],
            source["cases"],
        )
    yield table


def build_measure_tables(context: ReportContext) -> Iterator[ReportTable | str]:
    dataset, rows = context.dataset, [row for row in context.results if row.table == RESULTS_TABLE]
    columns = {(arm, "mean"): context.get_arm_heading(arm) for arm in dataset.arms}
    columns |= {
        (build_comparison_key(*pair), "mean_difference"): context.format_difference(*pair) for pair in dataset.pairs[:1]
    }
    for subgroup in dict.fromkeys(row.subgroup for row in rows):
        type_name = subgroup.partition("=")[2]
        table = ReportTable(
            "Image measures",
            f"Image measures: {type_name}" if type_name else "Image measures",
            ["Measure", *columns.values()],
            f"Mean over cases ({context.ci_label}); errors and noise are in the scans' unit. SSIM, PSNR and errors are "
            "against the reference, over its anatomy, where the grids agree. Automatic noise is the median SD of 6 mm "
            "patches of soft tissue, and automatic CNR the difference between their brightest and darkest quarter, "
            "divided by it. Blurring also lowers the noise.",
        )
        for name, measure in MEASURES.items():
            measure_rows = [context.results.get(RESULTS_TABLE, name, *column, subgroup) for column in columns]
            if not any(row and row.estimate.is_known for row in measure_rows):
                continue
            cells = []
            for row in measure_rows:
                cell = table.format_estimate(row, measure.digits, signed=row.statistic != "mean") if row else Cell("")
                if row and row.excluded_count:
                    total = row.observation_count + row.excluded_count
                    cell = cell._replace(marker=table.add_footnote(f"In {row.observation_count} of {total} cases."))
                cells.append(cell)
            table.add_row(measure.label, *cells)
        yield table
    if rows and not any(row.item == "ssim" and row.estimate.is_known for row in rows):
        yield "SSIM, PSNR and errors are not computed: no case has another arm on the grid of a reference arm."
