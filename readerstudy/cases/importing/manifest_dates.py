"""Parses a manifest's scan dates. They identify patients, so error messages never include a cell."""

import re
from contextlib import suppress
from datetime import date, datetime

from readerstudy.common.errors import InputError
from readerstudy.common.tables import MISSING_VALUES, Table

MIN_YEAR = 1900
TIME_PATTERN = re.compile(r"[T ]+\d{1,2}:\d\d.*")
UNAMBIGUOUS_FORMATS = ("%Y-%m-%d", "%d-%b-%Y", "%d-%b-%y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y")
DAY_FIRST_FORMATS = ("%d-%m-%Y", "%d-%m-%y")
MONTH_FIRST_FORMATS = ("%m-%d-%Y", "%m-%d-%y")


def _parse_day(cell: str, formats: tuple[str, ...]) -> int | None:
    """Return the ordinal of the date in `cell`, or None if it has none of `formats`."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)(\.0+)?$", r"\1-\2-\3", TIME_PATTERN.sub("", cell))
    text = re.sub(r"[\s./,-]+", "-", text).strip("-")
    for date_format in formats:
        with suppress(ValueError):
            if (value := datetime.strptime(text, date_format).date()) >= date(MIN_YEAR, 1, 1):
                return value.toordinal()
    return None


def parse_scan_days(table: Table, key: str) -> dict[int, int | None]:
    """Return the date ordinals in column `key`, by row number. The whole column decides between day and month first."""
    cells = {
        number: cell
        for number, cell in zip(table.row_numbers, table.columns.get(key, ()), strict=False)
        if cell.casefold() not in MISSING_VALUES
    }
    candidates = [
        {number: _parse_day(cell, UNAMBIGUOUS_FORMATS + formats) for number, cell in cells.items()}
        for formats in (DAY_FIRST_FORMATS, MONTH_FIRST_FORMATS)
    ]
    days = min(candidates, key=lambda candidate: list(candidate.values()).count(None))
    for number, day in days.items():
        if day is None:
            raise table.build_error(number, "the scan date is not a date in the column's format. Write YYYY-MM-DD.")
    if any(candidate != days and None not in candidate.values() for candidate in candidates):
        raise InputError(f"{table.name}: the scan dates could be day first or month first. Write them as YYYY-MM-DD.")
    return days
