"""Format-independent report elements (tables, figures and sections), and number formatting."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_HALF_UP, Context, Decimal
from html import escape
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any, NamedTuple

from django.utils.safestring import SafeString

from readerstudy.common.text import format_count

if TYPE_CHECKING:  # A phantom's report does not need the statistics, which load pandas.
    from analysis.stats.estimate import Estimate
    from analysis.stats.results import Row

NO_VALUE = "–"


def round_half_up(value: float, digits: int) -> Decimal:
    """Round `value` as Excel does: to 15 significant digits, then ties away from zero. Python rounds ties to even."""
    return Decimal(f"{value:.15g}").quantize(Decimal(10) ** -digits, ROUND_HALF_UP, Context(prec=400))


def format_percent(fraction: float, digits: int = 1) -> str:
    return f"{format_number(100 * fraction, digits)}%"


def format_number(value: float, digits: int = 3, *, signed: bool = False) -> str:
    """Format `value` with `digits` decimals. The sign of a value that rounds to zero is preserved, as in −0.000."""
    if not value:
        return f"{0:.{digits}f}"
    rounded_value = round_half_up(value, digits) if math.isfinite(value) else value
    return f"{rounded_value:{'+' if signed else ''},.{digits}f}".replace("-", "−")


def format_interval(estimate: Estimate, digits: int = 3) -> str:
    return f"{format_number(estimate.low, digits)} to {format_number(estimate.high, digits)}"


def format_p_value(p: float, threshold: float = 0.05) -> str:
    """Format `p` with 3 decimals, or with up to 7 if rounding would move it across `threshold`."""
    if p < 0.001:
        return "< 0.001"
    for digits in range(3, 7):
        if (float(round_half_up(p, digits)) < threshold) == (p < threshold):
            return format_number(p, digits)
    return format_number(p, 7)


def format_p_clause(p: float, threshold: float) -> str:
    text = format_p_value(p, threshold)
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def join_names(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


class Cell(NamedTuple):
    """A table cell. `detail` is shown in parentheses. `value` is set for a single number, for spreadsheet export."""

    text: str
    detail: str = ""
    marker: str = ""
    value: float = math.nan
    url: str = ""
    css_class: str = ""

    @property
    def full_text(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text

    @property
    def html(self) -> SafeString:
        """The escaped `<td>` element. A template is several times slower for thousands of cells."""
        text = f'<a href="{escape(self.url)}">{escape(self.text)}</a>' if self.url else escape(self.text)
        text = text.replace("&lt; 0", "&lt;&nbsp;0")
        if self.css_class:
            text = f'<span class="{escape(self.css_class)}">{text}</span>'
        detail = f" <span>({escape(self.detail)})</span>" if self.detail else ""
        marker = f"<sup>{escape(self.marker)}</sup>" if self.marker else ""
        return SafeString(f"<td>{text}{marker}{detail}</td>")


@dataclass
class ReportTable:
    """A table whose first `label_columns` columns contain text, and the others numbers.

    `spans` are the (heading, column count) pairs of the row above `header`.
    """

    tab: str
    title: str
    header: list[str]
    caption: str = ""
    spans: list[tuple[str, int]] = field(default_factory=list)
    label_columns: int = 1
    rows: list[list[Cell]] = field(default_factory=list)
    markers_by_note: dict[str, str] = field(default_factory=dict)

    @property
    def notes(self) -> list[tuple[str, str]]:
        return [(marker, note) for note, marker in self.markers_by_note.items()]

    @property
    def has_no_estimates(self) -> bool:
        """Whether no estimate could be computed: the table has footnotes, and only missing values and zero counts."""
        cells = [cell.text for row in self.rows for cell in row[self.label_columns :]]
        return bool(self.markers_by_note) and NO_VALUE in cells and set(cells) <= {NO_VALUE, "0", ""}

    def add_row(self, *cells: Cell | str) -> None:
        self.rows.append([cell if isinstance(cell, Cell) else Cell(cell) for cell in cells])

    def format_value(self, row: Row | None, digits: int = 3, *, signed: bool = False) -> Cell:
        if row is None or not row.estimate.is_known:
            return Cell(NO_VALUE, marker=self._add_estimate_footnote(row))
        return Cell(
            format_number(row.value, digits, signed=signed), marker=self._add_estimate_footnote(row), value=row.value
        )

    def format_estimate(self, row: Row | None, digits: int = 3, *, signed: bool = False) -> Cell:
        cell = self.format_value(row, digits, signed=signed)
        if row is None or not row.estimate.has_interval:
            return cell
        return cell._replace(detail=format_interval(row.estimate, digits), value=math.nan)

    def format_p(self, row: Row | None, threshold: float) -> Cell:
        cell = self.format_value(row)
        if row is None or not row.estimate.is_known:
            return cell
        return cell._replace(
            text=format_p_value(row.value, threshold), value=math.nan if row.value < 0.001 else row.value
        )

    def format_n(self, row: Row | None) -> Cell:
        if row is None:
            return Cell(NO_VALUE)
        marker = self.add_footnote(row.remark)
        details = [format_count(row.n, "patient")] if row.counts_patients else []
        details += [f"{row.excluded_count:,} left out"] if row.excluded_count else []
        return Cell(f"{row.observation_count:,}", "; ".join(details), marker, math.nan if details else row.n)

    def add_footnote(self, text: str) -> str:
        """Register the footnote `text` and return its marker. Equal texts share a marker; empty text returns ""."""
        cycle_count, letter_index = divmod(len(self.markers_by_note), len(ascii_lowercase))
        return text and self.markers_by_note.setdefault(text, ascii_lowercase[letter_index] * (cycle_count + 1))

    def _add_estimate_footnote(self, row: Row | None) -> str:
        return self.add_footnote(row.estimate.note) if row else ""


class Figure(NamedTuple):
    """Plotly figures as dictionaries. If `square` is true, the panels are small and laid out side by side."""

    title: str
    caption: str
    panels: list[dict[str, Any]]
    square: bool = False


class Markup(NamedTuple):
    """Pre-rendered HTML to embed in the report."""

    html: str


Block = ReportTable | Figure | Markup | str


class Section(NamedTuple):
    """A report section. If `is_collapsed`, it is initially closed on screen, but is always printed."""

    title: str
    blocks: Sequence[Block]
    is_collapsed: bool = False

    def list_blocks_with_kinds(self) -> list[tuple[str, object]]:
        """Return (kind, block) pairs, because a template cannot test a block's type."""
        names_by_type = {ReportTable: "table", Figure: "figure", Markup: "markup"}
        return [(names_by_type.get(type(block), "text"), block) for block in self.blocks]


def collect_tables(sections: Iterable[Section]) -> list[ReportTable]:
    return [block for section in sections for block in section.blocks if isinstance(block, ReportTable)]
