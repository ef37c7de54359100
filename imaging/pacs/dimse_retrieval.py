"""One C-GET or C-MOVE request for a series."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.association import Association

from imaging.dicom.headers import VOLUME_SOP_CLASSES
from imaging.pacs import dimse_transport as transport
from imaging.pacs import tls
from imaging.pacs.client import ServerError
from imaging.pacs.dimse_association import DimseConfig, open_association
from imaging.pacs.dimse_transport import Status
from imaging.pacs.series_writer import has_complete_pixel_data

MOVE_MODEL = "1.2.840.10008.5.1.4.1.2.2.2"
GET_MODEL = "1.2.840.10008.5.1.4.1.2.2.3"
# Proposed if the PACS does not list the SOP classes of a series.
DEFAULT_SOP_CLASSES = (
    *sorted(VOLUME_SOP_CLASSES),
    uid.SecondaryCaptureImageStorage,
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForPresentation,
)


@dataclass(frozen=True)
class RetrievalOutcome:
    """The PACS' last response. `error` is empty only if it reports that every sub-operation succeeded."""

    error: str
    completed_count: int = 0
    failed_count: int = 0


def build_identifier(level: str, values: Mapping[str, str]) -> Dataset:
    """Return a query identifier in the narrowest character set for `values`: an older PACS may not support UTF-8."""
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    for keyword, value in values.items():
        setattr(identifier, keyword, value)
    if not (text := "".join(values.values())).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 100" if max(text) <= "\xff" else "ISO_IR 192"
    return identifier


def is_accepted(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


class Retrieval:
    def __init__(
        self, config: DimseConfig, sop_classes: Sequence[str] | None, write_instance: Callable[[Dataset], object]
    ) -> None:
        self._config, self._write_instance = config, write_instance
        self._sop_classes = sop_classes or DEFAULT_SOP_CLASSES
        self._monitor = transport.ConnectionMonitor()
        # A PACS may send the instances of one C-MOVE over several associations at once.
        self._write_lock = threading.Lock()
        self._write_error: Exception | None = None

    @property
    def has_incoming_connection(self) -> bool:
        return self._monitor.connection_count > 1

    def run(self, study_uid: str, series_uid: str, on_poll: Callable[[], object]) -> RetrievalOutcome:
        """Request the series. `on_poll` is called periodically in this thread, and may raise to abort the transfer."""
        identifier = build_identifier("SERIES", {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid})
        with ThreadPoolExecutor(1) as executor, self._open_association() as association:
            if self._config.move_port:
                responses = association.send_c_move(identifier, self._config.local_ae_title, MOVE_MODEL)
            else:
                responses = association.send_c_get(identifier, GET_MODEL)
            future = executor.submit(lambda: [status for status, _ in responses][-1])
            while not wait([future], transport.POLL_INTERVAL_SECONDS).done:
                on_poll()
                self._raise_write_error()
                if self._monitor.idle_seconds > transport.TIMEOUT_SECONDS:
                    raise ServerError(f"The PACS does not answer within {transport.TIMEOUT_SECONDS:g} seconds.")
        self._raise_write_error()
        return self._parse_final_status(future.result())

    @contextmanager
    def _open_association(self) -> Iterator[Association]:
        """Yield an association whose retrieved instances reach `_handle_store`. Abort it if the block raises."""
        is_move = bool(self._config.move_port)
        model, storage_classes = (MOVE_MODEL, ()) if is_move else (GET_MODEL, self._sop_classes)
        association = open_association(self._config, [model, transport.VERIFICATION], self._monitor, storage_classes)
        # A PACS need not send pending responses, so `run` applies the timeout to the traffic of all connections.
        association.dimse_timeout = None
        association.bind(evt.EVT_C_STORE, self._handle_store)
        with ExitStack() as stack:
            try:
                if not is_accepted(association, model):
                    remedy = "C-MOVE. Remove move_port from" if is_move else "C-GET. To use C-MOVE, set move_port in"
                    raise ServerError(f"The PACS does not offer {remedy} pacs.toml.")
                if self._config.move_port:
                    self._listen(stack, association.requestor.address, self._config.move_port)
                yield association
            except BaseException:
                association.abort()
                # pynetdicom does not always wake a thread that waits for a response.
                association.dimse.msg_queue.put((None, None))
                raise
            association.release()

    def _listen(self, stack: ExitStack, host: str, port: int) -> None:
        """Start the C-MOVE destination on `host`, the local address of the connection to the PACS."""
        config = self._config
        handlers = [*self._monitor.handlers, (evt.EVT_C_STORE, self._handle_store)]
        tls_context = tls.create_server_context("", config.certificate_file, config.key_file) if config.tls else None
        try:
            stack.enter_context(
                transport.run_storage_server(
                    (host, port), config.local_ae_title, self._sop_classes, handlers, tls_context=tls_context
                )
            )
        except OSError as error:
            raise ServerError(
                f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Change move_port in pacs.toml."
            ) from None

    def _handle_store(self, event: Any) -> Status:
        instance = transport.read_instance(event)
        if instance is None or not has_complete_pixel_data(instance):
            return Status.CANNOT_UNDERSTAND
        try:
            with self._write_lock:
                self._write_instance(instance)
        except (ServerError, OSError) as error:  # pynetdicom would discard an exception from a handler.
            self._write_error = error
            return Status.OUT_OF_RESOURCES
        return Status.SUCCESS

    def _raise_write_error(self) -> None:
        if self._write_error:
            raise self._write_error

    def _parse_final_status(self, status: Dataset) -> RetrievalOutcome:
        if "Status" not in status:
            return RetrievalOutcome("The connection to the PACS broke off.")
        if status.Status == Status.MOVE_DESTINATION_UNKNOWN:
            raise ServerError(
                f"The PACS does not know the move destination {self._config.local_ae_title}. Have that AE title "
                f"registered in the PACS with the worker's address and port {self._config.move_port}."
            )
        failed_count = status.get("NumberOfFailedSuboperations") or 0
        is_success = status.Status == Status.SUCCESS and not failed_count
        return RetrievalOutcome(
            "" if is_success else f"The PACS reports a failure (status {status.Status:04X}).",
            status.get("NumberOfCompletedSuboperations") or 0,
            failed_count,
        )
