"""File locks between processes and between hosts that share the home directory. Released on process exit."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def acquire_lock(path: Path, *, shared: bool = False) -> Iterator[None]:
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


@contextmanager
def try_acquire_lock(path: Path) -> Iterator[bool]:
    """Yield True while holding an exclusive lock on `path`, or False without blocking if it is already locked."""
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True
