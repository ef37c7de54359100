"""Assigns a use to each column of a case table, and parses its cells. Independent of Django.

Manifests, uploads and `analyze --cases` all use `parse_columns`.
"""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from readerstudy.cases.case_tables import headings
from readerstudy.cases.case_tables.cells import parse_age, parse_sex, parse_truth
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import compute_column_key
from readerstudy.common.tables import MISSING_VALUES, Table

CASE, AGE, SEX, SUBGROUP, IGNORE = "case", "age", "sex", "subgroup", "ignore"
PATIENT = "patient"
HISTORY = "clinical history"
MAX_HISTORY_LENGTH = 2000
TRUTH_PREFIX = "truth:"
# The use of a column that may be a truth column, until the user chooses.
UNDECIDED = ""
BLANK_TRUTH_CHOICES = ("absent", "unknown")


@dataclass(frozen=True)
class ColumnChoices:
    """The user's column choices. `uses` is keyed by heading.

    blank_truth: the interpretation of empty truth cells, from `BLANK_TRUTH_CHOICES`.
    """

    uses: dict[str, str] = field(default_factory=dict)
    blank_truth: str = ""


@dataclass
class Column:
    """A parsed column. `values` maps row ids to parsed cells (None if unknown), and is empty if `error` is set."""

    key: str
    heading: str
    cells: list[str]
    use: str
    values: dict[Any, Any] = field(default_factory=dict)
    error: str = ""

    @property
    def item_key(self) -> str:
        """The item key of a truth column, or an empty string."""
        return self.use.removeprefix(TRUTH_PREFIX) if self.use.startswith(TRUTH_PREFIX) else ""

    @property
    def name(self) -> str:
        """The attribute that the column sets: `age`, `sex`, `truth:KEY`, or the name of a subgroup column."""
        return self.key if self.use == SUBGROUP else self.use

    @property
    def is_used(self) -> bool:
        return self.use not in (CASE, IGNORE, UNDECIDED)

    @property
    def is_blank(self) -> bool:
        return all(cell.casefold() in MISSING_VALUES for cell in self.cells)


def parse_columns(
    table: Table,
    row_ids: Sequence[Hashable | None],
    item_labels: Mapping[str, str],
    choices: ColumnChoices,
    *,
    subgroup_names: Collection[str] = (),
    default_use: str = IGNORE,
) -> list[Column]:
    """Parse every column of `table`. Errors are stored in `Column.error`, so that a preview can show all of them.

    row_ids: each row's case, or None to skip the row. Rows of one case are merged and must agree.
    item_labels: the labels of the items that can have a truth value, by item key.
    subgroup_names: keys of the columns that are known to be subgroups.
    default_use: the use of a column whose heading is not recognised.
    """
    columns = [Column(key, table.headings[key], cells, IGNORE) for key, cells in table.columns.items()]
    chosen_uses = _validate_uses(table, choices.uses, item_labels)
    _assign_uses(columns, chosen_uses, item_labels, subgroup_names, default_use)
    _check_uses(table, columns, item_labels)
    for column in columns:
        if column.is_used and not column.error:
            try:
                column.values = _parse_values(table, column, row_ids, choices.blank_truth)
            except InputError as error:
                column.error = str(error)
    return columns


def list_uses(item_labels: Mapping[str, str]) -> dict[str, str]:
    """Return the display label of every use except `CASE`, for the column chooser."""
    truth_uses = {TRUTH_PREFIX + key: f"Truth: {label}" for key, label in item_labels.items()}
    return {
        IGNORE: "Not stored",
        **truth_uses,
        AGE: "Age",
        SEX: "Sex",
        PATIENT: "Patient (links cases)",
        SUBGROUP: "Subgroup",
        HISTORY: "Clinical history, shown to readers",
    }


def format_headings(table: Table) -> str:
    return ", ".join(f"“{heading[:60]}”" for heading in table.headings.values())


def _validate_uses(table: Table, uses: Mapping[str, str], item_labels: Mapping[str, str]) -> dict[str, str]:
    """Return `uses` keyed by column key. Raise InputError for an unknown heading or use."""
    keys = {compute_column_key(heading): key for key, heading in table.headings.items()}
    allowed_uses = [CASE, *list_uses(item_labels)]
    for heading, use in uses.items():
        if compute_column_key(heading) not in keys:
            raise InputError(f"{table.name} has no column “{heading}”. Its headings are: {format_headings(table)}.")
        if use not in allowed_uses:
            raise InputError(f"The use of column “{heading}” is “{use}”; expected one of: {', '.join(allowed_uses)}.")
    return {keys[compute_column_key(heading)]: use for heading, use in uses.items()}


