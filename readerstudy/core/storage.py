"""Content-addressed volume storage: voxels in a .npy file named by its hash, metadata in a JSON database record.

A file is written before the row that references it, and identical volumes share one file. A file is therefore deleted
only if it is marked as a deletion candidate, no row references it, and no process holds `block_deletion`.
"""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from uuid import UUID

import numpy as np
from django.conf import settings

from imaging.blanking import Rectangle, blank_rectangle
from imaging.uniform_spacing import compute_fingerprints
from imaging.volume import Volume
from readerstudy.common.errors import InputError
from readerstudy.core import locks

FORMAT = 1
TEMPORARY_PREFIX = ".writing-"
BLANKING_KEY = "blanking"
Record = dict[str, Any]


class DamagedImageError(InputError):
    def __init__(self) -> None:
        super().__init__("A stored image is missing or damaged. Ask the administrator to restore it from a backup.")


def report_damaged_image(path: Path) -> DamagedImageError:
    """Log `path` and return an error that omits it: the hash would reveal which reads share an image."""
    logging.getLogger(__name__).error("%s is missing or damaged. `restore --repair ARCHIVE` restores it.", path)
    return DamagedImageError()


def check_format(record: Record, supported_format: int) -> None:
    if record["format"] != supported_format:
        raise InputError("This image was stored by a newer version of readerstudy. Upgrade this server.")


def _get_lock_path() -> Path:
    settings.HOME.mkdir(parents=True, exist_ok=True)
    return settings.HOME / "files.lock"


def block_deletion() -> AbstractContextManager[None]:
    """Return a shared lock that blocks file deletion. Hold it from before `save_volume` until the row is committed."""
    return locks.acquire_lock(_get_lock_path(), shared=True)


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file, then fsync it and rename it to `path`. On error, `path` is unchanged."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with block_deletion(), tempfile.TemporaryDirectory(dir=path.parent, prefix=TEMPORARY_PREFIX) as directory:
        temporary_path = Path(directory, "partial")  # Not `path.name`: after SIGKILL it must not appear complete.
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    sync_directory(path.parent)


def get_volumes_directory() -> Path:
    return settings.HOME / "volumes"


def get_imported_archive_path(study_id: UUID) -> Path:
    return settings.HOME / "archives" / f"{study_id.hex}.zip"


def compute_file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_markers_directory() -> Path:
    return settings.HOME / "perhaps-unused"


def mark_deletion_candidate(path: Path) -> None:
    _get_markers_directory().mkdir(exist_ok=True)
    (_get_markers_directory() / path.name).touch()


def is_deletion_candidate(path: Path) -> bool:
    return (_get_markers_directory() / path.name).exists()


@contextmanager
def write_volume_file(path: Path) -> Iterator[IO[bytes]]:
    """Write `path` with `atomic_write`, and mark it for deletion in case no row ever references it."""
    with atomic_write(path) as file:
        mark_deletion_candidate(path)
        yield file


def delete_unreferenced_volumes(get_referenced_hashes: Callable[[], Collection[str]]) -> None:
    """Delete the deletion candidates not in `get_referenced_hashes()`. No-op while `block_deletion` is held."""
    with locks.try_acquire_lock(_get_lock_path()) as is_acquired:
        if not is_acquired:
            return
        markers = list(_get_markers_directory().glob("*"))
        referenced_hashes = get_referenced_hashes() if markers else ()
        for marker in markers:
            if marker.stem not in referenced_hashes:
                (get_volumes_directory() / marker.name).unlink(missing_ok=True)
            marker.unlink()
        for temporary_directory in list(settings.HOME.glob(f"*/{TEMPORARY_PREFIX}*")):
            shutil.rmtree(temporary_directory, ignore_errors=True)


def get_volume_path(record: Record) -> Path:
    return get_volumes_directory() / f"{record['sha256']}.npy"


def get_frames_path(record: Record) -> Path:
    return get_volumes_directory() / f"{record['sha256']}.frames"


def _hash_voxels(voxels: np.ndarray) -> str:
    digest = hashlib.sha256(f"{voxels.dtype.str}{voxels.shape}".encode())
    digest.update(voxels.data)
    return digest.hexdigest()


def write_array(file: IO[bytes], array: np.ndarray) -> None:
    """Write `array` in .npy format. Unlike `np.save`, raise an OSError that identifies a full disk."""
    array = np.ascontiguousarray(array)
    np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
    file.write(array.data)


def save_volume(volume: Volume) -> Record:
    voxels = np.ascontiguousarray(volume.voxels)
    record = {
        "format": FORMAT,
        "sha256": _hash_voxels(voxels),
        "shape": list(voxels.shape),
        "spacing": list(volume.spacing),
        "affine": volume.affine.tolist(),
        "modality": volume.modality,
        "slice_indices": None if volume.slice_indices is None else volume.slice_indices.tolist(),
        "fields": volume.fields,
    }
    if volume.slice_indices is not None:
        record["fingerprints"] = sorted(compute_fingerprints(volume))
    with write_volume_file(get_volume_path(record)) as file:
        write_array(file, voxels)
    return record


@lru_cache(maxsize=32)
def _verify_hash(path: Path, *file_version: int) -> None:
    """Raise ValueError if the voxel hash differs from `path.stem`. Cached by `file_version`, to hash a file once."""
    if _hash_voxels(np.load(path, mmap_mode="r")) != path.stem:
        raise ValueError(f"The voxel hash of {path} does not match its file name.")


def load_volume(record: Record) -> Volume:
    """Return the volume for `record`, with its voxels memory-mapped copy-on-write."""
    check_format(record, FORMAT)
    path = get_volume_path(record)
    try:
        file_stat = path.stat()
        _verify_hash(path, file_stat.st_ino, file_stat.st_size, file_stat.st_ctime_ns)
        voxels = np.asarray(np.load(path, mmap_mode="c"))
    except (OSError, ValueError, TypeError, EOFError, BufferError, SyntaxError, TokenError) as error:
        raise report_damaged_image(path) from error
    indices = None if record["slice_indices"] is None else np.array(record["slice_indices"])
    volume = Volume(voxels, np.array(record["affine"]), record["modality"], indices, record["fields"])
    for entry in record.get(BLANKING_KEY, ()):
        rectangle, typed_volume = Rectangle(**entry["rectangle"]), replace(volume, modality=entry["modality"])
        volume = volume.replace_voxels(blank_rectangle(typed_volume, rectangle, entry["depth_range"]).voxels)
    return volume


def add_blanking(record: Record, rectangle: Rectangle, depth_range: tuple[float, float], modality: str) -> Record:
    """Return a record for the same file, for which `load_volume` applies `blank_rectangle`."""
    entry = {"rectangle": asdict(rectangle), "depth_range": depth_range, "modality": modality}
    return record | {BLANKING_KEY: [*record.get(BLANKING_KEY, ()), entry]}


def load_fingerprints(record: Record, fingerprint: str) -> set[str]:
    """Return `compute_fingerprints` of a stored volume, given its own `fingerprint`."""
    if record["slice_indices"] is None:
        return {fingerprint}
    # Release 0.1.0 did not store `record["fingerprints"]`.
    return set(record.get("fingerprints") or compute_fingerprints(load_volume(record)))
