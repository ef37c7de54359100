"""Writes a draft as a LaTeX document for pdfLaTeX, XeLaTeX or LuaLaTeX."""

import re
import unicodedata

from analysis.report.documents import MAX_UNBROKEN_ROWS, escape_latex
from analysis.report.elements import Cell
from analysis.report.manuscript.draft import (
    SUPPLEMENT_PREFIX,
    TEXT_WIDTH_INCHES,
    Draft,
    DraftBlock,
    Heading,
    NumberedFigure,
    NumberedTable,
    SpanKind,
)
from analysis.report.manuscript.table_layout import CELL_PADDING_POINTS, MAX_WORD_LENGTH, compute_table_layout

FIGURES_DIRECTORY = "figures"
LONG_WORD_PATTERN = re.compile(rf"(?<=\w{{{MAX_WORD_LENGTH}}})(?=\w)")
GREEK_LETTER_PATTERN = re.compile("GREEK SMALL LETTER (?!FINAL|OMICRON)([A-Z]+)")
PREAMBLE = rf"""\documentclass[11pt,a4paper]{{article}}
\usepackage[textwidth={TEXT_WIDTH_INCHES}in,vmargin=2.5cm]{{geometry}}
\usepackage{{array,booktabs,caption,graphicx,iftex,longtable,parskip,xcolor}}
\ifPDFTeX\usepackage[T1]{{fontenc}}\usepackage{{lmodern}}\else\usepackage{{fontspec}}\fi
\captionsetup{{font=small,labelsep=period,singlelinecheck=false}}
\setcounter{{secnumdepth}}{{0}}
\setlength{{\tabcolsep}}{{{CELL_PADDING_POINTS}bp}}
\setlength{{\LTcapwidth}}{{\textwidth}}
\setlength{{\LTpost}}{{0pt}}
\setlength{{\emergencystretch}}{{3em}}
\renewcommand{{\arraystretch}}{{1.15}}
\newcolumntype{{L}}[1]{{>{{\raggedright\arraybackslash}}p{{#1}}}}
\newcolumntype{{C}}[1]{{>{{\centering\arraybackslash}}p{{#1}}}}
\DeclareRobustCommand{{\blank}}[1]{{{{\leavevmode\color{{red!70!black}}\bfseries #1}}}}
% Gives pdfLaTeX a substitute for a character that it lacks.
\newcommand{{\fallback}}[3]{{\ifPDFTeX\ifcsname u8:\detokenize{{#1}}\endcsname\else
  \DeclareUnicodeCharacter{{#2}}{{#3}}\fi\fi}}"""


def _format_text(draft: Draft, text: str) -> str:
    parts = []
    for span in draft.split_spans(text):
        escaped_text = r"\allowbreak{}".join(map(escape_latex, LONG_WORD_PATTERN.split(span.text)))
        if span.kind is SpanKind.REFERENCE:
            label = draft.labels[span.text]
            parts.append(rf"{label.kind}~\ref{{{label.key}}}")
        else:
            parts.append(rf"\blank{{{escaped_text}}}" if span.kind is SpanKind.BLANK else escaped_text)
    return "".join(parts)


def _format_marker(marker: str) -> str:
    return rf"\textsuperscript{{{escape_latex(marker)}}}" if marker else ""


