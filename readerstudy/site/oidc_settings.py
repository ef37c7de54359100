"""The READERSTUDY_OIDC_* environment variables. An invalid value exits, so that a typo cannot enable passwords."""

import os
from dataclasses import dataclass, field

from readerstudy.common.urls import is_secure_url

PREFIX = "READERSTUDY_OIDC_"
REQUIRED_SUFFIXES = ("ISSUER", "CLIENT_ID", "CLIENT_SECRET")
SUFFIXES = (*REQUIRED_SUFFIXES, "NAME", "REQUIRED")
BOOLEANS_BY_TEXT = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
MAX_ISSUER_LENGTH = 200  # The length of allauth's `SocialAccount.provider`.


@dataclass(frozen=True)
class OidcSettings:
    issuer: str = ""
    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    name: str = "single sign-on"
    is_required: bool = False


def read_oidc_settings() -> OidcSettings:
    values = {
        variable.removeprefix(PREFIX): value.strip()
        for variable, value in os.environ.items()
        if variable.startswith(PREFIX) and value.strip()
    }
    if unknown_suffixes := values.keys() - set(SUFFIXES):
        raise SystemExit(f"{PREFIX}{min(unknown_suffixes)} is unknown. After {PREFIX}, use {', '.join(SUFFIXES)}.")
    is_required = BOOLEANS_BY_TEXT.get(values.get("REQUIRED", "false").lower())
    if is_required is None:
        raise SystemExit(f"{PREFIX}REQUIRED must be true or false, not {values['REQUIRED']!r}.")
    missing_variables = [PREFIX + suffix for suffix in REQUIRED_SUFFIXES if suffix not in values]
    if len(missing_variables) == len(REQUIRED_SUFFIXES) and not is_required:
        return OidcSettings()
    if missing_variables:
        raise SystemExit(f"Single sign-on also needs {' and '.join(missing_variables)}.")
    issuer = values["ISSUER"]
    if not is_secure_url(issuer) or "/.well-known/" in issuer or len(issuer) > MAX_ISSUER_LENGTH:
        raise SystemExit(
            f"{PREFIX}ISSUER must be an https:// URL of at most {MAX_ISSUER_LENGTH} characters, "
            "without /.well-known/openid-configuration."
        )
    name = values.get("NAME", OidcSettings.name)
    return OidcSettings(issuer, values["CLIENT_ID"], values["CLIENT_SECRET"], name, is_required)
