"""Views that redirect to the provider, and its callback."""

from urllib.parse import urlencode, urlsplit

from allauth.account.utils import get_next_redirect_url
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import logout
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import is_valid_path, reverse
from django.views.decorators.http import require_GET, require_POST

from readerstudy.accounts import access, reauthentication, sessions
from readerstudy.accounts.forms import build_password_form
from readerstudy.accounts.sessions import LoginMethod
from readerstudy.accounts.sso import authorization, identities
from readerstudy.accounts.sso.authorization import AuthorizationRequest, Purpose
from readerstudy.accounts.sso.identities import Identity
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.view_helpers import flash_errors

# Set at logout. On a shared computer, the provider's session would otherwise log the next person in as the last.
FORCE_LOGIN_KEY = "sso_force_login"


def _require_provider() -> None:
    if not settings.OIDC_ISSUER:
        raise Http404


def _get_next_url(request: HttpRequest, default_route: str) -> str:
    return get_next_redirect_url(request) or reverse(default_route)


def _is_invitation_url(url: str) -> bool:
    match = is_valid_path(urlsplit(url).path)
    return getattr(match, "view_name", "") == "readerstudy:join"


def _redirect_after_error(request: HttpRequest, pending: AuthorizationRequest) -> HttpResponse:
    if pending.purpose != Purpose.LOGIN:
        return redirect("readerstudy:account")
    if _is_invitation_url(pending.next_url):
        return redirect(pending.next_url)
    return redirect(f"{reverse('readerstudy:login')}?{urlencode({'next': pending.next_url})}")


def _redirect_to_provider(request: HttpRequest, pending: AuthorizationRequest, *, force_login: bool) -> HttpResponse:
    """Use a Refresh header, because `form-action` blocks an HTTP 302 to another site after a form is submitted."""
    with flash_errors(request):
        url = authorization.create_authorization_url(request, pending, force_login=force_login)
        response = render(request, "accounts/sso_redirect.html", {"provider_url": url})
        response["Refresh"] = f"0; url={url}"
        return response
    return _redirect_after_error(request, pending)


@login_not_required
@require_GET
def start_login(request: HttpRequest) -> HttpResponse:
    _require_provider()
    pending = AuthorizationRequest(Purpose.LOGIN, _get_next_url(request, "readerstudy:home"))
    force_login = (
        FORCE_LOGIN_KEY in request.session or request.user.is_authenticated or _is_invitation_url(pending.next_url)
    )
    return _redirect_to_provider(request, pending, force_login=force_login)


@require_GET
def start_reauthentication(request: HttpRequest) -> HttpResponse:
    user = access.get_authenticated_user(request)
    if not identities.get_link_label(user):
        messages.error(request, "Your login cannot be confirmed. Ask the administrator for a new login link.")
        return redirect("readerstudy:account")
    pending = AuthorizationRequest(Purpose.REAUTHENTICATE, _get_next_url(request, "readerstudy:account"), user.id)
    return _redirect_to_provider(request, pending, force_login=True)


def start_linking(request: HttpRequest) -> HttpResponse:
    _require_provider()
    user = access.get_authenticated_user(request)
    if identities.get_link_label(user):
        return redirect("readerstudy:account")
    form = build_password_form(request)
    if request.method == "POST" and (form is None or form.is_valid()):
        pending = AuthorizationRequest(Purpose.LINK, reverse("readerstudy:account"), user.id)
        return _redirect_to_provider(request, pending, force_login=True)
    return render(request, "accounts/sso_link.html", {"form": form})


@require_POST
def unlink_identity(request: HttpRequest) -> HttpResponse:
    _require_provider()
    user = access.get_authenticated_user(request)
    with flash_errors(request, "Your account is unlinked. Log in with your password from now on."):
        if not reauthentication.can_use_password(user):
            raise InputError("Single sign-on is your only way to log in, so only the administrator can unlink it.")
        identities.unlink_identity(user, actor=user)
    return redirect("readerstudy:account")


@login_not_required
@require_GET
def handle_callback(request: HttpRequest) -> HttpResponse:
    _require_provider()
    try:
        pending = authorization.pop_authorization_request(request)
    except InputError as error:
        messages.error(request, str(error))
        return redirect("readerstudy:home")
    with flash_errors(request):
        identity = authorization.fetch_identity(request, pending)
        if pending.purpose == Purpose.LOGIN:
            return _complete_login(request, identity, pending.next_url)
        if request.user.pk != pending.user_id:
            raise InputError("Nothing was changed: the login of this browser has changed meanwhile.")
        if pending.purpose == Purpose.LINK:
            _complete_linking(request, identity)
        else:
            _complete_reauthentication(request, identity)
        return redirect(pending.next_url)
    return _redirect_after_error(request, pending)


def _complete_login(request: HttpRequest, identity: Identity, next_url: str) -> HttpResponse:
    user = identities.find_user(identity)
    if user and user.is_active:
        request.session.pop(FORCE_LOGIN_KEY, None)
        return sessions.start_session(request, user, LoginMethod.SSO, next_url)
    if user is None and _is_invitation_url(next_url):
        logout(request)
        identities.store_pending_identity(request, identity, urlsplit(next_url).path)
        return redirect(next_url)
    audit.record(audit.Action.LOGIN_FAILED, study=None, user=user, issuer=identity.issuer, subject=identity.subject)
    request.session[FORCE_LOGIN_KEY] = True  # Lets the user choose another identity.
    if user:
        raise InputError("Your account on this server is deactivated. Ask the administrator.")
    remedy = "ask the administrator for a login link" if settings.OIDC_REQUIRED else "log in with its password"
    raise InputError(
        f"{identity.label} has no account on this server. To get one, open an invitation link from a study's "
        f"coordinator. If you have an account, {remedy}, and link it on your account page."
    )


def _complete_linking(request: HttpRequest, identity: Identity) -> None:
    identities.link_identity(access.get_authenticated_user(request), identity)
    sessions.set_login_method(request, LoginMethod.SSO)
    messages.success(request, f"Your account is linked to {identity.label}.")


def _complete_reauthentication(request: HttpRequest, identity: Identity) -> None:
    user = access.get_authenticated_user(request)
    if identities.find_user(identity) != user:
        raise InputError(f"Your login is not confirmed: your account is not linked to {identity.label}.")
    reauthentication.record_recent_login(user)
    messages.success(request, f"Your login is confirmed for {reauthentication.RECENT_LOGIN_SECONDS // 60} minutes.")
