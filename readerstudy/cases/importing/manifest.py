"""Parses a manifest, which maps paths to cases and arms. `manifest_columns` handles its other columns."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from readerstudy.cases.case_tables import headings
from readerstudy.cases.case_tables.cells import SEX_NAMES, parse_age, parse_sex, replace_no_break_spaces
from readerstudy.cases.case_tables.columns import AGE, SEX
from readerstudy.cases.importing.manifest_dates import parse_scan_days
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import CASE_ALIASES, compute_column_key
from readerstudy.common.tables import MISSING_VALUES, Source, Table, read_table
from readerstudy.design.series_slots import KEY_SEPARATOR

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls")
REQUIRED_ROLES = ("case", "arm", "path")
SCAN_DATE = "scan_date"
ROLES = (*REQUIRED_ROLES, "series", "series_type", AGE, SEX, SCAN_DATE)
ALIASES = {
    **CASE_ALIASES,
    **dict.fromkeys(["arm_name", "condition", "treatment", "reconstruction"], "arm"),
    **dict.fromkeys(["folder", "file", "directory", "file_path", "folder_path", "file_name", "folder_name"], "path"),
    **dict.fromkeys(["series_number", "series_no"], "series"),
    **dict.fromkeys(["date_of_scan", "acquisition_date", "series_date", "study_date", "exam_date", "date"], SCAN_DATE),
}
MAX_COLUMNS = 300
SEX_CODES = {name: code for code, name in SEX_NAMES.items()}
SERIES_NUMBER_PATTERN = re.compile(r"(\d{1,12})(?:[.,]0+)?")


@dataclass(frozen=True)
class ManifestRow:
    """A manifest row. `case` has its first row's spelling, `arm` is a key, and `other_cells` is keyed by heading."""

    number: int
    case: str
    arm: str
    path: str
    series: int | None
    age: float | None
    sex: str
    other_cells: dict[str, str] = field(default_factory=dict)
    day: int | None = None


def read_manifest(
    source: Source, arms: Mapping[str, str], *, column_map: Mapping[str, str] | None = None, name: str | None = None
) -> list[ManifestRow]:
    """Parse the manifest `source`. `arms` maps arm aliases to keys, and `column_map` maps `ROLES` to headings.

    Error messages include the row number, never a cell's value.
    """
    if unknown_roles := set(column_map or ()) - set(ROLES):
        raise InputError(f"A manifest has no role “{min(unknown_roles)}”. Its roles are: {', '.join(ROLES)}.")
    table = read_table(
        source, required=REQUIRED_ROLES, aliases=ALIASES, column_map=column_map, max_columns=MAX_COLUMNS, name=name
    )
    age_key, sex_key = (_find_column(table, role, column_map or {}) for role in (AGE, SEX))
    age_unit = headings.get_age_unit(table.headings.get(age_key, ""))
    other_keys = [key for key in table.columns if key not in (*ROLES, age_key, sex_key)]
    days = parse_scan_days(table, SCAN_DATE)
    cases: dict[str, list[ManifestRow]] = {}
    for number, cells in table.iterate_rows():
        for column in ("case", "path"):
            if not cells[column]:
                raise table.build_error(number, f"the {column} is empty.")
        case_name = replace_no_break_spaces(cells["case"])
        case_rows = cases.setdefault(case_name.casefold(), [])
        try:
            row = ManifestRow(
                number=number,
                case=case_rows[0].case if case_rows else case_name,
                arm=_find_slot_key(cells, arms),
                path=cells["path"].strip('"'),  # Windows' "Copy as path" adds quotes.
                series=_parse_series(cells.get("series", "")),
                age=_parse_age(cells.get(age_key, ""), age_unit),
                sex=_parse_sex_code(cells.get(sex_key, "")),
                other_cells={table.headings[key]: cells[key] for key in other_keys},
                day=days.get(number),
            )
        except ValueError as cause:
            raise table.build_error(number, str(cause)) from None
        for previous_row in case_rows:
            _check_row_consistency(previous_row, row, table)
        case_rows.append(row)
    return [row for rows in cases.values() for row in rows]


def format_arm_choices(arms: Mapping[str, str]) -> str:
    return ", ".join(dict.fromkeys(key.removeprefix(KEY_SEPARATOR) for key in arms.values()))


def _find_slot_key(cells: Mapping[str, str], arms: Mapping[str, str]) -> str:
    """Return the key of the arm or series slot that a row names. A row for a common series needs no arm."""
    has_series_types = any(KEY_SEPARATOR in key for key in arms.values())
    type_name = cells.get("series_type", "") if has_series_types else ""
    if (common_key := arms.get(compute_column_key(type_name), "")).startswith(KEY_SEPARATOR):
        return common_key
    if not cells["arm"]:
        raise ValueError("the arm is empty.")
    if key := arms.get(compute_column_key(f"{cells['arm']} {type_name}".replace(KEY_SEPARATOR, " "))):
        return key
    if not type_name and (key := arms.get(compute_column_key(cells["arm"]))):
        return key
    subject = "arm with its series type" if type_name else "arm"
    raise ValueError(f"the {subject} is not one of {format_arm_choices(arms)}.")


def redact_quoted_text(error: InputError) -> InputError:
    """Return `error` with quoted headings and sheet names redacted, so that its message can be stored."""
    return InputError(re.sub("“(.*?)”", lambda match: match[0] if match[1] in REQUIRED_ROLES else "“…”", str(error)))


def _find_column(table: Table, role: str, column_map: Mapping[str, str]) -> str:
    """Return the key of the age or sex column, or `role`, which `table` lacks, unless exactly one heading matches."""
    if role in table.columns or role in column_map:
        return role
    is_match = headings.is_age_heading if role == AGE else headings.is_sex_heading
    keys = [key for key, heading in table.headings.items() if is_match(heading)]
    return keys[0] if len(keys) == 1 else role


def _check_row_consistency(previous_row: ManifestRow, row: ManifestRow, table: Table) -> None:
    if previous_row.arm == row.arm:
        raise table.build_error(row.number, f"row {previous_row.number} already gives this case's {row.arm} arm.")
    # A birthday can fall between two scans.
    if previous_row.age is not None and row.age is not None and abs(previous_row.age - row.age) > 1:
        raise table.build_error(row.number, f"the age differs from that of the same case in row {previous_row.number}.")
    if previous_row.sex and row.sex and previous_row.sex != row.sex:
        raise table.build_error(row.number, f"the sex differs from that of the same case in row {previous_row.number}.")


def _parse_series(cell: str) -> int | None:
    if cell.casefold() in MISSING_VALUES:
        return None
    if not (match := SERIES_NUMBER_PATTERN.fullmatch(cell)):
        raise ValueError("the series is not a series number.")
    return int(match[1])


def _parse_age(cell: str, unit: str) -> float | None:
    try:
        return parse_age(cell, unit)
    except ValueError as cause:
        raise ValueError(f"the age {cause}.") from None


def _parse_sex_code(cell: str) -> str:
    if (sex := parse_sex(cell)) is None:
        return ""
    if sex not in SEX_CODES:
        raise ValueError("the sex is not female, male or other (F, M, O).")
    return SEX_CODES[sex]
