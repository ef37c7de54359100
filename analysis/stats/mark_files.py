"""Reads marks and lesion lists, from tables or from RJafroc's free-response workbook."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from analysis.stats import peer_formats
from analysis.stats.identifiers import normalize_id
from analysis.stats.rating_columns import RATING_ALIASES, build_frame, parse_scores
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import ColumnError, compute_column_key
from readerstudy.common.tables import Source, Table, parse_tables, read_bytes

MARK_ALIASES = {
    **{heading: role for heading, role in RATING_ALIASES.items() if role not in ("score", "truth")},
    **dict.fromkeys(["lesion_id", "lesion_no", "lesion_number"], "lesion"),
    **dict.fromkeys(["score", "confidence"], "rating"),
    **dict.fromkeys(["weights", "lesion_weight"], "weight"),
}
MAX_WORKBOOK_READS = 2_000_000


def _parse_sheets(
    source: Source, column_map: Mapping[str, str] | None, name: str | None
) -> tuple[list[Table], dict[Any, str]]:
    """Return the tables in `source`, and the `attrs` of a frame that is built from them."""
    data, name = read_bytes(source, name)
    sheets = parse_tables(data, name, required=["case"], aliases=MARK_ALIASES, column_map=column_map)
    return sheets, {"name": name, "sha256": hashlib.sha256(data).hexdigest()}


def _require_columns(table: Table, *keys: str) -> Table:
    for key in keys:
        if key not in table.columns:
            raise ColumnError(f"{table.name} has no column named “{key}”.", list(table.headings.values()), key)
    return table


def _select_sheet(sheets: Sequence[Table], name: str, key: str) -> Table:
    """Return the only one of `sheets` that has the column `key`."""
    matches = [sheet for sheet in sheets if key in sheet.columns] or sheets[:1]
    if len(matches) > 1:
        raise InputError(f"{name} has a “{key}” column on several sheets: put all rows on one sheet.")
    return _require_columns(matches[0], key)


def read_marks(source: Source, *, column_map: Mapping[str, str] | None = None, name: str | None = None) -> pd.DataFrame:
    """Read `reader, case, arm, lesion, rating` from a table or from RJafroc's workbook."""
    sheets, attributes = _parse_sheets(source, column_map, name)
    if peer_formats.is_rjafroc_workbook(sheets):
        frame = _read_workbook_marks(sheets, attributes["name"])
    else:
        table = _require_columns(_select_sheet(sheets, attributes["name"], "rating"), "reader", "lesion")
        frame = build_frame(table).assign(lesion=table.columns["lesion"], rating=parse_scores(table, "rating"))
        if "outcome" in table.columns:
            # In the app's export of all marks: unrated marks, and reads of cases whose lesions are not known.
            frame = frame[[outcome != "unscored" for outcome in table.columns["outcome"]]]
    frame.attrs = dict(attributes)
    return frame


def read_lesions(
    source: Source, *, column_map: Mapping[str, str] | None = None, name: str | None = None
) -> pd.DataFrame:
    """Read `case, lesion, weight` from a table or from the Truth sheet of RJafroc's workbook."""
    sheets, attributes = _parse_sheets(source, column_map, name)
    if is_workbook := peer_formats.is_rjafroc_workbook(sheets):
        table = _get_truth_sheet(sheets, attributes["name"])
    else:
        if not (sheets := [sheet for sheet in sheets if "rating" not in sheet.columns]):
            raise InputError(
                f"{attributes['name']} holds marks. Expected --lesion-list FILE with case, lesion, weight."
            )
        table = _select_sheet(sheets, attributes["name"], "lesion")
    frame = pd.DataFrame(
        {key: table.columns[key] for key in ("case", "lesion", "item") if key in table.columns}, index=table.row_numbers
    )
    if "weight" in table.columns:
        frame["weight"] = table.parse_numbers("weight")
    if is_workbook:
        frame = frame[(frame["case"] != "") & (frame["lesion"].map(normalize_id) != "0")]
    frame.attrs = attributes | {"name": table.name}
    return frame


def _get_truth_sheet(sheets: Sequence[Table], name: str) -> Table:
    for sheet in sheets:
        if compute_column_key(sheet.sheet) == "truth":
            return _require_columns(sheet, "lesion")
    raise InputError(f"{name} is in RJafroc's form, but has no sheet “Truth” with CaseID and LesionID.")


def _read_workbook_marks(sheets: Sequence[Table], name: str) -> pd.DataFrame:
    truth_sheet, parts = _get_truth_sheet(sheets, name), []
    if "lroc" in map(str.casefold, truth_sheet.columns.get("paradigm", ())):
        raise InputError(f"{name} has the paradigm LROC. Only RJafroc's ROC and FROC workbooks can be analysed.")
    for sheet in sheets:
        if (title := compute_column_key(sheet.sheet)) in peer_formats.RJAFROC_RATING_SHEETS:
            is_lesion_sheet = title in ("tp", "ll")
            _require_columns(sheet, "arm", *(["lesion"] if is_lesion_sheet else []))
            frame = build_frame(sheet).assign(
                lesion=sheet.columns["lesion"] if is_lesion_sheet else "",
                rating=peer_formats.parse_rjafroc_ratings(sheet),
            )
            parts.append(peer_formats.label_rows(frame, sheet))
    marks = pd.concat(parts)
    listed_ids = set(map(normalize_id, truth_sheet.columns["case"]))
    if unlisted_cases := [case for case in marks["case"].unique() if normalize_id(case) not in listed_ids]:
        raise InputError(f"{name}: case {unlisted_cases[0]} has a mark, but is not on the sheet “{truth_sheet.sheet}”.")
    return pd.concat([marks, _list_workbook_reads(truth_sheet, marks)])


def _list_workbook_reads(truth_sheet: Table, marks: pd.DataFrame) -> pd.DataFrame:
    """Return a row without a rating for each read: those that `truth_sheet` lists, or else every combination."""
    all_labels = {role: list(marks[role].unique()) for role in ("reader", "arm")}
    rows: list[Any] = []
    row_numbers = []
    for row_number, cells in truth_sheet.iterate_rows():
        readers, arms = (
            [label.strip() for label in cells.get(role, "").split(",") if label.strip()] or labels
            for role, labels in all_labels.items()
        )
        if len(rows) + len(readers) * len(arms) > MAX_WORKBOOK_READS:
            raise InputError(f"{truth_sheet.name} describes more than {MAX_WORKBOOK_READS:,} reads.")
        if cells["case"]:
            rows += itertools.product(readers, [cells["case"]], arms)
            row_numbers += [row_number] * (len(readers) * len(arms))
    reads = pd.DataFrame(rows, index=row_numbers, columns=["reader", "case", "arm"]).assign(lesion="", rating=np.nan)
    return peer_formats.label_rows(reads, truth_sheet)
