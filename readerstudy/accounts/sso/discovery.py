"""The provider's discovery document and signing keys. Error messages state the remedy for the administrator."""

from functools import partial
from typing import Any

import jwt
import requests
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter, get_adapter
from django.conf import settings
from requests.adapters import HTTPAdapter

from readerstudy.common.errors import InputError
from readerstudy.common.urls import is_secure_url

# Administrators register it with their provider, so it cannot change.
CALLBACK_PATH = "/sso/callback/"
TIMEOUT_SECONDS = 5
ENDPOINT_KEYS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
ISSUER_REMEDY = "Check that the provider is up, and that READERSTUDY_OIDC_ISSUER is correct."


class _SystemTrustAdapter(HTTPAdapter):
    """Trusts the same certificate authorities as PACS connections, also through a proxy."""

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        from imaging.pacs.tls import create_client_context  # Imports numpy, which commands must start without.

        host_parameters, pool_options = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host_parameters, {**pool_options, "ssl_context": create_client_context(ca_file="")}


class SocialAccountAdapter(DefaultSocialAccountAdapter):
    def get_requests_session(self) -> requests.Session:
        """Return the session for every request to the provider."""
        session: Any = requests.Session()
        session.mount("https://", _SystemTrustAdapter())
        session.request = partial(session.request, timeout=TIMEOUT_SECONDS)
        return session


def _fetch_json_object(url: str) -> dict[str, Any]:
    try:
        with get_adapter().get_requests_session() as session:
            response = session.get(url)
    except requests.exceptions.SSLError:
        raise InputError(
            f"The TLS certificate of {url} is not trusted. Check its host name and expiry, and add its certificate "
            "authority to the system's certificate store."
        ) from None
    except requests.RequestException:
        raise InputError(
            f"{url} cannot be reached. Check that the provider is up, and that this host may connect to it."
        ) from None
    if not response.ok:
        raise InputError(f"{url} returned HTTP {response.status_code}. {ISSUER_REMEDY}")
    try:
        document = response.json()
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise InputError(f"{url} did not return a JSON object. {ISSUER_REMEDY}")
    return document


def fetch_configuration() -> dict[str, Any]:
    """Return the validated discovery document of `OIDC_ISSUER`."""
    url = f"{settings.OIDC_ISSUER.rstrip('/')}/.well-known/openid-configuration"
    document = _fetch_json_object(url)
    if (issuer := document.get("issuer")) != settings.OIDC_ISSUER:
        raise InputError(f"{url} names the issuer {issuer!r}. READERSTUDY_OIDC_ISSUER must equal it exactly.")
    for key in ENDPOINT_KEYS:
        if not is_secure_url(str(document.get(key))):
            raise InputError(f"{url} has no https:// URL as its {key}. Correct the provider's public URL.")
    # The default is that of OpenID Connect Discovery 1.0, section 3.
    return {"token_endpoint_auth_methods_supported": ["client_secret_basic"]} | document


def fetch_signing_keys(configuration: dict[str, Any]) -> jwt.PyJWKSet:
    url = configuration["jwks_uri"]
    try:
        return jwt.PyJWKSet.from_dict(_fetch_json_object(url))
    except jwt.PyJWTError:
        raise InputError(f"{url} has no usable key. Set the provider to sign ID tokens with RS256.") from None


def check_provider() -> None:
    """Raise InputError with the remedy unless the provider's discovery document and signing keys are usable."""
    fetch_signing_keys(fetch_configuration())
