"""Removes the remnants of deleted rows from SQLite's files.

`secure_delete` zeroes deleted cells, but not the copies that page rebalancing leaves, the pages that release 0.1.0
freed, or the WAL. VACUUM and a checkpoint remove all of these, but block writers for a time proportional to the file.
"""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.db import OperationalError, connection
from django.utils import timezone

from readerstudy.core import database
from readerstudy.models import AuditEvent

MAX_IMMEDIATE_VACUUM_BYTES = 32 * 2**20
IDLE_INTERVAL = timedelta(minutes=10)
CHECKPOINT_TIMEOUT_MS = 200


def _get_marker_path() -> Path:
    return settings.HOME / "compaction-pending"


def _query_pragma(statement: str) -> int:
    with connection.cursor() as cursor:
        cursor.execute(f"PRAGMA {statement}")
        return cursor.fetchone()[0]


def request_compaction() -> None:
    """Schedule `compact_database`. Call it in the transaction that deletes the rows, so that a crash cannot skip it."""
    if connection.vendor == "sqlite":
        _get_marker_path().write_text("vacuum")


def is_compaction_pending() -> bool:
    return _get_marker_path().exists()


def _try_truncate_wal() -> bool:
    """Truncate the WAL unless a long read transaction, such as a backup's, uses it. Writers wait while this waits."""
    previous_timeout_ms = _query_pragma("busy_timeout")
    _query_pragma(f"busy_timeout={CHECKPOINT_TIMEOUT_MS}")
    try:
        return not _query_pragma("wal_checkpoint(TRUNCATE)")
    finally:
        _query_pragma(f"busy_timeout={previous_timeout_ms}")


def _is_vacuum_allowed() -> bool:
    if _query_pragma("page_count") * _query_pragma("page_size") <= MAX_IMMEDIATE_VACUUM_BYTES:
        return True
    last_event_at = AuditEvent.objects.values_list("at", flat=True).last()
    return not last_event_at or last_event_at < timezone.now() - IDLE_INTERVAL


def compact_database() -> None:
    """Run a requested compaction. A large database is vacuumed only after `IDLE_INTERVAL` with no audit event."""
    if not is_compaction_pending() or connection.vendor != "sqlite" or connection.in_atomic_block:
        return
    # After an OperationalError, such as a full disk, the marker remains and the next maintenance retries.
    with database.acquire_write_lock(), suppress(OperationalError, FileNotFoundError):
        if _get_marker_path().read_text() == "vacuum" and _is_vacuum_allowed():
            with connection.cursor() as cursor:
                cursor.execute("VACUUM")
            _get_marker_path().write_text("checkpoint")
        if _try_truncate_wal() and _get_marker_path().read_text() == "checkpoint":
            _get_marker_path().unlink()
