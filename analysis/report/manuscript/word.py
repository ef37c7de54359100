"""Writes a draft as a Word file. Captions and their references are fields, which Word renumbers."""

import io
from typing import Any

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_COLOR_INDEX
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Cm, Inches, Pt, RGBColor

from analysis.report.documents import MAX_UNBROKEN_ROWS, get_span_ranges, replace_unprintable
from analysis.report.elements import Cell
from analysis.report.manuscript.draft import (
    TEXT_WIDTH_INCHES,
    Draft,
    DraftBlock,
    Heading,
    Label,
    NumberedFigure,
    NumberedTable,
    SpanKind,
)
from analysis.report.manuscript.table_layout import CELL_PADDING_POINTS, FONT_SIZES, compute_table_layout

FONT_NAME = "Times New Roman"
NOTE_STYLE = "Table Note"
FONT_SIZES_BY_STYLE = {"Normal": 11, "Title": 18, "Heading 1": 14, "Heading 2": 12, "Caption": 10, NOTE_STYLE: 9}
TWIPS_PER_POINT = 20


def _append_element(parent: Any, tag: str, **attributes: object) -> Any:
    element = OxmlElement(f"w:{tag}", {qn(f"w:{name}"): str(value) for name, value in attributes.items()})
    parent.append(element)
    return element


def _add_field(paragraph: Any, instruction: str, text: str) -> None:
    """Append a field that shows `text` until it is updated."""
    run = paragraph.add_run(text)
    _append_element(paragraph._p, "fldSimple", instr=instruction).append(run._r)


def _create_document(draft: Draft) -> Any:
    document: Any = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    page = document.sections[0]
    page.page_width, page.page_height = Cm(21), Cm(29.7)
    page.left_margin = page.right_margin = (page.page_width - Inches(TEXT_WIDTH_INCHES)) // 2
    page.header.paragraphs[0].add_run(draft.notice).bold = True
    page.footer.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.CENTER
    _add_field(page.footer.paragraphs[0], "PAGE", "1")
    cell_sizes = {f"Table Text {size}": size for size in FONT_SIZES}
    for name in (NOTE_STYLE, *cell_sizes):
        style = document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.paragraph_format.line_spacing = 1
        style.paragraph_format.space_before = Pt(4 if name == NOTE_STYLE else 1.5)
        style.paragraph_format.space_after = Pt(14 if name == NOTE_STYLE else 1.5)
    for name, size in (FONT_SIZES_BY_STYLE | cell_sizes).items():
        style = document.styles[name]
        style.element.get_or_add_rPr().get_or_add_rFonts().attrib.clear()  # Theme fonts would override the name.
        style.font.name, style.font.size, style.font.color.rgb = FONT_NAME, Pt(size), RGBColor(0, 0, 0)
    document.styles["Caption"].font.bold = False
    return document


