"""An inbox behind the interface of a PACS."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from imaging.pacs import client, tls
from imaging.pacs.client import Filters, PacsClient, ProgressCallback, ResponseError, ServerError
from imaging.pacs.matching import matches_filters
from imaging.scan_results import RemoteSeries
from readerstudy.core import locks
from readerstudy.core.inbox import spool
from readerstudy.core.inbox.config import InboxConfig
from readerstudy.core.inbox.spool import SpooledSeries, TransferState

MAX_WAIT_SECONDS: float = 120
POLL_INTERVAL_SECONDS = 0.1


class InboxClient(PacsClient):
    def __init__(self, config: InboxConfig) -> None:
        super().__init__()
        self._config = config

    def check_connection(self) -> None:
        config = self._config
        if config.certificate_file:
            tls.create_server_context(config.ca_file, config.certificate_file, config.key_file)
        if (lock_path := spool.get_listener_lock_path(config.name)).exists():
            with locks.try_acquire_lock(lock_path) as is_acquired:
                if not is_acquired:
                    return
        raise ServerError(
            f"The inbox is not listening on port {config.port}. "
            "Start `readerstudy serve`; its log names any error in listen or port."
        )

    def search_series(self, filters: Filters, *, offset: int = 0, limit: int | None = None) -> list[RemoteSeries]:
        return self._read_page(self._iterate_series, filters, offset, limit)

    def search_all_series(self, filters: Filters, *, max_count: int) -> list[RemoteSeries]:
        results = list(self._iterate_series(filters))
        client.check_result_count(len(results), max_count)
        return results

    def retrieve_series(self, series: RemoteSeries, output_directory: Path, on_file: ProgressCallback) -> None:
        """Wait up to `MAX_WAIT_SECONDS` for the transfer to end, then hard-link its files."""
        spooled_series = SpooledSeries.from_uid(self._config.name, series.uid)
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        while (state := spooled_series.get_state()) is TransferState.RECEIVING:
            if time.monotonic() > deadline:
                raise ServerError("A series is still arriving in the inbox.")
            instance_count = len(spooled_series.list_files(spool.INSTANCE_SUFFIX))
            on_file(instance_count, instance_count or 1)
            time.sleep(POLL_INTERVAL_SECONDS)
        if state is not TransferState.COMPLETE:
            raise ResponseError(state.value)
        deleted_error = ResponseError("It is no longer in the inbox.")
        record, paths = spooled_series.load_record(), spooled_series.list_files(spool.INSTANCE_SUFFIX)
        if not record or not paths or record.series.patient != series.patient:
            raise deleted_error
        try:
            for index, path in enumerate(sorted(paths)):
                os.link(path, output_directory / f"{index}.dcm")
        except FileNotFoundError:
            raise deleted_error from None
        on_file(len(paths), len(paths))

    def _iterate_series(self, filters: Filters) -> Iterator[RemoteSeries]:
        """Yield the matches, newest scan first."""
        matches = [
            record.series
            for spooled_series in spool.iterate_series(self._config.name)
            if (record := spooled_series.load_record()) and matches_filters(record.values, filters)
        ]
        for series in sorted(
            matches, key=lambda series: (-(series.exam.day or 0), series.exam.uid, series.number or 0, series.uid)
        ):
            spooled_series = SpooledSeries.from_uid(self._config.name, series.uid)
            instance_count = len(spooled_series.list_files(spool.INSTANCE_SUFFIX))
            yield replace(series, instances=instance_count, notice=spooled_series.get_state().value)
