from allauth.account import views as account_views
from allauth.mfa.base import views as mfa_views
from allauth.mfa.recovery_codes import views as recovery_code_views
from django.urls import include, path

from readerstudy.accounts import password_views, views
from readerstudy.accounts.sso import views as sso_views

urlpatterns = [
    path("login/", account_views.login, name="login"),
    path("login/<int:number>/<token>/", views.log_in_with_link, name="login-link"),
    path("logout/", views.LogoutView.as_view(), name="logout"),
    path("sso/login/", sso_views.start_login, name="sso-login"),
    path("sso/callback/", sso_views.handle_callback, name="sso-callback"),
    path("reset/", password_views.PasswordResetRequestView.as_view(), name="forgotten"),
    path("reset/<uidb64>/<token>/", password_views.PasswordResetConfirmView.as_view(), name="reset"),
    path("account/", views.edit_account, name="account"),
    path("account/password/", password_views.PasswordChangeView.as_view(), name="password"),
    path("account/sso/link/", sso_views.start_linking, name="sso-link"),
    path("account/sso/unlink/", sso_views.unlink_identity, name="sso-unlink"),
    path("account/sso/confirm/", sso_views.start_reauthentication, name="sso-reauthenticate"),
    path("account/tokens/", views.create_token, name="new-token"),
    path("account/tokens/<int:number>/revoke/", views.revoke_token, name="revoke-token"),
]

# allauth reverses these names without a namespace. Its other views, such as sign-up, have no route.
allauth_patterns = [
    path("login/", account_views.login, name="account_login"),
    path("login/code/", mfa_views.authenticate, name="mfa_authenticate"),
    path("account/confirm/", account_views.reauthenticate, name="account_reauthenticate"),
    path("account/confirm/code/", mfa_views.reauthenticate, name="mfa_reauthenticate"),
    path("account/two-factor/", mfa_views.index, name="mfa_index"),
    path("account/two-factor/", include("allauth.mfa.totp.urls")),
    path("account/two-factor/codes/", recovery_code_views.view_recovery_codes, name="mfa_view_recovery_codes"),
    path(
        "account/two-factor/codes/new/", recovery_code_views.generate_recovery_codes, name="mfa_generate_recovery_codes"
    ),
]
