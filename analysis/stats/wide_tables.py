"""Ratings tables with a column of scores per item, arm or reader, converted to the long form."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.stats.cases import TRUTH_COLUMNS
from analysis.stats.plan import ALL_READS, ITEM_LIST_SETTINGS, PAPER_ARMS, PAPER_LESIONS, PAPER_QUALITY, Plan
from analysis.stats.rating_columns import (
    READER_NOUNS,
    ROLES,
    SCORE_HEADINGS,
    build_frame,
    encode_categories,
    has_scores,
    parse_scores,
)
from analysis.stats.ratings import DEFAULT_ITEM, MAX_AXIS_SIZES
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import CASE_ALIASES, ColumnError, compute_column_key, normalize_heading
from readerstudy.common.tables import Table

# Roles of `column_map` whose value is a comma-separated list of headings.
LIST_ROLES = {"readers": "reader", "arms": "arm", "items": "item"}
# Allowance for comment and case-attribute columns, in addition to the maximum number of score columns.
MAX_EXTRA_COLUMNS = 100
MAX_SCALE_RATIO = 3

_READER = re.compile(
    rf"(?<![^\W_])(?:(?:{'|'.join(READER_NOUNS)})[ _.#-]*(?:\d+|[a-z])|(?:r|rad|obs)[ _]?\d+)(?![^\W_])", re.IGNORECASE
)
_METADATA = re.compile(
    r"(patient_)?(age|sex|gender|weight|height|bmi|date|time|timestamp|row|index|unnamed|no|nr|comments?|notes?|"
    r"mean|average|median|sd|total|sum|consensus|difference)[\W_]*(\(.*|\d*|years)"
)
_ID_HEADINGS = set(map(normalize_heading, CASE_ALIASES))


@dataclass(frozen=True)
class ScoreColumn:
    """`reader` and `label` are the parts of the heading, either of which may be empty. `label` is an arm or an item."""

    key: str
    reader: str
    label: str


def is_reader_name(name: str) -> bool:
    return bool(_READER.fullmatch(name))


def get_planned_items(plan: Plan) -> set[str]:
    names = [name for setting in (*ITEM_LIST_SETTINGS, "lower_is_better") for name in getattr(plan, setting) or ()]
    names.append(plan.primary_item)
    return {compute_column_key(name) for name in names if name} - {DEFAULT_ITEM, ALL_READS}


def check_header(name: str, keys: Sequence[str], headings: Sequence[str]) -> None:
    """Raise InputError if `headings` has too many score columns. Called before the table's rows are parsed."""
    if "score" not in keys:
        columns = [
            _split_heading(key, heading, "reader" in keys)
            for key, heading in zip(keys, headings, strict=True)
            if key and key not in ROLES and not _is_truth(key)
        ]
        _check_counts(name, columns, "item", MAX_EXTRA_COLUMNS)


def find_score_columns(table: Table, column_map: Mapping[str, str], plan: Plan) -> list[ScoreColumn]:
    """Return the columns listed in `column_map`, or else all columns that contain scores."""
    has_reader = "reader" in table.columns
    keys = {
        compute_column_key(heading.replace(",", " ")): key
        for key, heading in table.headings.items()
        if key not in ROLES
    }
    for role in LIST_ROLES.keys() & column_map.keys():
        columns = []
        for heading in filter(None, map(str.strip, column_map[role].split(","))):
            if (key := keys.get(compute_column_key(heading))) is None:
                raise _build_error(table, f"has no column of scores named “{heading}”.", role)
            heading = table.headings[key]
            columns.append(
                ScoreColumn(key, heading, "") if role == "readers" else _split_heading(key, heading, has_reader)
            )
        return list(dict.fromkeys(columns))
    known_items = {*PAPER_QUALITY, *PAPER_LESIONS, *get_planned_items(plan)}
    columns = [
        _split_heading(key, table.headings[key], has_reader)
        for key in keys.values()
        if key in known_items or not (_is_truth(key) or _is_metadata(key) or not has_scores(table.columns[key]))
    ]
    if any(":" in table.headings[column.key] for column in columns if column.reader):
        return [column for column in columns if column.reader]
    return columns


def melt_table(table: Table, column_map: Mapping[str, str], plan: Plan) -> pd.DataFrame:
    """Convert a table without a `score` column to long form."""
    columns = find_score_columns(table, column_map, plan)
    if not columns:
        raise _build_error(table, "has no column of scores.", "score")
    _check_counts(table.name, columns, "item")
    frame = build_frame(table)
    scores = [parse_scores(table, column.key) for column in columns]
    axis = _infer_axis(table, columns, column_map, plan)
    if axis != "item" and not LIST_ROLES.keys() & column_map.keys():
        _check_same_scale(table, columns, scores, f"{axis or 'reader'}s")
    _check_counts(table.name, columns, axis if axis == "arm" else "item")

    readers = [column.reader or (column.label if axis == "reader" else "") for column in columns]
    labels = {"reader": readers} if any(readers) else {}
    if axis in ("arm", "item"):
        labels[axis] = [column.label for column in columns]
    for role, names in labels.items():
        if role in frame:
            raise _build_error(table, f"names its {role}s both in a column and in the headings.", "score")
        if not all(names):
            heading = table.headings[columns[names.index("")].key]
            raise _build_error(table, f"has a column “{heading}” whose heading names no {role}.", "readers")

    long_frame = frame.iloc[np.tile(np.arange(len(frame)), len(columns))]
    label_columns = {role: encode_categories(names).repeat(len(frame)) for role, names in labels.items()}
    long_frame = long_frame.assign(score=np.concatenate(scores), **label_columns)
    if truth_keys := [key for key in table.columns if _is_truth(key)]:
        long_frame["truth"] = _collect_item_truth(table, labels.get("item", [""] * len(columns)), truth_keys)
    return long_frame


