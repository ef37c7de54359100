"""The received files, at `inbox/INBOX/SERIES/` in the home directory. No path contains a UID or a name."""

import hashlib
import json
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from enum import Enum
from pathlib import Path

from django.conf import settings

from imaging.scan_results import Exam, Patient, RemoteSeries
from readerstudy.core.inbox.config import DEFAULT_RETENTION_DAYS

RECORD_NAME = "series.json"
INSTANCE_SUFFIX = ".dcm"
# Empty marker files: one per open association, one for an association that was not released, one per refused instance.
RECEIVING_SUFFIX, INTERRUPTED_SUFFIX, REFUSED_SUFFIX = ".receiving", ".interrupted", ".refused"
DELETED_SUFFIX = ".deleted"
# Some senders open one association per instance, so a release does not mean that the series is complete.
QUIET_PERIOD_SECONDS: float = 5


class TransferState(Enum):
    """The value is the notice for the user."""

    COMPLETE = ""
    RECEIVING = "It is still arriving."
    INTERRUPTED = "Its transfer was cut off. Send it again."
    REFUSED = "Some of its images were refused, because they were damaged or the inbox was full. Send it again."


@dataclass(frozen=True)
class SeriesRecord:
    """What the first instance of a series contained. `values` are the searchable attributes, by DICOM keyword."""

    series: RemoteSeries
    values: dict[str, str]
    retention_days: float


def get_spool_root() -> Path:
    return settings.HOME / "inbox"


def compute_file_name(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def get_inbox_directory(inbox_name: str) -> Path:
    return get_spool_root() / compute_file_name(inbox_name)


def get_listener_lock_path(inbox_name: str) -> Path:
    """Return the file that the receiver locks while it listens. Other hosts and containers can test the lock."""
    return get_inbox_directory(inbox_name).with_suffix(".lock")


@dataclass(frozen=True)
class SpooledSeries:
    """The directory of one series. Another process may delete it at any time."""

    directory: Path

    @classmethod
    def from_uid(cls, inbox_name: str, series_uid: str) -> "SpooledSeries":
        return cls(get_inbox_directory(inbox_name) / compute_file_name(series_uid))

    def load_record(self) -> SeriesRecord | None:
        """Return None if the series is deleted, or has no readable record."""
        try:
            data = json.loads((self.directory / RECORD_NAME).read_text())
        except (FileNotFoundError, ValueError):
            return None
        series = data["series"]
        series |= {"patient": Patient(**series["patient"]), "exam": Exam(**series["exam"])}
        return SeriesRecord(**data | {"series": RemoteSeries(**series)})

    def save_record(self, record: SeriesRecord) -> None:
        temporary_path = self.directory / f"{RECORD_NAME}.draft"
        temporary_path.write_text(json.dumps(asdict(record)))
        temporary_path.replace(self.directory / RECORD_NAME)

    def list_files(self, suffix: str) -> list[Path]:
        with suppress(FileNotFoundError):
            return [path for path in self.directory.iterdir() if path.suffix == suffix]
        return []

    def compute_idle_seconds(self) -> float:
        """Return the time since the last instance or marker was written, or infinity if the series is deleted."""
        with suppress(FileNotFoundError):
            return time.time() - self.directory.stat().st_mtime
        return float("inf")

    def get_state(self) -> TransferState:
        if self.list_files(RECEIVING_SUFFIX):
            return TransferState.RECEIVING
        if self.list_files(REFUSED_SUFFIX):
            return TransferState.REFUSED
        if self.list_files(INTERRUPTED_SUFFIX):
            return TransferState.INTERRUPTED
        return TransferState.RECEIVING if self.compute_idle_seconds() < QUIET_PERIOD_SECONDS else TransferState.COMPLETE

    def delete(self) -> bool:
        """Delete the series, and return whether it existed. The rename hides a partial deletion from readers."""
        deleted_directory = self.directory.with_name(f"{uuid.uuid4().hex}{DELETED_SUFFIX}")
        try:
            self.directory.rename(deleted_directory)
        except FileNotFoundError:
            return False
        shutil.rmtree(deleted_directory, ignore_errors=True)
        return True


def iterate_series(inbox_name: str | None = None) -> Iterator[SpooledSeries]:
    """Yield the series of `inbox_name` or, for None, of all inboxes, including those no longer in `pacs.toml`."""
    paths = get_spool_root().glob("*/*") if inbox_name is None else get_inbox_directory(inbox_name).glob("*")
    return (SpooledSeries(path) for path in paths if path.suffix != DELETED_SUFFIX)


def delete_expired_series() -> None:
    """Delete each series that has received nothing for its `retention_days`, and finish interrupted deletions."""
    for spooled_series in iterate_series():
        record = spooled_series.load_record()
        retention = timedelta(days=record.retention_days if record else DEFAULT_RETENTION_DAYS)
        if spooled_series.compute_idle_seconds() > retention.total_seconds():
            spooled_series.delete()
    for directory in get_spool_root().glob(f"*/*{DELETED_SUFFIX}"):
        shutil.rmtree(directory, ignore_errors=True)
