"""Detection of disk-full errors."""

import errno
import shutil

from django.conf import settings

DISK_FULL_MESSAGE = "The server's disk is full, so nothing was changed. Ask the administrator to free some space."
POSTGRESQL_DISK_FULL = "53100"
MIN_FREE_BYTES = 2**20


def get_free_bytes() -> int:
    return shutil.disk_usage(settings.HOME).free


def is_disk_full(error: BaseException | None) -> bool:
    if error is None:
        return False
    sqlite_error_name = getattr(error, "sqlite_errorname", "")
    return (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or getattr(error, "sqlstate", None) == POSTGRESQL_DISK_FULL
        or sqlite_error_name == "SQLITE_FULL"
        # SQLite reports these codes when it has no space for its WAL or shared-memory file.
        or (sqlite_error_name.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN")) and get_free_bytes() < MIN_FREE_BYTES)
        or is_disk_full(error.__cause__)
    )
