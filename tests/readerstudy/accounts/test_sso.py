import hashlib
import io
import ssl
import subprocess
import time
from urllib.parse import parse_qsl, urlsplit

import pyotp
import pytest
import requests
from allauth.mfa.models import Authenticator
from cryptography.hazmat.primitives.asymmetric import rsa
from django.core.management import CommandError, call_command
from django.test import Client
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode

from readerstudy.accounts import tokens
from readerstudy.accounts.sso import discovery, identities
from readerstudy.common.diagnostics import CheckStatus
from readerstudy.common.errors import InputError
from readerstudy.members import membership
from readerstudy.models import AuditEvent, CacheEntry, User
from readerstudy.site import service_checks
from readerstudy.site.oidc_settings import OidcSettings, read_oidc_settings
from tests.factories import PASSWORD, create_user
from tests.mock_oidc import register_client, run_mock_provider
from tests.pages import collapse_whitespace
from tests.services import find_free_port

ACCOUNT_URL, LINK_URL, LOGIN_URL = "/account/", "/account/sso/link/", "/sso/login/"


@pytest.fixture(scope="module")
def running_provider():
    with run_mock_provider() as provider:
        yield provider


@pytest.fixture(autouse=True)
def provider(running_provider, settings, db, monkeypatch):
    monkeypatch.setattr("readerstudy.core.database.apply_migrations", lambda: None)
    running_provider.__init__(running_provider.issuer)
    register_client(running_provider, settings, "http://testserver")
    return running_provider


@pytest.fixture
def user(provider):
    user = create_user("owner", email="owner@example.org")
    identities.link_identity(user, identities.Identity(provider.issuer, "owner-id"))
    return user


def get_provider_parameters(response):
    return dict(parse_qsl(urlsplit(response.context["provider_url"]).query))


def authorize(response, subject="owner-id", **fields):
    """Submit the provider's login form to which `response` redirects, and return the callback URL."""
    url = response["Refresh"].removeprefix("0; url=")
    return requests.post(url, {"sub": subject, **fields}, allow_redirects=False).headers["Location"]


def complete_flow(client, subject="owner-id", url=LOGIN_URL, **query):
    return client.get(authorize(client.get(url, query), subject), follow=True)


def get_username(client):
    """Return the name of the user who is logged in, or None."""
    response = client.get("/")
    return response.context["user"].username if response.status_code == 200 else None


def get_last_event():
    event = AuditEvent.objects.filter(study=None).last()
    return event.action, event.detail


def run_command(*arguments):
    call_command(*arguments, stdout=(stdout := io.StringIO()))
    return stdout.getvalue().strip()


def create_api_client(secret):
    return Client(headers={"Authorization": f"Bearer {secret}"})


def create_token(client):
    messages = client.post("/account/tokens/", {"name": "script"}, follow=True).context["messages"]
    return list(messages)[-1].message


def create_invitation_url(study_fixture, role):
    member = membership.add_member(study_fixture.study, name="New", role=role, actor=study_fixture.coordinator)
    return membership.create_invitation_url(member, site_url="")


def test_a_linked_user_logs_in_with_pkce_and_a_single_use_state(user, client, provider):
    response = client.get(LOGIN_URL, {"next": ACCOUNT_URL})
    callback_url = authorize(response)
    assert "began in another browser" in Client().get(callback_url, follow=True).text
    assert client.get(callback_url).url == ACCOUNT_URL
    assert get_username(client) == "owner"
    assert get_last_event() == ("logged in", {"method": "single sign-on"})
    assert client.session.get_expiry_age() == pytest.approx(12 * 3600, abs=60)
    digest = hashlib.sha256(provider.token_requests[0]["code_verifier"].encode()).digest()
    assert get_provider_parameters(response)["code_challenge"] == urlsafe_base64_encode(digest)
    assert "was used" in client.get(callback_url, follow=True).text


def test_a_matching_email_address_or_user_name_gives_no_access(user, client, provider):
    provider.claims = {"email": user.email, "email_verified": True, "preferred_username": "owner"}
    assert "owner has no account on this server" in complete_flow(client, "stranger-id").text
    assert (get_username(client), User.objects.count()) == (None, 1)
    assert get_last_event() == ("login failed", {"issuer": provider.issuer, "subject": "stranger-id"})
    provider.claims = {"email": "renamed@example.org"}
    complete_flow(client)
    assert get_username(client) == "owner"


