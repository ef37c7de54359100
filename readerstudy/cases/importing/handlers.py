"""The job handlers of an import."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from readerstudy.cases.importing import batches, scanning, storing, uploads
from readerstudy.cases.importing.pacs import inbox, retrieval
from readerstudy.cases.importing.staging import Staging
from readerstudy.common.errors import InputError
from readerstudy.core import pacs_servers
from readerstudy.jobs import job_queue
from readerstudy.models import ImportBatch


def run_scan_job(run: job_queue.JobContext, batch_id: str, unsorted: bool) -> None:
    with _close_batch_on_error(batch_id) as batch:
        staging = Staging(batch.id)
        scanning.scan_import_files(
            batch.study, staging, *uploads.load_uploaded_files(staging), run.report_progress, unsorted=unsorted
        )
        with run.finish_atomically():
            batches.set_state(batch, ImportBatch.State.PREVIEW)


def run_pairing_job(run: job_queue.JobContext, batch_id: str) -> None:
    with _handle_pacs_errors(run, batch_id) as batch, pacs_servers.create_client(batch.server, run.job.user) as pacs:
        summary = retrieval.find_pairs(batch, pacs, run.report_progress)
        with run.finish_atomically():
            batches.set_state(batch, ImportBatch.State.PICKING, outcome=summary)


def run_retrieval_job(run: job_queue.JobContext, batch_id: str) -> None:
    with _handle_pacs_errors(run, batch_id) as batch, pacs_servers.create_client(batch.server, run.job.user) as pacs:
        retrieval.retrieve_selection(batch, pacs, run.report_progress)
        with run.finish_atomically():
            batches.set_state(batch, ImportBatch.State.PREVIEW)


@contextmanager
def _handle_pacs_errors(run: job_queue.JobContext, batch_id: str) -> Iterator[ImportBatch]:
    """Yield the batch. On InputError, reset it to PICKING, retaining the selection and downloads for a retry."""
    with _close_batch_on_error(batch_id) as batch:
        try:
            yield batch
        except InputError as error:
            with run.finish_atomically(str(error)):
                batches.set_state(batch, ImportBatch.State.PICKING, outcome=f"{error} The picks are kept: try again.")


def run_store_job(run: job_queue.JobContext, batch_id: str) -> None:
    with _close_batch_on_error(batch_id) as batch:
        batch.user = run.job.user
        storing.store_import(batch, run.report_progress, partial(_commit_import, run, batch))


@contextmanager
def _commit_import(run: job_queue.JobContext, batch: ImportBatch) -> Iterator[None]:
    """Open the transaction of the import. The inbox is checked only now: saving the volumes can take minutes."""
    with inbox.consume_series(batch), run.finish_atomically():
        yield


@contextmanager
def _close_batch_on_error(batch_id: str) -> Iterator[ImportBatch]:
    """Yield the open batch. On an exception, mark it FAILED and delete its staging files immediately."""
    queryset = ImportBatch.objects.select_related("study", "job")
    batch = queryset.get(id=batch_id)
    closed_error = InputError("This import has ended and its files are deleted. Start a new one.")
    if not batch.is_open:
        raise closed_error
    try:
        yield batch
    except job_queue.ClaimLostError:
        raise
    except Exception as error:
        outcome = str(error) if isinstance(error, InputError) else job_queue.format_failure_message(error)
        if not queryset.filter(id=batch_id, state__in=ImportBatch.OPEN).update(
            state=batch.State.FAILED, outcome=outcome
        ):
            raise closed_error from None  # The batch was discarded concurrently, which deleted its files.
        raise
    finally:
        batches.reconcile_batch(queryset.get(id=batch_id))
