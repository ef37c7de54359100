import hashlib
import io
import re
import time

import pyotp
import pytest
from allauth.mfa.models import Authenticator
from django.core.management import call_command
from django.test import Client
from django.urls import reverse

from readerstudy.accounts import tokens
from readerstudy.members import membership
from readerstudy.models import AuditEvent, CacheEntry, User
from tests.factories import PASSWORD, create_user
from tests.pages import collapse_whitespace

pytestmark = pytest.mark.postgresql

NEW_PASSWORD_FORM = {"new_password1": "another long password", "new_password2": "another long password"}


@pytest.fixture
def user(db):
    return create_user("owner", email="owner@example.org")


def can_log_in(code=None, client=None, **overrides):
    client = client or Client()
    client.post(reverse("readerstudy:login"), {"username": "owner", "password": PASSWORD, **overrides})
    if code:
        client.post(reverse("mfa_authenticate"), {"code": code})
    return client.get(reverse("readerstudy:home")).status_code == 200


def create_authenticator(user):
    secret = pyotp.random_base32()
    Authenticator.objects.create(user=user, type="totp", data={"secret": secret})
    return pyotp.TOTP(secret)


def open_two_factor_setup(client):
    password_page_url = client.get(reverse("mfa_activate_totp")).url
    return client.post(password_page_url, {"password": PASSWORD}, follow=True)


def submit_password_reset(text):
    client = Client()
    page = client.get(re.search(r"/reset/\S+", text)[0], follow=True)
    return client.post(page.request["PATH_INFO"], NEW_PASSWORD_FORM).status_code == 302


def test_ten_wrong_passwords_lock_an_account_for_15_minutes(user, monkeypatch):
    create_user("other")
    assert not any(can_log_in(password=f"guess {number}") for number in range(10))
    assert not can_log_in()
    assert can_log_in(username="other")
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + 15 * 60)
    assert can_log_in()


def test_correct_passwords_are_never_throttled(user):
    assert all(can_log_in() for _ in range(12))


def test_a_password_in_the_user_name_field_is_not_stored_as_a_plain_hash(user):
    can_log_in(username=PASSWORD)
    (key,) = CacheEntry.objects.values_list("cache_key", flat=True)
    assert hashlib.sha256(f"login:{PASSWORD}".encode()).hexdigest() not in key


def test_two_factor_login_requires_an_unused_code(user):
    code = create_authenticator(user).at(time.time() + 30)
    assert not can_log_in()
    assert not can_log_in(code="000")
    assert get_audit_actions() == ["login failed"]
    assert not can_log_in(code=code, password="wrong")
    assert can_log_in(code=code)
    assert not can_log_in(code=code)


def test_ten_wrong_codes_lock_an_account(user):
    totp = create_authenticator(user)
    assert not any(can_log_in(code="000") for _ in range(10))
    assert not can_log_in(code=totp.now())


def test_two_factor_login_replaces_another_users_session(user, client):
    client.force_login(create_user("other"))
    assert can_log_in(create_authenticator(user).now(), client)
    assert client.session["_auth_user_id"] == str(user.id)


def test_reset_emails_are_limited(user, client, settings, mailoutbox):
    settings.EMAIL_HOST = "localhost"
    for _ in range(11):
        client.post(reverse("readerstudy:forgotten"), {"email": user.email})
    assert len(mailoutbox) == 10


def test_an_emailed_link_resets_once_and_revokes_tokens(user, client, settings, mailoutbox):
    settings.EMAIL_HOST = "localhost"
    secret = tokens.create_api_token(user, "script")
    for email in ("owner@example.org", "nobody@example.org"):
        assert "on its way" in client.post(reverse("readerstudy:forgotten"), {"email": email}, follow=True).text
    (mail,) = mailoutbox
    assert (submit_password_reset(mail.body), submit_password_reset(mail.body)) == (True, False)
    assert can_log_in(password=NEW_PASSWORD_FORM["new_password1"])
    assert tokens.get_token_owner(secret) is None


@pytest.mark.django_db(transaction=True)
def test_without_email_the_administrator_creates_the_reset_link(user, client):
    create_authenticator(user)
    assert not any(can_log_in(password="wrong") for _ in range(10))
    assert "ask the administrator" in client.post(reverse("readerstudy:forgotten"), {"email": user.email}).text
    call_command("reset_password", "owner", "--lost-phone", stdout=(stdout := io.StringIO()))
    assert submit_password_reset(stdout.getvalue())
    assert can_log_in(password=NEW_PASSWORD_FORM["new_password1"])


@pytest.mark.parametrize("command", ["reset_password", "login_link"])
def test_a_lost_phone_is_logged_out(user, client, command):
    client.force_login(user)
    call_command(command, "owner", "--lost-phone", stdout=io.StringIO())
    assert not client.get(reverse("readerstudy:login")).wsgi_request.user.is_authenticated


