"""The administrator's operations on accounts, which are available only from the shell."""

from allauth.mfa.models import Authenticator
from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator, default_token_generator
from django.db import transaction
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode

from readerstudy.accounts import sessions, tokens
from readerstudy.accounts.reauthentication import PASSWORDS_DISABLED_MESSAGE
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.models import User


class LoginTokenGenerator(PasswordResetTokenGenerator):
    """A token is valid until the user's next login or password change, and for at most `PASSWORD_RESET_TIMEOUT`."""

    key_salt = "readerstudy login link"


def get_user(username: str) -> User:
    if user := User.objects.filter(username=username).first():
        return user
    raise InputError(f"There is no account named {username}. `readerstudy accounts` lists them.")


def _build_absolute_url(route: str, *arguments: object) -> str:
    return (settings.PUBLIC_URL or settings.LOCAL_URL) + reverse(route, args=arguments)


def create_reset_url(user: User) -> str:
    if settings.OIDC_REQUIRED:
        raise InputError(f"{PASSWORDS_DISABLED_MESSAGE} Use `readerstudy login_link`.")
    audit.record(audit.Action.RESET_LINK_CREATED, study=None, user=None, username=user.username)
    encoded_id = urlsafe_base64_encode(str(user.id).encode())
    return _build_absolute_url("readerstudy:reset", encoded_id, default_token_generator.make_token(user))


def create_login_url(user: User) -> str:
    if not user.is_active:
        raise InputError(f"{user.username} is deactivated. Use `readerstudy accounts --activate` first.")
    audit.record(audit.Action.LOGIN_LINK_CREATED, study=None, user=None, username=user.username)
    return _build_absolute_url("readerstudy:login-link", user.id, LoginTokenGenerator().make_token(user))


@transaction.atomic
def revoke_lost_phone(user: User) -> None:
    deleted_count, _ = Authenticator.objects.filter(user=user).delete()
    if deleted_count:
        audit.record(audit.Action.TWO_FACTOR_DISABLED, study=None, user=user)
    # The lost phone may be logged in.
    sessions.delete_sessions(user)


def revoke_access(user: User) -> None:
    sessions.delete_sessions(user)
    tokens.revoke_api_tokens(user.api_tokens.all())


@transaction.atomic
def set_active(user: User, *, is_active: bool) -> None:
    """Allow or block every login of `user`. Their memberships and answers are unchanged."""
    if User.objects.filter(id=user.id, is_active=not is_active).update(is_active=is_active):
        action = audit.Action.ACCOUNT_ACTIVATED if is_active else audit.Action.ACCOUNT_DEACTIVATED
        audit.record(action, study=None, user=None, username=user.username)
        revoke_access(user)
