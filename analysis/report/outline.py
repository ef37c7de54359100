"""The report's sections, in order, and the report as HTML."""

from collections.abc import Callable, Iterable
from typing import Any

from analysis.report import (
    arm_agreement,
    arm_tables,
    candidates,
    decision_tables,
    figures,
    localization,
    methods,
    mrmc_tables,
    ordinal,
    paper_tables,
    preference,
    ranks,
    reader_tables,
    truth,
)
from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.elements import Block, Figure, ReportTable, Section
from readerstudy.core.standalone_pages import render_standalone_page

BlockBuilder = Callable[[ReportContext], Iterable[ReportTable | Figure | str]]

RESULT_SECTIONS: dict[str, list[BlockBuilder]] = {
    "Comparison of arms": [
        figures.build_forest_plots,
        candidates.build_candidate_tables,
        mrmc_tables.build_endpoint_tables,
        mrmc_tables.build_subgroup_tables,
    ],
    "Preference": [preference.build_preference_tables, ranks.build_rank_tables],
    "Arms": [arm_tables.build_source_tables],
    "Cases": [paper_tables.build_read_count_tables, paper_tables.build_patient_tables, truth.build_truth_tables],
    "Image quality": [
        paper_tables.build_quality_tables,
        paper_tables.describe_low_confidence,
        figures.build_likert_figures,
        ordinal.build_ordinal_tables,
        ordinal.build_grading_figures,
    ],
    "Image measures": [arm_tables.build_measure_tables],
    "Lesion detection": [
        paper_tables.build_agreement_tables,
        paper_tables.build_auc_tables,
        figures.build_roc_figures,
        paper_tables.build_reclassification_tables,
        paper_tables.build_reclassified_case_tables,
    ],
    "Localisation": [localization.build_count_tables, localization.build_curve_figures],
    "Agreement between arms": [
        arm_agreement.build_interchangeability_tables,
        arm_agreement.build_limit_tables,
        arm_agreement.build_bland_altman_figures,
    ],
    "Readers": [
        decision_tables.build_main_tables,
        mrmc_tables.build_reader_group_tables,
        reader_tables.build_icc_tables,
        figures.build_icc_figures,
        reader_tables.build_kappa_tables,
        reader_tables.build_repeatability_tables,
        reader_tables.build_drift_tables,
    ],
}
METHOD_SECTIONS: dict[str, list[BlockBuilder]] = {
    "Methods": [methods.describe_methods],
    "Record": [methods.build_record_tables],
}
APPENDIX: list[BlockBuilder] = [
    paper_tables.build_agreement_interval_tables,
    mrmc_tables.build_secondary_endpoint_tables,
    decision_tables.build_other_lesion_tables,
    reader_tables.build_icc_form_tables,
    mrmc_tables.build_reader_tables,
    mrmc_tables.build_variance_tables,
]


def _replace_empty_table(block: ReportTable | Figure | str) -> ReportTable | Figure | str:
    if not isinstance(block, ReportTable):
        return block
    if block.has_no_estimates:
        return f"{block.title}: not computed. {' '.join(block.markers_by_note)}"
    return block if block.rows else ""


def build_blocks(context: ReportContext, builders: list[BlockBuilder]) -> list[Block]:
    blocks = (_replace_empty_table(block) for builder in builders for block in builder(context))
    return [block for block in blocks if block]


def build_sections(context: ReportContext, *, as_html: bool = False) -> list[Section]:
    def build_section(title: str, builders: list[BlockBuilder], is_collapsed: bool = False) -> Section:
        return Section(title, build_blocks(context, builders), is_collapsed)

    sections = [
        *(build_section(title, builders) for title, builders in RESULT_SECTIONS.items()),
        Section("ACR phantom checks", context.phantom_blocks(as_html)),
        *(build_section(title, builders) for title, builders in METHOD_SECTIONS.items()),
        build_section("Further tables", APPENDIX, is_collapsed=True),
    ]
    return [section for section in sections if section.blocks]


def build_body_context(context: ReportContext) -> dict[str, Any]:
    """Return the template context of analysis/report_body.html, used by both the results page and report.html."""
    return {
        "subject": context,
        "conclusion": build_conclusion(context),
        "sections": build_sections(context, as_html=True),
    }


def render_report(context: ReportContext) -> bytes:
    scripts = ["plotly/plotly.min.js", "analysis/figures.js"]
    return render_standalone_page("analysis/report.html", build_body_context(context), scripts=scripts)
