"""Export, column usage and column purging of a study's case table."""

import gzip
import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db import transaction

from analysis import plans
from analysis.models import RUNS_STATE_NAME, Run
from analysis.stats import Plan
from readerstudy.cases.case_tables import headings, store, truth_changes
from readerstudy.cases.case_tables.changes import format_truth_counts
from readerstudy.cases.case_tables.columns import AGE, CASE, HISTORY, PATIENT, SEX, TRUTH_PREFIX
from readerstudy.common.errors import InputError
from readerstudy.common.tables import Table, encode_csv, read_table
from readerstudy.core import audit, database, patient_groups, signed_state
from readerstudy.models import Study, User


@dataclass(frozen=True)
class StoredColumn:
    """A column of the case table. `name` is `Column.name`. `pending_count` counts values of cases not yet imported."""

    name: str
    title: str
    in_use: bool
    usage: str
    summary: str = ""
    pending_count: int = 0

    @property
    def is_subgroup(self) -> bool:
        return _is_subgroup(self.name)

    @property
    def item_key(self) -> str:
        """The key of the item whose truth the column has, or ""."""
        return self.name.removeprefix(TRUTH_PREFIX) if self.name.startswith(TRUTH_PREFIX) else ""


def list_planned_subgroups(study: Study) -> tuple[str, ...]:
    return plans.get_current_plan(study).subgroups or ()


def list_subgroup_columns(study: Study) -> list[str]:
    """Return the column names usable as subgroups. Item keys are excluded, because they are parsed as truth."""
    names = {SEX, *list_planned_subgroups(study), *filter(_is_subgroup, store.get_columns(study))}
    return sorted(names - set(study.items.values_list("key", flat=True)))


def build_case_csv(study: Study) -> bytes:
    """Return the case table as CSV. Every lesion has a truth column, even if empty, so the file is also a template."""
    labels = list(study.cases.analysed().values_list("label", flat=True))
    stored_values, imported_values = store.load_values(study), store.load_imported_values(study)
    truth_keys = {TRUTH_PREFIX + key: key for key in store.get_lesion_labels(study)}
    columns: dict[str, list[Any]] = {}
    for name in [AGE, SEX, *truth_keys, *list_subgroup_columns(study)]:
        values = imported_values.get(name, {}) | stored_values.get(name, {})
        cells = [values.get(label) for label in labels]
        if name == AGE:
            cells = [None if age is None else f"{age:.7g}" for age in cells]
        elif name in truth_keys and set(cells) == {1, None}:
            cells = [cell or "unknown" for cell in cells]  # Ones and blanks would be ambiguous when read back.
        columns[truth_keys.get(name, name)] = cells
    patient_labels = patient_groups.build_patient_labels(study)
    if len({patient_labels[label] for label in labels}) < len(labels):
        columns[PATIENT] = [patient_labels[label] for label in labels]
    return encode_csv([CASE, *columns], zip(labels, *columns.values(), strict=True))


def describe_columns(study: Study) -> list[StoredColumn]:
    """Return the stored columns, followed by the subgroup columns that exist only in the plan or in earlier runs."""
    plan, stored_values = plans.get_current_plan(study), store.load_values(study)
    labels, analysed_labels = (
        set(cases.values_list("label", flat=True)) for cases in (study.cases.all(), study.cases.analysed())
    )
    columns = []
    for name, column in store.get_columns(study).items():
        values = [stored_values[name].get(label) for label in analysed_labels]
        if column.item:
            title = f"Truth: {column.item.label}"
            summary = format_truth_counts(values.count(1), values.count(0), values.count(None))
        else:
            title, summary = name, f"{len(values) - values.count(None):,} of {len(values):,} cases"
        usage = _describe_usage(study, plan, name)
        columns.append(StoredColumn(name, title, *usage, summary, len(stored_values[name].keys() - labels)))
    run_names = {name for run, table in _iterate_run_cases(study) for name in _list_subgroups_in_run(table, run)}
    for name in sorted({*run_names, *filter(_is_subgroup, plan.subgroups or ())} - stored_values.keys()):
        usage_text = "Only in earlier runs" if name in run_names else "A subgroup of the plan, with no values yet"
        columns.append(StoredColumn(name, name, False, usage_text))
    return columns


def get_stored_column(study: Study, name: str) -> StoredColumn:
    columns = {column.name: column for column in describe_columns(study)}
    if name not in columns:
        raise InputError(f"There is no stored column “{name}”. The columns are: {', '.join(columns) or 'none'}.")
    return columns[name]


