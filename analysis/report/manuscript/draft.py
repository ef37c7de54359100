"""The manuscript as format-independent blocks, with numbered tables and figures."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto

from analysis.report.elements import ReportTable

TEXT_WIDTH_INCHES = 6.5
SUPPLEMENT_PREFIX = "S"
MARKUP_PATTERN = re.compile(r"(\[AUTHORS: [^\]]*\]|\b(?:Table|Figure) S?\d+\b)")
# The report numbers some tables as the CT paper does.
REPORT_NUMBER_PATTERN = re.compile(r"^Table \w\. ")


def format_blank(prompt: str) -> str:
    """Return the placeholder for a fact that only the authors know. Both formats highlight it."""
    return f"[AUTHORS: {prompt}]"


class Topic(StrEnum):
    """A subject that the checklists can point to. The value of a Methods subsection is its heading."""

    CASES = "Study design and cases"
    ARMS = "Images and arms"
    READERS = "Readers"
    PROCEDURE = "Reading procedure"
    REFERENCE_STANDARD = "Reference standard"
    PLAN = "Analysis plan"
    STATISTICS = "Statistical analysis"
    FLOW = auto()
    ACQUISITION = auto()
    DEIDENTIFICATION = auto()
    SCAN_INTERVAL = auto()
    MODEL = auto()
    EXPERTS = auto()
    BLINDING = auto()
    PATIENTS = auto()
    PRIMARY_RESULT = auto()
    ACCURACY = auto()
    DECISIONS = auto()
    READER_AGREEMENT = auto()
    SUBGROUPS = auto()
    READ_COUNTS = auto()
    CHANGES = auto()


class SpanKind(Enum):
    TEXT = auto()
    BLANK = auto()
    REFERENCE = auto()


@dataclass(frozen=True)
class Span:
    kind: SpanKind
    text: str


@dataclass(frozen=True)
class FigureFiles:
    """A rendered figure. `png` has 300 dpi at `width_inches`."""

    title: str
    caption: str
    png: bytes
    pdf: bytes
    width_inches: float


class LabelKind(StrEnum):
    TABLE = "Table"
    FIGURE = "Figure"


@dataclass(frozen=True)
class Label:
    """The number of a table or figure. `prefix` is `SUPPLEMENT_PREFIX` or ""."""

    kind: LabelKind
    prefix: str
    number: int

    def __str__(self) -> str:
        return f"{self.kind} {self.prefix}{self.number}"

    @property
    def key(self) -> str:
        """The name of the bookmark, the LaTeX label and a figure's files."""
        return f"{self.kind.lower()}_{self.prefix}{self.number}"


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class NumberedTable:
    label: Label
    table: ReportTable


@dataclass(frozen=True)
class NumberedFigure:
    label: Label
    files: FigureFiles


DraftBlock = Heading | NumberedTable | NumberedFigure | str


@dataclass
class Draft:
    """`notice` is printed on every page. A table or figure follows the next paragraph, which can thus cite it."""

    title: str
    notice: str
    body: list[DraftBlock] = field(default_factory=list)
    supplement: list[DraftBlock] = field(default_factory=list)
    labels: dict[str, Label] = field(default_factory=dict)
    locations: dict[Topic, str] = field(default_factory=dict)
    _pending_blocks: list[DraftBlock] = field(default_factory=list)
    _label_counts: Counter[tuple[LabelKind, str]] = field(default_factory=Counter)

    @property
    def figures(self) -> list[NumberedFigure]:
        return [block for block in (*self.body, *self.supplement) if isinstance(block, NumberedFigure)]

    def get_table_names(self, tabs: Collection[str]) -> list[str]:
        blocks = (*self.body, *self.supplement)
        return [str(block.label) for block in blocks if isinstance(block, NumberedTable) and block.table.tab in tabs]

    def add_heading(self, text: str, level: int = 2) -> None:
        self.body.append(Heading(text, level))

    def add_paragraph(self, *sentences: str) -> None:
        if text := " ".join(filter(None, sentences)):
            self.body.append(text)
        self.body += self._pending_blocks
        self._pending_blocks = []

    def add_exhibit(self, exhibit: ReportTable | FigureFiles, *, is_supplementary: bool = False) -> str:
        """Add a table or figure, and return its name, such as “Table 2”."""
        kind = LabelKind.TABLE if isinstance(exhibit, ReportTable) else LabelKind.FIGURE
        prefix = SUPPLEMENT_PREFIX if is_supplementary else ""
        self._label_counts[kind, prefix] += 1
        label = Label(kind, prefix, self._label_counts[kind, prefix])
        self.labels[str(label)] = label
        blocks = self.supplement if is_supplementary else self._pending_blocks
        if isinstance(exhibit, ReportTable):
            blocks.append(NumberedTable(label, replace(exhibit, title=REPORT_NUMBER_PATTERN.sub("", exhibit.title))))
        else:
            blocks.append(NumberedFigure(label, exhibit))
        return str(label)

    def split_spans(self, text: str) -> Iterator[Span]:
        """Split `text` into plain text, blanks, and references that are keys of `labels`."""
        for part in filter(None, MARKUP_PATTERN.split(text)):
            if part in self.labels:
                yield Span(SpanKind.REFERENCE, part)
            else:
                is_blank = part.startswith("[") and MARKUP_PATTERN.fullmatch(part)
                yield Span(SpanKind.BLANK if is_blank else SpanKind.TEXT, part)
