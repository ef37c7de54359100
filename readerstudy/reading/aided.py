"""Aided reads. One that comes straight after its unaided read is withheld until the unaided answers are locked."""

from typing import Any

from django.utils import timezone

from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.concurrency import ConflictError
from readerstudy.models import Arm, Read, ReadingSession
from readerstudy.reading.sessions import record_read_event, track_read_access

WITHHELD_MESSAGE = "Score this case without the aid and lock those answers first."


class OverlayWithheldError(ConflictError):
    def __init__(self, unaided_read: Read) -> None:
        super().__init__(WITHHELD_MESSAGE)
        self.unaided_read = unaided_read


def _find_unlocked_predecessor(read: Read) -> Read | None:
    if read.session.kind == ReadingSession.Kind.PRACTICE or read.arms[0].overlay != Arm.Overlay.SEQUENTIAL:
        return None
    return read.session.reads.filter(position=read.position - 1, locked_at=None).first()


def check_answers_editable(read: Read) -> None:
    """Raise InputError if `read` is locked or withheld. Call it in the transaction that saves the answer."""
    if Read.objects.filter(id=read.id).exclude(locked_at=None).exists():
        raise InputError("The answers without the aid are locked, so they cannot change.")
    if _find_unlocked_predecessor(read):
        raise InputError(WITHHELD_MESSAGE)


def is_followed_by_aided_read(read: Read) -> bool:
    return read.session.reads.filter(position=read.position + 1, case=read.case_id).exists()


def lock_answers(read: Read) -> None:
    """Lock the answers of the finished unaided `read`, which releases the aided read after it. It is idempotent."""
    with track_read_access(read):
        read.refresh_from_db(fields=["finished", "locked_at"])
        if not is_followed_by_aided_read(read):
            raise InputError("This read is not followed by an aided read, so it has no lock.")
        if not read.finished:
            raise InputError("Answer every required item before the aid is shown.")
        if not read.locked_at:
            read.locked_at = timezone.now()
            read.save(update_fields=["locked_at"])
            record_read_event(read, audit.Action.ANSWERS_LOCKED)


def serialize_overlay(read: Read) -> dict[str, Any] | None:
    """Return the overlay of an aided `read`, otherwise None. Raise OverlayWithheldError if it is not released."""
    if not read.arms[0].overlay:
        return None
    if unaided_read := _find_unlocked_predecessor(read):
        raise OverlayWithheldError(unaided_read)
    score, display = read.case.overlays.values_list("score", "display").get(arm=read.arms[0])
    return {"score": score, **(display or {})}
