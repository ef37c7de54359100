"""Validation of a ratings table and its conversion to dense arrays."""

import hashlib
import json
import math
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from analysis.stats.cases import CaseAttributes, index_patients, parse_case_attributes
from analysis.stats.estimate import Array, Mask
from analysis.stats.identifiers import merge_id_variants
from analysis.stats.localization import Marks
from analysis.stats.marks import MarkRows, build_marks, parse_lesions, validate_mark_rows
from analysis.stats.plan import ALL_LESIONS, ALL_READS, PAPER_ARMS, PAPER_LESIONS, PAPER_QUALITY, Plan
from analysis.stats.rating_columns import READER_ATTRIBUTES
from analysis.stats.side_by_side import Preferences, find_compared_arms
from analysis.stats.validation import Labels, ValidatedTable, normalize_cell, resolve_name, resolve_names
from readerstudy.cases.case_tables.columns import PATIENT
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import ColumnError, compute_column_key

MAX_AXIS_SIZES = {"items": 200, "arms": 12, "readers": 200}
MAX_CELLS = 30_000_000
LIKERT = (1.0, 5.0)
DEFAULT_ARM = "1"
DEFAULT_ITEM = "score"


@dataclass(frozen=True)
class Ratings:
    """Validated ratings as (item, arm, reader, case) arrays, NaN if unread. `repeats` contains the first repeat.

    `reader_attributes` has each reader's value, or "", for the columns of `READER_ATTRIBUTES` that are present.
    The items of `preferences` and `marks` are not among `items`.
    """

    items: tuple[str, ...]
    arms: tuple[str, ...]
    readers: tuple[str, ...]
    cases: tuple[str, ...]
    scores: Array
    repeats: Array | None
    session: Array | None
    position: Array | None
    seconds: Array | None
    # 1 where a read has no score because the item was not asked, or had nothing to measure.
    not_applicable: Array | None
    reader_attributes: dict[str, list[str]]
    case_attributes: CaseAttributes
    simulated: bool
    preferences: dict[str, Preferences]
    marks: dict[str, Marks]

    @property
    def answer_mask(self) -> Mask:
        """Which reads have an answer, with shape (item, arm, reader, case). The items of `marks` follow `items`."""
        return np.concatenate([~np.isnan(self.scores), *(marks.read_mask[None] for marks in self.marks.values())])

    def compute_fingerprint(self) -> str:
        """Return the SHA-256 of all analysis inputs, independent of file format and row order."""
        truth = [self.case_attributes.truth[item] for item in sorted(self.case_attributes.truth)]
        groups = {name: levels.tolist() for name, levels in self.case_attributes.groups.items()}
        labels = [self.items, self.arms, self.readers, self.cases, sorted(self.case_attributes.truth), groups]
        labels.append({item: answers.arms for item, answers in self.preferences.items()})
        labels += [self.reader_attributes] if self.reader_attributes else []
        labels += [list(self.marks)] if self.marks else []
        preferences = [answers.scores for answers in self.preferences.values()]
        digest = hashlib.sha256(json.dumps(labels, sort_keys=True).encode())
        for values in (
            self.scores,
            self.repeats,
            self.session,
            self.position,
            self.case_attributes.age,
            *truth,
            *preferences,
            *(values for marks in self.marks.values() for values in astuple(marks)),
            *([] if self.seconds is None else [self.seconds]),
            *([] if self.not_applicable is None else [self.not_applicable]),
            *([] if self.case_attributes.patients is None else [self.case_attributes.patients]),
        ):
            digest.update(
                b"|" if values is None else np.where(np.isnan(values), np.inf, values).astype("<f8").tobytes()
            )
        return digest.hexdigest()


def _build_table(ratings: pd.DataFrame | None, mark_rows: MarkRows | None) -> ValidatedTable:
    """Return `ratings` followed by an unscored row for each of `mark_rows`, so that both get the same labels."""
    table = None if ratings is None else ValidatedTable(ratings, "The ratings table")
    if table:
        table.require_columns("reader", "case", "score")
    if mark_rows is None:
        if table is None:
            raise InputError("There are neither ratings nor marks to analyse.")
        return table
    frame = mark_rows.build_unscored_frame(DEFAULT_ARM)
    if table:
        defaults = {
            name: value for name, value in {"item": DEFAULT_ITEM, "arm": DEFAULT_ARM}.items() if name not in table
        }
        frame.index = [f"{number} of “{mark_rows.table.name}”" for number in frame.index]
        frame = pd.concat([table.frame.assign(**defaults), frame])
    frame.attrs = {}
    return ValidatedTable(frame, (table or mark_rows.table).name)


