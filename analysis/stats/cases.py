"""Case attributes other than scores: age, sex, subgroups and external truth."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from analysis.stats.clusters import Indices
from analysis.stats.estimate import Array
from analysis.stats.identifiers import match_id_variants, normalize_id
from analysis.stats.plan import PAPER_LESIONS
from analysis.stats.validation import ValidatedTable, normalize_cell
from readerstudy.cases.case_tables.columns import (
    AGE,
    CASE,
    PATIENT,
    SEX,
    SUBGROUP,
    TRUTH_PREFIX,
    Column,
    ColumnChoices,
    parse_columns,
)
from readerstudy.cases.case_tables.headings import get_age_unit
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import CASE_ALIASES, compute_column_key
from readerstudy.common.tables import Source, Table, read_table
from readerstudy.design.protocol_templates import LESION_ITEMS

PATIENT_COLUMNS = (PATIENT, "patient_id", "patient_number", "patient_no", "subject", "subject_id")
TRUTH_COLUMNS = ("{}", "truth_{}", "{}_truth")
PAPER_LESION_LABELS = {item["key"]: str(item["label"]) for item in LESION_ITEMS if item["key"] in PAPER_LESIONS}


@dataclass(frozen=True)
class CaseAttributes:
    """Arrays are indexed by case. NaN and "" mark missing values. `groups` includes sex.

    `patients` has each case's patient index, and is None if no two cases share a patient.
    """

    age: Array | None = None
    truth: dict[str, Array] = field(default_factory=dict)
    groups: dict[str, np.ndarray] = field(default_factory=dict)
    columns: Sequence[Column] = ()
    patients: Indices | None = None


def index_patients(labels: Sequence[str]) -> Indices | None:
    """Return each case's patient index from its label, or None if none is shared. An empty label is unique."""
    patients, names = pd.factorize(pd.Series([label.casefold() or index for index, label in enumerate(labels)]))
    return patients if len(names) < len(labels) else None


def read_cases(
    source: Source, *, column_map: dict[str, str] | None = None, blank_truth: str = "", name: str | None = None
) -> pd.DataFrame:
    """Read a case table: one row per `case`, with optional `patient`, `age`, `sex`, subgroup and truth columns.

    column_map: the heading of each role, as in {"case": "Patient ID", "sdh": "Bleed"}.
    blank_truth: "absent" or "unknown", the meaning of an empty truth cell. Required for columns of ones and blanks.
    """
    table = read_table(source, required=[CASE], aliases=CASE_ALIASES, column_map=column_map, name=name)
    frame = pd.DataFrame(table.columns, index=table.row_numbers)
    frame.attrs.update(
        name=table.name, headings=dict(table.headings), chosen_roles=list(column_map or ()), blank_truth=blank_truth
    )
    # If the heading names another unit, do not parse the cells: `parse_case_attributes` converts that unit.
    if AGE in frame and get_age_unit(table.headings[AGE]) == "years":
        ages = Table(table.name, {AGE: table.columns[AGE]}, {AGE: table.headings[AGE]}, table.row_numbers, "")
        (column,) = _check_columns(parse_columns(ages, table.row_numbers, {}, ColumnChoices()))
        frame[AGE] = np.array([column.values.get(number) for number in table.row_numbers], dtype=float)
    return frame


def read_exported_cases(source: Source) -> pd.DataFrame:
    """Read a case table exported by the app. Roles were assigned at upload, so only exact column names match."""
    frame = read_cases(source, blank_truth="unknown", name="cases.csv")
    frame.attrs["chosen_roles"] = list(frame.columns)
    return frame


def parse_case_attributes(
    cases: pd.DataFrame, labels: Sequence[str], items: Sequence[str], subgroups: Collection[str] = ()
) -> CaseAttributes:
    """Return the attributes of the cases in `labels`. Raise InputError if one has no row in `cases`.

    `subgroups` are the subgroup columns named in the plan.
    """
    frame = ValidatedTable(cases, "The case table")
    frame.require_columns(CASE)
    case_labels = frame.parse_labels(CASE)
    case_ids = [label.casefold() for label in labels]
    row_ids = match_id_variants([case_labels.names[code].casefold() for code in case_labels.codes], case_ids)
    listed_ids = set(row_ids)
    if missing_labels := [label for label in labels if label.casefold() not in listed_ids]:
        suffix = f", nor for {len(missing_labels) - 1} more" if len(missing_labels) > 1 else ""
        variants = [name for name in case_labels.names if normalize_id(name) == normalize_id(missing_labels[0])]
        advice = f" The match with {' or '.join(variants)} is ambiguous: write each id as in the ratings."
        raise InputError(f"{frame.name} has no row for case {missing_labels[0]}{suffix}.{advice if variants else ''}")

    cells = {key: list(map(normalize_cell, frame.frame[key].tolist())) for key in frame.frame.columns}
    file_headings = cases.attrs.get("headings", {})
    table = Table(frame.name, cells, {key: file_headings.get(key, key) for key in cells}, list(cases.index), "")
    # A chosen role is `case`, `age`, `sex` or an item's name. Any other role names a subgroup.
    role_uses = {compute_column_key(item): TRUTH_PREFIX + item for item in items} | {
        use: use for use in (CASE, AGE, SEX)
    }
    chosen_roles = {CASE, *cases.attrs.get("chosen_roles", ())} & cells.keys()
    if "truth" in chosen_roles:
        if len(items) != 1:
            raise InputError(f"{frame.name}: there are several items, so give --column ITEM=HEADING for each truth.")
        role_uses["truth"] = TRUTH_PREFIX + items[0]
    subgroup_names = [compute_column_key(name) for name in subgroups]
    patient_key = next((key for key in PATIENT_COLUMNS if key in cells.keys() - {*subgroup_names, *role_uses}), None)
    chosen_roles |= {patient_key} if patient_key else set()
    choices = ColumnChoices(
        {table.headings[role]: role_uses.get(role, SUBGROUP) for role in chosen_roles},
        cases.attrs.get("blank_truth", ""),
    )
    item_labels = {item: PAPER_LESION_LABELS.get(item, item) for item in items}
    columns = parse_columns(table, row_ids, item_labels, choices, subgroup_names=subgroup_names, default_use=SUBGROUP)

    age, truth, groups, patients = None, {}, {}, None
    for column in _check_columns(columns):
        values = [column.values.get(case_id) for case_id in case_ids]
        if column.key == patient_key:
            patients = index_patients([value or "" for value in values])
        elif column.use in (SUBGROUP, SEX):
            groups[column.name] = np.array([value or "" for value in values], dtype=object)
        elif column.is_blank and role_uses.get(column.key, SEX) == SEX:  # A plan may name a subgroup with no values.
            groups.setdefault(column.key, np.full(len(labels), "", dtype=object))
        elif column.is_used and set(values) != {None}:
            if column.item_key:
                truth[column.item_key] = np.array(values, dtype=float)
            else:
                age = np.array(values, dtype=float)
    return CaseAttributes(age, truth, groups, [column for column in columns if column.key != patient_key], patients)


def _check_columns(columns: list[Column]) -> list[Column]:
    for column in columns:
        if column.error:
            raise InputError(column.error)
    return columns
