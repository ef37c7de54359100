"""Signatures of stored state whose values are omitted from the audit log, such as truth and the analysis plan.

Each change records the state's old and new signatures. A direct database edit creates a gap in that sequence, which
remains detectable after later changes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.utils.module_loading import import_string

from readerstudy.core import audit
from readerstudy.models import Study, User

DETAIL_KEY = "signature"

_serializer_paths: dict[str, str] = {}


def register_state(name: str, serializer_path: str) -> None:
    """Register `serializer_path`, a function that maps a study to a JSON list (empty for a new study), as `name`.

    `name` and the list's format are part of signed events, so neither can change.
    """
    _serializer_paths[name] = serializer_path


def compute_signature(study: Study, name: str) -> str:
    return audit.sign_state(import_string(_serializer_paths[name])(study))


@contextmanager
def record_change(name: str, action: audit.Action, *, study: Study, user: User | None) -> Iterator[dict[str, Any]]:
    """Yield an event detail, and record `action` if the block changes the state `name`. Requires the study lock."""
    detail: dict[str, Any] = {}
    old_signature = compute_signature(study, name)
    yield detail
    if (new_signature := compute_signature(study, name)) != old_signature:
        detail[DETAIL_KEY] = {"state": name, "before": old_signature, "after": new_signature}
        audit.record(action, study=study, user=user, **detail)


class SignatureReplay:
    """Replays the state signatures in a study's audit events, to detect gaps and mismatches."""

    def __init__(self) -> None:
        self.signatures = dict.fromkeys(_serializer_paths, audit.sign_state([]))
        self.names_with_gaps: set[str] = set()

    def replay_event(self, event: audit.Event) -> None:
        signature = event.detail.get(DETAIL_KEY)
        if isinstance(signature, dict) and (name := str(signature.get("state"))) in self.signatures:
            if signature.get("before") != self.signatures[name]:
                self.names_with_gaps.add(name)
            self.signatures[name] = signature.get("after", "")

    def find_modified_states(self, study: Study) -> list[str]:
        return [
            name
            for name, signature in self.signatures.items()
            if name in self.names_with_gaps or signature != compute_signature(study, name)
        ]
