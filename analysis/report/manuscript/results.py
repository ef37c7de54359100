"""The manuscript's Results: which of the report's tables and figures go where, and the text around them."""

from analysis.report import figures, outline
from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.elements import Block, Figure, ReportTable, join_names
from analysis.report.manuscript import result_sentences
from analysis.report.manuscript.draft import Draft, FigureFiles, Topic, format_blank
from analysis.report.manuscript.mean_roc import build_mean_roc_figures
from analysis.report.manuscript.plots import render_figure
from analysis.report.manuscript.result_sentences import convert_to_past_tense
from analysis.stats.endpoints.agreement import ARM_KAPPA, INTERCHANGEABILITY

# Tables by their `tab`. Any table that is not listed goes in the main text, except for a secondary endpoint's.
OMITTED_TABS = ("Reclassified", "Case table")
SUPPLEMENT_TABS = (
    *("Arms", "Reading", "Truth", "Subgroups", "Reader groups", "Image measures", "Interchangeability", "Table C"),
    *("Decisions", "Changes of decision", "Kappa", "Repeats", "Drift", "Table B"),
)
SUPPLEMENT_FIGURE_TITLES = ("ROC curves", "Reader agreement")
TOPICS_BY_TAB = {
    "Table 1": Topic.PATIENTS,
    "MRMC AUC": Topic.ACCURACY,
    "MRMC wAFROC area": Topic.ACCURACY,
    "Reading": Topic.READ_COUNTS,
    "Decisions": Topic.DECISIONS,
    "Changes of decision": Topic.CHANGES,
    "Table B": Topic.READER_AGREEMENT,
    "Subgroups": Topic.SUBGROUPS,
    "Reader groups": Topic.SUBGROUPS,
}
QUOTED_TABS_BY_SECTION = {
    "Image quality": ("MRMC mean score",),
    "Lesion detection": ("MRMC AUC", "MRMC sensitivity", "MRMC specificity"),
}
COMPARISON_SECTION = "Comparison of arms"
CASE_SECTIONS = ("Cases", "Arms")


def _is_supplementary(context: ReportContext, table: ReportTable) -> bool:
    endpoint = context.plan.primary_endpoint
    if table.tab.startswith("MRMC "):
        return table.tab != f"MRMC {endpoint.label}"
    if table.tab == "Interchangeability" and endpoint in (INTERCHANGEABILITY, ARM_KAPPA):
        return False
    return table.tab in SUPPLEMENT_TABS and not (table.tab == "Table B" and endpoint.table == "icc")


def _add_blocks(draft: Draft, context: ReportContext, sentences: list[str], blocks: list[Block]) -> None:
    """Add a paragraph of `sentences` that cites the tables and figures among `blocks`."""
    names: list[str] = []
    for block in blocks:
        if isinstance(block, str):
            sentences = [*sentences, block]
        elif isinstance(block, Figure):
            is_supplementary = block.title in SUPPLEMENT_FIGURE_TITLES
            names += [
                draft.add_exhibit(files, is_supplementary=is_supplementary)
                for files in render_figure(block, draft.notice)
            ]
        elif isinstance(block, ReportTable) and block.rows and block.tab not in OMITTED_TABS:
            names.append(draft.add_exhibit(block, is_supplementary=_is_supplementary(context, block)))
            if block.tab in TOPICS_BY_TAB:
                draft.locations.setdefault(TOPICS_BY_TAB[block.tab], names[-1])
    names.sort(key=lambda name: (draft.labels[name].prefix, draft.labels[name].kind))
    subject = "Details" if any(sentences) else "The results"
    draft.add_paragraph(*sentences, f"{subject} are in {join_names(names)}." if names else "")


def _describe_section(draft: Draft, context: ReportContext, title: str) -> list[str]:
    describe = result_sentences.SECTION_DESCRIBERS.get(title)
    sentences = list(filter(None, describe(context))) if describe else []
    # The section's own tables are of medians, so its text must cite the tables that it quotes.
    if sentences and (names := draft.get_table_names(QUOTED_TABS_BY_SECTION.get(title, ()))):
        sentences.append(f"These are means over readers, from {join_names(names)}.")
    return sentences


def _has_content(blocks: list[Block]) -> bool:
    return any(not isinstance(block, ReportTable) or block.tab not in OMITTED_TABS for block in blocks)


def add_results(draft: Draft, context: ReportContext, image_panels: list[FigureFiles]) -> None:
    conclusion = build_conclusion(context)
    paragraphs = [convert_to_past_tense(context, paragraph) for paragraph in conclusion.paragraphs]
    blocks_by_section = {
        title: outline.build_blocks(context, builders) for title, builders in outline.RESULT_SECTIONS.items()
    }
    draft.add_heading("Results", 1)
    draft.add_heading("Cases and reads")
    case_blocks = [block for title in CASE_SECTIONS for block in blocks_by_section.pop(title)]
    _add_blocks(draft, context, list(result_sentences.describe_cases(context)), case_blocks)

    draft.add_heading("Primary endpoint")
    draft.locations[Topic.PRIMARY_RESULT] = "Results, “Primary endpoint”"
    primary_blocks, secondary_blocks = _split_comparison_blocks(context, blocks_by_section.pop(COMPARISON_SECTION))
    sentences = [
        *result_sentences.describe_primary_arms(context),
        *paragraphs[:1],
        convert_to_past_tense(context, conclusion.headline),
    ]
    _add_blocks(draft, context, sentences, [*build_mean_roc_figures(context), *primary_blocks])

    if paragraphs[1:] or secondary_blocks:
        draft.add_heading("Secondary analyses")
        for paragraph in paragraphs[1:-1]:
            draft.add_paragraph(paragraph)
        _add_blocks(draft, context, paragraphs[1:][-1:], secondary_blocks)
    for title, blocks in blocks_by_section.items():
        if _has_content(blocks):
            draft.add_heading(title)
            _add_blocks(draft, context, _describe_section(draft, context, title), blocks)
    if phantom_blocks := list(context.phantom_blocks(False)):
        draft.add_heading("Phantom checks")
        _add_blocks(draft, context, [], phantom_blocks)

    draft.add_heading("Example images")
    panel_names = [draft.add_exhibit(panel) for panel in image_panels]
    draft.add_paragraph(
        f"Examples are shown in {join_names(panel_names)}." if panel_names else "",
        format_blank("what the examples show, and how they were chosen" if panel_names else "example images, if any"),
    )
    if conclusion.cautions:
        draft.add_heading("Deviations and cautions")
        draft.add_paragraph(*conclusion.cautions)


def _split_comparison_blocks(context: ReportContext, blocks: list[Block]) -> tuple[list[Block], list[Block]]:
    """Return the blocks of the primary endpoint, and the others."""
    primary_title = figures.format_forest_title(context.plan.primary_endpoint.label)
    primary_blocks: list[Block] = []
    secondary_blocks: list[Block] = []
    for block in blocks:
        if isinstance(block, ReportTable):
            is_primary = not _is_supplementary(context, block)
        else:
            is_primary = isinstance(block, Figure) and block.title == primary_title
        (primary_blocks if is_primary else secondary_blocks).append(block)
    return primary_blocks, secondary_blocks
