"""Browser uploads: a file listing, followed by the concatenated contents in fixed-size, idempotent chunks.

The request count depends on the total size, not on the file count, and no file name appears in a URL.
"""

import json
import os
import shutil
from bisect import bisect_right
from dataclasses import asdict
from itertools import accumulate
from pathlib import PurePosixPath
from typing import IO, Any

from imaging.scan_results import SourceFile
from imaging.sources import MAX_FILES, MAX_UNPACKED_BYTES, normalize_path
from readerstudy.cases.importing import batches, pairing
from readerstudy.cases.importing.layout import get_arm_aliases
from readerstudy.cases.importing.manifest import ManifestRow, read_manifest
from readerstudy.cases.importing.staging import Staging
from readerstudy.common.errors import InputError
from readerstudy.jobs import job_queue
from readerstudy.models import ImportBatch, Job, Study, User

CHUNK_BYTES = 8 * 2**20
MAX_LISTING_BYTES = 200 * MAX_FILES


def begin_upload(
    study: Study, user: User, listing: IO[bytes], manifest: IO[bytes] | None, column_map: dict[str, str] | None = None
) -> ImportBatch:
    """Validate `manifest` and create the batch. `listing` is JSON, with a [name, size in bytes] pair per file."""
    names, sizes = _read_listing(listing)
    rows = read_manifest(manifest, get_arm_aliases(study), column_map=column_map) if manifest else None
    batch = create_upload_batch(study, user, sum(sizes))
    staging = Staging(batch.id)
    save_upload_metadata(staging, names, rows)
    staging.write_json("offsets", list(accumulate(sizes, initial=0)))
    return batch


def create_upload_batch(study: Study, user: User, byte_count: int) -> ImportBatch:
    if byte_count > MAX_UNPACKED_BYTES:
        raise InputError(f"One import can take at most {MAX_UNPACKED_BYTES // 2**30} GiB.")
    batch = batches.create_batch(study, user)
    # Of the three copies (original, staged and stored), at most two exist at the same time.
    if 2 * byte_count > shutil.disk_usage(Staging(batch.id).directory).free:
        batches.close_batch(
            batch, ImportBatch.State.FAILED, "The server has too little free disk space for this upload."
        )
        raise InputError(batch.outcome)
    return batch


def save_upload_metadata(staging: Staging, names: list[str], rows: list[ManifestRow] | None) -> None:
    """Save the file `names` and manifest `rows`. Each uploaded file is stored under its index in `names`."""
    staging.write_json("names", names)
    staging.write_json("manifest", rows and [asdict(row) for row in rows])


def _read_listing(listing: IO[bytes]) -> tuple[list[str], list[int]]:
    file_count_error = InputError(f"One import can take at most {MAX_FILES:,} files.")
    if len(data := listing.read(MAX_LISTING_BYTES + 1)) > MAX_LISTING_BYTES:
        raise file_count_error
    try:
        files: list[Any] = [(str(normalize_path(name)), int(size)) for name, size in json.loads(data)]
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        files = []
    if not files or min(size for _, size in files) < 0:
        raise InputError("Choose the files or the folder to import.")
    if len(files) > MAX_FILES:
        raise file_count_error
    return [name for name, _ in files], [size for _, size in files]


def receive_chunk(batch: ImportBatch, number: int, data: bytes) -> None:
    closed_error = InputError("This upload is no longer open.")
    if batch.state != ImportBatch.State.UPLOADING:
        raise closed_error
    staging = Staging(batch.id)
    try:
        offsets = staging.read_json("offsets")
        start = number * CHUNK_BYTES
        end = min(start + CHUNK_BYTES, offsets[-1])
        if not data or len(data) != end - start:
            raise InputError("A part of the upload arrived with the wrong length.")
        for index in range(bisect_right(offsets, start) - 1, bisect_right(offsets, end - 1)):
            overlap_start, overlap_end = max(offsets[index], start), min(offsets[index + 1], end)
            # Open without O_TRUNC: the chunks of a file can arrive in any order.
            with os.fdopen(
                os.open(staging.originals_directory / str(index), os.O_WRONLY | os.O_CREAT, 0o600), "wb"
            ) as file:
                file.seek(overlap_start - offsets[index])
                file.write(memoryview(data)[overlap_start - start : overlap_end - start])
        (staging.originals_directory / f"chunk-{number}").touch()
    except FileNotFoundError:
        raise closed_error from None
    except OSError as error:
        batches.close_batch(batch, ImportBatch.State.FAILED, f"The upload could not be saved: {error.strerror}.")
        raise InputError(batch.outcome) from None


def finish_upload(batch: ImportBatch, user: User, *, unsorted: bool) -> None:
    """Check that all chunks exist, and start scanning. Idempotent, since a browser retries after a lost response."""
    if batch.is_open and batch.state != ImportBatch.State.UPLOADING:
        return
    with batches.lock_batch(batch, ImportBatch.State.UPLOADING) as staging:
        chunk_numbers = range(-(-staging.read_json("offsets")[-1] // CHUNK_BYTES))
        if not all((staging.originals_directory / f"chunk-{number}").exists() for number in chunk_numbers):
            raise InputError("Some of the upload has not arrived.")
        start_scanning(batch, user, unsorted=unsorted)


def start_scanning(batch: ImportBatch, user: User, *, unsorted: bool) -> None:
    """Enqueue the scan job. If `unsorted` is true, the directory layout is ignored and the scans are paired later."""
    if unsorted:
        pairing.get_paired_arm_keys(batch.study)
        if Staging(batch.id).read_json("manifest"):
            raise InputError("Scans are either listed in a manifest or paired, not both.")
    parameters = {"batch_id": str(batch.id), "unsorted": unsorted}
    job = job_queue.enqueue_job(Job.Kind.SCAN_IMPORT, "Read the upload", study=batch.study, user=user, **parameters)
    batches.set_state(batch, ImportBatch.State.SCANNING, job)


def load_uploaded_files(staging: Staging) -> tuple[list[SourceFile], list[ManifestRow] | None]:
    """Return the uploaded files, and the manifest rows or None."""
    files = [
        SourceFile(PurePosixPath(name), staging.originals_directory / str(index))
        for index, name in enumerate(staging.read_json("names"))
    ]
    for source in files:
        source.path.touch()  # No chunk creates an empty file.
    rows = staging.read_json("manifest")
    return files, rows and [ManifestRow(**row) for row in rows]