def test_the_same_subject_of_another_issuer_gives_no_access(client):
    identities.link_identity(create_user("owner"), identities.Identity("https://old.example.org", "owner-id"))
    assert "has no account" in complete_flow(client).text


@pytest.mark.parametrize(
    ("claims", "expected_error"),
    [
        ({"iss": "https://other.example.org"}, "Invalid issuer"),
        ({"aud": "other-client"}, "Audience"),
        ({"azp": "other-client"}, "another client"),
        ({"exp": 1}, "expired"),
        ({"nonce": "other"}, "nonce"),
        ({"nonce": None}, "nonce"),
        ({"sub": ""}, "sub"),
        ({"sub": "a" * 192}, "1 to 191"),
    ],
)
def test_an_id_token_with_a_wrong_claim_is_refused(user, client, provider, claims, expected_error):
    provider.claims = claims
    (message,) = complete_flow(client).context["messages"]
    assert (expected_error in message.message, get_username(client)) == (True, None)


def test_an_id_token_with_a_wrong_signature_is_refused(user, client, provider):
    for options in (
        {"key": rsa.generate_private_key(65537, 2048)},
        {"key": None, "algorithm": "none"},
        {"key": "a" * 32, "algorithm": "HS256"},
        {"headers": {"kid": "other"}},
    ):
        provider.signing_options = options
        assert "cannot be verified" in complete_flow(client).text
        assert get_username(client) is None


def test_the_providers_clock_may_be_ahead(user, client, provider):
    provider.claims = {"iat": int(time.time()) + 30}
    complete_flow(client)
    assert get_username(client) == "owner"


@pytest.mark.parametrize("next_url", ["https://other.example.org/", "//other.example.org/", "http://localhost:9/"])
def test_next_cannot_leave_the_site(user, client, next_url):
    assert client.get(authorize(client.get(LOGIN_URL, {"next": next_url}))).url == "/"
    assert Client().post("/login/", {"username": "owner", "password": PASSWORD, "next": next_url}).url == "/"


def test_each_tab_returns_to_its_own_page(user, client):
    next_urls = ["/?tab=1", "/?tab=2"]
    callback_urls = [authorize(client.get(LOGIN_URL, {"next": url})) for url in next_urls]
    assert [client.get(url).url for url in callback_urls] == next_urls


def test_provider_errors_are_explained_and_preserve_next(user, client, provider, settings):
    def start_login():
        return client.get(LOGIN_URL, {"next": ACCOUNT_URL}, follow=True)

    def assert_login_page_shows(text, response):
        assert text in response.text
        assert 'href="/sso/login/?next=%2Faccount%2F"' in response.text

    def build_error_url(error):
        return f"/sso/callback/?error={error}&state={get_provider_parameters(start_login())['state']}"

    assert_login_page_shows("was cancelled", client.get(build_error_url("access_denied"), follow=True))
    assert_login_page_shows("server_error", client.get(build_error_url("server_error"), follow=True))
    settings.OIDC_CLIENT_SECRET = "wrong"
    assert_login_page_shows("READERSTUDY_OIDC_CLIENT_SECRET", client.get(authorize(start_login()), follow=True))
    callback_url = authorize(start_login())
    provider.is_down = True
    assert_login_page_shows("HTTP 503", client.get(callback_url, follow=True))
    assert_login_page_shows("HTTP 503", start_login())


@pytest.mark.parametrize("is_expired", [False, True])
def test_after_a_logout_the_provider_must_ask_who_logs_in(user, client, is_expired):
    assert "prompt" not in get_provider_parameters(client.get(LOGIN_URL))
    complete_flow(client)
    if is_expired:
        client.session.delete()
    client.post("/logout/")
    assert get_provider_parameters(client.get(LOGIN_URL))["prompt"] == "login"


