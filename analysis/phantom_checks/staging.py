"""The paths and the lifetime of the volumes that are staged for a check's job."""

import time
from contextlib import suppress
from uuid import UUID

from django.conf import settings
from django.db.models import Q

from analysis.phantom_checks.models import PhantomCheck
from readerstudy.models import Job

DIRECTORY_NAME = "phantom-scans"
# Staged volumes are retained so that a failed or cancelled job can be retried.
RETENTION_SECONDS = 24 * 3600


def get_acquired_path(check_id: UUID) -> str:
    return f"{DIRECTORY_NAME}/{check_id}.npz"


def get_degraded_path(check_id: UUID) -> str:
    return f"{DIRECTORY_NAME}/{check_id}.degraded.npz"


def get_corrected_path(check_id: UUID) -> str:
    return f"{DIRECTORY_NAME}/{check_id}.corrected.npz"


def delete_staged_volumes(check_id: UUID) -> None:
    for relative_path in (get_acquired_path(check_id), get_degraded_path(check_id), get_corrected_path(check_id)):
        (settings.HOME / relative_path).unlink(missing_ok=True)


def delete_stale_volumes() -> None:
    """Delete the volumes of finished and withdrawn checks, and those of inactive jobs after `RETENTION_SECONDS`."""
    for path in (settings.HOME / DIRECTORY_NAME).glob("*.npz"):
        checks = PhantomCheck.objects.filter(id=path.name.partition(".")[0])
        if checks.filter(job__state__in=Job.ACTIVE).exists():
            continue
        # A cancelled or killed worker can orphan a file after its check has ended.
        has_ended = checks.filter(Q(job__state=Job.State.DONE) | Q(withdrawn_at__isnull=False)).exists()
        with suppress(FileNotFoundError):
            if has_ended or time.time() - path.stat().st_mtime > RETENTION_SECONDS:
                path.unlink()