def _split_heading(key: str, heading: str, has_reader_column: bool) -> ScoreColumn:
    """Split `heading` into reader and label. “R1:sdh”, “Reader 1 FBP” and “FBP_R1” have both; “Reader 1” no label."""
    if has_reader_column:
        return ScoreColumn(key, "", heading)
    reader, colon, label = heading.partition(":")
    if not colon:
        if not (match := _READER.search(heading)):
            return ScoreColumn(key, "", heading)
        reader, label = match[0], (heading[: match.start()] + heading[match.end() :]).strip(" _.,/-–()")
    return ScoreColumn(key, reader.strip(), "" if compute_column_key(label) in ("score", "rating") else label.strip())


def _infer_axis(table: Table, columns: list[ScoreColumn], column_map: Mapping[str, str], plan: Plan) -> str:
    """Return the axis that the column labels identify: "reader", "arm", "item", or "" if they identify none."""
    labels = {compute_column_key(column.label) for column in columns} - {""}
    has_readers = "reader" in table.columns or any(column.reader for column in columns)
    if not labels:
        return ""
    if any(not column.label for column in columns):
        heading = table.headings[next(column.key for column in columns if column.label)]
        raise _build_error(table, f"has a column per reader, and “{heading}”, which may or may not be one.", "readers")
    has_item_labels = bool(labels & {*PAPER_QUALITY, *PAPER_LESIONS, *get_planned_items(plan)}) or "items" in column_map
    has_arm_labels = bool(
        labels & {*PAPER_ARMS[:2], *(compute_column_key(arm or "") for arm in (plan.baseline, plan.candidate))}
    )
    if not has_readers:
        if "arm" in table.columns and len(labels) > 1 and not has_item_labels and "arms" not in column_map:
            return "reader"
        raise _build_error(table, "has no column named “reader”, nor a column of scores per reader.", "reader")
    if "arms" in column_map or "items" in column_map:
        return "arm" if "arms" in column_map else "item"
    if len(labels) == 1:
        return (
            ""
            if "item" in table.columns or normalize_heading(min(labels)) in SCORE_HEADINGS - {*get_planned_items(plan)}
            else "item"
        )
    # A single truth column implies arms: all arms share the truth, whereas items rarely do.
    if (
        "arm" not in table.columns
        and not has_item_labels
        and (has_arm_labels or table.columns.keys() & {"truth", "item"})
    ):
        return "arm"
    return "item"


def _check_same_scale(table: Table, columns: list[ScoreColumn], scores: list[np.ndarray], role: str) -> None:
    """Raise ColumnError if the column maxima differ by more than a factor of `MAX_SCALE_RATIO`.

    Such a column, for example a tube current or an unrecognized truth, is not a reader or an arm.
    """
    maxima = np.array([np.abs(np.nan_to_num(values)).max() for values in scores])
    if all(column.reader and not column.label for column in columns) or not maxima.any():
        return
    min_index = np.where(maxima > 0, maxima, np.inf).argmin()
    if maxima.max() > MAX_SCALE_RATIO * maxima[min_index]:
        min_heading, max_heading = (
            table.headings[columns[index].key] for index in (int(min_index), int(maxima.argmax()))
        )
        raise _build_error(
            table, f"has “{min_heading}” and “{max_heading}” on different scales, so not both are {role}.", role
        )


def _check_counts(name: str, columns: list[ScoreColumn], axis: str, extra_columns: int = 0) -> None:
    counts = {f"{axis}s": {column.label for column in columns}, "readers": {column.reader for column in columns}}
    for axis_name, names in counts.items():
        if len(names) > MAX_AXIS_SIZES[axis_name] + extra_columns:
            raise InputError(
                f"{name} has columns for {len(names):,} {axis_name}; the limit is {MAX_AXIS_SIZES[axis_name]}."
            )


def _collect_item_truth(table: Table, items: list[str], truth_keys: list[str]) -> pd.Categorical:
    """Return the truth for each long-form row, from columns such as `truth_sdh`."""
    cells: list[str] = []
    unused_keys = set(truth_keys)
    for item in items:
        keys = [
            key
            for name_template in TRUTH_COLUMNS
            if (key := name_template.format(compute_column_key(item))) in truth_keys
        ]
        unused_keys -= set(keys)
        cells += table.columns.get(keys[0] if keys else "truth") or [""] * len(table.row_numbers)
    if unused_keys:
        cause = f"{table.name}: the column “{table.headings[min(unused_keys)]}” is the truth of no item there."
        raise ColumnError(cause, list(table.headings.values()), "truth")
    return encode_categories(cells)


def _is_truth(key: str) -> bool:
    return key.startswith("truth_") or key.endswith("_truth")


def _is_metadata(key: str) -> bool:
    return bool(_METADATA.fullmatch(key)) or normalize_heading(key) in _ID_HEADINGS or key == "#"


def _build_error(table: Table, cause: str, role: str) -> ColumnError:
    return ColumnError(f"{table.name} {cause}", list(table.headings.values()), role, is_list=role in LIST_ROLES)
