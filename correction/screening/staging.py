"""The files of an unfinished screening in the app: voxels and geometry only, with no names or headers."""

import json
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from django.conf import settings

from correction.engine.evaluation.cases import DegradedScan, ScreeningCase
from imaging.volume import Volume
from readerstudy.common.errors import InputError
from readerstudy.core import staged_volumes, storage
from readerstudy.models import Job, Screening

DIRECTORY_NAME = "screenings"
# Files are retained so that a job can be retried, or finished images can be made.
RETENTION_DAYS = 30


class ScreeningFiles:
    def __init__(self, screening_id: UUID) -> None:
        self.relative_directory = f"{DIRECTORY_NAME}/{screening_id}"
        self.directory: Path = settings.HOME / self.relative_directory
        self.inputs_path = self.directory / "inputs.zip"
        self._records_path = self.directory / "records.json"

    def save_cases(self, cases: Iterable[ScreeningCase]) -> int:
        """Save `cases` under numbers, since a file name can identify a patient. Return their count."""
        records = {}
        for case_number, case in enumerate(cases, start=1):
            name = f"scan{case_number}"
            scans = {f"{name}_motion{number}": scan for number, scan in enumerate(case.degraded_scans, start=1)}
            self.save_volume(name, case.clean)
            for scan_name, scan in scans.items():
                self.save_volume(scan_name, scan.volume)
            records[name] = {scan_name: scan.record for scan_name, scan in scans.items()}
        with storage.atomic_write(self._records_path) as file:
            file.write(json.dumps(records).encode())
        return len(records)

    def load_cases(self, modality: str) -> Iterator[ScreeningCase]:
        self.check_retained()
        for name, records in json.loads(self._records_path.read_bytes()).items():
            scans = [DegradedScan(key, self.load_volume(key, modality), record) for key, record in records.items()]
            yield ScreeningCase(name, self.load_volume(name, modality), scans)

    def check_retained(self) -> None:
        if not self._records_path.exists():
            raise InputError("The scans of this screening are no longer kept. Start a new screening.")

    def save_volume(self, name: str, volume: Volume) -> None:
        staged_volumes.save_staged_volume(f"{self.relative_directory}/{name}.npz", volume)

    def load_volume(self, name: str, modality: str) -> Volume:
        return staged_volumes.load_staged_volume(f"{self.relative_directory}/{name}.npz", modality=modality)

    def delete_files(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)


def delete_stale_files() -> None:
    """Delete the files of ended screenings, and those of screenings that have been idle for `RETENTION_DAYS`."""
    for directory in (settings.HOME / DIRECTORY_NAME).glob("*-*-*-*-*"):
        screening = Screening.objects.filter(id=directory.name).defer("result").select_related("job").first()
        if screening and screening.job.state in Job.ACTIVE:
            continue
        # A cancelled or killed worker can leave files after its screening has ended.
        has_ended = screening and (screening.finished_at or screening.images_deleted_at)
        with suppress(FileNotFoundError):
            if has_ended or time.time() - directory.stat().st_mtime > RETENTION_DAYS * 24 * 3600:
                shutil.rmtree(directory)