def _build_marks_by_item(
    mark_rows: MarkRows, lesions: pd.DataFrame, axes: dict[str, Labels], cases: pd.DataFrame | None
) -> dict[str, Marks]:
    """`axes` has the labels of a table that ends with `mark_rows`."""
    item_codes, *codes = (axis.codes[-len(mark_rows.ratings) :] for axis in axes.values())
    shape = tuple(len(axis.names) for axis in axes.values())[1:]
    read_indices = np.ravel_multi_index(codes, shape)
    rows_by_item = {axes["items"].names[code]: np.flatnonzero(item_codes == code) for code in np.unique(item_codes)}
    known_cases = [] if cases is None else list(map(normalize_cell, cases.get("case", ())))
    lesion_rows = parse_lesions(lesions, list(rows_by_item), axes["cases"].names, known_cases)
    return {
        item: build_marks(mark_rows, rows, read_indices[rows], shape, lesion_rows[lesion_rows["item"] == index])
        for index, (item, rows) in enumerate(rows_by_item.items())
    }


def validate_ratings(
    ratings: pd.DataFrame | None,
    plan: Plan,
    cases: pd.DataFrame | None = None,
    marks: pd.DataFrame | None = None,
    lesions: pd.DataFrame | None = None,
) -> Ratings:
    if (marks is None) != (lesions is None):
        raise InputError("Marks and their lesion list must be given together.")
    mark_rows = None if marks is None else validate_mark_rows(marks)
    table = _build_table(ratings, mark_rows)
    scores = table.parse_numbers("score")
    is_mark = np.arange(len(scores)) >= (0 if ratings is None else len(ratings))
    if np.isnan(scores).all() and not mark_rows:
        raise InputError(f"{table.name} holds no scores.")
    repeat = np.nan_to_num(table.parse_numbers("repeat")) if "repeat" in table else np.zeros(len(scores))
    axes = {
        "items": _parse_canonical_labels(table, "item", DEFAULT_ITEM, PAPER_QUALITY + PAPER_LESIONS),
        "arms": _parse_canonical_labels(table, "arm", DEFAULT_ARM, PAPER_ARMS),
        "readers": table.parse_labels("reader"),
        "cases": table.parse_labels("case"),
    }
    for axis, max_size in MAX_AXIS_SIZES.items():
        if len(axes[axis].names) > max_size:
            raise InputError(f"{table.name} has {len(axes[axis].names):,} {axis}; the limit is {max_size}.")
    for axis, column in {"readers": "reader", "cases": "case"}.items():
        other_axes = [labels for name, labels in axes.items() if name != axis]
        context = np.ravel_multi_index(
            [other_axis.codes for other_axis in other_axes], [len(other_axis.names) for other_axis in other_axes]
        )
        is_first_read = is_mark | (~np.isnan(scores) & (repeat == 0))
        axes[axis] = merge_id_variants(table, column, axes[axis], context, is_first_read)
        if f"{column}_uid" in table:
            table.parse_attribute(f"{column}_uid", column, axes[axis])
    items, arms, readers, case_labels = axes.values()
    shape = tuple(len(axis.names) for axis in axes.values())
    if math.prod(shape) > MAX_CELLS:
        raise InputError(f"{table.name}: items × arms × readers × cases comes to more than {MAX_CELLS:,}.")
    planned_names = [
        *(plan.quality_items or ()),
        *(plan.lesion_items or ()),
        *(plan.measurement_items or ()),
        *(plan.rank_items or ()),
        *(plan.mark_items or ()),
        plan.baseline,
        plan.candidate,
        plan.reference,
    ]
    valid_keys = {*PAPER_ARMS, *PAPER_QUALITY, *PAPER_LESIONS, *map(compute_column_key, filter(None, planned_names))}
    for column, labels in {"item": items, "arm": arms, "reader": readers}.items():
        table.check_label_typos(column, labels, valid_keys)

    flat_indices = np.ravel_multi_index(tuple(axis.codes for axis in axes.values()), shape)
    if (is_invalid := (repeat < 0) | (repeat % 1 != 0) | (repeat > 1000)).any():
        raise table.build_error(is_invalid.argmax(), "repeat must be 0 for a first read, and 1, 2, … for its repeats.")
    first_reads = flat_indices[(repeat == 0) & ~np.isnan(scores)]
    # Repeat 1 may lack its first read. A higher repeat without one, or no repeat 0 at all, implies 1-based numbering.
    needs_first_read = ~np.isnan(scores) & (repeat >= (2 if len(first_reads) else 1))
    if needs_first_read.any() and (is_invalid := needs_first_read & ~np.isin(flat_indices, first_reads)).any():
        raise table.build_error(
            is_invalid.argmax(), "this repeat has no first read. Number a first read 0, and its repeat 1."
        )
    _check_unique(table, flat_indices + repeat.astype(int) * math.prod(shape), ~np.isnan(scores), axes)

    arms_by_item = find_compared_arms(table, items, arms, ~np.isnan(scores))
    marks_by_item = _build_marks_by_item(mark_rows, lesions, axes, cases) if mark_rows and lesions is not None else {}
    mark_keys = set(map(compute_column_key, [*marks_by_item, *(plan.mark_items or ())]))
    is_mark_item = np.array([compute_column_key(item) in mark_keys for item in items.names])
    if (is_invalid := is_mark_item[items.codes] & ~np.isnan(scores)).any():
        raise table.build_error(is_invalid.argmax(), "this item has a score, but is an item of marks. Rename one.")
    single_items = tuple(item for item in compress(items.names, ~is_mark_item) if item not in arms_by_item)

    def build_dense_array(values: Array, repeat_number: int = 0, selected_items: Sequence[str] = single_items) -> Array:
        dense_array, rows = np.full(shape, np.nan), (repeat == repeat_number) & ~np.isnan(scores)
        dense_array.ravel()[flat_indices[rows]] = values[rows]
        is_whole = len(selected_items) == len(items.names)
        return dense_array if is_whole else dense_array[[items.names.index(item) for item in selected_items]]

    attributes = (
        CaseAttributes()
        if cases is None
        else parse_case_attributes(cases, case_labels.names, single_items, plan.subgroups or ())
    )
    if PATIENT in table and attributes.patients is None:
        attributes = replace(attributes, patients=index_patients(table.parse_attribute(PATIENT, "case", case_labels)))
    if "truth" in table:
        attributes = replace(attributes, truth=_merge_row_truth(table, items, case_labels, attributes))
        if plan.lesion_items is None:
            _check_distinct_truth(table, resolve_item_roles(plan, single_items, attributes.truth)[1], attributes.truth)
    has_paper_arms = set(PAPER_ARMS[:2]) <= set(arms.names)
    scales = dict.fromkeys(PAPER_QUALITY + PAPER_LESIONS if has_paper_arms else (), LIKERT)
    for names, scale in zip(
        resolve_item_roles(plan, single_items, attributes.truth), (plan.quality_scale, plan.lesion_scale), strict=True
    ):
        scales |= dict.fromkeys(names, scale) if scale else {}
    scales |= {resolve_name(item, single_items, "item"): scale for item, scale in (plan.item_scales or {}).items()}
    _check_range(table, scores, items, {item: scales[item] for item in single_items if item in scales})
    not_applicable = None
    if "not_applicable" in table:
        not_applicable = np.zeros(shape)
        not_applicable.ravel()[flat_indices[(table.parse_numbers("not_applicable") == 1) & (repeat == 0)]] = 1
        not_applicable = not_applicable[[items.names.index(item) for item in single_items]]
    return Ratings(
        items=single_items,
        arms=arms.names,
        readers=readers.names,
        cases=case_labels.names,
        scores=build_dense_array(scores),
        repeats=build_dense_array(scores, 1) if (repeat == 1).any() else None,
        session=build_dense_array(table.parse_numbers("session")) if "session" in table else None,
        position=build_dense_array(table.parse_numbers("position")) if "position" in table else None,
        seconds=build_dense_array(table.parse_numbers("seconds")) if "seconds" in table else None,
        not_applicable=not_applicable,
        reader_attributes={
            column: table.parse_attribute(column, "reader", readers) for column in READER_ATTRIBUTES if column in table
        },
        case_attributes=attributes,
        simulated="simulated" in table and bool((table.parse_truth_column("simulated") == 1).any()),
        preferences={
            item: Preferences(pair, build_dense_array(scores, selected_items=[item])[0])
            for item, pair in arms_by_item.items()
        },
        marks=marks_by_item,
    )