def test_two_factor_login_also_applies_to_single_sign_on(user, client, settings):
    settings.OIDC_REQUIRED, secret = True, pyotp.random_base32()
    Authenticator.objects.create(user=user, type="totp", data={"secret": secret})
    complete_flow(client, next=ACCOUNT_URL)
    assert get_username(client) is None
    assert client.post("/login/code/", {"code": pyotp.TOTP(secret).now()}).url == ACCOUNT_URL
    assert get_username(client) == "owner"


def test_a_login_at_the_provider_does_not_replace_the_code_for_changing_two_factor_login(user, client, settings):
    settings.OIDC_REQUIRED, secret = True, pyotp.random_base32()
    complete_flow(client)
    Authenticator.objects.create(user=user, type="totp", data={"secret": secret})
    assert "Your login is confirmed" in complete_flow(client, url="/account/sso/confirm/").text
    for route in ("mfa_generate_recovery_codes", "mfa_deactivate_totp"):
        code_page_url = client.post(reverse(route)).url
        assert code_page_url.startswith(reverse("mfa_reauthenticate"))
    assert Authenticator.objects.count() == 1
    client.post(code_page_url, {"code": pyotp.TOTP(secret).now()})
    assert not Authenticator.objects.exists()


def test_a_copy_of_a_password_session_does_not_become_a_single_sign_on_session(user, client, settings):
    client.post("/login/", {"username": "owner", "password": PASSWORD})
    other_browser = Client()
    other_browser.cookies[settings.SESSION_COOKIE_NAME] = client.session.session_key
    complete_flow(client)
    settings.OIDC_REQUIRED = True
    assert (get_username(client), get_username(other_browser)) == ("owner", None)


@pytest.mark.parametrize("is_required", [False, True])
def test_an_invitation_creates_an_account_without_a_password(draft, client, provider, settings, is_required):
    settings.OIDC_REQUIRED, provider.claims = is_required, {"preferred_username": "nia"}
    url, other_url = (create_invitation_url(draft, role) for role in ("reader", "coordinator"))
    assert 'name="username" value="nia"' in complete_flow(client, "new-id", next=url).text
    assert "You have logged in" not in client.get(other_url).text
    assert get_username(client) is None
    assert "already exists" in client.post(url, {"username": draft.coordinator.username}).text
    client.post(url, {"username": "nia", "site": "North", "password1": PASSWORD, "password2": PASSWORD})
    user = User.objects.get(username=get_username(client))
    assert (user.has_usable_password(), user.may_create_studies) == (False, False)
    assert list(user.memberships.values_list("role", "site")) == [("reader", "North")]
    assert "only the administrator" in client.post("/account/sso/unlink/", follow=True).text

    other_browser = Client()
    assert "Join as nia" in complete_flow(other_browser, "new-id", next=other_url).text
    assert "cannot hold two roles" in other_browser.post(other_url).text


def test_an_invalid_invitation_creates_no_account(client):
    assert complete_flow(client, "new-id", next="/join/invented/").status_code == 404
    client.post("/join/invented/", {"username": "nia"})
    assert not User.objects.exists()


def test_linking_requires_the_password_and_an_unused_identity(user, client):
    def link(subject):
        return client.get(authorize(client.post(LINK_URL, {"password": PASSWORD}), subject), follow=True).text

    client.force_login(create_user("other"))
    assert "password is incorrect" in client.post(LINK_URL, {"password": "wrong"}).text
    assert "already linked to another account" in link("owner-id")
    assert "Your account is linked to other-id" in link("other-id")
    complete_flow(other_browser := Client(), "other-id")
    assert get_username(other_browser) == "other"
    client.post("/account/sso/unlink/")
    assert get_last_event()[0] == "single sign-on unlinked"
    assert "has no account" in complete_flow(Client(), "other-id").text


