"""Audit events and revocations for django-allauth's signals."""

from typing import Any

from allauth.account.signals import user_logged_in
from allauth.mfa import signals as mfa_signals
from allauth.mfa.models import Authenticator
from django.contrib import messages
from django.dispatch import receiver
from django.http import HttpRequest

from readerstudy.accounts import reauthentication, sessions, tokens
from readerstudy.accounts.sessions import LoginMethod
from readerstudy.core import audit
from readerstudy.models import User


@receiver(user_logged_in)
def handle_login(request: HttpRequest, user: User, method: str = LoginMethod.PASSWORD, **_: Any) -> None:
    sessions.set_login_method(request, LoginMethod(method))
    if method == LoginMethod.LOGIN_LINK:
        reauthentication.record_recent_login(user)
    audit.record(audit.Action.LOGGED_IN, study=None, user=user, method=method)


@receiver(mfa_signals.authentication_failed)
def handle_incorrect_code(user: User, **_: Any) -> None:
    audit.record(audit.Action.LOGIN_FAILED, study=None, user=user, at_step="code")


@receiver(mfa_signals.authenticator_used)
def handle_authenticator_used(user: User, authenticator: Authenticator, **_: Any) -> None:
    if authenticator.type == Authenticator.Type.RECOVERY_CODES:
        audit.record(audit.Action.RECOVERY_CODE_USED, study=None, user=user)


@receiver(mfa_signals.authenticator_reset)
def handle_recovery_codes_created(user: User, **_: Any) -> None:
    audit.record(audit.Action.RECOVERY_CODES_CREATED, study=None, user=user)


@receiver(mfa_signals.authenticator_added)
def handle_authenticator_added(request: HttpRequest, user: User, authenticator: Authenticator, **_: Any) -> None:
    """Revoke the other sessions and the API tokens of `user`, which were issued without a second factor."""
    if authenticator.type == Authenticator.Type.TOTP:
        audit.record(audit.Action.TWO_FACTOR_ENABLED, study=None, user=user)
        tokens.revoke_api_tokens(user.api_tokens.all())
        request.session.cycle_key()
        sessions.delete_sessions(user, except_key=request.session.session_key)
        messages.success(request, "Two-factor login is on. Other browsers are logged out, and API tokens are revoked.")


@receiver(mfa_signals.authenticator_removed)
def handle_authenticator_removed(request: HttpRequest, user: User, authenticator: Authenticator, **_: Any) -> None:
    if authenticator.type == Authenticator.Type.TOTP:
        audit.record(audit.Action.TWO_FACTOR_DISABLED, study=None, user=user)
        messages.success(request, "Two-factor login is off.")
