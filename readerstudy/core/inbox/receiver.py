"""The storage SCP of an inbox. It logs AE titles and addresses, and nothing of the instances."""

import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydicom import Dataset
from pynetdicom import AllStoragePresentationContexts, evt
from pynetdicom.association import Association

from imaging.dicom import attributes
from imaging.dicom.headers import VALUE_ERRORS, get_modality_code, get_text
from imaging.modalities import MODALITIES
from imaging.pacs import dimse_transport, tls
from imaging.pacs.client import read_remote_series
from imaging.pacs.dimse_transport import Status
from imaging.pacs.matching import get_modality_codes
from imaging.pacs.series_writer import has_complete_pixel_data, is_disk_full, write_received_bytes
from imaging.scan_results import Patient
from readerstudy.core import locks
from readerstudy.core.inbox import spool
from readerstudy.core.inbox.config import InboxConfig
from readerstudy.core.inbox.spool import SeriesRecord, SpooledSeries

logger = logging.getLogger(__name__)

# A sender may keep an association open between series.
IDLE_TIMEOUT_SECONDS = 300
SEARCH_KEYWORDS = (
    *("PatientID", "PatientName", "AccessionNumber", "StudyDate"),
    *("StudyDescription", "SeriesDescription", "StationName"),
)
IMPORTABLE_MODALITY_CODES = {"", *(code for name in MODALITIES for code in get_modality_codes(name))}
# A-ASSOCIATE-RJ: permanent, from the service user, calling AE title not recognised.
CALLING_AE_TITLE_REJECTION = (1, 1, 3)


