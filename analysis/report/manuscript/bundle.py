"""Assembles the draft, and packs it as a zip file."""

import io
import zipfile
from collections.abc import Mapping, Sequence

from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.manuscript import methods, result_sentences
from analysis.report.manuscript.checklists import build_checklist_tables
from analysis.report.manuscript.draft import Draft, FigureFiles, format_blank
from analysis.report.manuscript.latex import FIGURES_DIRECTORY, build_latex_file
from analysis.report.manuscript.results import add_results
from analysis.report.manuscript.word import build_word_file


def _add_abstract(draft: Draft, context: ReportContext) -> None:
    conclusion = build_conclusion(context)
    primary_result = [result_sentences.convert_to_past_tense(context, text) for text in conclusion.paragraphs[:1]]
    draft.add_heading("Abstract", 1)
    draft.add_paragraph("Purpose:", format_blank("the question that the study asks"))
    draft.add_paragraph("Methods:", methods.describe_design(context))
    draft.add_paragraph("Results:", *result_sentences.describe_primary_arms(context), *primary_result)
    caution_blank = format_blank("qualify this by “Deviations and cautions”") if conclusion.cautions else ""
    draft.add_paragraph("Conclusion:", conclusion.headline, caution_blank)


def build_draft(context: ReportContext, image_panels: Sequence[FigureFiles] = ()) -> Draft:
    rehearsal_label = "Rehearsal. " if context.facts and context.facts.is_rehearsal else ""
    draft = Draft(context.title, rehearsal_label + context.simulated_note)
    draft.add_paragraph(format_blank("title, authors and affiliations"))
    _add_abstract(draft, context)
    draft.add_heading("Introduction", 1)
    draft.add_paragraph(format_blank("background, intended use, aims and hypotheses"))
    methods.add_methods(draft, context)
    add_results(draft, context, list(image_panels))
    draft.add_heading("Discussion", 1)
    draft.add_paragraph(format_blank("interpretation, limitations and meaning for practice"))
    draft.add_heading("Declarations and references", 1)
    draft.add_paragraph(
        format_blank("funding, conflicts of interest, registration, and availability of protocol, data and model"),
        format_blank("references, including those of the statistical methods"),
    )
    for table in build_checklist_tables(draft):
        draft.add_exhibit(table, is_supplementary=True)
    return draft


def build_bundle(
    context: ReportContext, image_panels: Sequence[FigureFiles], attachments: Mapping[str, bytes]
) -> bytes:
    draft = build_draft(context, image_panels)
    contents = {"manuscript.docx": build_word_file(draft), "manuscript.tex": build_latex_file(draft), **attachments}
    for figure in draft.figures:
        stem = f"{FIGURES_DIRECTORY}/{figure.label.key}"
        contents |= {f"{stem}.pdf": figure.files.pdf, f"{stem}.png": figure.files.png}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()
