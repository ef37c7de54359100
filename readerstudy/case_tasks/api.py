"""A task's endpoints. They have the formats of a read's, in `readerstudy.reading.api`."""

from functools import partial
from typing import Any
from uuid import UUID

from django.http import Http404, StreamingHttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import status
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.case_tasks.payload import get_case_or_404, get_task_or_404, serialize_case
from readerstudy.case_tasks.tasks import CaseTask
from readerstudy.reading import transport
from readerstudy.reading.api import PACKED_VOLUME, build_pixels_response, handle_new_answer
from readerstudy.reading.schema import BlindedRead, NewAnswer, Receipt, StaleAnswer

TAGS = ["case tasks"]


@extend_schema(responses=BlindedRead, tags=TAGS)
@api_view(["GET"])
def get_case(request: Request, study_id: UUID, label: str, task_class: type[CaseTask]) -> Response:
    """The case's images, the task's items and the current answers."""
    task = get_task_or_404(request, task_class, study_id)
    return Response(serialize_case(task, get_case_or_404(task, label)))


@extend_schema(responses=PACKED_VOLUME, tags=TAGS)
@api_view(["GET"])
def get_pixels(
    request: Request, study_id: UUID, label: str, position: int, task_class: type[CaseTask]
) -> StreamingHttpResponse:
    """The volume of the viewport at `position`, counted from 0."""
    task = get_task_or_404(request, task_class, study_id)
    shown_series: list[Any] = task.get_series(get_case_or_404(task, label))
    if position >= len(shown_series):
        raise Http404
    frames = shown_series[position].display["frames"]
    return build_pixels_response(frames["size"], transport.read_verified_chunks(frames))


@extend_schema(request=NewAnswer, responses={200: Receipt, 409: StaleAnswer}, tags=TAGS)
@api_view(["POST"])
def post_answer(request: Request, study_id: UUID, label: str, task_class: type[CaseTask]) -> Response:
    """Save a new version of an answer or a note."""
    task = get_task_or_404(request, task_class, study_id)
    return handle_new_answer(request, partial(task.save_answer, get_case_or_404(task, label)))


@extend_schema(request=None, responses={204: None}, tags=TAGS)
@api_view(["POST"])
def post_activity(request: Request, study_id: UUID, label: str, task_class: type[CaseTask]) -> Response:
    """Confirm that the caller may still see the case. Nothing is recorded."""
    get_case_or_404(get_task_or_404(request, task_class, study_id), label)
    return Response(status=status.HTTP_204_NO_CONTENT)
