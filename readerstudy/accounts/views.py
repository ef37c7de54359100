from typing import Any

from allauth.mfa.utils import is_mfa_enabled
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import views as auth
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.decorators import method_decorator
from django.views.decorators.http import require_POST

from readerstudy.accounts import access, reauthentication, sessions, tokens
from readerstudy.accounts.administration import LoginTokenGenerator
from readerstudy.accounts.forms import ProfileForm, TokenForm
from readerstudy.accounts.sso import identities
from readerstudy.accounts.sso.views import FORCE_LOGIN_KEY
from readerstudy.core.view_helpers import flash_errors, get_cleaned_data, get_post_data
from readerstudy.models import User


@method_decorator(login_not_required, name="dispatch")
class LogoutView(auth.LogoutView):
    """Also accepts an expired session, because the provider's session can outlast it."""

    def post(self, request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        response = super().post(request, *args, **kwargs)
        if settings.OIDC_ISSUER:
            request.session[FORCE_LOGIN_KEY] = True
        return response


@login_not_required
def log_in_with_link(request: HttpRequest, number: int, token: str) -> HttpResponse:
    """Log in the user with the id `number`. Only POST uses the link, because mail scanners send GET requests."""
    user = User.objects.filter(id=number, is_active=True).first()
    if user is None or not LoginTokenGenerator().check_token(user, token):
        messages.error(request, "That login link has been used or has expired. Ask the administrator for a new one.")
        return redirect("readerstudy:login")
    if request.method != "POST":
        return render(request, "accounts/login_link.html", {"username": user.username})
    needs_linking = settings.OIDC_ISSUER and not identities.get_link_label(user)
    next_url = reverse("readerstudy:sso-link" if needs_linking else "readerstudy:home")
    return sessions.start_session(request, user, sessions.LoginMethod.LOGIN_LINK, next_url)


def edit_account(request: HttpRequest) -> HttpResponse:
    user = access.get_authenticated_user(request)
    form = ProfileForm(get_post_data(request), instance=user)
    if form.is_valid():
        form.save()
        messages.success(request, "Saved.")
        return redirect("readerstudy:account")
    context = {
        "form": form,
        "token_form": TokenForm(),
        "can_use_password": reauthentication.can_use_password(user),
        "has_two_factor": is_mfa_enabled(user),
        "link_label": identities.get_link_label(user),
    }
    return render(request, "accounts/account.html", context)


@require_POST
def create_token(request: HttpRequest) -> HttpResponse:
    with flash_errors(request):
        secret = tokens.create_api_token(
            access.get_authenticated_user(request),
            **get_cleaned_data(TokenForm(request.POST)),
            is_from_password_session=sessions.is_password_session(request),
        )
        messages.info(request, "Copy the token now: it is not shown again.")
        messages.info(request, secret, extra_tags="link")
    return redirect("readerstudy:account")


@require_POST
def revoke_token(request: HttpRequest, number: int) -> HttpResponse:
    tokens.revoke_api_tokens(access.get_authenticated_user(request).api_tokens.filter(id=number))
    return redirect("readerstudy:account")
