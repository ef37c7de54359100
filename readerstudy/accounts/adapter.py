"""The rules that django-allauth applies to password logins, two-factor logins and reauthentication."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.core import context, ratelimit
from allauth.mfa.utils import is_mfa_enabled
from django.conf import settings
from django.contrib.auth import logout
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.crypto import salted_hmac
from django.utils.http import url_has_allowed_host_and_scheme

from readerstudy.accounts import reauthentication
from readerstudy.core import audit
from readerstudy.models import User

# With two-factor login, these need a code even after a recent login at the provider.
CODE_REQUIRED_ROUTES = ("mfa_deactivate_totp", "mfa_generate_recovery_codes")


class AccountAdapter(DefaultAccountAdapter):
    error_messages = DefaultAccountAdapter.error_messages | {
        "too_many_login_attempts": "Too many attempts. Try again in 15 minutes.",
        "username_password_mismatch": "The user name or the password is incorrect.",
    }

    def _get_login_attempts_cache_key(self, request: HttpRequest, **credentials: Any) -> str:
        # A keyed hash, because users sometimes enter their password in the user name field.
        return salted_hmac("login", credentials["username"].casefold(), algorithm="sha256").hexdigest()

    def clear_login_attempts(self, user: User) -> None:
        key = self._get_login_attempts_cache_key(self.request, username=user.username)
        ratelimit.clear(self.request, action="login_failed", key=key)

    def pre_authenticate(self, request: HttpRequest, **credentials: Any) -> None:
        """Precedes every password check."""
        if settings.OIDC_REQUIRED:
            raise ValidationError(reauthentication.PASSWORDS_DISABLED_MESSAGE)
        super().pre_authenticate(request, **credentials)

    def authentication_failed(self, request: HttpRequest, **credentials: Any) -> None:
        if user := User.objects.filter(username=credentials["username"]).first():
            audit.record(audit.Action.LOGIN_FAILED, study=None, user=user)

    def pre_login(self, request: HttpRequest, user: User, **options: Any) -> HttpResponse | None:
        # allauth's page for the code redirects away if the session is already authenticated.
        if request.user.is_authenticated and is_mfa_enabled(user):
            logout(request)
        return super().pre_login(request, user, **options)

    def is_safe_url(self, url: str) -> bool:
        """Allow only the request's own host. allauth also allows `ALLOWED_HOSTS`, including any port of localhost."""
        return url_has_allowed_host_and_scheme(url, self.request.get_host(), self.request.is_secure())

    def is_reauthentication_required(self, **options: Any) -> bool:
        user = context.request.user
        if context.request.resolver_match.view_name in CODE_REQUIRED_ROUTES and is_mfa_enabled(user):
            return True
        return reauthentication.can_use_password(user) or not reauthentication.has_recent_login(user)

    def get_reauthentication_methods(self, user: User) -> list[dict[str, str]]:
        """Return only the strongest method, so that a password alone cannot disable two-factor login."""
        if is_mfa_enabled(user):
            route = "mfa_reauthenticate"
        elif reauthentication.can_use_password(user):
            route = "account_reauthenticate"
        else:
            route = "readerstudy:sso-reauthenticate"
        return [{"id": route, "url": reverse(route)}]