def describe_purge(column: StoredColumn) -> str:
    if column.is_subgroup:
        effect = "It is also erased from every stored run, with the results for its subgroups."
    elif column.name == PATIENT:
        effect = "Cases then share a patient only if their scans say so. Stored runs keep the patients that they used."
    elif column.name == HISTORY:
        effect = "Readers no longer see it."
    elif column.name in (AGE, SEX):
        effect = "The values from the import apply again. Stored runs keep the values that they used."
    else:
        effect = (
            "Any lesions go with it. The item's truth then comes from the reference arm, if there is one. Stored runs "
            "keep their truth."
        )
    return f"This deletes “{column.title}” for every case, and cannot be undone. {effect} Backups are not changed."


@transaction.atomic
def purge_column(study: Study, user: User, name: str, *, reason: str = "") -> None:
    """Permanently delete the column `name`. A subgroup column is also erased from stored runs and their results."""
    study = study.lock_for_update()
    column = get_stored_column(study, name)
    if name == HISTORY and study.state == Study.State.OPEN:
        raise InputError("The clinical history must be the same in every arm, so it stays until reading has ended.")
    detail = truth_changes.build_event_detail(
        study, {name: dict.fromkeys(store.load_values(study).get(name, {}))}, reason
    )
    if stored_column := store.get_columns(study).get(name):
        store.delete_columns(study, user, [stored_column])
    if column.is_subgroup:
        with signed_state.record_change(RUNS_STATE_NAME, audit.Action.RUNS_UPDATED, study=study, user=user):
            for run, table in _iterate_run_cases(study):
                if name in _list_subgroups_in_run(table, run):
                    _erase_from_run(run, table, name)
    audit.record(
        audit.Action.CASE_COLUMN_PURGED, study=study, user=user, column=name.removeprefix(TRUTH_PREFIX), **detail
    )
    transaction.on_commit(database.truncate_write_ahead_log)


def _is_subgroup(name: str) -> bool:
    return name not in (HISTORY, AGE, SEX, PATIENT) and not name.startswith(TRUTH_PREFIX)


def _describe_usage(study: Study, plan: Plan, name: str) -> tuple[bool, str]:
    if name == HISTORY:
        return True, "Shown to readers"
    """Return whether the analysis uses column `name`, and its role or the reason that it is unused."""
    if name in (AGE, SEX):
        return True, "Patient characteristics"
    if name == PATIENT:
        return True, "Cases that share a patient"
    if _is_subgroup(name):
        if name in (plan.subgroups or ()) and name in list_subgroup_columns(study):
            return True, "Subgroup"
        if headings.find_named_items(name, store.get_lesion_labels(study)):
            return False, "Stored as a subgroup. To make it a truth, upload it again"
        return False, "Not selected under Subgroups in the plan"
    if name.removeprefix(TRUTH_PREFIX) not in (plan.lesion_items or ()):
        return False, "Its item is not a lesion item"
    return (True, "Truth") if plan.truth == "table" else (False, "The plan takes all truth from the reference arm")


def _read_compressed_table(content: bytes | memoryview, required_key: str) -> Table:
    return read_table(io.BytesIO(gzip.decompress(content)), required=[required_key], name="The stored run")


def _iterate_run_cases(study: Study) -> Iterator[tuple[Run, Table]]:
    for run in study.runs.defer("ratings", "results"):
        yield run, _read_compressed_table(run.cases, CASE)


def _list_subgroups_in_run(table: Table, run: Run) -> list[str]:
    other_keys = {CASE, AGE, SEX, PATIENT, *run.plan["lesion_items"]}
    return [key for key, cells in table.columns.items() if key not in other_keys and any(cells)]


def _erase_from_run(run: Run, cases: Table, name: str) -> None:
    columns = {key: cells for key, cells in cases.columns.items() if key != name}
    if name in run.plan["subgroups"]:
        columns[name] = [""] * len(cases.row_numbers)  # The run's plan requires the column.
        results = _read_compressed_table(run.results, "subgroup")
        rows = (row.values() for _, row in results.iterate_rows() if not row["subgroup"].startswith(f"{name}="))
        run.results = gzip.compress(encode_csv(list(results.columns), map(list, rows)), mtime=0)
    run.cases = gzip.compress(encode_csv(list(columns), zip(*columns.values(), strict=True)), mtime=0)
    # The old hash would match a later run that has the column again.
    run.inputs_hash = hashlib.sha256(run.inputs_hash.encode() + bytes(run.cases)).hexdigest()
    run.save()