def test_requiring_single_sign_on_disables_every_use_of_a_password(user, client, settings, mailoutbox):
    client.post("/login/", {"username": "owner", "password": PASSWORD})
    old_api_client, reset_url = create_api_client(create_token(client)), run_command("reset_password", "owner")
    reset_client = Client()
    reset_form_url = reset_client.get(reset_url).url
    invitation_url = membership.create_invitation_url(None, site_url="")
    settings.OIDC_REQUIRED, settings.EMAIL_HOST = True, "localhost"

    assert client.get("/api/studies/").status_code == 403
    assert get_username(client) is None
    assert "without single sign-on" in old_api_client.get("/api/studies/").json()["detail"]
    assert 'type="password"' not in client.get("/login/").text + client.get(invitation_url).text
    new_password = "another long password"
    new_password_form = {"old_password": PASSWORD, "new_password1": new_password, "new_password2": new_password}
    for response in (
        client.post("/login/", {"username": "owner", "password": PASSWORD}),
        client.post("/reset/", {"email": user.email}, follow=True),
        reset_client.post(reset_form_url, new_password_form, follow=True),
    ):
        assert "passwords are turned off" in response.text
    client.post(invitation_url, {"username": "new", "password1": PASSWORD, "password2": PASSWORD})
    assert (get_username(client), User.objects.count(), mailoutbox) == (None, 1, [])
    with pytest.raises(CommandError, match="login_link"):
        run_command("reset_password", "owner")

    complete_flow(client)
    client.post("/account/password/", new_password_form)
    assert User.objects.get().check_password(PASSWORD)
    assert "Refused: make a new one" in client.get(ACCOUNT_URL).text
    assert create_api_client(create_token(client)).get("/api/studies/").status_code == 200


def test_a_login_link_works_once_while_the_provider_is_down(user, client, provider, settings):
    settings.OIDC_REQUIRED = provider.is_down = True
    url = run_command("login_link", "owner")
    assert "Log in as owner" in client.get(url).text
    client.post(url.replace(f"/{user.id}/", f"/{create_user('other').id}/"))
    assert get_username(client) is None
    client.post(url)
    assert (get_username(client), get_last_event()) == ("owner", ("logged in", {"method": "login link"}))
    assert "has been used" in Client().post(url, follow=True).text


def test_an_unlinked_user_links_through_a_login_link(user, client, settings):
    settings.OIDC_REQUIRED = True
    complete_flow(client)
    assert run_command("accounts", "--unlink", "owner").endswith("owner,owner@example.org,yes,")
    assert get_username(client) is None
    assert client.post(run_command("login_link", "owner")).url == LINK_URL
    client.get(authorize(client.post(LINK_URL), "new-id"))
    assert run_command("accounts").splitlines() == [
        "username,email,active,linked_to",
        "owner,owner@example.org,yes,new-id",
    ]


def test_a_deactivated_user_has_no_access(user, client):
    complete_flow(client)
    secret, login_url = create_token(client), run_command("login_link", "owner")
    run_command("accounts", "--deactivate", "owner")
    assert (get_username(client), tokens.get_token_owner(secret)) == (None, None)
    assert "is deactivated" in complete_flow(client).text
    client.post(login_url)
    client.post("/login/", {"username": "owner", "password": PASSWORD})
    assert get_username(client) is None
    run_command("accounts", "--activate", "owner")
    complete_flow(client)
    assert (get_username(client), tokens.get_token_owner(secret)) == ("owner", None)


def test_erasure_requires_a_new_login_at_the_provider(draft, client, provider, settings):
    settings.OIDC_REQUIRED = True
    identities.link_identity(draft.coordinator, identities.Identity(provider.issuer, "owner-id"))
    complete_flow(client)
    api_client, api_url = create_api_client(create_token(client)), f"/api/studies/{draft.study.id}/cases/C001/erasure/"
    page_url = reverse("readerstudy:erase-patient", args=[draft.study.id, "C001"])
    body = {"acknowledged": [entry["key"] for entry in api_client.get(api_url).json()["consequences"]]}

    def reauthenticate(subject):
        response = client.get(page_url, follow=True)
        assert get_provider_parameters(response).items() >= {"prompt": "login", "max_age": "0"}.items()
        return collapse_whitespace(client.get(authorize(response, subject), follow=True))

    assert "not linked to other-id" in reauthenticate("other-id")
    for auth_time in (None, int(time.time()) - 3600):
        provider.claims = {"auth_time": auth_time}
        assert "auth_time" in reauthenticate("owner-id")
    assert client.post(page_url, body).url.startswith("/account/sso/confirm/")
    assert "Confirm my login" in api_client.post(api_url, body | {"password": PASSWORD}, "application/json").text
    provider.claims = {}
    assert "Erase the patient of C001?" in reauthenticate("owner-id")
    assert api_client.post(api_url, body, "application/json").status_code == 200
    assert not draft.study.cases.filter(label="C001").exists()


