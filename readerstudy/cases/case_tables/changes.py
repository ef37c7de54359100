"""Computes the values that saving columns would add, replace and remove, for upload and import previews."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from readerstudy.cases.case_tables import headings, store, truth_changes
from readerstudy.cases.case_tables.columns import AGE, CASE, HISTORY, PATIENT, SEX, SUBGROUP, TRUTH_PREFIX, Column
from readerstudy.cases.identity import compute_declared_patient_hash
from readerstudy.common.text import format_count
from readerstudy.core import audit, patient_groups
from readerstudy.models import Study, User

MAX_LEVELS = 10
MAX_LISTED_NAMES = 8
EXAMPLE_COUNT = 3


@dataclass
class ColumnChange:
    """The changes to one column. `values` contains the changed values by target; the counts apply after saving."""

    column: Column
    values: dict[str, Any] = field(default_factory=dict)
    added_count: int = 0
    replaced_cases: list[str] = field(default_factory=list)
    removed_cases: list[str] = field(default_factory=list)
    positive_count: int | None = None
    negative_count: int | None = None
    unknown_count: int | None = None
    patient_count: int = 0

    @property
    def examples(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.column.cells)))[:EXAMPLE_COUNT]

    @property
    def description(self) -> str:
        """A summary such as “3 positive, 2 negative, 1 unknown. Adds 2. Replaces 1 (C003).”"""
        if self.unknown_count is None:
            return "Empty." if self.column.is_blank else ""
        sentences = []
        if self.column.item_key:
            sentences.append(format_truth_counts(self.positive_count, self.negative_count, self.unknown_count) + ".")
        elif self.unknown_count:
            sentences.append(f"Unknown for {self.unknown_count:,}.")
        if self.patient_count:
            sentences.append(f"{format_count(self.patient_count, 'different patient')}, stored as keyed hashes.")
        if self.added_count:
            sentences.append(f"Adds {self.added_count:,}.")
        for verb, names in (("Replaces", self.replaced_cases), ("Removes", self.removed_cases)):
            if names:
                sentences.append(f"{verb} {len(names):,} ({format_names(names)}).")
        return " ".join(sentences if self.values else [*sentences, "No change."])


def format_truth_counts(positive_count: int | None, negative_count: int | None, unknown_count: int | None) -> str:
    return f"{positive_count:,} positive, {negative_count:,} negative, {unknown_count:,} unknown"


def format_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def list_stored_subgroups(study: Study) -> list[str]:
    """Return the stored subgroup columns that a new table updates by default, omitting truth-like and free text."""
    item_labels = store.get_lesion_labels(study)
    return [
        name
        for name in store.get_columns(study)
        if name not in (HISTORY, AGE, SEX, PATIENT) and not name.startswith(TRUTH_PREFIX)
        if not headings.is_free_text_heading(name) and not headings.find_named_items(name, item_labels)
    ]


def list_opened_cases(study: Study) -> set[str]:
    return set(study.cases.filter(reads__last_seen_at__isnull=False).values_list("label", flat=True))


def compute_changes(
    study: Study, columns: Sequence[Column], counted_targets: Collection[str], *, allow_removal: bool
) -> list[ColumnChange]:
    """Compare `columns` with the stored values, and return the change for each.

    counted_targets: the cases to be analysed.
    allow_removal: if true, an unknown value deletes a stored one.
    """
    stored_by_column, imported_by_column = store.load_values(study), store.load_imported_values(study)
    labels = set(study.cases.values_list("label", flat=True))
    reserved_names = {CASE, AGE, SEX, PATIENT, "truth", *study.items.values_list("key", flat=True)}
    changes = [ColumnChange(column) for column in columns]
    for change in changes:
        column = change.column
        if column.use == SUBGROUP and (column.key in reserved_names or column.key.startswith(TRUTH_PREFIX)):
            column.error = f"“{column.heading}” is a reserved name. Rename this subgroup column."
        if not column.is_used or column.error:
            continue
        stored_values, imported_values = stored_by_column.get(column.name, {}), imported_by_column.get(column.name, {})
        current_values = imported_values | stored_values
        column_values = _hash_patient_identifiers(study, column) if column.use == PATIENT else column.values
        for target, value in column_values.items():
            is_removal = value is None and allow_removal and target in stored_values
            if is_removal or value not in (None, current_values.get(target)):
                change.values[target] = value
                if target not in current_values:
                    change.added_count += 1
                else:
                    names = change.removed_cases if is_removal else change.replaced_cases
                    names.append(target if target in labels else "a case to be imported")
        if column.use == HISTORY and (opened_labels := sorted(list_opened_cases(study) & change.values.keys())):
            column.error = (
                f"Readers have opened {format_names(opened_labels)}. A case's clinical history cannot change after "
                "that, because it must be the same in every arm."
            )
            continue
        new_values = {target: value for target, value in (stored_values | change.values).items() if value is not None}
        if column.use in (SUBGROUP, SEX) and (level_count := len(set(new_values.values()))) > MAX_LEVELS:
            column.error = f"“{column.heading}” has {level_count:,} different values; the limit is {MAX_LEVELS}."
            continue
        counted_values = [new_values.get(target, imported_values.get(target)) for target in counted_targets]
        change.unknown_count = counted_values.count(None)
        if column.item_key:
            change.positive_count, change.negative_count = counted_values.count(1), counted_values.count(0)
        if column.use == PATIENT:
            change.patient_count = len(set(counted_values) - {None})
    return changes


def _hash_patient_identifiers(study: Study, column: Column) -> dict[str, str | None]:
    """Return the hashed values of a patient column. A column that only repeats the study's export changes nothing."""
    if column.values.items() <= patient_groups.build_patient_labels(study).items():
        return {}
    return {
        target: (identifier and compute_declared_patient_hash(identifier)) or None
        for target, identifier in column.values.items()
    }


def save_changes(
    study: Study, user: User | None, changes: Sequence[ColumnChange], *, source: str, reason: str = ""
) -> None:
    """Save and audit `changes`. `source` is “upload” or “manifest”. Call with the study locked."""
    changes = [change for change in changes if change.values]
    with store.record_change(study, user, audit.Action.CASE_TABLE_UPLOADED) as detail:
        new_values = {change.column.name: change.values for change in changes}
        detail.update(truth_changes.build_event_detail(study, new_values, reason))
        store.save_values(study, new_values)
        counts = {
            change.column.item_key or change.column.name: {
                "added": change.added_count,
                "replaced": len(change.replaced_cases),
                "removed": len(change.removed_cases),
            }
            for change in changes
        }
        detail.update(columns=sorted(counts), counts=counts, source=source)
