from collections.abc import Callable
from functools import cache
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponseBase, HttpResponsePermanentRedirect, HttpResponseRedirect
from django.middleware.common import CommonMiddleware
from django.utils import timezone
from django.utils.deprecation import MiddlewareMixin
from django.utils.http import url_has_allowed_host_and_scheme

from readerstudy.core.error_handlers import build_error_response

View = Callable[[HttpRequest], HttpResponseBase]

MULTIPART_OVERHEAD_BYTES = 2**16
CONTENT_SECURITY_POLICY = "; ".join(
    [
        "default-src 'self'",
        "img-src 'self' blob: data:",
        "worker-src 'self' blob:",
        "style-src 'self' 'unsafe-inline'",  # plotly and Cornerstone style their elements inline
        "object-src 'none'",
        "base-uri 'none'",
        "form-action 'self'",
        "frame-ancestors 'none'",
    ]
)


def add_security_headers(get_response: View) -> View:
    """Return middleware that sets the Content-Security-Policy and `Cache-Control: no-store` headers.

    A cached response would remain available after its session closes, and its validators could identify a volume.
    """

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        response["Cache-Control"] = "no-store"
        response.setdefault("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        return response

    return middleware


class _MethodPreservingRedirect(HttpResponsePermanentRedirect):
    status_code = HTTPStatus.PERMANENT_REDIRECT


class AppendSlashMiddleware(CommonMiddleware):
    """Redirects with HTTP 308. After Django's 301, a client would resend a POST as a GET and appear to succeed."""

    response_redirect_class = _MethodPreservingRedirect


def limit_upload_size(max_bytes: int, message: str) -> Callable[[Any], Any]:
    """Return a view decorator: `UploadLimitMiddleware` rejects uploads over `max_bytes` with 413 and `message`."""

    def decorate(view: Any) -> Any:
        view.upload_limit = (max_bytes + MULTIPART_OVERHEAD_BYTES, message)
        return view

    return decorate


class UploadLimitMiddleware(MiddlewareMixin):
    """Enforces `view.upload_limit`. Must precede CsrfViewMiddleware, which spools the request body to disk."""

    def process_view(self, request: HttpRequest, view: Any, *_: Any) -> HttpResponseBase | None:
        content_length = request.META.get("CONTENT_LENGTH") or ""
        if hasattr(view, "upload_limit") and content_length.isdecimal():
            max_bytes, message = view.upload_limit
            if int(content_length) > max_bytes:
                return build_error_response(request, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        return None


class LoginRedirectMiddleware(LoginRequiredMiddleware):
    """After an unauthenticated POST, sets `next` to the referrer. A GET of the POST URL would return HTTP 405."""

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> HttpResponseRedirect:
        if request.method in ("GET", "HEAD"):
            return super().handle_no_permission(request, view_func)
        referrer = request.headers.get("Referer", "")
        is_same_host = url_has_allowed_host_and_scheme(referrer, allowed_hosts=request.get_host())
        return redirect_to_login(urlsplit(referrer)._replace(scheme="", netloc="").geturl() if is_same_host else "/")


@cache
def get_time_zones() -> set[str]:
    return available_timezones() - {"localtime"}


def activate_user_time_zone(get_response: View) -> View:
    """Return middleware that activates `user.time_zone`, initializing it from the `time_zone` cookie if empty."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        user = request.user
        if not user.is_authenticated:
            with timezone.override(None):  # Token authentication activates the owner's time zone later.
                return get_response(request)
        if not user.time_zone and (zone := request.COOKIES.get("time_zone")) and zone in get_time_zones():
            user.time_zone = zone
            user.save(update_fields=["time_zone"])
        with timezone.override(user.time_zone or None):
            return get_response(request)

    return middleware
