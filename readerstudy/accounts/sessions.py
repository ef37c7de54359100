"""Login sessions, and how each was authenticated."""

from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING

from allauth.account.utils import perform_login
from django.conf import settings
from django.contrib.auth import SESSION_KEY, logout
from django.contrib.sessions.models import Session
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils import timezone

from readerstudy.models import User

if TYPE_CHECKING:  # That module imports numpy, and every command imports this one.
    from readerstudy.core.middleware import View

LOGIN_METHOD_KEY = "login_method"
# Limits how long a session outlasts the deactivation of its account at the provider.
PASSWORDLESS_SESSION_LIFETIME = timedelta(hours=12)


class LoginMethod(StrEnum):
    """The values are stored in sessions and audit events."""

    PASSWORD = "password"
    SSO = "single sign-on"
    LOGIN_LINK = "login link"


def start_session(request: HttpRequest, user: User, method: LoginMethod, next_url: str) -> HttpResponse:
    """Log `user` in and redirect to `next_url`, after asking for a code if they use two-factor login."""
    return perform_login(request, user, redirect_url=next_url, signal_kwargs={"method": method.value})


def set_login_method(request: HttpRequest, method: LoginMethod) -> None:
    # Django keeps the key if the same user logs in again. A copy of a password session must not gain the new method.
    request.session.cycle_key()
    request.session[LOGIN_METHOD_KEY] = method.value
    if method != LoginMethod.PASSWORD:
        request.session.set_expiry(PASSWORDLESS_SESSION_LIFETIME)


def is_password_session(request: HttpRequest) -> bool:
    return request.session.get(LOGIN_METHOD_KEY, LoginMethod.PASSWORD) == LoginMethod.PASSWORD


def delete_sessions(user: User, *, except_key: str | None = None) -> None:
    for session in Session.objects.filter(expire_date__gt=timezone.now()):
        if session.session_key != except_key and session.get_decoded().get(SESSION_KEY) == str(user.pk):
            session.delete()


def reject_password_sessions(get_response: "View") -> "View":
    """Return middleware that logs out sessions authenticated by password while `OIDC_REQUIRED` is true."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if settings.OIDC_REQUIRED and request.user.is_authenticated and is_password_session(request):
            logout(request)
        return get_response(request)

    return middleware