def test_a_token_is_shown_once_works_without_a_session_and_can_be_revoked(user, client):
    client.force_login(user)
    page = client.post(reverse("readerstudy:new-token"), {"name": "script"}, follow=True)
    secret = re.search(r'aria-label="Link" value="([^"]+)"', page.text)[1]
    api_client = Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {secret}"})
    assert secret not in client.get(reverse("readerstudy:account")).text + str(user.api_tokens.values().get())
    assert api_client.get(reverse("readerstudy:api-studies")).json()["count"] == 0
    client.post(reverse("readerstudy:revoke-token", args=[user.api_tokens.get().id]))
    assert api_client.get(reverse("readerstudy:api-studies")).status_code == 403


def test_pages_allow_no_external_or_inline_script(db, client):
    policy = client.get(reverse("readerstudy:login"))["Content-Security-Policy"]
    assert policy.startswith("default-src 'self';")
    assert "script-src" not in policy


def test_a_csrf_failure_prompts_the_user_to_reload(db):
    response = Client(enforce_csrf_checks=True).post(reverse("readerstudy:login"))
    assert (response.status_code, "reload it" in response.text) == (403, True)


def get_audit_actions():
    return list(AuditEvent.objects.filter(study=None).values_list("action", flat=True))


def test_changing_the_email_address_requires_the_password(user, client):
    def save_profile(**fields):
        client.post(reverse("readerstudy:account"), fields)
        user.refresh_from_db()
        return user.email

    client.force_login(user)
    for password in ("", "wrong"):
        for email in ("new@example.org", ""):
            assert save_profile(email=email, current_password=password) == "owner@example.org"
    save_profile(email="owner@example.org", time_zone="Europe/Oslo")
    assert (user.time_zone, get_audit_actions()) == ("Europe/Oslo", ["login failed"] * 2)
    assert save_profile(email="new@example.org", current_password=PASSWORD) == "new@example.org"
    assert get_audit_actions()[2:] == ["email address changed"]


def test_the_profile_form_throttles_password_guesses(user, client):
    client.force_login(user)
    for password in ["wrong"] * 10 + [PASSWORD]:
        response = client.post(reverse("readerstudy:account"), {"email": "a@example.org", "current_password": password})
    assert "Too many attempts" in response.text


@pytest.mark.django_db(transaction=True)
def test_enabling_two_factor_revokes_other_sessions_and_tokens_and_shows_recovery_codes(user, client):
    other_user, other_browser, other_user_client = create_user("other"), Client(), Client()
    old_secret, other_secret = (tokens.create_api_token(owner, "nightly export") for owner in (user, other_user))
    for browser, owner in [(client, user), (other_browser, user), (other_user_client, other_user)]:
        browser.force_login(owner)
    page, url = open_two_factor_setup(client), reverse("mfa_activate_totp")
    assert "revokes your API tokens: nightly export." in collapse_whitespace(page)
    client.post(url, {"code": "000"})
    assert tokens.get_token_owner(old_secret) == user
    form_data = {"code": pyotp.TOTP(page.context["form"].secret).now()}
    recovery_code, *_ = client.post(url, form_data, follow=True).context["unused_codes"]
    assert (tokens.get_token_owner(old_secret), tokens.get_token_owner(other_secret)) == (None, other_user)
    assert get_audit_actions()[-2:] == ["two-factor login turned on", "API token revoked"]
    client.post(url, form_data)  # A repeated request must not disable it.
    browsers = (client, other_browser, other_user_client)
    assert [browser.get("/account/two-factor/").status_code for browser in browsers] == [200, 302, 200]
    assert recovery_code not in client.get(reverse("mfa_view_recovery_codes")).text
    assert [can_log_in(code) for code in (None, recovery_code, recovery_code)] == [False, True, False]
    assert "recovery code used" in get_audit_actions()


def test_disabling_two_factor_requires_a_code(user, client):
    totp, url = create_authenticator(user), reverse("mfa_deactivate_totp")
    client.force_login(user)
    client.post(reverse("account_reauthenticate"), {"password": PASSWORD})
    client.post(url)
    assert not can_log_in()
    client.post(client.get(url).url, {"code": totp.now()})
    client.post(url)
    assert get_audit_actions() == ["two-factor login turned off"]
    assert can_log_in()


def test_revoking_a_token_is_audited_once(user, client):
    client.force_login(user)
    tokens.create_api_token(user, "script")
    url = reverse("readerstudy:revoke-token", args=[user.api_tokens.get().id])
    for _ in range(2):
        client.post(url)
    assert get_audit_actions() == ["API token made", "API token revoked"]


@pytest.mark.parametrize(
    ("username", "users", "expected_error"),
    [
        ("amara", '["amara"]', "reserved"),
        (" ａmara", '["amara"]', "reserved"),
        ("amara", '["amara"', "corrects pacs.toml"),
        ("jonas", '["amara"]', None),
    ],
)
def test_a_user_name_that_is_listed_for_a_pacs_cannot_be_registered(
    db, client, settings, tmp_path, username, users, expected_error
):
    settings.HOME = tmp_path
    (tmp_path / "pacs.toml").write_text(f'[main]\nurl = "https://pacs.example.org"\nusers = {users}\n')
    url = reverse("readerstudy:join", args=[membership.create_invitation_token(None)])
    response = client.post(url, {"username": username, "password1": PASSWORD, "password2": PASSWORD})
    assert User.objects.exists() == (expected_error is None)
    assert expected_error is None or expected_error in response.text
