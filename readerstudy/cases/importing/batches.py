"""The state transitions of an import batch. Every terminal state deletes the batch's staging directory."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.db import transaction

from readerstudy.cases.case_tables.columns import ColumnChoices
from readerstudy.cases.importing import links, manifest_columns, pairing
from readerstudy.cases.importing.design_conflicts import check_design
from readerstudy.cases.importing.plan import CasePlan, plan_import
from readerstudy.cases.importing.slot_assignment import assign_scans_to_slots
from readerstudy.cases.importing.staged_state import Decisions, ImportScanResult
from readerstudy.cases.importing.staging import Staging, get_staging_root
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.concurrency import check_version, compute_version
from readerstudy.design.series_slots import list_series_slots
from readerstudy.design.studies import lock_draft
from readerstudy.jobs import job_queue
from readerstudy.models import ImportBatch, Job, Study, User

State = ImportBatch.State
IDLE_TIMEOUT = timedelta(hours=12)


@transaction.atomic
def create_batch(study: Study, user: User | None) -> ImportBatch:
    lock_draft(study)
    batch = ImportBatch.objects.create(study=study, user=user)
    Staging(batch.id).create_directory()
    return batch


@contextmanager
def lock_batch(batch: ImportBatch, state: State) -> Iterator[Staging]:
    """Lock the draft study in a transaction, and yield the staging. Raise InputError unless `batch` is in `state`."""
    with transaction.atomic():
        lock_draft(batch.study)
        batch.refresh_from_db()
        if batch.state != state:
            raise InputError("This import has moved on, or has not reached this step.")
        yield Staging(batch.id)


def set_state(batch: ImportBatch, state: State, job: Job | None = None, outcome: str = "") -> None:
    batch.state, batch.job, batch.outcome = state, job, outcome
    batch.save(update_fields=["state", "job", "outcome"])


def load_preview(batch: ImportBatch) -> tuple[ImportScanResult, Decisions, list[CasePlan]]:
    staging = Staging(batch.id)
    scan_result, decisions = staging.load_scan_result(), staging.load_decisions()
    return scan_result, decisions, plan_import(batch.study, scan_result, decisions)


def compute_preview_version(scan_result: ImportScanResult, decisions: Decisions) -> str:
    """Return a version hash of the preview. It omits the labels, whose download does not reload the page."""
    scan_indices = [[scan.index for scan in case.scans] for case in scan_result.cases]
    choices = [decisions.actions, decisions.scans, decisions.column_uses, decisions.blank_truth]
    return compute_version([scan_result.portable, scan_indices, choices])


@contextmanager
def _lock_preview(batch: ImportBatch, base_version: str | None) -> Iterator[Staging]:
    """Lock `batch` in PREVIEW. Raise ConflictError if `base_version` is a stale `compute_preview_version`."""
    with lock_batch(batch, State.PREVIEW) as staging:
        if base_version:
            check_version(
                base_version,
                compute_preview_version(staging.load_scan_result(), staging.load_decisions()),
                "this import",
            )
        yield staging


def pair_scans(batch: ImportBatch, portable: list[str], *, base_version: str | None = None) -> None:
    """Pair the scans of an unsorted upload into cases. `portable` names the portable scanners."""
    with _lock_preview(batch, base_version) as staging:
        staging.save_scan_result(pairing.pair_upload(batch.study, staging.load_scan_result(), portable))


def record_decision(
    batch: ImportBatch,
    case_index: int,
    *,
    action: str | None,
    scans: dict[str, int | None],
    base_version: str | None = None,
) -> None:
    """Save the `action` and the selected `scans` (scan index by slot key) for the case at `case_index`."""
    with _lock_preview(batch, base_version) as staging:
        scan_result, decisions = staging.load_scan_result(), staging.load_decisions()
        if not 0 <= case_index < len(scan_result.cases):
            raise InputError("This import has no such case.")
        name = scan_result.cases[case_index].name
        case_scans = assign_scans_to_slots(scan_result.cases[case_index].scans, list_series_slots(batch.study))
        valid_choices = {(scan.arm, index) for scan in case_scans for index in (scan.index, None)}
        if not valid_choices.issuperset(scans.items()):
            raise InputError("This case has no such scan in that arm.")
        if scans:
            decisions.scans.setdefault(name, {}).update(scans)
            # Reset the action: a different scan may cause conflicts that the coordinator has not reviewed.
            decisions.actions.pop(name, None)
        if action:
            decisions.actions[name] = action
            options = plan_import(batch.study, scan_result, decisions)[case_index].options
            if options and action not in options:
                raise InputError(f"For this case, choose one of: {', '.join(options)}.")
        staging.save_decisions(decisions)


def choose_columns(batch: ImportBatch, choices: ColumnChoices, *, base_version: str | None = None) -> None:
    """Validate and save `choices` for the manifest's other columns, replacing any previous choices."""
    with _lock_preview(batch, base_version) as staging:
        _, decisions, plans = load_preview(batch)
        decisions.column_uses, decisions.blank_truth = choices.uses, choices.blank_truth
        manifest_columns.compute_column_changes(batch.study, plans, choices)  # Rejects unknown headings and uses.
        staging.save_decisions(decisions)


