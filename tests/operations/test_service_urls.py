import runpy
from urllib.parse import quote

import pytest

URL_TEMPLATES = {
    "READERSTUDY_DATABASE_URL": "postgresql://user:{}@db.example.org/name",
    "READERSTUDY_SMTP_URL": "smtp://user:{}@mail.example.org:587",
    "READERSTUDY_BROKER_URL": "redis://:{}@broker.example.org:6379/0",
}
PASSWORDS = [
    "hunter/two",
    "4711/two",
    "/hunter",
    "hunter#two",
    "4711#two",
    "4711?two",
    "hunter[two]",
    "a@hunter/two",
    "4711/hunter?two",
]


def load_settings():
    return runpy.run_module("readerstudy.site.settings")


pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules")


@pytest.mark.parametrize("variable", URL_TEMPLATES)
@pytest.mark.parametrize("password", PASSWORDS)
def test_an_unquoted_password_is_rejected_and_not_printed(monkeypatch, variable, password):
    monkeypatch.setenv(variable, URL_TEMPLATES[variable].format(password))
    with pytest.raises(SystemExit, match=f"^{variable} .*/ as %2F, # as %23") as error:
        load_settings()
    assert not any(part in str(error.value) for part in ("hunter", "two", "4711"))


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_quoted_password_is_decoded(monkeypatch, password):
    monkeypatch.setenv("READERSTUDY_SMTP_URL", URL_TEMPLATES["READERSTUDY_SMTP_URL"].format(quote(password, safe="")))
    settings = load_settings()
    assert (settings["EMAIL_HOST"], settings["EMAIL_HOST_PASSWORD"]) == ("mail.example.org", password)


@pytest.mark.parametrize("url", ["mail.example.org:587", "smtp://", "smtp://mail.example.org:port"])
def test_an_smtp_url_without_a_valid_host_is_rejected(monkeypatch, url):
    monkeypatch.setenv("READERSTUDY_SMTP_URL", url)
    with pytest.raises(SystemExit, match=r"^READERSTUDY_SMTP_URL"):
        load_settings()
