from django.conf import settings
from django.http import HttpRequest


def get_sso_context(request: HttpRequest) -> dict[str, object]:
    """Return the single sign-on settings for templates. `sso_name` is empty if no provider is configured."""
    return {"sso_name": settings.OIDC_NAME if settings.OIDC_ISSUER else "", "is_sso_required": settings.OIDC_REQUIRED}
