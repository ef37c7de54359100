"""Which queues have a running worker. Each worker holds a shared lock on its queue's file in the home directory."""

import atexit
from contextlib import ExitStack, suppress
from pathlib import Path

from django.conf import settings

from readerstudy.core import locks


def _get_lock_path(queue: str) -> Path:
    return settings.HOME / f"worker-{queue}.lock"


def register_worker(queue: str) -> None:
    """Hold the lock of `queue` until this process exits."""
    stack = ExitStack()
    atexit.register(stack.close)
    with suppress(OSError):  # On a full disk the worker must still start.
        stack.enter_context(locks.acquire_lock(_get_lock_path(queue), shared=True))


def has_running_worker(queue: str) -> bool:
    if not _get_lock_path(queue).exists():
        return False
    with locks.try_acquire_lock(_get_lock_path(queue)) as is_acquired:
        return not is_acquired