def export_links(batch: ImportBatch, user: User | None) -> list[links.Link]:
    """Reserve labels for the new cases, record the download, and return the links from labels to sources."""
    with lock_batch(batch, State.PREVIEW) as staging:
        scan_result, decisions, plans = load_preview(batch)
        check_design(batch.study, staging, scan_result)
        links.reserve_labels(batch, plans, decisions)
        label_links = links.build_links(plans, decisions)
        decisions.listed = [list(link) for link in label_links]
        staging.save_decisions(decisions)
        audit.record(audit.Action.LABELS_DOWNLOADED, study=batch.study, user=user, rows=len(label_links))
    return label_links


def confirm_import(batch: ImportBatch, user: User, *, base_version: str | None = None) -> None:
    with _lock_preview(batch, base_version) as staging:
        scan_result, decisions, plans = load_preview(batch)
        check_design(batch.study, staging, scan_result)
        if not any(plan.scans_to_store for plan in plans):
            raise InputError("There is nothing to import.")
        if any(change.column.error for change in manifest_columns.preview_columns(batch.study, plans, decisions)):
            raise InputError("A column of the manifest has an error: see the preview. Correct it, or do not store it.")
        if not links.is_link_list_current(plans, decisions):
            raise InputError("Download the list of labels as it now stands first: it cannot be had afterwards.")
        job = job_queue.enqueue_job(
            Job.Kind.STORE_IMPORT, "Import the cases", study=batch.study, user=user, batch_id=str(batch.id)
        )
        set_state(batch, State.STORING, job)


def close_batch(batch: ImportBatch, state: State, outcome: str) -> None:
    """Cancel the job, set `state` if `batch` is open, and delete its staging. `outcome` must not name a source."""
    with transaction.atomic():
        job_queue.cancel_jobs(Job.objects.filter(id__in=ImportBatch.objects.filter(id=batch.id).values("job")))
        ImportBatch.objects.filter(id=batch.id, state__in=ImportBatch.OPEN).update(state=state, outcome=outcome)
    Staging(batch.id).delete_directory()
    batch.refresh_from_db()


def discard_batch(batch: ImportBatch) -> None:
    close_batch(batch, State.DISCARDED, "Discarded. Nothing was imported.")


def reconcile_batch(batch: ImportBatch) -> None:
    """Close `batch` if it cannot proceed or exceeds `IDLE_TIMEOUT`, and delete staging files that are not needed."""
    if not batch.is_open:
        Staging(batch.id).delete_directory()
    elif batch.job and batch.job.state == Job.State.FAILED:
        close_batch(batch, State.FAILED, batch.job.message)
    elif batch.job and batch.job.state == Job.State.CANCELLED:
        discard_batch(batch)
    elif not Staging(batch.id).directory.exists():
        close_batch(batch, State.FAILED, "Its files are gone, as they are after a restore. Nothing was imported.")
    elif not batch.study.is_draft:
        close_batch(batch, State.DISCARDED, "Discarded when the study was launched.")
    elif not batch.job and _compute_idle_seconds(batch) > IDLE_TIMEOUT.total_seconds():
        close_batch(batch, State.DISCARDED, f"Discarded after {IDLE_TIMEOUT // timedelta(hours=1)} hours without use.")
    elif batch.state == State.PREVIEW:
        Staging(batch.id).delete_originals()


def clean_up_batches() -> None:
    """Reconcile every batch that is open or has a staging directory, to clean up after timeouts and crashes."""
    directory_names = {directory.name for directory in get_staging_root().glob("*")}
    for batch in ImportBatch.objects.select_related("study", "job"):
        if batch.is_open or str(batch.id) in directory_names:
            reconcile_batch(batch)


def _compute_idle_seconds(batch: ImportBatch) -> float:
    staging = Staging(batch.id)
    timestamps = [batch.created_at.timestamp()]
    for directory in (staging.directory, staging.originals_directory):
        with suppress(FileNotFoundError):
            timestamps.append(directory.stat().st_mtime)
    return time.time() - max(timestamps)
