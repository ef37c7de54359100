"""Scratch directories locked by their owning process. An unlocked directory is abandoned and can be deleted."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import UUID, uuid4

from django.conf import settings

from readerstudy.core import locks

OWNER_LOCK_NAME = "owner.lock"


def _get_scratch_root() -> Path:
    return settings.HOME / "scratch"


@contextmanager
def create_locked_directory(directory_id: UUID) -> Iterator[Path]:
    _get_scratch_root().mkdir(parents=True, exist_ok=True)
    # Rename only after locking, so that `find_abandoned_directories` never finds it unlocked.
    temporary_directory = Path(tempfile.mkdtemp(prefix=".", dir=_get_scratch_root()))
    with locks.acquire_lock(temporary_directory / OWNER_LOCK_NAME):
        path = temporary_directory.rename(_get_scratch_root() / str(directory_id))
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


def redirect_temporary_files() -> None:
    """Set `tempfile.tempdir` to a scratch directory, so that uploads and other files are deleted after a crash."""
    stack = ExitStack()
    atexit.register(stack.close)
    with suppress(OSError):  # On a full disk the server must still start, to report the error.
        tempfile.tempdir = str(stack.enter_context(create_locked_directory(uuid4())))


def find_abandoned_directories() -> list[UUID]:
    directory_ids = []
    for path in _get_scratch_root().glob("????????-????-????-????-????????????"):
        with suppress(FileNotFoundError), locks.try_acquire_lock(path / OWNER_LOCK_NAME) as is_acquired:
            if is_acquired:
                directory_ids.append(UUID(path.name))
    return directory_ids


def delete_directories(directory_ids: list[UUID]) -> None:
    for directory_id in directory_ids:
        shutil.rmtree(_get_scratch_root() / str(directory_id), ignore_errors=True)
