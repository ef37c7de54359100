"""The OpenID Connect authorization code flow. allauth handles `state`, PKCE and the token request."""

import logging
import secrets
import time
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

import jwt
import requests
from allauth.socialaccount.app_settings import UID_MAX_LENGTH
from allauth.socialaccount.models import SocialApp
from allauth.socialaccount.providers.oauth2.client import OAuth2Error
from allauth.socialaccount.providers.openid_connect.provider import OpenIDConnectProvider
from allauth.socialaccount.providers.openid_connect.views import OpenIDConnectOAuth2Adapter
from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.utils.functional import cached_property

from readerstudy.accounts.sso import discovery
from readerstudy.accounts.sso.identities import Identity
from readerstudy.common.errors import InputError
from readerstudy.core.view_helpers import build_public_url

CLOCK_SKEW_SECONDS = 60
SIGNING_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA"]

logger = logging.getLogger(__name__)


class Purpose(StrEnum):
    LOGIN = "login"
    LINK = "link"
    REAUTHENTICATE = "reauthenticate"


@dataclass(frozen=True)
class AuthorizationRequest:
    """What the callback needs. It is stored in the session under its `state`, so each tab has its own."""

    purpose: Purpose
    next_url: str
    user_id: int | None = None
    nonce: str = field(default_factory=secrets.token_urlsafe)
    created_at: float = field(default_factory=time.time)
    code_verifier: str = ""


class ProviderError(InputError):
    """A failure that only the administrator can fix. `cause` is also logged."""

    def __init__(self, cause: object) -> None:
        logger.warning("Single sign-on failed. %s", cause)
        super().__init__(f"Single sign-on failed. If it fails again, give the administrator this message. {cause}")


class _ClientAdapter(OpenIDConnectOAuth2Adapter):
    def get_provider(self) -> "_Provider":
        return _Provider(self.request)

    def get_callback_url(self, request: HttpRequest, app: SocialApp) -> str:
        return build_public_url(request, discovery.CALLBACK_PATH)

    @cached_property
    def openid_config(self) -> dict[str, Any]:
        try:
            return discovery.fetch_configuration()
        except InputError as error:
            raise ProviderError(error) from None


class _Provider(OpenIDConnectProvider):
    """The provider of the `OIDC_*` settings. It is not in INSTALLED_APPS, where it would slow every command's start."""

    def __init__(self, request: HttpRequest) -> None:
        app = SocialApp(
            provider=self.id,
            provider_id=settings.OIDC_ISSUER,
            client_id=settings.OIDC_CLIENT_ID,
            secret=settings.OIDC_CLIENT_SECRET,
            settings={"oauth_pkce_enabled": True},
        )
        super().__init__(request, app)

    def get_oauth2_adapter(self, request: HttpRequest) -> _ClientAdapter:
        return _ClientAdapter(request, self.app.provider_id)


def create_authorization_url(request: HttpRequest, authorization: AuthorizationRequest, *, force_login: bool) -> str:
    """Store `authorization` and return the provider's URL. With `force_login`, the provider ignores its own session."""
    parameters = {"nonce": authorization.nonce}
    if force_login:
        parameters["prompt"] = "login"
    if authorization.purpose == Purpose.REAUTHENTICATE:
        parameters["max_age"] = "0"  # Obliges the provider to return the `auth_time` claim.
    provider = _Provider(request)
    return provider.redirect(request, authorization.purpose, data=asdict(authorization), auth_params=parameters).url


def pop_authorization_request(request: HttpRequest) -> AuthorizationRequest:
    """Remove and return the request that matches the callback's `state`."""
    try:
        state = _Provider(request).unstash_redirect_state(request, request.GET.get("state", ""))
    except PermissionDenied:
        raise InputError("That login has expired, was used, or began in another browser. Try again.") from None
    return AuthorizationRequest(**state["data"] | {"code_verifier": state["pkce_code_verifier"]})


def fetch_identity(request: HttpRequest, authorization: AuthorizationRequest) -> Identity:
    """Exchange the callback's `code` for an ID token, and return its verified identity."""
    if request.GET.get("error") == "access_denied":
        raise InputError(f"The login was cancelled, or {settings.OIDC_NAME} does not allow you to use this server.")
    if "code" not in request.GET:
        error_code, description = (request.GET.get(key, "")[:300] for key in ("error", "error_description"))
        raise ProviderError(f"The provider returned the error {error_code!r}: {description!r}.")
    adapter = _Provider(request).get_oauth2_adapter(request)
    id_token = _fetch_id_token(request, adapter, authorization.code_verifier)
    try:
        claims = _decode_id_token(id_token, adapter.openid_config)
    except (jwt.PyJWTError, InputError) as error:
        raise ProviderError(f"The ID token cannot be verified: {error}") from None
    if claims["nonce"] != authorization.nonce:
        raise ProviderError("The ID token's nonce belongs to another login.")
    is_new_login = (claims.get("auth_time") or 0) >= authorization.created_at - CLOCK_SKEW_SECONDS
    if authorization.purpose == Purpose.REAUTHENTICATE and not is_new_login:
        raise ProviderError("The ID token's auth_time is missing or too old. The provider must support max_age.")
    return Identity(claims["iss"], claims["sub"], claims.get("preferred_username") or "", claims.get("email") or "")


def _fetch_id_token(request: HttpRequest, adapter: _ClientAdapter, code_verifier: str) -> str:
    client = adapter.get_client(request, adapter.get_provider().app)
    try:
        return client.get_access_token(request.GET["code"], pkce_code_verifier=code_verifier).get("id_token", "")
    except requests.RequestException:
        raise ProviderError(f"The request to {adapter.access_token_url} failed.") from None
    except OAuth2Error as error:
        logger.warning("%s", error)  # The provider's response is for the administrator only.
        raise ProviderError(
            "The provider refused the token request; the server's log has its response. "
            "Check READERSTUDY_OIDC_CLIENT_ID and READERSTUDY_OIDC_CLIENT_SECRET."
        ) from None


def _decode_id_token(id_token: str, configuration: dict[str, Any]) -> dict[str, Any]:
    """Return the verified claims. allauth's own decoder skips the signature in this flow."""
    key_id = jwt.get_unverified_header(id_token).get("kid")
    # `kid` is optional if the provider has only one key.
    keys = [key for key in discovery.fetch_signing_keys(configuration).keys if key_id in (None, key.key_id)]
    if not keys:
        raise jwt.InvalidKeyError(f"The provider publishes no key {key_id!r}.")
    claims = jwt.decode(
        id_token,
        keys[0],
        algorithms=SIGNING_ALGORITHMS,
        issuer=settings.OIDC_ISSUER,
        audience=settings.OIDC_CLIENT_ID,
        leeway=CLOCK_SKEW_SECONDS,
        options={"require": ["exp", "iat", "sub", "nonce"]},
    )
    if not 0 < len(claims["sub"]) <= UID_MAX_LENGTH:
        raise jwt.InvalidTokenError(f"Its sub must have 1 to {UID_MAX_LENGTH} characters.")
    if claims.get("azp", settings.OIDC_CLIENT_ID) != settings.OIDC_CLIENT_ID:
        raise jwt.InvalidTokenError("Its azp names another client.")
    return claims
