"""Deletes series from an inbox: on request, and after their import."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from readerstudy.cases.importing.links import Link
from readerstudy.cases.importing.pacs import queries
from readerstudy.cases.importing.staging import Staging
from readerstudy.common.errors import InputError
from readerstudy.core import audit, pacs_servers
from readerstudy.core.inbox import spool
from readerstudy.core.inbox.spool import SpooledSeries, TransferState
from readerstudy.models import ImportBatch, User


def delete_series(batch: ImportBatch, user: User, uids: Collection[str]) -> None:
    """Delete the series `uids` from the inbox of `batch` and from its selection, and repeat its last search."""
    query_state = queries.load_query_state(batch, user)
    if batch.server not in pacs_servers.list_inbox_names():
        raise InputError("Series can be deleted from an inbox, but not from a PACS.")
    queries.update_selection(batch, user, dict.fromkeys(uids, ("", "")))
    deleted_count = sum(SpooledSeries.from_uid(batch.server, uid).delete() for uid in uids)
    audit.record(
        audit.Action.INBOX_SERIES_DELETED, study=batch.study, user=user, server=batch.server, series=deleted_count
    )
    queries.search_series(batch, user, query_state.terms or {})


@contextmanager
def consume_series(batch: ImportBatch) -> Iterator[None]:
    """Delete the inbox series that the block stores. Raise InputError if one is no longer as it was retrieved."""
    if not batch.server or not spool.get_inbox_directory(batch.server).exists():
        yield
        return
    staging = Staging(batch.id)
    # A source is SERVER/UID, followed by a file name for a radiograph.
    uids = {
        Link(*values).source.removeprefix(f"{batch.server}/").partition("/")[0]
        for values in staging.load_decisions().listed or ()
    }
    stored_series = []
    for uid, retrieved_count in queries.PacsQueryState.from_batch(batch).retrieved_counts.items():
        if uid in uids:
            stored_series.append(series := SpooledSeries.from_uid(batch.server, uid))
            has_grown = len(series.list_files(spool.INSTANCE_SUFFIX)) > retrieved_count
            if has_grown or series.get_state() is not TransferState.COMPLETE:
                raise InputError(
                    "More images of a series arrived after the preview, so nothing was imported. Start again."
                )
    yield
    for series in stored_series:
        series.delete()
