"""Converts exceptions that views do not handle into HTML or JSON error responses."""

import sys
from http import HTTPStatus

from django.core.exceptions import DisallowedHost, RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.db import DataError, InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin
from django.views.defaults import page_not_found

from readerstudy.core.disk import DISK_FULL_MESSAGE, is_disk_full
from readerstudy.core.read_only import ReadOnlyStudyError
from readerstudy.core.storage import DamagedImageError

DATABASE_UNAVAILABLE_MESSAGE = (
    "The server cannot use its database just now. Try again; if it goes on, tell the administrator."
)
INVALID_VALUE_MESSAGE = "Nothing was changed: a value is too long, too large, or holds a NUL character."
INTERNAL_ERROR_MESSAGE = "Try again. If it keeps failing, tell the administrator: the server's log has the cause."
DISALLOWED_HOST_MESSAGE = (
    "The server does not answer to this name. Its administrator sets the address in READERSTUDY_URL."
)
REQUEST_TOO_LARGE_MESSAGE = "Nothing was changed: the request is too large, or has too many fields or files."
MALFORMED_REQUEST_MESSAGE = "Nothing was changed: the request is malformed."
CSRF_FAILURE_MESSAGE = (
    "Nothing was changed: the page was out of date, or cookies are blocked. Go back, reload it, and try again."
)


def _build_known_error_response(request: HttpRequest, error: BaseException | None) -> HttpResponse | None:
    if is_disk_full(error):
        status, detail = HTTPStatus.INSUFFICIENT_STORAGE, DISK_FULL_MESSAGE
    elif isinstance(error, DamagedImageError):
        status, detail = HTTPStatus.SERVICE_UNAVAILABLE, str(error)
    elif isinstance(error, ReadOnlyStudyError):
        status, detail = HTTPStatus.BAD_REQUEST, str(error)
    elif isinstance(error, OperationalError | InterfaceError):
        status, detail = HTTPStatus.SERVICE_UNAVAILABLE, DATABASE_UNAVAILABLE_MESSAGE
    elif isinstance(error, DataError):
        status, detail = HTTPStatus.BAD_REQUEST, INVALID_VALUE_MESSAGE
    else:
        return None
    return build_error_response(request, status, detail)


def _is_api_request(request: HttpRequest) -> bool:
    return request.path.startswith("/api/")


def build_error_response(request: HttpRequest, status: HTTPStatus, detail: str) -> HttpResponse:
    if _is_api_request(request):
        return JsonResponse({"detail": detail}, status=status)
    # Rendered without `request`, because loading its user requires the database.
    return HttpResponse(render_to_string("500.html", {"cause": detail, "user": None, "messages": []}), status=status)


class ErrorResponseMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        # Other exceptions propagate to `handle_server_error`, so that Django logs their traceback.
        is_known = isinstance(error, DamagedImageError | DataError | ReadOnlyStudyError)
        return _build_known_error_response(request, error) if is_known else None


def handle_server_error(request: HttpRequest) -> HttpResponse:
    """Return the `handler500` response. Exceptions raised in middleware also reach this handler."""
    return _build_known_error_response(request, sys.exception()) or build_error_response(
        request, HTTPStatus.INTERNAL_SERVER_ERROR, INTERNAL_ERROR_MESSAGE
    )


def handle_bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Return HTTP 400 with a fixed message, because Django's message would quote the request."""
    is_too_large = isinstance(exception, RequestDataTooBig | TooManyFieldsSent | TooManyFilesSent)
    if isinstance(exception, DisallowedHost):
        detail = DISALLOWED_HOST_MESSAGE
    elif is_too_large:
        detail = REQUEST_TOO_LARGE_MESSAGE
    else:
        detail = MALFORMED_REQUEST_MESSAGE
    return build_error_response(request, HTTPStatus.BAD_REQUEST, detail)


def handle_not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return (
        build_error_response(request, HTTPStatus.NOT_FOUND, "Not found.")
        if _is_api_request(request)
        else page_not_found(request, exception)
    )


def handle_csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    return build_error_response(request, HTTPStatus.FORBIDDEN, CSRF_FAILURE_MESSAGE)
