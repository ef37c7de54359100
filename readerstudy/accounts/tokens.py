"""API tokens and other secrets that are displayed once and stored only as a hash."""

import hashlib
import secrets

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet

from readerstudy.core import audit
from readerstudy.models import ApiToken, User


def generate_secret() -> str:
    return secrets.token_urlsafe(32)


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create_api_token(user: User, name: str, *, is_from_password_session: bool = True) -> str:
    secret = generate_secret()
    user.api_tokens.create(
        name=name, secret_hash=hash_secret(secret), is_from_password_session=is_from_password_session
    )
    audit.record(audit.Action.API_TOKEN_CREATED, study=None, user=user, name=name)
    return secret


@transaction.atomic
def revoke_api_tokens(api_tokens: QuerySet[ApiToken]) -> None:
    for token in api_tokens.select_for_update():
        token.delete()
        audit.record(audit.Action.API_TOKEN_REVOKED, study=None, user=token.user, name=token.name)


def get_token_owner(secret: str) -> User | None:
    api_tokens = ApiToken.objects.filter(secret_hash=hash_secret(secret), user__is_active=True)
    if settings.OIDC_REQUIRED:
        api_tokens = api_tokens.filter(is_from_password_session=False)
    token = api_tokens.select_related("user").first()
    return token.user if token else None
