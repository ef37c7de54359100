"""Reauthentication before a sensitive action: by password or, for users without one, by a recent provider login."""

from urllib.parse import urlencode

from allauth.account.adapter import get_adapter
from allauth.core.exceptions import ImmediateHttpResponse
from django.conf import settings
from django.core.cache import cache
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.shortcuts import redirect
from django.urls import reverse

from readerstudy.accounts.access import get_authenticated_user
from readerstudy.common.errors import InputError
from readerstudy.models import User

RECENT_LOGIN_SECONDS = 300
PASSWORDS_DISABLED_MESSAGE = "This server requires single sign-on, so passwords are turned off."


def can_use_password(user: User) -> bool:
    return user.has_usable_password() and not settings.OIDC_REQUIRED


def record_recent_login(user: User) -> None:
    """Store the login per user and not per session, so that it also covers requests with an API token."""
    cache.set(f"recent-login:{user.id}", True, RECENT_LOGIN_SECONDS)


def has_recent_login(user: User) -> bool:
    return cache.has_key(f"recent-login:{user.id}")


def reauthenticate_user(user: User, password: str) -> None:
    """Raise InputError unless `password` is correct or, if `user` cannot use one, they have a recent login.

    Call it outside a transaction, whose rollback would undo the rate limiter's count.
    """
    if not can_use_password(user):
        if not has_recent_login(user):
            raise InputError(
                f"Choose “Confirm my login” on your account page, and repeat this within {RECENT_LOGIN_SECONDS // 60} "
                "minutes."
            )
        return
    if not password:
        raise InputError("This action needs your password.")
    try:
        is_correct = get_adapter().reauthenticate(user, password)
    except ValidationError as error:
        raise InputError(error.messages[0]) from None
    if not is_correct:
        raise InputError("The password is incorrect.")


def require_recent_login(request: HttpRequest) -> None:
    """Unless the user has a recent login, abort the view with a redirect to the provider that returns to this page."""
    if not has_recent_login(get_authenticated_user(request)):
        query = urlencode({"next": request.get_full_path()})
        raise ImmediateHttpResponse(redirect(f"{reverse('readerstudy:sso-reauthenticate')}?{query}"))
