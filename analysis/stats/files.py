"""Reads ratings files into long-form data frames, indexed by file row number for use in error messages."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from analysis.stats import peer_formats, wide_tables
from analysis.stats.plan import PAPER_ARMS, PAPER_LESIONS, PAPER_QUALITY, Plan
from analysis.stats.rating_columns import (
    RATING_ALIASES,
    ROLES,
    apply_conditional_aliases,
    build_frame,
    parse_scores,
)
from analysis.stats.validation import ValidatedTable
from analysis.stats.wide_tables import LIST_ROLES
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import ColumnError, compute_column_key
from readerstudy.common.tables import Source, Table, parse_tables, read_bytes

MAPPABLE_ROLES = (*ROLES, *LIST_ROLES)
READ_KEY = ("reader", "case", "arm", "item", "repeat")


class MarksTableError(InputError):
    """A file that was read as ratings is a table of marks."""


def read_ratings(
    source: Source,
    *,
    column_map: Mapping[str, str] | None = None,
    plan: Plan | None = None,
    blank_truth: str = "",
    name: str | None = None,
) -> pd.DataFrame:
    """Read a ratings file in any supported layout and return it in long form.

    column_map: the heading of each role, as in {"case": "Patient ID"}. The roles `readers`, `arms` and `items` take
        comma-separated headings, for a table with a column of scores for each.
    plan: the items and arms that it names decide whether a table's score columns are items or arms.
    blank_truth: "absent" or "unknown", the meaning of an empty truth cell. Required for a truth of ones and blanks.
    `attrs` of the result has the file's `name` and `sha256`, its `headings`, and the heading of each role as `roles`.
    """
    data, name = read_bytes(source, name)
    column_map, plan = column_map or {}, plan or Plan()
    if unknown_roles := sorted(column_map.keys() - set(MAPPABLE_ROLES)):
        raise InputError(f"{name} has no role “{unknown_roles[0]}”. The roles are: {', '.join(MAPPABLE_ROLES)}.")
    if len(score_roles := [role for role in ("score", *LIST_ROLES) if column_map.get(role)]) > 1:
        raise InputError(f"{name}: choose the columns of scores as {score_roles[0]} or as {score_roles[1]}, not both.")

    files, is_simulated = peer_formats.unpack_export(data, name)
    if files:
        frame = pd.concat(
            _read_file(content, f"{name}, {item}", column_map, plan).assign(item=item, simulated=int(is_simulated))
            for item, content in files.items()
        )
    else:
        frame = _read_file(peer_formats.replace_imrmc_preamble(data), name, column_map, plan)
    frame.attrs.update(name=name, sha256=hashlib.sha256(data).hexdigest())
    if "truth" in frame and blank_truth != "unknown":
        _fill_blank_truth(frame, name, is_absent=blank_truth == "absent")
    return frame


def _fill_blank_truth(frame: pd.DataFrame, name: str, *, is_absent: bool) -> None:
    """Set missing truth in `frame` to 0 if `is_absent`; otherwise raise InputError for an item with no negatives."""
    is_blank = (frame["truth"] == "").to_numpy()
    if not is_blank.any():
        return
    truth = ValidatedTable(frame, name).parse_truth_column("truth")
    rows = pd.DataFrame(
        {"case": frame["case"].array, "item": frame["item"].array if "item" in frame else "", "truth": truth}
    )
    min_truth = rows.groupby("item", observed=True)["truth"].transform("min")
    is_stated = rows.assign(truth=~is_blank).groupby(["item", "case"], observed=True)["truth"].transform("any")
    is_missing = (min_truth.notna() & ~is_stated).to_numpy()
    if is_absent:
        frame["truth"] = np.where(is_missing, 0.0, truth)
    elif (is_missing & (min_truth == 1)).any():
        raise InputError(
            f"{name}: the truth has only positive and empty cells. Write 0 for a negative case, or say what an empty "
            "cell means: --blank-truth absent or --blank-truth unknown."
        )


def _read_file(data: bytes, name: str, column_map: Mapping[str, str], plan: Plan) -> pd.DataFrame:
    single_roles = {role: heading for role, heading in column_map.items() if role not in LIST_ROLES}
    if column_map.keys() & LIST_ROLES.keys():
        single_roles["score"] = ""
    tables = parse_tables(
        data,
        name,
        required=["case"],
        aliases=RATING_ALIASES,
        column_map=single_roles,
        check_header=partial(wide_tables.check_header, name),
    )
    if peer_formats.is_rjafroc_workbook(tables):
        frame = peer_formats.read_rjafroc_workbook(tables, name)
    else:
        if tables[0].columns.keys() >= {"version", "saved_at"}:
            raise InputError(f"{name} holds every version of each answer. Use the ratings, which hold the last.")
        excluded_keys = {*column_map, *wide_tables.get_planned_items(plan)}
        tables = [apply_conditional_aliases(table, excluded_keys) for table in tables]
        if tables[0].headings.get("item", "").casefold() == "lesion" and "" in tables[0].columns["item"]:
            raise MarksTableError(f"{name} has rows with an empty lesion. If it holds marks, give --lesion-list FILE.")
        frame = (
            _combine_sheets(tables, name, column_map, plan)
            if tables[1:]
            else _convert_to_long(tables[0], column_map, plan)
        )
        frame = peer_formats.extract_truth_rows(frame, name)
    headings = tables[0].headings
    frame.attrs.update(headings=list(headings.values()), roles={key: headings[key] for key in ROLES if key in headings})
    return frame


def _convert_to_long(table: Table, column_map: Mapping[str, str], plan: Plan) -> pd.DataFrame:
    if "score" not in table.columns:
        return wide_tables.melt_table(table, column_map, plan)
    if "reader" not in table.columns:
        raise ColumnError(f"{table.name} has no column named “reader”.", list(table.headings.values()), "reader")
    return build_frame(table).assign(score=parse_scores(table, "score"))


def _combine_sheets(tables: list[Table], name: str, column_map: Mapping[str, str], plan: Plan) -> pd.DataFrame:
    """Combine worksheets into one frame. Sheet titles become the reader, or else the arm, or else the item."""
    rating_sheets, truth_sheets = [], []
    for table in tables:
        if table.columns.keys() & {"reader", "score"} or wide_tables.find_score_columns(table, {}, plan):
            rating_sheets.append(table)
        elif "truth" in table.columns:
            truth_sheets.append(table)
    if len(rating_sheets) > 1:
        _check_same_roles(rating_sheets)
        frames = [
            peer_formats.label_rows(
                _convert_to_long(_add_sheet_reader(table, column_map, plan), column_map, plan), table
            )
            for table in rating_sheets
        ]
        frame = _concatenate_sheets(frames, [table.sheet.strip() for table in rating_sheets])
    else:
        frame = _convert_to_long((rating_sheets or tables)[0], column_map, plan)
    if truth_sheets and "truth" not in frame:
        frame = peer_formats.attach_truth(frame, pd.concat(map(build_frame, truth_sheets)), name)
    return frame


def _check_same_roles(tables: list[Table]) -> None:
    for role in ("reader", "arm", "item", "score"):
        tables_without_role = [table for table in tables if role not in table.columns]
        if 0 < len(tables_without_role) < len(tables):
            raise InputError(
                f"{tables_without_role[0].name} has no column for the {role}, unlike other sheets. "
                "Give every sheet of ratings the same headings, and hide or delete the rest."
            )


def _add_sheet_reader(table: Table, column_map: Mapping[str, str], plan: Plan) -> Table:
    """Return `table` with its sheet title as the `reader` column, unless its columns already identify readers."""
    columns = [] if "score" in table.columns else wide_tables.find_score_columns(table, column_map, plan)
    if "reader" in table.columns or any(column.reader for column in columns):
        return table
    known_keys = {*PAPER_ARMS, *PAPER_QUALITY, *PAPER_LESIONS, *wide_tables.get_planned_items(plan)}
    known_keys |= {compute_column_key(arm) for arm in (plan.baseline, plan.candidate) if arm}
    is_unambiguous = (
        len(columns) < 2
        or "arm" in table.columns
        or wide_tables.is_reader_name(table.sheet)
        or column_map.keys() & LIST_ROLES.keys()
        or any(column.key in known_keys for column in columns)
    )
    if not is_unambiguous:
        cause = f"{table.name} could be one reader with a column per arm, or one arm with a column per reader."
        raise ColumnError(cause, list(table.headings.values()), "arms", is_list=True)
    return replace(
        table,
        columns=table.columns | {"reader": [table.sheet] * len(table.row_numbers)},
        headings=table.headings | {"reader": ""},
    )


def _concatenate_sheets(frames: list[pd.DataFrame], titles: list[str]) -> pd.DataFrame:
    """Concatenate `frames`. If over a quarter of the read keys repeat, `titles` fill the first unassigned role."""
    combined_frame = pd.concat(frames)
    key = [role for role in READ_KEY if role in combined_frame]
    has_item_titles = any(compute_column_key(title) in PAPER_QUALITY + PAPER_LESIONS for title in titles)
    unassigned_roles = [
        role for role in (["item"] if has_item_titles else ["arm", "item"]) if role not in combined_frame
    ]
    # A small number of duplicates is an input error, which validation reports later with the row number.
    if unassigned_roles and 4 * combined_frame.duplicated(key).sum() > len(combined_frame):
        return pd.concat(
            frame.assign(**{unassigned_roles[0]: title}) for frame, title in zip(frames, titles, strict=True)
        )
    return combined_frame