class _RefusedError(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass
class _Transfer:
    """One association. `has_lost_instance`: an instance could not be parsed or written, and left no marker."""

    marker_name: str = field(default_factory=lambda: f"{uuid.uuid4().hex}{spool.RECEIVING_SUFFIX}")
    records: dict[SpooledSeries, SeriesRecord] = field(default_factory=dict)
    has_lost_instance: bool = False


class Receiver:
    def __init__(self, config: InboxConfig) -> None:
        self._config, self._directory = config, spool.get_inbox_directory(config.name)
        self._transfers: dict[Association, _Transfer] = {}
        self._lock = threading.Lock()
        # An upper bound: other processes only delete files.
        self._used_bytes = 0

    @contextmanager
    def listen(self) -> Iterator[None]:
        """Accept associations in the block. Raise OSError if the port cannot be bound, and InputError for TLS files."""
        config = self._config
        tls_context = None
        if config.certificate_file:
            tls_context = tls.create_server_context(config.ca_file, config.certificate_file, config.key_file)
        spool.get_spool_root().mkdir(mode=0o700, exist_ok=True)
        self._directory.mkdir(exist_ok=True)
        self._used_bytes = self._measure_used_bytes()
        stale_markers = list(self._directory.glob(f"*/*{spool.RECEIVING_SUFFIX}"))
        handlers = [
            *dimse_transport.ConnectionMonitor().handlers,
            (evt.EVT_REQUESTED, self._check_sender),
            (evt.EVT_C_STORE, self._handle_store),
        ]
        with dimse_transport.run_storage_server(
            (config.listen, config.port),
            config.ae_title,
            [str(context.abstract_syntax) for context in AllStoragePresentationContexts],
            handlers,
            tls_context=tls_context,
            is_address_allowed=self._is_address_allowed,
            idle_timeout=IDLE_TIMEOUT_SECONDS,
        ):
            # Binding the port proves that the process that wrote these markers has ended.
            for marker in stale_markers:
                _mark_interrupted(marker)
            with locks.acquire_lock(spool.get_listener_lock_path(config.name), shared=True):
                yield

    def _is_address_allowed(self, address: str) -> bool:
        if not (is_allowed := bool(self._config.list_sender_titles(address))):
            logger.warning("The inbox %s refused the address %s, which is not in senders.", self._config.name, address)
        return is_allowed

    def _check_sender(self, event: Any) -> None:
        association, config = event.assoc, self._config
        request, address = association.requestor.primitive, association.requestor.address
        if request.calling_ae_title not in config.list_sender_titles(address):
            logger.warning(
                "The inbox %s refused the AE title %r from %s, which is not in senders.",
                *(config.name, request.calling_ae_title, address),
            )
            association.acse.send_reject(*CALLING_AE_TITLE_REJECTION)
            association.kill()
        elif request.called_ae_title != config.ae_title:  # pynetdicom rejects it.
            logger.warning(
                "The inbox %s has the AE title %r, but %s called %r.",
                *(config.name, config.ae_title, address, request.called_ae_title),
            )

    def _handle_store(self, event: Any) -> Status | Dataset:
        instance = dimse_transport.read_instance(event)
        try:
            with self._lock:
                if event.assoc not in self._transfers:
                    self._transfers[event.assoc] = _Transfer()
                    threading.Thread(target=self._end_transfer_on_exit, args=[event.assoc], daemon=True).start()
                self._store_instance(instance, self._transfers[event.assoc])
        except _RefusedError as error:
            logger.warning("The inbox %s refused an image. %s.", self._config.name, error)
            response = Dataset()
            response.Status, response.ErrorComment = int(error.status), str(error)
            return response
        return Status.SUCCESS

    def _store_instance(self, instance: Dataset | None, transfer: _Transfer) -> None:
        try:
            if not instance or not all(get_text(instance, key) for key in ("SeriesInstanceUID", "SOPInstanceUID")):
                raise ValueError("the data set lacks a UID")
            # Acknowledge reports and other modalities, so that sending a whole study succeeds, but do not store them.
            if get_modality_code(instance) in IMPORTABLE_MODALITY_CODES:
                series = self._open_series(instance, transfer)
                file_name = spool.compute_file_name(get_text(instance, "SOPInstanceUID"))
                self._write_instance(instance, series.directory / file_name)
        except VALUE_ERRORS:
            transfer.has_lost_instance = True
            raise _RefusedError(Status.CANNOT_UNDERSTAND, "The data set is malformed, or lacks its UIDs") from None
        except OSError:
            transfer.has_lost_instance = True
            raise _RefusedError(Status.OUT_OF_RESOURCES, "The inbox cannot write the file") from None

    def _build_record(self, instance: Dataset) -> SeriesRecord:
        values = {keyword: attributes.get_decoded_text(instance, keyword) for keyword in SEARCH_KEYWORDS}
        values["Modality"] = get_modality_code(instance)
        return SeriesRecord(read_remote_series(instance), values, self._config.retention_days)

    def _open_series(self, instance: Dataset, transfer: _Transfer) -> SpooledSeries:
        """Return the series of `instance`, created if it is new, and marked as receiving from `transfer`."""
        series = SpooledSeries.from_uid(self._config.name, get_text(instance, "SeriesInstanceUID"))
        record = transfer.records.get(series) or series.load_record() or self._build_record(instance)
        if _get_identifiers(record.series.patient) != _get_identifiers(attributes.read_patient(instance)):
            raise _RefusedError(Status.CANNOT_UNDERSTAND, "The inbox has this series with other patient data")
        marker = series.directory / transfer.marker_name
        if series not in transfer.records:
            series.directory.mkdir(parents=True, exist_ok=True)
            marker.touch()
            transfer.records[series] = record
            series.save_record(record)
            for interruption_marker in series.list_files(spool.INTERRUPTED_SUFFIX):
                interruption_marker.unlink(missing_ok=True)
        elif not marker.exists():  # The remainder of a deleted series would appear to be a complete one.
            raise _RefusedError(Status.OUT_OF_RESOURCES, "The series was deleted during its transfer")
        return series

    def _write_instance(self, instance: Dataset, path: Path) -> None:
        """Write `instance` to `path` plus a suffix, replacing an earlier copy. Leave a marker if it is refused."""
        refusal_marker, instance_path = path.with_suffix(spool.REFUSED_SUFFIX), path.with_suffix(spool.INSTANCE_SUFFIX)
        try:
            if not has_complete_pixel_data(instance):
                raise _RefusedError(Status.CANNOT_UNDERSTAND, "The pixel data is truncated")
            self._reserve_bytes(len(instance.buffer.getvalue()))
        except _RefusedError:
            if not instance_path.exists():
                refusal_marker.touch()
            raise
        write_received_bytes(instance, path)
        path.replace(instance_path)
        refusal_marker.unlink(missing_ok=True)

    def _reserve_bytes(self, byte_count: int) -> None:
        max_used_bytes = self._config.max_gigabytes * 1e9 - byte_count
        if self._used_bytes > max_used_bytes:
            self._used_bytes = self._measure_used_bytes()
        if self._used_bytes > max_used_bytes:
            raise _RefusedError(Status.OUT_OF_RESOURCES, "The inbox is full: it has reached max_gigabytes")
        if is_disk_full(self._directory):
            raise _RefusedError(Status.OUT_OF_RESOURCES, "The disk of the inbox is full")
        self._used_bytes += byte_count

    def _measure_used_bytes(self) -> int:
        byte_count = 0
        for series in spool.iterate_series(self._config.name):
            with suppress(FileNotFoundError):
                byte_count += sum(path.stat().st_size for path in series.list_files(spool.INSTANCE_SUFFIX))
        return byte_count

    def _end_transfer_on_exit(self, association: Association) -> None:
        """Wait for the thread of `association`, which can exit with neither a release nor an abort event."""
        association.join()
        with self._lock:
            transfer = self._transfers.pop(association)
            for series in transfer.records:
                marker = series.directory / transfer.marker_name
                if association.is_released and not transfer.has_lost_instance:
                    marker.unlink(missing_ok=True)
                else:
                    _mark_interrupted(marker)


def _get_identifiers(patient: Patient) -> tuple[str, str, str]:
    return patient.id, patient.name, patient.birth_date


def _mark_interrupted(marker: Path) -> None:
    with suppress(FileNotFoundError):
        marker.rename(marker.with_suffix(spool.INTERRUPTED_SUFFIX))
