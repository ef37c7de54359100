from collections.abc import Iterator
from typing import Any

from django.http import Http404
from rest_framework import status
from rest_framework.exceptions import NotFound, ValidationError
from rest_framework.response import Response
from rest_framework.views import exception_handler

from readerstudy.accounts.access import ReadErasedError, ReaderWithdrawnError
from readerstudy.common.errors import InputError
from readerstudy.core.api_consequences import ConsequencesSerializer
from readerstudy.core.concurrency import ConflictError
from readerstudy.core.consequences import UnacknowledgedError
from readerstudy.core.storage import DamagedImageError
from readerstudy.reading.sessions import CaseExcludedError, SessionLockedError

STATUS_CODES = {
    SessionLockedError: status.HTTP_423_LOCKED,
    CaseExcludedError: status.HTTP_410_GONE,
    ReadErasedError: status.HTTP_410_GONE,
    DamagedImageError: status.HTTP_503_SERVICE_UNAVAILABLE,
    ConflictError: status.HTTP_409_CONFLICT,
    InputError: status.HTTP_400_BAD_REQUEST,
}


def handle_api_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, UnacknowledgedError):
        return Response({"detail": str(error), **ConsequencesSerializer(error).data}, status=status.HTTP_409_CONFLICT)
    for error_class, status_code in STATUS_CODES.items():
        if isinstance(error, error_class):
            return Response({"detail": str(error)}, status=status_code)
    if isinstance(error, ReaderWithdrawnError):
        return Response({"detail": str(error), "code": "withdrawn"}, status=status.HTTP_404_NOT_FOUND)
    if isinstance(error, ValidationError):
        return Response({"detail": " ".join(_flatten_errors(error.detail))}, status=status.HTTP_400_BAD_REQUEST)
    # Replace Http404, whose message would reveal the model that was queried.
    return exception_handler(NotFound() if isinstance(error, Http404) else error, context)


def _flatten_errors(detail: Any, field_path: str = "") -> Iterator[str]:
    if isinstance(detail, dict):
        for field, nested_detail in detail.items():
            yield from _flatten_errors(
                nested_detail, field_path if field == "non_field_errors" else f"{field_path}{field}: "
            )
    elif isinstance(detail, list):
        for nested_detail in detail:
            yield from _flatten_errors(nested_detail, field_path)
    else:
        yield f"{field_path}{detail}"
