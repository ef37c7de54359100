"""Runs a complete import synchronously, from local files."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from django.db import transaction

from imaging.scan_results import SourceFile
from imaging.sources import iter_source_files, normalize_path
from readerstudy.cases.case_tables.changes import ColumnChange
from readerstudy.cases.case_tables.columns import HISTORY, IGNORE, PATIENT, SUBGROUP, TRUTH_PREFIX, ColumnChoices
from readerstudy.cases.case_tables.store import get_lesion_labels
from readerstudy.cases.erased import ERASED_PATIENT_MESSAGE
from readerstudy.cases.importing import batches, manifest_columns, scanning, storing
from readerstudy.cases.importing.layout import get_arm_aliases
from readerstudy.cases.importing.links import Link
from readerstudy.cases.importing.manifest import ROLES, TABLE_SUFFIXES, ManifestRow, read_manifest
from readerstudy.cases.importing.plan import JOIN, NEW, CasePlan
from readerstudy.cases.importing.staging import Staging
from readerstudy.common.errors import InputError
from readerstudy.core import volume_cleanup
from readerstudy.models import ImportBatch, Study, User


@dataclass(frozen=True)
class ImportResult:
    """The result of a local import. `links` has one entry per added scan; `skipped` has (source, reason) pairs."""

    links: list[Link]
    plans: list[CasePlan]
    skipped: list[tuple[str, str]]
    column_changes: list[ColumnChange]
    truth_notices: list[str]


def import_from_path(
    study: Study,
    source: Path,
    *,
    user: User | None = None,
    manifest: Path | None = None,
    columns: Sequence[tuple[str, str]] = (),
    blank_truth: str = "",
    as_new: Collection[str] = (),
    join: Collection[str] = (),
    dry_run: bool = False,
    save_links: Callable[[list[Link]], object] = lambda links: None,
    report_progress: scanning.ProgressCallback = lambda fraction, message: None,
) -> ImportResult:
    """Scan `source` (a directory, archive or manifest), and import every case that has no conflict.

    columns: (role, heading) pairs for the manifest. A role is in `manifest.ROLES`, an item's key, `patient`
        or `subgroup`.
    as_new, join: names of cases to import despite conflicts, as new cases or into their matched cases.
    save_links: called before anything is stored, so that a failure to save the label list aborts the import.
    """
    batches.clean_up_batches()
    column_map = {role: heading for role, heading in columns if role in ROLES}
    choices = ColumnChoices(_build_column_uses(study, columns), blank_truth)
    files, rows = _list_input_files(study, source, manifest, column_map)
    batch = batches.create_batch(study, user)
    try:
        batches.set_state(batch, ImportBatch.State.SCANNING)
        scanning.scan_import_files(study, Staging(batch.id), files, rows, report_progress)
        batches.set_state(batch, ImportBatch.State.PREVIEW)
        _apply_decisions(batch, dict.fromkeys(as_new, NEW) | dict.fromkeys(join, JOIN))
        batches.choose_columns(batch, choices)
        scan_result, decisions, plans = batches.load_preview(batch)
        column_changes = manifest_columns.preview_columns(study, plans, decisions)
        if errors := [change.column.error for change in column_changes if change.column.error]:
            raise InputError(" ".join(errors))
        truth_notices = manifest_columns.describe_stored_truth(study, plans, column_changes)
        links = []
        if not dry_run and any(plan.scans_to_store for plan in plans):
            links = batches.export_links(batch, user)
            save_links(links)
            with batches.lock_batch(batch, ImportBatch.State.PREVIEW):
                batches.set_state(batch, ImportBatch.State.STORING)
            storing.store_import(batch, report_progress, transaction.atomic)
        return ImportResult(links, plans, scan_result.left_out, column_changes, truth_notices)
    finally:
        batches.close_batch(batch, ImportBatch.State.DISCARDED, "Nothing was imported.")
        volume_cleanup.delete_unreferenced_files()


def _build_column_uses(study: Study, columns: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Return each column's use by heading. In a pair with an empty heading, the role names a column to ignore."""
    role_uses = {key: TRUTH_PREFIX + key for key in get_lesion_labels(study)} | {
        SUBGROUP: SUBGROUP,
        PATIENT: PATIENT,
        "history": HISTORY,
    }
    uses = {}
    for role, heading in columns:
        if role in ROLES:
            continue
        if heading and role not in role_uses:
            raise InputError(f"--column {role}: expected one of {', '.join([*ROLES, *role_uses])}.")
        uses[heading or role] = role_uses[role] if heading else IGNORE
    return uses


def _list_input_files(
    study: Study, source: Path, manifest: Path | None, column_map: dict[str, str]
) -> tuple[list[SourceFile], list[ManifestRow] | None]:
    read_rows = partial(read_manifest, arms=get_arm_aliases(study), column_map=column_map)
    if manifest or source.suffix.lower() not in TABLE_SUFFIXES or source.is_dir():
        if column_map and not manifest:
            raise InputError(f"--column {min(column_map)} needs the manifest as the input, or after --manifest.")
        return list(iter_source_files(source)), read_rows(manifest) if manifest else None
    files: dict[Path, SourceFile] = {}
    rows = []
    for row in read_rows(source):
        path = Path(os.path.abspath(source.parent / os.path.expanduser(row.path.replace("\\", "/"))))  # noqa: PTH100, PTH111
        rows.append(replace(row, path=str(path)))
        # The path may continue inside an archive.
        existing_path = next(candidate for candidate in (path, *path.parents) if candidate.exists())
        if existing_path == path or existing_path.is_file():
            parent_name = normalize_path(str(existing_path.parent))
            files |= {
                file.path: SourceFile(parent_name / file.name, file.path) for file in iter_source_files(existing_path)
            }
    return list(files.values()), rows


def _apply_decisions(batch: ImportBatch, actions: dict[str, str]) -> None:
    plans = {plan.source.name: plan for plan in batches.load_preview(batch)[2]}
    for name, action in actions.items():
        if name not in plans:
            raise InputError(f"No case named {name} was found, so nothing was imported.")
        if plans[name].is_erased:
            raise InputError(f"{name}: {ERASED_PATIENT_MESSAGE} Nothing was imported.")
        if plans[name].options and action not in plans[name].options:
            raise InputError(f"{name} fills no empty arm of a case in the study, so nothing was imported.")
        batches.record_decision(batch, plans[name].index, action=action, scans={})
