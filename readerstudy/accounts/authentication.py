"""Bearer token authentication for the API."""

from typing import Any

from django.conf import settings
from django.utils import timezone
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

from readerstudy.accounts import tokens


class BearerTokenAuthentication(TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[Any, Any]:
        if user := tokens.get_token_owner(key):
            if user.time_zone:
                timezone.activate(user.time_zone)
            return user, None
        if settings.OIDC_REQUIRED:
            raise AuthenticationFailed("The token is unknown or revoked, or was made without single sign-on.")
        raise AuthenticationFailed("The token is unknown or has been revoked.")


class BearerTokenScheme(OpenApiAuthenticationExtension):
    target_class = BearerTokenAuthentication
    name = "token"
    priority = 1

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