def _parse_canonical_labels(
    table: ValidatedTable, column: str, default: str, canonical_names: tuple[str, ...]
) -> Labels:
    """Return the labels of `column`, using the spelling and order of `canonical_names` for those that match."""
    labels = table.parse_labels(column, key=compute_column_key, default=default)
    names = [compute_column_key(name) if compute_column_key(name) in canonical_names else name for name in labels.names]
    for index, name in enumerate(names):
        if compute_column_key(name) in ((ALL_LESIONS, ALL_READS) if column == "item" else ("all",)):
            raise table.build_error(
                (labels.codes == index).argmax(), f"“{name}” names a total in the results: rename it."
            )
    order = sorted(
        range(len(names)),
        key=lambda i: canonical_names.index(names[i]) if names[i] in canonical_names else len(canonical_names),
    )
    return Labels(tuple(names[index] for index in order), np.argsort(order)[labels.codes])


def resolve_item_roles(
    plan: Plan, items: Sequence[str], items_with_truth: Collection[str]
) -> tuple[tuple[str, ...], ...]:
    """Return (quality items, lesion items) from `plan`, defaulting to the paper's items and `items_with_truth`."""
    quality_items, lesion_items = (
        resolve_names(names or (), items, "item") for names in (plan.quality_items, plan.lesion_items)
    )
    if conflicts := set(quality_items) & set(lesion_items):
        raise InputError(f"{min(conflicts)} cannot be both a quality item and a lesion item.")
    other_items = resolve_names([*(plan.measurement_items or ()), *(plan.rank_items or ())], items, "item")
    unassigned_items = [item for item in items if item not in quality_items + lesion_items + other_items]
    if plan.lesion_items is None:
        lesion_items = tuple(
            item for item in unassigned_items if item in {*PAPER_LESIONS, *items_with_truth} - {*PAPER_QUALITY}
        )
    if plan.quality_items is None:
        reversed_items = resolve_names(plan.lower_is_better or (), items, "item")
        quality_items = tuple(
            item
            for item in unassigned_items
            if item in PAPER_QUALITY or (item in reversed_items and item not in lesion_items)
        )
    return quality_items, lesion_items