def _assign_uses(
    columns: list[Column],
    chosen_uses: Mapping[str, str],
    item_labels: Mapping[str, str],
    subgroup_names: Collection[str],
    default_use: str,
) -> None:
    exact_uses = {compute_column_key(HISTORY): HISTORY, AGE: AGE, SEX: SEX} | {
        compute_column_key(key): TRUTH_PREFIX + key for key in item_labels
    }
    for column in columns:
        if column.key in chosen_uses:
            column.use = chosen_uses[column.key]
        elif column.is_blank:
            column.use = IGNORE  # A blank column, as in a partly filled template, must not erase stored values.
        elif column.key in subgroup_names and column.key not in exact_uses:
            column.use = SUBGROUP
        else:
            column.use = exact_uses.get(column.key) or _suggest_use(column, item_labels, default_use)

    # Precedence for each use: an explicitly chosen column, then a column named exactly "age" or "sex".
    exact_keys = {column.key for column in columns if column.key == column.use}
    for column in columns:
        is_overridden = column.use in chosen_uses.values() or column.use in exact_keys - {column.key}
        if is_overridden and column.use != SUBGROUP and column.key not in chosen_uses:
            column.use = IGNORE

    items_with_truth = {column.item_key for column in columns}
    for column in columns:
        mentioned_items = headings.find_mentioned_items(column.heading, item_labels)
        if column.use == UNDECIDED and mentioned_items and items_with_truth.issuperset(mentioned_items):
            column.use = default_use


def _suggest_use(column: Column, item_labels: Mapping[str, str], default_use: str) -> str:
    heading = column.heading
    if item_keys := headings.find_named_items(heading, item_labels):
        return TRUTH_PREFIX + item_keys[0] if len(item_keys) == 1 else UNDECIDED
    if headings.is_unnamed_truth_heading(heading) and item_labels:
        return TRUTH_PREFIX + next(iter(item_labels)) if len(item_labels) == 1 else UNDECIDED
    if headings.is_age_heading(heading):
        return AGE
    if headings.is_sex_heading(heading):
        return SEX
    if headings.is_patient_heading(heading) and default_use == IGNORE:
        return PATIENT
    if headings.find_mentioned_items(heading, item_labels) and is_binary(column.cells):
        return UNDECIDED
    return IGNORE if headings.is_free_text_heading(heading) else default_use


def is_binary(cells: Collection[str]) -> bool:
    """Return whether all `cells` are valid truth values and at least one is known."""
    try:
        return bool({parse_truth(cell) for cell in set(cells)} - {None})
    except ValueError:
        return False


def _check_uses(table: Table, columns: list[Column], item_labels: Mapping[str, str]) -> None:
    first_columns: dict[str, Column] = {}
    for column in columns:
        if column.use == UNDECIDED:
            item_keys = headings.find_mentioned_items(column.heading, item_labels) or list(item_labels)
            column.error = (
                f"{table.name}: the column “{column.heading}” may be the truth of {' or '.join(item_keys)}. Choose its "
                f'use on the page, or on the command line with --column {item_keys[0]}="{column.heading}" '
                f'(--column "{column.heading}=" ignores it).'
            )
        elif column.is_used and (first_column := first_columns.setdefault(column.name, column)) is not column:
            use_description = f"truth columns for {column.item_key}" if column.item_key else f"{column.use} columns"
            column.error = (
                f"{table.name} has two {use_description}: “{first_column.heading}” and “{column.heading}”. "
                "Choose one on the page, or on the command line with "
                f'--column {column.item_key or column.use}="{first_column.heading}".'
            )


def _parse_history(cell: str) -> str | None:
    if len(cell) > MAX_HISTORY_LENGTH:
        raise ValueError(f"has {len(cell):,} characters; the limit is {MAX_HISTORY_LENGTH:,}")
    return None if cell.casefold() in MISSING_VALUES else "\n".join(cell.replace("\0", "").splitlines())


def _get_parser(column: Column) -> Callable[[str], Any]:
    if column.item_key:
        return parse_truth
    if column.use == HISTORY:
        return _parse_history
    if column.use == AGE:
        return partial(parse_age, default_unit=headings.get_age_unit(column.heading))
    spellings: dict[str, str | None] = dict.fromkeys(MISSING_VALUES)

    def parse_level(text: str) -> str | None:
        """Return the first-seen spelling of `text`, ignoring differences in letter case and whitespace."""
        text = re.sub(r"[\s\x00-\x1f]+", " ", text).strip()
        return spellings.setdefault(text.casefold(), parse_sex(text) if column.use == SEX else text)

    return parse_level


def _parse_values(table: Table, column: Column, row_ids: Sequence[Hashable | None], blank_truth: str) -> dict[Any, Any]:
    parse_cell = _get_parser(column)
    values: dict[Any, Any] = {}
    row_numbers, nonblank_ids = {}, set()
    for row_number, row_id, cell in zip(table.row_numbers, row_ids, column.cells, strict=True):
        if row_id is None:
            continue
        try:
            value = parse_cell(cell)
        except ValueError as error:
            raise table.build_error(row_number, f"{column.heading} “{cell[:60]}” {error}.") from None
        if cell:
            nonblank_ids.add(row_id)
        if values.get(row_id) is None:
            values[row_id], row_numbers[row_id] = value, row_number
        elif value not in (None, values[row_id]):
            cause = f"the case is also in row {row_numbers[row_id]}, with another value under “{column.heading}”."
            raise table.build_error(row_number, cause)

    blank_ids = values.keys() - nonblank_ids if column.item_key else set()
    if blank_truth == "absent":
        return values | dict.fromkeys(blank_ids, 0)
    if blank_ids and not blank_truth and set(values.values()) == {1, None}:
        raise InputError(
            f"{table.name}: the truth column “{column.heading}” has positives and empty cells, but no negatives. "
            "Write 0 for absent, or say what an empty cell means: on the page, or on the command line with "
            "--blank-truth absent or --blank-truth unknown."
        )
    return values
