"""The cells of an Excel workbook as text, as Excel displays them."""

import io
import re
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any
from xml.parsers import expat

from readerstudy.common.errors import InputError

# Sentinel for a formula with no stored value. XML cannot contain NUL, so no real cell equals it.
UNCALCULATED = "\0="
MAX_MERGED_RANGES = 1_000_000


def read_sheets(
    data: bytes, name: str, *, max_unpacked_bytes: int, max_cells: int, max_columns: int
) -> dict[str, Iterator[list[str]]]:
    """Return a row iterator for each visible sheet, by title. Rows are truncated to `max_columns` + 1 cells."""
    import openpyxl  # Slow to import, and most tables are CSV.

    format_error = InputError(f"{name} is not an Excel workbook, or is damaged: save it again as .xlsx or CSV.")
    # openpyxl propagates arbitrary exceptions from its zip and XML parsers.
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(member.file_size for member in archive.infolist()) > max_unpacked_bytes:
            raise InputError(f"{name} unpacks to more than {max_unpacked_bytes // 10**6} MB.")
        workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        # Libraries that cannot calculate store 0 for each formula and set this flag; Excel clears it on saving.
        zero_is_placeholder = "xl/workbook.xml" in archive.namelist() and bool(
            re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
        )
    except InputError:
        raise
    except Exception as error:
        raise format_error from error

    def iterate_rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # Some programs write incorrect dimensions, which would truncate the table.
        size_error = InputError(f"{name} has more than {max_cells:,} cells. Delete the empty columns beside the table.")
        cell_count = 0
        try:
            structure = _SheetStructure(sheet, zero_is_placeholder)
            if structure.merged_range_count > MAX_MERGED_RANGES:
                raise InputError(f"{name} has more than {MAX_MERGED_RANGES:,} merged ranges.")
            for row_number, row in enumerate(sheet.iter_rows(), start=1):
                cells = [_format_cell(cell) for cell in row[: max_columns + 1]]
                filled_count = structure.complete_row(row_number, cells, max_columns + 1)
                if (cell_count := cell_count + max(len(row), filled_count)) > max_cells:
                    raise size_error
                yield cells
        except InputError:
            raise
        except Exception as error:
            raise format_error from error

    return {sheet.title: iterate_rows(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}


class _SheetStructure:
    """Merged ranges and uncalculated formulas, which openpyxl's streaming mode does not report."""

    def __init__(self, sheet: Any, zero_is_placeholder: bool) -> None:
        from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

        self.merged_range_count = 0
        self._merged: dict[int, list[tuple[int, int, int]]] = {}
        self._active: list[tuple[int, int, int, str]] = []
        self._uncalculated: dict[int, list[int]] = {}
        cell: dict[str, str] = {}

        def start_element(tag: str, attributes: dict[str, str]) -> None:
            nonlocal cell
            tag = tag.rpartition(":")[2]
            if tag == "c":
                cell = attributes
            elif tag == "f":
                cell["formula"] = ""
            elif tag == "v" and "formula" in cell:
                parser.CharacterDataHandler = lambda text: cell.update(value=cell.get("value", "") + text)
            elif tag == "mergeCell":
                self.merged_range_count += 1
                if self.merged_range_count <= MAX_MERGED_RANGES:
                    left, top, right, bottom = range_boundaries(attributes["ref"])
                    self._merged.setdefault(top or 1, []).append(((left or 1) - 1, right or 1, bottom or 1))

        def end_element(tag: str) -> None:
            parser.CharacterDataHandler = None
            if "formula" in cell and "r" in cell and tag.rpartition(":")[2] == "c":
                # The type "str" with no value is a formula whose stored result is the empty string.
                is_missing = "value" not in cell and cell.get("t") not in ("str", "inlineStr")
                if is_missing or (zero_is_placeholder and cell.get("value") == "0"):
                    row, column = coordinate_to_tuple(cell["r"])
                    self._uncalculated.setdefault(row, []).append(column - 1)

        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
        with sheet._get_source() as source:
            parser.ParseFile(source)

    def complete_row(self, row_number: int, cells: list[str], max_width: int) -> int:
        """Mark uncalculated formulas in `cells` and fill merged ranges. Return the count of filled cells."""
        for index in self._uncalculated.get(row_number, ()):
            if index < len(cells):
                cells[index] = UNCALCULATED
        self._active = [merged for merged in self._active if merged[2] >= row_number]
        for start, stop, last_row in self._merged.get(row_number, ()):
            if start < len(cells) and cells[start]:
                self._active.append((start, min(stop, max_width), last_row, cells[start]))
        for start, stop, _, text in self._active:
            cells.extend([""] * (stop - len(cells)))
            cells[start:stop] = [text] * (stop - start)
        return sum(stop - start for start, stop, *_ in self._active)


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if type(value) in (int, float) and value == int(value):
        # A format such as 000 shows the number 7 as the id 007.
        number_format = cell.number_format or ""
        return str(int(value)).zfill(0 if number_format.strip("0") else len(number_format))
    return str(value)
