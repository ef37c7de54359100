"""The blinded payload of a read. No value but `overlay` may depend on the arm, and none may identify the case."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from django.db.models import Prefetch
from django.urls import reverse

from readerstudy.core import audit
from readerstudy.models import ItemExample, Read
from readerstudy.reading import aided, transport
from readerstudy.reading.answers import get_current_answers, get_read_items
from readerstudy.reading.hanging import serialize_viewports
from readerstudy.reading.history import get_clinical_history
from readerstudy.reading.schema import BlindedRead
from readerstudy.reading.sessions import record_read_event, track_image_access

EXAMPLES_WITHOUT_IMAGES = Prefetch("examples", ItemExample.objects.defer("image"))
# The documented paths of the first two viewports, by position.
PIXEL_ROUTES = {0: "readerstudy:api-pixels", 1: "readerstudy:api-right-pixels"}


def _build_pixels_url(read: Read, position: int) -> str:
    if position in PIXEL_ROUTES:
        return reverse(PIXEL_ROUTES[position], args=[read.id])
    return reverse("readerstudy:api-viewport-pixels", args=[read.id, position])


def _build_read_urls(read: Read) -> dict[str, Any]:
    return {
        "page_url": reverse("readerstudy:read", args=[read.id]),
        "api_url": reverse("readerstudy:api-read", args=[read.id]),
        "pixels_urls": [_build_pixels_url(read, position) for position in range(len(read.shown_series))],
    }


def _load_adjacent_reads(read: Read, due_positions: list[int]) -> tuple[Read | None, Read | None]:
    """Return the reads at the nearest of `due_positions` before and after `read`, with their viewports."""
    previous_position = max((position for position in due_positions if position < read.position), default=-1)
    next_position = min((position for position in due_positions if position > read.position), default=-1)
    reads = read.session.reads.filter(position__in=(previous_position, next_position)).prefetch_related("viewports")
    reads_by_position = {adjacent_read.position: adjacent_read for adjacent_read in reads}
    return reads_by_position.get(previous_position), reads_by_position.get(next_position)


def serialize_read(read: Read) -> dict[str, Any]:
    session, study = read.session, read.session.reader.study
    with track_image_access(read):
        overlay = aided.serialize_overlay(read)
        answers = get_current_answers(read)
        record_read_event(read, audit.Action.READ_OPENED)
    due_positions = list(session.reads.due().values_list("position", flat=True))
    previous_read, next_read = _load_adjacent_reads(read, due_positions)
    has_same_case_next = next_read and next_read.case_id == read.case_id
    is_lockable = has_same_case_next and not read.locked_at and aided.is_followed_by_aided_read(read)
    fields = {
        "id": read.id,
        **_build_read_urls(read),
        "answers_url": reverse("readerstudy:api-answers", args=[read.id]),
        "activity_url": reverse("readerstudy:api-activity", args=[read.id]),
        "session_url": reverse("readerstudy:session", args=[session.id]),
        "login_url": reverse("readerstudy:login"),
        "study_name": study.name,
        "instructions": study.instructions,
        "session_kind": session.kind,
        "session_title": session.title,
        "position": bisect_right(due_positions, read.position),
        "count": len(due_positions),
        "previous": previous_read and _build_read_urls(previous_read),
        "next": next_read and _build_read_urls(next_read) | serialize_viewports(next_read),
        **serialize_viewports(read),
        "history": get_clinical_history(read.case),
        "overlay": overlay,
        "lock_url": reverse("readerstudy:api-lock", args=[read.id]) if is_lockable else None,
        "is_locked": read.locked_at is not None,
        "items": list(get_read_items(read).prefetch_related(EXAMPLES_WITHOUT_IMAGES)),
        "answers": answers,
        "feedback": get_practice_feedback(read),
    }
    return BlindedRead(fields).data


def get_practice_feedback(read: Read) -> dict[str, Any] | None:
    """Return the feedback text and expected answers if `read` is a finished practice read, otherwise None."""
    case = read.case
    return {"text": case.feedback, "expected": case.expected} if case.practice_arm_id and read.finished else None


def stream_pixels(read: Read, position: int) -> tuple[int, Iterator[bytes]]:
    """Return the byte count and chunks of the packed volume in the read's viewport at `position`."""
    series: Any = read.shown_series[position]
    with track_image_access(read):
        record_read_event(read, audit.Action.IMAGES_SENT)
    frames = series.display["frames"]
    return frames["size"], transport.read_verified_chunks(frames)
