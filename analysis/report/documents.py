"""The report's tables for Excel, Word and LaTeX."""

import io
import math
import re
from collections import Counter
from itertools import accumulate
from typing import Any

import xlsxwriter

from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.elements import Cell, ReportTable, collect_tables
from analysis.report.outline import build_sections
from analysis.stats.results import COLUMNS

MAX_UNBROKEN_ROWS = 20
# Control characters, and the code points that are invalid in XML.
UNPRINTABLE = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "−": "$-$", "±": r"$\pm$", "×": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$"}
    | {"–": "--", "“": "``", "”": "''", "\n": " "}
)


def _build_summary_paragraphs(context: ReportContext) -> list[str]:
    report_conclusion = build_conclusion(context)
    return list(
        filter(
            None,
            [
                context.simulated_note,
                report_conclusion.headline,
                *report_conclusion.cautions,
                *report_conclusion.paragraphs,
            ],
        )
    )


def get_span_ranges(table: ReportTable) -> list[tuple[str, int, int]]:
    """Return (heading, first column, last column) for each spanning heading of `table`."""
    end_columns = accumulate(width for _, width in table.spans)
    return [(text, end - width, end - 1) for (text, width), end in zip(table.spans, end_columns, strict=True) if text]


def build_excel(context: ReportContext) -> bytes:
    buffer = io.BytesIO()
    text_options = {"strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(buffer, {"in_memory": True, **text_options}) as workbook:
        bold_format, wrap_format = (
            workbook.add_format({"bold": True}),
            workbook.add_format({"text_wrap": True, "valign": "top"}),
        )
        summary_sheet = workbook.add_worksheet("Conclusion")
        summary_sheet.set_column(0, 0, 120)
        summary_sheet.write_string(0, 0, context.title, bold_format)
        phantom_notes = [block for block in context.phantom_blocks(False) if isinstance(block, str)]
        summary_sheet.write_column(2, 0, [*_build_summary_paragraphs(context), *phantom_notes], wrap_format)
        tab_counts: Counter[str] = Counter()
        for table in collect_tables(build_sections(context)):
            tab_counts[table.tab] += 1
            tab = table.tab if tab_counts[table.tab] == 1 else f"{table.tab} ({tab_counts[table.tab]})"
            _write_excel_sheet(workbook, workbook.add_worksheet(tab), table, context.simulated_note)
        results_sheet = workbook.add_worksheet("All results")
        results_sheet.write_row(0, 0, COLUMNS, bold_format)
        results_sheet.set_column(0, len(COLUMNS), 18)
        results_sheet.freeze_panes(1, 0)
        for index, row in enumerate(context.results, start=1):
            for column, value in enumerate(row.get_cells()):
                if value == value and value != "":
                    (results_sheet.write_string if isinstance(value, str) else results_sheet.write_number)(
                        index, column, value
                    )
    return buffer.getvalue()


def _write_excel_sheet(workbook: Any, worksheet: Any, table: ReportTable, simulated_note: str) -> None:
    heading_format = workbook.add_format({"bold": True, "bottom": 1, "align": "center"})
    right_format = workbook.add_format({"align": "right"})
    decimal_formats = [workbook.add_format({"num_format": f"{0:.{digits}f}"}) for digits in range(8)]
    worksheet.write_string(0, 0, table.title, workbook.add_format({"bold": True}))
    for text, first_column, last_column in get_span_ranges(table):
        if first_column < last_column:
            worksheet.merge_range(1, first_column, 1, last_column, "", heading_format)
        worksheet.write_string(1, first_column, text, heading_format)
    for column, text in enumerate(table.header):
        worksheet.write_string(2, column, text, heading_format)
        worksheet.set_column(
            column, column, min(70, 4 + max(len(text), *(len(row[column].full_text) for row in table.rows)))
        )
    for index, row in enumerate(table.rows, start=3):
        for column, cell in enumerate(row):
            if math.isnan(cell.value) or cell.marker:
                text = f"{cell.full_text} [{cell.marker}]" if cell.marker else cell.full_text
                worksheet.write_string(index, column, text, right_format if column >= table.label_columns else None)
            else:
                worksheet.write_number(
                    index, column, cell.value, decimal_formats[min(7, len(cell.text.partition(".")[2]))]
                )
    notes = filter(None, [table.caption, *(f"[{marker}] {note}" for marker, note in table.notes), simulated_note])
    for index, note in enumerate(notes, start=len(table.rows) + 4):
        worksheet.write_string(index, 0, note)


def build_word_document(context: ReportContext) -> bytes:
    import docx  # Imported lazily: it is slow to load and rarely needed.
    from docx.enum.section import WD_ORIENT
    from docx.shared import Cm, Pt

    document = docx.Document()
    page = document.sections[0]
    page.orientation, page.page_width, page.page_height = WD_ORIENT.LANDSCAPE, Cm(29.7), Cm(21)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Cm(2)
    page.header.paragraphs[0].text = context.simulated_note
    document.styles["Normal"].font.size = Pt(9)
    document.core_properties.author = document.core_properties.comments = ""
    document.add_heading(replace_unprintable(context.title))
    for text in _build_summary_paragraphs(context):
        document.add_paragraph(replace_unprintable(text))
    for section in build_sections(context):
        document.add_heading(section.title, 2)
        for block in section.blocks:
            if isinstance(block, ReportTable):
                _add_word_table(document, block)
            elif isinstance(block, str):
                document.add_paragraph(replace_unprintable(block))
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def replace_unprintable(text: str) -> str:
    return UNPRINTABLE.sub(" ", text)


def _add_word_table(document: Any, table: ReportTable) -> None:
    document.add_heading(replace_unprintable(table.title), 3)
    word_table = document.add_table(0, len(table.header), "Light List")
    if table.spans:
        cells = word_table.add_row().cells
        for text, first_column, last_column in get_span_ranges(table):
            cells[first_column].merge(cells[last_column]).text = replace_unprintable(text)
    for row in [list(map(Cell, table.header)), *table.rows]:
        for word_cell, cell in zip(word_table.add_row().cells, row, strict=True):
            paragraph = word_cell.paragraphs[0]
            paragraph.add_run(replace_unprintable(cell.full_text))
            if cell.marker:
                paragraph.add_run(cell.marker).font.superscript = True
    notes = document.add_paragraph(replace_unprintable(table.caption))
    for marker, note in table.notes:
        notes.add_run(f" {marker}").font.superscript = True
        notes.add_run(replace_unprintable(note))


def build_latex(context: ReportContext) -> bytes:
    """Return a complete LaTeX document. Each table can be copied out, and requires only booktabs and longtable."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage[a4paper,landscape,margin=2cm]{geometry}",
        r"\usepackage{booktabs,longtable}",
        r"\begin{document}\small",
        rf"\section*{{{escape_latex(context.title)}}}",
        *(f"{escape_latex(text)}\n" for text in _build_summary_paragraphs(context)),
    ]
    for section in build_sections(context):
        lines.append(rf"\subsection*{{{escape_latex(section.title)}}}")
        for block in section.blocks:
            if isinstance(block, ReportTable):
                lines += _build_latex_table(block, context.simulated_note)
            elif isinstance(block, str):
                lines.append(f"{escape_latex(block)}\n")
    return "\n".join([*lines, r"\end{document}", ""]).encode()


def escape_latex(text: str) -> str:
    # TeX would join consecutive hyphens into a dash.
    return "{}".join(part.translate(LATEX_ESCAPES) for part in re.split("(?<=-)(?=-)", replace_unprintable(text)))


def _build_latex_table(table: ReportTable, simulated_note: str) -> list[str]:
    def format_marker(marker: str) -> str:
        return rf"\textsuperscript{{{marker}}}" if marker else ""

    column_count = len(table.header)
    row_end = r" \\*" if len(table.rows) <= MAX_UNBROKEN_ROWS else r" \\"
    layout = (
        "lp{18cm}"
        if table.label_columns == column_count == 2
        else "l" * table.label_columns + "r" * (column_count - table.label_columns)
    )
    spans = " & ".join(rf"\multicolumn{{{width}}}{{c}}{{{escape_latex(text)}}}" for text, width in table.spans)
    notes = [
        escape_latex(table.caption),
        *(format_marker(marker) + escape_latex(note) for marker, note in table.notes),
        simulated_note,
    ]
    return [
        rf"\begin{{longtable}}[l]{{{layout}}}",
        rf"\multicolumn{{{column_count}}}{{l}}{{\bfseries {escape_latex(table.title)}}} \\ \toprule",
        *([rf"{spans} \\"] if spans else []),
        rf"{' & '.join(map(escape_latex, table.header))} \\ \midrule\endhead",
        *(
            " & ".join(escape_latex(cell.full_text) + format_marker(cell.marker) for cell in row) + row_end
            for row in table.rows
        ),
        r"\bottomrule\end{longtable}",
        rf"\noindent{{\footnotesize {' '.join(filter(None, notes))}\par}}",
        "",
    ]