def _check_distinct_truth(table: ValidatedTable, lesions: Sequence[str], truth: dict[str, Array]) -> None:
    """Raise InputError if several `lesions` all have identical truth.

    A per-case truth column would classify every item as a lesion item, and pool quality scores into the primary AUC.
    """
    items = [item for item in lesions if item in truth]
    if len(items) > 1 and all(
        1 in truth[item] and np.array_equal(truth[item], truth[items[0]], True) for item in items
    ):
        raise InputError(
            f"{table.name} gives the same truth for {', '.join(items)}. Name the lesion items that it is the truth of "
            "(--lesions), or give each item a truth of its own."
        )


def _check_range(table: ValidatedTable, scores: Array, items: Labels, scales: dict[str, tuple[float, float]]) -> None:
    low, high = np.array([scales.get(item, (-math.inf, math.inf)) for item in items.names])[items.codes].T
    if (is_invalid := (scores < low) | (scores > high)).any():
        row = is_invalid.argmax()
        raise table.build_error(
            row,
            f"the score {scores[row]:g} is outside the scale, {low[row]:g} to {high[row]:g}. "
            "Leave a missing score empty, or state the scale.",
        )


def _check_unique(table: ValidatedTable, keys: np.ndarray, is_scored: np.ndarray, axes: dict[str, Labels]) -> None:
    rows = np.flatnonzero(is_scored)
    if (is_duplicate := pd.Series(keys[rows]).duplicated().to_numpy()).any():
        row = rows[is_duplicate.argmax()]
        item, arm, reader, case = (axis.names[axis.codes[row]] for axis in axes.values())
        first_row = table.frame.index[rows[(keys[rows] == keys[row]).argmax()]]
        advice = "Remove one, or mark a second reading in a column named “repeat”."
        arm_clause = f" in arm {arm}" if "arm" in table else ""
        error = table.build_error(
            row, f"reader {reader} has already scored {item} for case {case}{arm_clause}, in row {first_row}. {advice}"
        )
        missing_columns = [column for column in ("arm", "item") if len(axes[f"{column}s"].names) == 1]
        if missing_columns and 4 * is_duplicate.sum() > len(rows):
            cause = (
                f"{error} If they are not the same read, a column must tell their {' or '.join(missing_columns)} apart."
            )
            raise ColumnError(cause, table.headings, missing_columns[0])
        raise error


def _merge_row_truth(
    table: ValidatedTable, items: Labels, cases: Labels, attributes: CaseAttributes
) -> dict[str, Array]:
    row_truth = table.parse_truth_column("truth")
    truth = np.array([attributes.truth.get(item, np.full(len(cases.names), np.nan)) for item in items.names])
    # Assign in reverse order, so that a case's first row takes precedence and the error names the conflicting row.
    rows = np.flatnonzero(~np.isnan(row_truth) & np.isnan(truth[items.codes, cases.codes]))[::-1]
    truth[items.codes[rows], cases.codes[rows]] = row_truth[rows]
    if (is_invalid := np.abs(truth[items.codes, cases.codes] - row_truth) > 0).any():
        case = cases.names[cases.codes[is_invalid.argmax()]]
        raise table.build_error(
            is_invalid.argmax(), f"the truth of case {case} differs from what is stated for it elsewhere."
        )
    return {item: values for item, values in zip(items.names, truth, strict=True) if not np.isnan(values).all()}
