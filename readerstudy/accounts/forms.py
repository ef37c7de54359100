from typing import Any

from allauth.account import forms as account_forms
from allauth.account.adapter import get_adapter
from allauth.core import context, ratelimit
from allauth.mfa.base.forms import AuthenticateForm
from django import forms
from django.contrib.auth import forms as auth
from django.db import transaction
from django.http import HttpRequest

from readerstudy.accounts import access, reauthentication, tokens
from readerstudy.common.errors import InputError
from readerstudy.core import audit, pacs_config, pacs_servers
from readerstudy.core.middleware import get_time_zones
from readerstudy.core.view_helpers import get_post_data
from readerstudy.models import ApiToken, User


def build_password_field(**options: Any) -> forms.CharField:
    return forms.CharField(strip=False, widget=forms.PasswordInput({"autocomplete": "current-password"}), **options)


class LoginForm(account_forms.LoginForm):
    password = build_password_field()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        widget = forms.TextInput({"autofocus": True})
        self.fields["login"] = auth.UsernameField(
            label="Username", max_length=self.fields["login"].max_length, widget=widget
        )

    def add_prefix(self, field_name: str) -> str:
        """Name the `login` input "username", as on the form that creates an account, for password managers."""
        return "username" if field_name == "login" else field_name


class CodeForm(AuthenticateForm):
    code = forms.CharField(
        widget=forms.TextInput({"autofocus": True, "autocomplete": "one-time-code", "inputmode": "numeric"})
    )


class PasswordForm(forms.Form):
    password = build_password_field(label="Your password")

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(get_post_data(request))
        self.user = access.get_authenticated_user(request)

    def clean_password(self) -> None:
        try:
            reauthentication.reauthenticate_user(self.user, self.cleaned_data["password"])
        except InputError as error:
            raise forms.ValidationError(str(error)) from None


def build_password_form(request: HttpRequest) -> PasswordForm | None:
    """Return the form that reauthenticates the user. If they cannot use a password, require a recent login instead."""
    if reauthentication.can_use_password(access.get_authenticated_user(request)):
        return PasswordForm(request)
    reauthentication.require_recent_login(request)
    return None


class AccountForm(auth.UserCreationForm):
    class Meta:
        model = User
        fields = ["username", "email"]
        field_classes = {"username": auth.UsernameField}  # Normalises Unicode before `clean_username` compares.
        help_texts = {"username": "", "email": "Optional: for reminders, and to reset a lost password."}

    def clean_username(self) -> str:
        """Reject user names listed in pacs.toml, because PACS access is granted by user name."""
        username = self.cleaned_data["username"]
        try:
            is_reserved = username in pacs_servers.get_listed_usernames()
        except InputError:
            raise forms.ValidationError(
                f"No account can be created until the administrator corrects {pacs_config.FILE_NAME}."
            ) from None
        if is_reserved:
            raise forms.ValidationError("This user name is reserved. Choose another.")
        return super().clean_username()


class PasswordlessAccountForm(AccountForm):
    password1 = password2 = None  # type: ignore[assignment]

    class Meta(AccountForm.Meta):
        help_texts = {"username": "Your name on this server.", "email": "Optional: for reminders."}

    def set_password_and_save(self, user: User, *args: Any, **kwargs: Any) -> User:
        user.set_unusable_password()
        user.save()
        return user


class ProfileForm(forms.ModelForm):
    time_zone = forms.ChoiceField(
        choices=lambda: [("", "As my browser says"), *((zone, zone) for zone in sorted(get_time_zones()))],
        required=False,
    )
    current_password = build_password_field(required=False, help_text="Needed only to change the email address.")
    field_order = ["email", "current_password", "time_zone"]

    class Meta:
        model = User
        fields = ["email", "time_zone"]

    def __init__(self, data: Any, *, instance: User) -> None:
        super().__init__(data, instance=instance)
        if not reauthentication.can_use_password(instance):
            del self.fields["current_password"]

    def clean(self) -> None:
        """Require reauthentication to change `email`, because password reset links are sent to that address."""
        if "email" not in self.changed_data or self.errors:
            return
        try:
            reauthentication.reauthenticate_user(self.instance, self.cleaned_data.get("current_password", ""))
        except InputError as error:
            self.add_error("current_password" if "current_password" in self.fields else "email", str(error))

    @transaction.atomic
    def save(self, commit: bool = True) -> User:
        self.instance.save(update_fields=self.Meta.fields)
        if "email" in self.changed_data:
            audit.record(audit.Action.EMAIL_ADDRESS_CHANGED, study=None, user=self.instance)
        return self.instance


class ResetForm(auth.PasswordResetForm):
    def get_users(self, email: str) -> Any:
        is_allowed = ratelimit.consume(context.request, action="reset_password", key=email.casefold())
        return super().get_users(email) if is_allowed else []


class RevokeTokensMixin:
    """Revokes API tokens on a password change, because anyone with the old password could have created one."""

    def save(self, commit: bool = True) -> User:
        user = super().save(commit)  # type: ignore[misc]
        tokens.revoke_api_tokens(user.api_tokens.all())
        get_adapter().clear_login_attempts(user)
        audit.record(audit.Action.PASSWORD_CHANGED, study=None, user=user)
        return user


class NewPasswordForm(RevokeTokensMixin, auth.SetPasswordForm):
    pass


class ChangePasswordForm(RevokeTokensMixin, auth.PasswordChangeForm):
    pass


class TokenForm(forms.ModelForm):
    class Meta:
        model = ApiToken
        fields = ["name"]
        labels = {"name": "What it is for"}