def _format_table(draft: Draft, block: NumberedTable) -> str:
    table, layout = block.table, compute_table_layout(block.table)

    def format_cell(cell: Cell) -> str:
        separator = r"\linebreak " if layout.is_stacked else " "
        detail = f"{separator}({escape_latex(cell.detail)})" if cell.detail else ""
        return _format_text(draft, cell.text) + _format_marker(cell.marker) + detail

    columns = "".join(
        f"{'L' if index < table.label_columns else 'C'}{{{width - 2 * CELL_PADDING_POINTS - 0.05:.1f}bp}}"
        for index, width in enumerate(layout.widths)
    )
    span_cells, remaining_widths = [], iter(layout.widths)
    for text, column_count in table.spans:
        width = sum(next(remaining_widths) for _ in range(column_count)) - 2 * CELL_PADDING_POINTS - 0.5
        span_cells.append(rf"\multicolumn{{{column_count}}}{{C{{{width:.1f}bp}}}}{{\textbf{{{escape_latex(text)}}}}}")
    header_cells = [rf"\textbf{{{escape_latex(text)}}}" for text in table.header]
    header = "\n".join(rf"{' & '.join(cells)} \\" for cells in (span_cells, header_cells) if cells)
    row_end = r" \\*" if len(table.rows) <= MAX_UNBROKEN_ROWS else r" \\"
    notes = [_format_text(draft, table.caption)]
    notes += [_format_marker(marker) + _format_text(draft, note) for marker, note in table.notes]
    return "\n".join(
        [
            rf"{{\fontsize{{{layout.font_size}}}{{{layout.font_size + 2}}}\selectfont",
            rf"\begin{{longtable}}{{{columns}}}",
            rf"\caption{{{_format_text(draft, table.title)}}}\label{{{block.label.key}}} \\",
            rf"\toprule {header} \midrule\endfirsthead",
            rf"\toprule {header} \midrule\endhead",
            *(" & ".join(map(format_cell, row)) + row_end for row in table.rows),
            r"\bottomrule\end{longtable}}",
            rf"{{\footnotesize {' '.join(notes)}\par}}\medskip",
        ]
    )


def _format_figure(draft: Draft, block: NumberedFigure) -> str:
    files, key = block.files, block.label.key
    return "\n".join(
        [
            r"\begin{figure}[!htbp]\centering",
            rf"\includegraphics[width={files.width_inches:.2f}in]{{{FIGURES_DIRECTORY}/{key}.pdf}}",
            rf"\caption{{{_format_text(draft, f'{files.title}. {files.caption}')}}}\label{{{key}}}",
            r"\end{figure}",
        ]
    )


def _format_block(draft: Draft, block: DraftBlock) -> str:
    if isinstance(block, Heading):
        return rf"\{'sub' * (block.level - 1)}section{{{escape_latex(block.text)}}}"
    if isinstance(block, NumberedTable):
        return _format_table(draft, block)
    return _format_figure(draft, block) if isinstance(block, NumberedFigure) else _format_text(draft, block)


def _format_fallback(character: str) -> str:
    code_point = f"{ord(character):04X}"
    greek_match = GREEK_LETTER_PATTERN.fullmatch(unicodedata.name(character, ""))
    if greek_match and "α" <= character <= "ω":
        substitute = rf"\ensuremath{{\{greek_match[1].lower().replace('lamda', 'lambda')}}}"
    else:
        substitute = f"[U+{code_point}]"
    return rf"\fallback{{{character}}}{{{code_point}}}{{{substitute}}}"


def build_latex_file(draft: Draft) -> bytes:
    supplement_numbering = [
        rf"\setcounter{{{counter}}}{{0}}\renewcommand{{\the{counter}}}{{{SUPPLEMENT_PREFIX}\arabic{{{counter}}}}}"
        for counter in ("table", "figure")
    ]
    body = "\n\n".join(
        [
            rf"\pagestyle{{myheadings}}\markright{{\upshape\bfseries\small {escape_latex(draft.notice)}}}",
            rf"{{\LARGE\raggedright {_format_text(draft, draft.title)}\par}}",
            *(_format_block(draft, block) for block in draft.body),
            "\n".join([r"\clearpage\section{Supplement}", *supplement_numbering]),
            *(_format_block(draft, block) for block in draft.supplement),
        ]
    )
    fallbacks = [_format_fallback(character) for character in sorted(set(body)) if not character.isascii()]
    return "\n".join([PREAMBLE, *fallbacks, r"\begin{document}", body, r"\end{document}", ""]).encode()
