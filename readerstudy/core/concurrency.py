"""Optimistic locking: a form or API client sends the version that it read, and a stale one is rejected."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction

from readerstudy.common.errors import InputError
from readerstudy.models import Study


class ConflictError(InputError):
    """The request was based on state that has since changed. The API responds with HTTP 409."""


def compute_version(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


def check_version(base_version: str | None, current_version: str, subject: str) -> None:
    """Raise ConflictError if `base_version` is set and differs from `current_version`. Requires the study lock."""
    if base_version and base_version != current_version:
        raise ConflictError(f"Nothing was saved: someone changed {subject} after you opened it.")


@contextmanager
def lock_study(study: Study) -> Iterator[Study]:
    """Open a transaction that holds the study's row lock, and yield the reloaded study."""
    with transaction.atomic():
        yield study.lock_for_update()
