"""API endpoints for the viewer."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from uuid import UUID

from django.http import Http404, StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import status
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts.access import get_read_or_404
from readerstudy.reading import aided, blinded
from readerstudy.reading.answers import StaleAnswerError, save_answer
from readerstudy.reading.schema import Activity, BlindedRead, NewAnswer, Receipt, StaleAnswer
from readerstudy.reading.sessions import record_activity

TAGS = ["reading"]
PACKED_VOLUME = {(200, "application/octet-stream"): OpenApiTypes.BINARY}


@extend_schema(responses=BlindedRead, tags=TAGS)
@api_view(["GET"])
def get_read(request: Request, read_id: UUID) -> Response:
    """A read of the caller's open session: its grid, items and answers. Opening it restarts the case's washout."""
    return Response(blinded.serialize_read(get_read_or_404(request, read_id)))


def _build_pixels_response(request: Request, read_id: UUID, position: int) -> StreamingHttpResponse:
    read = get_read_or_404(request, read_id)
    if position >= len(read.shown_series):
        raise Http404
    return build_pixels_response(*blinded.stream_pixels(read, position))


def build_pixels_response(byte_count: int, chunks: Iterator[bytes]) -> StreamingHttpResponse:
    return StreamingHttpResponse(
        chunks, content_type="application/octet-stream", headers={"Content-Length": byte_count}
    )


@extend_schema(responses=PACKED_VOLUME, tags=TAGS)
@api_view(["GET"])
def get_pixels(request: Request, read_id: UUID) -> StreamingHttpResponse:
    """The read's volume, or the left one side by side, in the format of `readerstudy.reading.transport`."""
    return _build_pixels_response(request, read_id, 0)


@extend_schema(responses=PACKED_VOLUME, tags=TAGS)
@api_view(["GET"])
def get_right_pixels(request: Request, read_id: UUID) -> StreamingHttpResponse:
    """The right volume of a side-by-side read."""
    return _build_pixels_response(request, read_id, 1)


@extend_schema(responses=PACKED_VOLUME, tags=TAGS)
@api_view(["GET"])
def get_viewport_pixels(request: Request, read_id: UUID, position: int) -> StreamingHttpResponse:
    """The volume of the read's viewport at `position`, counted from 0."""
    return _build_pixels_response(request, read_id, position)


@extend_schema(request=NewAnswer, responses={200: Receipt, 409: StaleAnswer}, tags=TAGS)
@api_view(["POST"])
def post_answer(request: Request, read_id: UUID) -> Response:
    """Save a new version of an answer or a note."""
    read = get_read_or_404(request, read_id)
    return handle_new_answer(request, partial(save_answer, read), partial(blinded.get_practice_feedback, read))


def handle_new_answer(
    request: Request, save: Callable[..., Any], get_feedback: Callable[[], Any] = lambda: None
) -> Response:
    """Call `save` with the fields of the request's `NewAnswer`, and respond with a `Receipt` or a `StaleAnswer`."""
    serializer = NewAnswer(data=request.data)
    serializer.is_valid(raise_exception=True)
    item = serializer.validated_data["item"]
    try:
        answer = save(**serializer.validated_data)
    except StaleAnswerError as error:
        value, version = (error.current.value, error.current.version) if error.current else (None, 0)
        body = {"detail": "This item was scored in another tab.", "item": item, "value": value, "version": version}
        return Response(StaleAnswer(body).data, status=status.HTTP_409_CONFLICT)
    receipt = {"item": item, "value": answer.value, "version": answer.version}
    if feedback := get_feedback():
        receipt["feedback"] = feedback
    return Response(Receipt(receipt).data)


@extend_schema(request=None, responses={204: None}, tags=TAGS)
@api_view(["POST"])
def lock_answers(request: Request, read_id: UUID) -> Response:
    """Lock the answers of a finished unaided read for good. The aided read that follows it then opens."""
    aided.lock_answers(get_read_or_404(request, read_id))
    return Response(status=status.HTTP_204_NO_CONTENT)


@extend_schema(request=Activity, responses={204: None}, tags=TAGS)
@api_view(["POST"])
def post_activity(request: Request, read_id: UUID) -> Response:
    """Add active time and slices seen, and note the image's size on the display."""
    read = get_read_or_404(request, read_id)
    serializer = Activity(data=request.data)
    serializer.is_valid(raise_exception=True)
    record_activity(read, **serializer.validated_data)
    return Response(status=status.HTTP_204_NO_CONTENT)