class _WordWriter:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.document = draft, _create_document(draft)

    def add_text(self, paragraph: Any, text: str) -> None:
        for span in self.draft.split_spans(replace_unprintable(text)):
            if span.kind is SpanKind.REFERENCE:
                _add_field(paragraph, rf"REF {self.draft.labels[span.text].key} \h \* MERGEFORMAT", span.text)
            elif span.kind is SpanKind.BLANK:
                paragraph.add_run(span.text).font.highlight_color = WD_COLOR_INDEX.YELLOW
            else:
                paragraph.add_run(span.text)

    def add_block(self, block: DraftBlock) -> None:
        if isinstance(block, Heading):
            self.document.add_heading(replace_unprintable(block.text), block.level)
        elif isinstance(block, NumberedTable):
            self._add_table(block)
        elif isinstance(block, NumberedFigure):
            self._add_figure(block)
        else:
            self.add_text(self.document.add_paragraph(), block)

    def _add_caption(self, label: Label, text: str) -> Any:
        paragraph = self.document.add_paragraph(style="Caption")
        bookmark_id = list(self.draft.labels).index(str(label))
        _append_element(paragraph._p, "bookmarkStart", id=bookmark_id, name=label.key)
        paragraph.add_run(f"{label.kind} {label.prefix}")
        _add_field(paragraph, rf"SEQ {label.kind}{label.prefix} \* ARABIC", str(label.number))
        _append_element(paragraph._p, "bookmarkEnd", id=bookmark_id)
        self.add_text(paragraph, f". {text}")
        return paragraph

    def _add_figure(self, block: NumberedFigure) -> None:
        paragraph = self.document.add_paragraph()
        paragraph.alignment, paragraph.paragraph_format.keep_with_next = WD_ALIGN_PARAGRAPH.CENTER, True
        paragraph.add_run().add_picture(io.BytesIO(block.files.png), Inches(block.files.width_inches))
        caption = self._add_caption(block.label, f"{block.files.title}. {block.files.caption}")
        caption.paragraph_format.keep_together = True

    def _add_table(self, block: NumberedTable) -> None:
        table, layout = block.table, compute_table_layout(block.table)
        self._add_caption(block.label, table.title).paragraph_format.keep_with_next = True
        word_table = _create_table(self.document, layout.widths)
        span_cells = [Cell(text if not index else "") for text, width in table.spans for index in range(width)]
        header_rows = [*([span_cells] if span_cells else []), list(map(Cell, table.header))]
        style_id = self.document.styles[f"Table Text {layout.font_size}"].style_id
        for row_index, cells in enumerate([*header_rows, *table.rows]):
            row, is_header = word_table.add_row(), row_index < len(header_rows)
            _append_element(row._tr.get_or_add_trPr(), "cantSplit")
            if is_header:
                _append_element(row._tr.trPr, "tblHeader")
            for column, (word_cell, cell) in enumerate(zip(row.cells, cells, strict=True)):
                paragraph = word_cell.paragraphs[0]
                paragraph._p.style = style_id  # `paragraph.style` searches all styles on each assignment.
                if is_header or len(table.rows) <= MAX_UNBROKEN_ROWS:
                    paragraph.paragraph_format.keep_with_next = True
                if column >= table.label_columns:
                    paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
                if is_header and cell.text:  # A merge keeps every paragraph that has a run.
                    paragraph.add_run(replace_unprintable(cell.text)).bold = True
                else:
                    self._fill_cell(paragraph, cell, is_stacked=layout.is_stacked)
                if row_index == len(header_rows) - 1:
                    borders = _append_element(word_cell._tc.get_or_add_tcPr(), "tcBorders")
                    _append_element(borders, "bottom", val="single", sz=4)
        for _, first_column, last_column in get_span_ranges(table):
            word_table.cell(0, first_column).merge(word_table.cell(0, last_column))
        notes = self.document.add_paragraph(style=NOTE_STYLE)
        self.add_text(notes, table.caption)
        for marker, note in table.notes:
            notes.add_run(f" {marker}").font.superscript = True
            self.add_text(notes, note)

    def _fill_cell(self, paragraph: Any, cell: Cell, *, is_stacked: bool) -> None:
        self.add_text(paragraph, cell.text)
        if cell.marker:
            paragraph.add_run(cell.marker).font.superscript = True
        if cell.detail:
            paragraph.add_run(("\n" if is_stacked else " ") + f"({replace_unprintable(cell.detail)})")


def _create_table(document: Any, widths: list[float]) -> Any:
    """Return a table without rows, with a rule above and below. Its properties are in the schema's order."""
    word_table = document.add_table(0, len(widths))
    properties = word_table._tbl.tblPr
    properties.clear()
    _append_element(properties, "tblW", w=round(TWIPS_PER_POINT * sum(widths)), type="dxa")
    borders = _append_element(properties, "tblBorders")
    for side in ("top", "bottom"):
        _append_element(borders, side, val="single", sz=8)
    _append_element(properties, "tblLayout", type="fixed")
    margins = _append_element(properties, "tblCellMar")
    for side in ("left", "right"):
        _append_element(margins, side, w=TWIPS_PER_POINT * CELL_PADDING_POINTS, type="dxa")
    for column, width in zip(word_table.columns, widths, strict=True):
        column.width = Pt(width)
    return word_table


def build_word_file(draft: Draft) -> bytes:
    writer = _WordWriter(draft)
    writer.add_text(writer.document.add_paragraph(style="Title"), draft.title)
    for block in draft.body:
        writer.add_block(block)
    writer.document.add_heading("Supplement", 1).paragraph_format.page_break_before = True
    for block in draft.supplement:
        writer.add_block(block)
    writer.document.save(buffer := io.BytesIO())
    return buffer.getvalue()