def test_a_user_without_a_password_confirms_account_changes_at_the_provider(user, client):
    user.set_unusable_password()
    user.save()
    complete_flow(client)
    assert (
        "Confirm my login" in client.post(ACCOUNT_URL, {"email": "new@example.org"}).context["form"].errors["email"][0]
    )
    response = client.get(reverse("mfa_activate_totp"), follow=True)
    totp = pyotp.TOTP(client.get(authorize(response), follow=True).context["form"].secret)
    assert "Save these now" in client.post(reverse("mfa_activate_totp"), {"code": totp.now()}, follow=True).text
    assert client.post(ACCOUNT_URL, {"email": "new@example.org"}).status_code == 302
    CacheEntry.objects.all().delete()
    assert client.post(ACCOUNT_URL, {"email": "newer@example.org"}).status_code == 200


@pytest.mark.parametrize(
    ("configuration", "expected_error"),
    [
        ({"issuer": "https://other.example.org"}, "READERSTUDY_OIDC_ISSUER must equal it"),
        ({"token_endpoint": "ftp://127.0.0.1/token"}, "no https:// URL as its token_endpoint"),
        ({"jwks_uri": None}, "no https:// URL as its jwks_uri"),
    ],
)
def test_the_check_names_an_invalid_discovery_document(provider, configuration, expected_error):
    provider.configuration = configuration
    with pytest.raises(InputError, match=expected_error):
        discovery.check_provider()


def test_the_providers_certificate_must_be_in_the_system_store(settings, tmp_path, monkeypatch):
    certificate_path, key_path = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=provider"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate_path, "-keyout", key_path]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    with run_mock_provider(context) as provider:
        settings.OIDC_ISSUER = provider.issuer
        with pytest.raises(InputError, match="certificate store"):
            discovery.check_provider()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
        discovery.check_provider()


def test_the_doctor_checks_the_provider(provider, settings):
    settings.PUBLIC_URL = "https://study.example.org"
    result = service_checks.check_sso()
    assert (result.status, "https://study.example.org/sso/callback/" in result.message) == (CheckStatus.OK, True)
    for issuer, expected_message in [
        (f"{provider.issuer}/wrong", "HTTP 404"),
        (f"http://127.0.0.1:{find_free_port()}", "cannot be reached"),
    ]:
        settings.OIDC_ISSUER = issuer
        result = service_checks.check_sso()
        assert (result.status, expected_message in result.message) == (CheckStatus.FAILED, True)
    settings.OIDC_ISSUER = ""
    assert service_checks.check_sso().status == CheckStatus.DISABLED


@pytest.mark.parametrize(
    ("overrides", "expected_error"),
    [
        ({"REQUIRED": "ture"}, "true or false"),
        ({"REQUIRE": "true"}, "OIDC_REQUIRE is unknown"),
        ({"CLIENT_SECRET": ""}, "also needs READERSTUDY_OIDC_CLIENT_SECRET"),
        ({"ISSUER": "", "CLIENT_ID": "", "CLIENT_SECRET": ""}, "also needs READERSTUDY_OIDC_ISSUER"),
        ({"ISSUER": "http://id.example.org"}, "must be an https://"),
        ({"ISSUER": "https://id.example.org/.well-known/openid-configuration"}, "without /.well-known"),
    ],
)
def test_invalid_settings_exit(monkeypatch, overrides, expected_error):
    def read_settings(values):
        for suffix, value in values.items():
            monkeypatch.setenv(f"READERSTUDY_OIDC_{suffix}", value)
        return read_oidc_settings()

    values = {"ISSUER": "https://id.example.org", "CLIENT_ID": "id", "CLIENT_SECRET": "secret", "REQUIRED": "True"}
    assert read_settings(values) == OidcSettings("https://id.example.org", "id", "secret", is_required=True)
    with pytest.raises(SystemExit, match=expected_error):
        read_settings(overrides)
