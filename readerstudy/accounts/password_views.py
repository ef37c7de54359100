"""Django's views for changing and resetting a password."""

from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import views as auth
from django.contrib.auth.decorators import login_not_required
from django.contrib.messages.views import SuccessMessageMixin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse_lazy
from django.utils.decorators import method_decorator

from readerstudy.accounts import forms
from readerstudy.accounts.reauthentication import PASSWORDS_DISABLED_MESSAGE
from readerstudy.core import email
from readerstudy.core.view_helpers import build_public_url


class PasswordViewMixin(SuccessMessageMixin):
    """Disables a view while `OIDC_REQUIRED` is true."""

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if settings.OIDC_REQUIRED:
            messages.error(request, PASSWORDS_DISABLED_MESSAGE)
            return redirect("readerstudy:account")
        return super().dispatch(request, *args, **kwargs)  # type: ignore[misc]


class PasswordChangeView(PasswordViewMixin, auth.PasswordChangeView):
    form_class = forms.ChangePasswordForm
    template_name = "accounts/password.html"
    success_url = reverse_lazy("readerstudy:account")
    success_message = "Your password is changed."


@method_decorator(login_not_required, name="dispatch")
class PasswordResetRequestView(PasswordViewMixin, auth.PasswordResetView):
    form_class = forms.ResetForm
    template_name = "accounts/forgotten.html"
    subject_template_name = "accounts/reset_subject.txt"
    email_template_name = "accounts/reset_email.txt"
    success_url = reverse_lazy("readerstudy:login")
    success_message = "If an account has that address, a link is on its way."
    extra_context = {"sends_email": email.is_email_configured}

    def form_valid(self, form: Any) -> HttpResponse:
        if not email.is_email_configured():
            return self.form_invalid(form)
        self.extra_email_context = {"site": build_public_url(self.request)}
        return super().form_valid(form)


@method_decorator(login_not_required, name="dispatch")
class PasswordResetConfirmView(PasswordViewMixin, auth.PasswordResetConfirmView):
    form_class = forms.NewPasswordForm
    template_name = "accounts/password.html"
    success_url = reverse_lazy("readerstudy:login")
    success_message = "Your password is changed. Log in with it."
