"""An OpenID Connect provider on loopback: oidc-provider-mock, with hooks that alter its responses."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import flask
import jwt
import oidc_provider_mock
import pytest
import requests
from werkzeug.serving import make_server


@dataclass
class MockProvider:
    """claims, configuration: override those of each ID token and of the discovery document; None omits a claim."""

    issuer: str
    claims: dict = field(default_factory=dict)
    configuration: dict = field(default_factory=dict)
    signing_options: dict = field(default_factory=dict)
    token_requests: list = field(default_factory=list)
    is_down: bool = False

    def alter_response(self, response):
        if self.is_down:
            return flask.Response(status=503)
        if flask.request.path == "/.well-known/openid-configuration":
            return flask.jsonify(response.json | self.configuration)
        if flask.request.path == "/oauth2/token" and response.status_code == 200:
            self.token_requests.append(flask.request.form.to_dict())
            return flask.jsonify(response.json | {"id_token": self._alter_id_token(response.json["id_token"])})
        return response

    def _alter_id_token(self, id_token):
        claims = jwt.decode(id_token, options={"verify_signature": False}) | {"auth_time": int(time.time())}
        claims = {name: value for name, value in (claims | self.claims).items() if value is not None}
        key = flask.g.oidc_provider_mock_storage.jwk.get_private_key()
        options = {"key": key, "algorithm": "RS256", "headers": jwt.get_unverified_header(id_token)}
        options["headers"].pop("alg")
        return jwt.encode(claims, **options | self.signing_options)


@contextmanager
def run_mock_provider(ssl_context=None):
    app = oidc_provider_mock.app(require_client_registration=True, require_nonce=True)
    server = make_server("127.0.0.1", 0, app, threaded=True, ssl_context=ssl_context)
    provider = MockProvider(f"{'https' if ssl_context else 'http'}://127.0.0.1:{server.server_port}")
    app.after_request(provider.alter_response)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
            yield provider
    finally:
        server.shutdown()


def register_client(provider, settings, site_url):
    """Register the site at `site_url` with `provider`, and configure `settings` to use it."""
    body = {"redirect_uris": [f"{site_url}/sso/callback/"]}
    registration = requests.post(f"{provider.issuer}/oauth2/clients", json=body).json()
    settings.OIDC_ISSUER, settings.OIDC_NAME = provider.issuer, "Hospital login"
    settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET = registration["client_id"], registration["client_secret"]
