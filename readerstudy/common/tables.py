"""Reading CSV and Excel tables, and writing CSV. Does not depend on Django."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes

from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import ColumnError, assign_column_keys, compute_column_key, parse_column_options
from readerstudy.common.workbooks import UNCALCULATED, read_sheets

Source = str | Path | IO[bytes]

MAX_BYTES = 100_000_000
MAX_UNPACKED_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 30_000_000
MAX_LINE_BYTES = 1_000_000
MAX_ROWS_ABOVE_HEADER = 50
# In order of priority. Ranked by plausibility instead, a table with few non-ASCII characters is often decoded wrongly.
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
SEPARATORS = ",;\t|"
MISSING_VALUES = {"", "na", "n/a", "nan", "#n/a"}

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# A spreadsheet that splits at semicolons or tabs ignores our quotes, so a cell can also start after one of those.
_FORMULA = r"""(?=[ "]*[=+\-@])"""
_FORMULA_START = re.compile(rf"(^(?=[\t\r])|(?:^|[;\t\r\n]){_FORMULA})")
_ESCAPED_FORMULA_START = re.compile(rf"^'(?=[\t\r])|(?:^|(?<=[;\t\r\n]))'{_FORMULA}")
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')
_ESCAPED_LINE_END = re.compile("_x000[AD]_", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Cells as stripped text, without empty rows. `columns` is keyed by `compute_column_key` of each heading."""

    name: str
    columns: dict[str, list[str]]
    headings: dict[str, str]
    row_numbers: list[int]
    separator: str
    sheet: str = ""

    def iterate_rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's 1-based spreadsheet number and its cells by column key."""
        for row_number, cells in zip(self.row_numbers, zip(*self.columns.values(), strict=True), strict=True):
            yield row_number, dict(zip(self.columns, cells, strict=True))

    def build_error(self, row_number: int, cause: str) -> InputError:
        return InputError(f"{self.name}, row {row_number}: {cause}")

    def parse_numbers(self, key: str) -> list[float]:
        """Parse column `key` as floats, with a decimal point or comma. Cells in `MISSING_VALUES` become NaN."""
        cells = self.columns[key]
        values = {}
        for text in dict.fromkeys(cells):
            try:
                values[text] = parse_number(text, decimal_comma=self.separator == ";")
            except ValueError as cause:
                row_number = self.row_numbers[cells.index(text)]
                raise self.build_error(row_number, f"{self.headings[key]} “{text[:60]}” {cause}.") from None
        return list(map(values.__getitem__, cells))


def parse_number(text: str, *, decimal_comma: bool = False) -> float:
    """Parse `text` as a float, or return NaN if it is in `MISSING_VALUES`.

    Raise ValueError if it is not a number, or if it is ambiguous (“1,234”) and `decimal_comma` is false.
    """
    text = unicodedata.normalize("NFKC", text).casefold().replace("−", "-")
    if text in MISSING_VALUES:
        return math.nan
    if not _NUMBER.fullmatch(text) or math.isinf(value := float(text.replace(",", "."))):
        raise ValueError("is not a number")
    if not decimal_comma and _THOUSANDS.fullmatch(text):
        raise ValueError("could be a decimal or thousands: write it with a point or with no comma")
    return value


def read_table(
    source: Source,
    *,
    required: Sequence[str],
    aliases: Mapping[str, str] | None = None,
    column_map: Mapping[str, str] | None = None,
    max_columns: int = MAX_COLUMNS,
    name: str | None = None,
) -> Table:
    """Return the table in `source`, a CSV or Excel (.xlsx) path or an open binary file such as an upload.

    The header is the first row that has all the `required` column keys, so title rows may precede it.
    `aliases` maps other headings to roles, as in {"modality": "arm"}, and applies where the role is absent.
    `column_map` is the user's choice, as in {"case": "Patient ID"}, and overrides both; "" disables a role.
    Raise ColumnError, which lists the headings, if a required or chosen column is missing.
    """
    data, name = read_bytes(source, name)
    first_table, *other_tables = parse_tables(
        data, name, required=required, aliases=aliases, column_map=column_map, max_columns=max_columns
    )
    if other_tables:
        sheets = ", ".join(f"“{table.sheet}”" for table in [first_table, *other_tables])
        raise InputError(f"{name} has such a table on several sheets ({sheets}): put all rows on one sheet.")
    return first_table


def read_bytes(source: Source, name: str | None = None) -> tuple[bytes, str]:
    """Return the content of `source` and its display name. Raise InputError if it is empty, too large or .xls."""
    if isinstance(source, str | Path):
        with Path(source).open("rb") as file:
            return read_bytes(file, name or str(source))
    name = name or Path(getattr(source, "name", "the table")).name
    data = source.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{name} is larger than {MAX_BYTES // 10**6} MB.")
    if not data.strip():
        raise InputError(f"{name} is empty.")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or password-protected Excel file: save it as .xlsx or CSV.")
    return data, name


def parse_tables(
    data: bytes,
    name: str,
    *,
    required: Sequence[str],
    aliases: Mapping[str, str] | None = None,
    column_map: Mapping[str, str] | None = None,
    max_columns: int = MAX_COLUMNS,
    check_header: Callable[[list[str], list[str]], None] | None = None,
) -> list[Table]:
    """Parse `data` as `read_table` does, but return one table per sheet with the header and data rows (at least one).

    `check_header(keys, headings)` may raise InputError before a table's rows are read.
    """
    column_map = column_map or {}
    chosen_headings = {role: heading for role, heading in column_map.items() if heading}
    if len(set(map(compute_column_key, chosen_headings.values()))) < len(chosen_headings):
        raise InputError(f"{name}: one column is chosen for two of the roles {', '.join(chosen_headings)}.")
    required = list(dict.fromkeys([*chosen_headings, *required]))
    is_workbook = _is_workbook(data)
    headers = []
    incomplete_headers = []
    for label, rows in _split_rows(data, name).items():
        candidate_headers = []
        for row_number, cells in enumerate(islice(rows, MAX_ROWS_ABOVE_HEADER + 1), start=1):
            headings = [_clean_cell(cell) for cell in cells[: MAX_COLUMNS + 1]]
            header = _Header(
                label, row_number, assign_column_keys(headings, aliases or {}, column_map, required), headings, rows
            )
            if set(required) <= set(header.keys):
                headers.append(header)
                break
            candidate_headers.append(header)
        else:
            incomplete_headers += candidate_headers
    # A sheet that differs from the others only in a required heading must not be skipped silently.
    if headers and is_workbook:
        other_keys = set(headers[0].keys) - {"", *required}
        incomplete_headers = [header for header in incomplete_headers if other_keys <= set(header.keys)]
        if incomplete_headers and len(other_keys) > 1:
            headers, name = [], f"{name}, sheet “{incomplete_headers[0].label}”"
    if not headers:
        best_header = max(
            [_Header("", 0, [], [], iter(())), *incomplete_headers], key=lambda header: header.compute_rank(required)
        )
        role = next(key for key in required if key not in best_header.keys)
        raise ColumnError(
            f"{name} has no column named “{chosen_headings.get(role, role)}”.", best_header.headings, role
        )
    if not is_workbook:
        headers = [max(headers, key=lambda header: len(header.keys))]

    tables: list[Table] = []
    max_cells = MAX_CELLS
    for header in headers:
        if check_header:
            check_header(header.keys, header.headings)
        table_name = f"{name}, sheet “{header.label}”" if len(headers) > 1 else name
        line_count = 0 if is_workbook else max(data.count(b"\n"), data.count(b"\r"))
        if table := _build_table(table_name, header, is_workbook, line_count, max_columns, max_cells):
            tables.append(table)
            max_cells -= len(table.row_numbers) * len(table.columns)
    if not tables:
        raise InputError(f"{name} has no rows below its header.")
    return tables


def split_column_options(options: Iterable[str], paths: Sequence[Path | None]) -> list[dict[str, str]]:
    """Return a `column_map` for each of `paths`, from a command's `--column` options.

    An option applies to each file that contains its heading, or else to the first, whose parser reports the error.
    """
    column_maps: list[dict[str, str]] = [{} for _ in paths]
    if pairs := parse_column_options(options):
        heading_keys_by_file = [_read_heading_keys(path) if path else set() for path in paths]
        for role, heading in pairs:
            indices = [
                index for index, keys in enumerate(heading_keys_by_file) if compute_column_key(heading or role) in keys
            ]
            for index in indices or [0]:
                column_maps[index][role] = heading
    return column_maps


def encode_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Return CSV bytes with spreadsheet formulas escaped. None and NaN are written as empty cells."""
    text = "".join(map(format_csv_row, chain([header], rows)))
    # Excel needs a BOM to detect UTF-8. R includes the BOM in the first heading, so ASCII files omit it.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def format_csv_row(cells: Iterable[Any]) -> str:
    return (",".join(map(_format_csv_cell, cells)) or '""') + "\r\n"


def _format_csv_cell(cell: Any) -> str:
    if cell is None or cell != cell:
        return ""
    text = str(cell)
    if isinstance(cell, int | float) or _NUMBER.fullmatch(text):
        return f'"{text}"' if "," in text else text
    text = _FORMULA_START.sub(r"\1'", text)
    # csv.writer cannot quote a cell for a separator other than its own.
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


@dataclass(frozen=True)
class _Header:
    """`label` is the sheet's title or the CSV separator. `rows` yields the rows below the header."""

    label: str
    row_number: int
    keys: list[str]
    headings: list[str]
    rows: Iterator[list[str]]

    def compute_rank(self, required: Sequence[str]) -> tuple[int, int]:
        """Return a sort key for header candidates: the counts of `required` keys and of distinct non-numeric cells."""
        texts = {heading for heading in self.headings if heading and not _NUMBER.fullmatch(heading)}
        return len(set(required) & set(self.keys)), len(texts)


def _is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def _clean_cell(cell: str) -> str:
    cell = _ESCAPED_LINE_END.sub("\n", cell.replace("\u200b", "").replace("\ufeff", ""))
    return _ESCAPED_FORMULA_START.sub("", unicodedata.normalize("NFC", cell).strip())


def _read_heading_keys(path: Path) -> set[str]:
    """Return the `compute_column_key` of every cell that could be a heading."""
    return {
        compute_column_key(_clean_cell(cell))
        for rows in _split_rows(*read_bytes(path)).values()
        for cells in islice(rows, MAX_ROWS_ABOVE_HEADER + 1)
        for cell in cells[:MAX_COLUMNS]
    }


def _split_rows(data: bytes, name: str) -> dict[str, Iterator[list[str]]]:
    """Return a row iterator for each sheet by title or, for a text file, for each candidate separator."""
    if _is_workbook(data):
        return read_sheets(
            data, name, max_unpacked_bytes=MAX_UNPACKED_BYTES, max_cells=MAX_CELLS, max_columns=MAX_COLUMNS
        )
    for start in range(0, len(data) - MAX_LINE_BYTES, MAX_LINE_BYTES):
        if all(data.find(line_terminator, start, start + MAX_LINE_BYTES + 1) < 0 for line_terminator in b"\n\r"):
            raise InputError(f"{name} is not a table: it has a line of more than {MAX_LINE_BYTES // 10**6} MB.")
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    best_match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if best_match is None:
        raise InputError(f"{name} is not Unicode or Windows-1252 text. Save it as “CSV UTF-8” or .xlsx.")
    utf8_bytes = str(best_match).encode()

    def iterate_rows(separator: str) -> Iterator[list[str]]:
        lines = io.TextIOWrapper(io.BytesIO(utf8_bytes), "utf-8", newline="")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            yield from reader
        except csv.Error as error:
            raise InputError(f"{name}, line {reader.line_num}: {error}. Is a quote left open above?") from None

    return {
        separator: iterate_rows(separator)
        for separator in SEPARATORS
        if separator == "," or separator.encode() in utf8_bytes[:20_000]
    }


def _build_table(
    name: str, header: _Header, is_workbook: bool, line_count: int, max_columns: int, max_cells: int
) -> Table | None:
    """Return the table below `header`, or None if it has no data rows."""
    separator, sheet = ("", header.label) if is_workbook else (header.label, "")
    column_count = max(index for index, heading in enumerate(header.headings, start=1) if heading)
    if column_count > max_columns:
        raise InputError(f"{name} has more than {max_columns:,} columns.")
    max_rows = min(MAX_ROWS, max_cells // column_count)
    row_limit_error = InputError(f"{name} has more than {max_rows:,} rows.")
    if line_count - header.row_number > max_rows:
        raise row_limit_error
    keys, headings = header.keys[:column_count], header.headings[:column_count]
    # Use one flat list: with a list per row, garbage collection takes longer than parsing.
    row_numbers: list[int] = []
    body_cells: list[str] = []
    for row_number, cells in enumerate(islice(header.rows, max_rows), start=header.row_number + 1):
        if len(cells) != column_count:
            if separator and "".join(cells[column_count:]).strip():
                raise InputError(
                    f"{name}, row {row_number}: there are more cells than headings. "
                    f"Put quotes around a cell that holds “{separator}”."
                )
            cells = cells[:column_count] + [""] * (column_count - len(cells))
        # Concatenated tables repeat the header row.
        if "".join(cells).strip() and cells != headings:
            row_numbers.append(row_number)
            body_cells += cells
    if next(header.rows, None) is not None:
        raise row_limit_error
    if not body_cells:
        return None

    columns: dict[str, list[str]] = {}
    for index, key in enumerate(keys):
        column = body_cells[index::column_count]
        distinct_cells = set(column)
        if separator and (
            unterminated_cells := [
                cell for cell in distinct_cells if "\n" in cell and cell.count(separator) >= column_count
            ]
        ):
            raise InputError(
                f"{name}, row {row_numbers[column.index(unterminated_cells[0])]}: a quote is opened and not closed."
            )
        if not key:
            continue
        if UNCALCULATED in distinct_cells or headings[index] == UNCALCULATED:
            row_number = (
                row_numbers[column.index(UNCALCULATED)] if UNCALCULATED in distinct_cells else header.row_number
            )
            raise InputError(
                f"{name}, row {row_number}: the cell in column {index + 1} is a formula with no stored value. "
                "Open the file in Excel and save it, so that its formulas are calculated."
            )
        cleaned_cells = {cell: text for cell in distinct_cells if (text := _clean_cell(cell)) != cell}
        column = list(map(cleaned_cells.get, column, column)) if cleaned_cells else column
        # In a workbook, a column merged with its neighbour appears twice, with equal cells.
        if key in columns and not (is_workbook and columns[key] == column):
            raise InputError(f"{name}, row {header.row_number}: two columns are named “{headings[index]}”.")
        columns[key] = column
    headings_by_key = {key: heading for key, heading in zip(keys, headings, strict=True) if key}
    return Table(name, columns, headings_by_key, row_numbers, separator, sheet)
