"""Removes an erased case from a study's stored runs."""

from __future__ import annotations

import csv
import gzip
import io
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from analysis.models import RUNS_STATE_NAME, Run
from readerstudy.common.tables import format_csv_row
from readerstudy.core import audit, database, signed_state
from readerstudy.core.concurrency import lock_study
from readerstudy.models import Case, Study, User

Row = dict[str, str]
RowFilter = Callable[[Iterable[Row]], Iterable[Row]]
ERASED_FIELDS = ("ratings", "cases", "extra_tables", "results", "inputs_hash", "ratings_hash")


def get_erased_labels_by_run(study: Study) -> dict[str, list[str]]:
    """Return the labels of the cases that were erased from each run of `study`, by run id."""
    labels_by_run: dict[str, list[str]] = {}
    for detail in study.events.filter(action=audit.Action.RUN_ERASED).values_list("detail", flat=True):
        labels_by_run.setdefault(detail["run"], []).append(detail["case"])
    return labels_by_run


def describe_erased_run(run: Run) -> str:
    """Return why `run` cannot be reproduced, or "" if no case was erased from it."""
    if labels := get_erased_labels_by_run(run.study).get(str(run.id)):
        return f"This run can no longer be reproduced: the data of {', '.join(labels)} were erased from its inputs."
    return ""


def _read_rows(file: IO[bytes] | gzip.GzipFile) -> csv.DictReader[str]:
    return csv.DictReader(io.TextIOWrapper(file, "utf-8-sig", newline=""))


def _read_compressed_rows(content: bytes | memoryview) -> csv.DictReader[str]:
    return _read_rows(gzip.GzipFile(fileobj=io.BytesIO(content)))


def _filter_lines(reader: csv.DictReader[str], filter_rows: RowFilter) -> Iterator[bytes]:
    yield format_csv_row(reader.fieldnames or ()).encode()
    for row in filter_rows(reader):
        yield format_csv_row(row.values()).encode()


def _filter_compressed_table(content: bytes | memoryview, filter_rows: RowFilter) -> bytes:
    """Return the gzipped CSV `content` after `filter_rows`, streaming the decompressed rows."""
    output = io.BytesIO()
    with gzip.GzipFile(fileobj=output, mode="wb", compresslevel=3, mtime=0) as file:
        file.writelines(_filter_lines(_read_compressed_rows(content), filter_rows))
    return output.getvalue()


def _filter_ratings(rows: Iterable[Row], label: str) -> Iterator[Row]:
    """Yield the rows of other cases. Placeholder rows of unscored arms and items move to the first remaining read."""
    first_read: Row = {}
    for row in rows:
        if row["case"] != label:
            first_read = first_read or {"reader": row["reader"], "case": row["case"]}
            yield row
        elif not row["score"] and first_read:
            yield row | first_read


def _erase_from_run(run: Run, label: str) -> None:
    def filter_case(rows: Iterable[Row]) -> Iterator[Row]:
        return (row for row in rows if row.get("case") != label)

    def list_subgroups() -> set[str]:
        return {f"{name}={cell}" for row in _read_compressed_rows(run.cases) for name, cell in row.items()}

    previous_subgroups = list_subgroups()
    run.cases = _filter_compressed_table(run.cases, filter_case)
    emptied_subgroups = previous_subgroups - list_subgroups()
    run.ratings = _filter_compressed_table(run.ratings, lambda rows: _filter_ratings(rows, label))
    run.extra_tables = {
        name: b"".join(_filter_lines(_read_rows(io.BytesIO(text.encode())), filter_case)).decode()
        for name, text in run.extra_tables.items()
    }
    # The patient's age, sex and truth could be computed from the `patients` table and the remaining cases.
    run.results = _filter_compressed_table(
        run.results,
        lambda rows: (row for row in rows if row["table"] != "patients" and row["subgroup"] not in emptied_subgroups),
    )
    # The hashes could be used to test guesses of the erased values.
    run.inputs_hash, run.ratings_hash = secrets.token_hex(32), ""


def erase_case_from_runs(case: Case, user: User | None) -> None:
    """Erase `case` from each run that has it. Outside a transaction, the lock is held only to save each run."""
    study = case.study
    for run_id in list(study.runs.values_list("id", flat=True)):
        run = study.runs.defer("ratings", "results").get(id=run_id)
        if not any(row["case"] == case.label for row in _read_compressed_rows(run.cases)):
            continue
        unchanged_run = study.runs.filter(id=run_id, inputs_hash=run.inputs_hash)
        _erase_from_run(run, case.label)
        with (
            database.acquire_write_lock(),
            lock_study(study),
            signed_state.record_change(RUNS_STATE_NAME, audit.Action.RUN_ERASED, study=study, user=user) as detail,
        ):
            # A run that changed concurrently is handled by the call inside the erasing transaction.
            unchanged_run.update(**{name: getattr(run, name) for name in ERASED_FIELDS})
            detail.update(run=str(run_id), case=case.label)
