"""The nginx configuration from docs/deployment.md, as a reverse proxy for a real server."""

import http.client
import re
import shutil
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests import server
from tests.factories import create_study_fixture
from tests.operations.http_clients import HttpClient
from tests.services import find_free_port, is_listening, require_dependency, wait_until

DEPLOYMENT_DOC = Path(__file__).parents[2] / "docs" / "deployment.md"


def test_the_deployment_check_passes_over_https(tmp_path):
    options = ["--deploy", "--fail-level", "WARNING"]
    process = server.run_command(tmp_path / "home", "check", *options, READERSTUDY_URL="https://localhost")
    assert process.returncode == 0, process.stderr


@pytest.fixture
def proxy(tmp_path):
    """Start nginx and yield (proxy port, upstream port, certificate path)."""
    require_dependency(
        nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin"), "nginx is not on PATH"
    )
    proxy_port, upstream_port = find_free_port(), find_free_port()
    certificate_options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=localhost"]
    output_options = ["-keyout", "readerstudy.key", "-out", "readerstudy.pem"]
    subprocess.run(
        ["openssl", "req", "-x509", *certificate_options, *output_options],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    server_block = re.search(r"```nginx\n(.*?)```", DEPLOYMENT_DOC.read_text(), re.DOTALL)[1]
    server_block = (
        server_block.replace("443", f"127.0.0.1:{proxy_port}")
        .replace(":8000", f":{upstream_port}")
        .replace("/etc/ssl/private/", "")
    )
    temp_path_directives = " ".join(
        f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http "
        f"{{ access_log off; {temp_path_directives} {server_block} }}"
    )
    with subprocess.Popen([nginx, "-e", "stderr", "-p", tmp_path, "-c", tmp_path / "nginx.conf"]) as process:
        try:
            wait_until(lambda: is_listening(proxy_port), "nginx", timeout_seconds=20)
            yield proxy_port, upstream_port, tmp_path / "readerstudy.pem"
        finally:
            process.kill()


@pytest.mark.extended_on_postgresql
def test_a_reader_logs_in_over_https_behind_the_proxy(site, proxy, settings):
    proxy_port, upstream_port, certificate = proxy
    base_url, reader = f"https://localhost:{proxy_port}", create_study_fixture().reader
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.PBKDF2PasswordHasher"]
    reader.set_password("another long password")
    reader.save()
    https_connection = http.client.HTTPSConnection(
        "localhost", proxy_port, context=ssl.create_default_context(cafile=certificate)
    )

    def send_request(method, path, body=None, **headers):
        https_connection.request(method, path, body, {"Content-Type": "application/x-www-form-urlencoded", **headers})
        response = https_connection.getresponse()
        response.read()
        return response

    with site.start_command(
        "serve", "--queue", "none", "--web-processes", "1", port=upstream_port, READERSTUDY_URL=base_url
    ):
        page = send_request("GET", "/login/")
        assert (page.status, "max-age=31536000" in page.headers["Strict-Transport-Security"]) == (200, True)
        token = re.search(r"csrftoken=(\w+)", page.headers["Set-Cookie"])[1]
        form = {"username": reader.username, "password": "another long password", "csrfmiddlewaretoken": token}
        login_response = send_request("POST", "/login/", urlencode(form), Cookie=f"csrftoken={token}", Origin=base_url)
        cookies = login_response.headers.get_all("Set-Cookie")
        assert (login_response.status, ["Secure" in cookie for cookie in cookies]) == (302, [True, True])
        assert send_request("GET", "/", Cookie="; ".join(cookie.split(";")[0] for cookie in cookies)).status == 200
        assert [HttpClient(f"//:{upstream_port}").send_request(path)[0] for path in ("/login/", "/health/")] == [
            301,
            200,
        ]
