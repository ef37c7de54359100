"""The HTTP session of the DICOMweb client: TLS, credentials, redirects and response headers."""

import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import requests
from requests.auth import HTTPBasicAuth
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from imaging.pacs import tls
from imaging.pacs.client import ServerError
from imaging.pacs.http_deadline import DeadlineAdapter

TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)
OPTIONAL_ESCAPE_PATTERN = re.compile("%(2A|3F|2F|3A|27|28|29)")  # * ? / : ' ( )
# The texts of Warning 299 that servers use for a truncated result. Its other texts are about unsupported options.
MORE_RESULTS_PATTERN = re.compile(r"(additional|more|too many) (results|matches)|exceed|truncat", re.IGNORECASE)
REMAINING_COUNT_PATTERN = re.compile(r"(\d+) additional results", re.IGNORECASE)


@dataclass(frozen=True)
class DicomWebConfig:
    """Connection settings. `token_file` is read for each request, so that an external process can rotate the token."""

    url: str
    token: str = field(default="", repr=False)
    token_file: str = ""
    username: str = ""
    password: str = field(default="", repr=False)
    ca_file: str = ""


class _TlsAdapter(DeadlineAdapter):
    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__()

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, **kwargs, ssl_context=self._context)


class PacsSession(requests.Session):
    """A session restricted to one origin, which ignores proxies and credentials from the environment."""

    def __init__(self, server: DicomWebConfig) -> None:
        super().__init__()
        self.server, self.trust_env, self.verify = server, False, server.ca_file or True
        self.mount("http://", DeadlineAdapter())
        if urlsplit(server.url).scheme == "https":
            self.mount("https://", _TlsAdapter(tls.create_client_context(server.ca_file)))
        # From the last response: a lower bound on the number of further results, and Retry-After in seconds.
        self.remaining_count, self.retry_after = 0, 0.0
        self.hooks["response"].append(self._read_headers)
        if server.username:
            self.auth = HTTPBasicAuth(server.username.encode(), server.password.encode())

    def _read_headers(self, response: requests.Response, **_: object) -> None:
        warning = response.headers.get("Warning", "")
        count_match = REMAINING_COUNT_PATTERN.search(warning)
        self.remaining_count = (
            int(count_match[1][:12]) if count_match else int(bool(MORE_RESULTS_PATTERN.search(warning)))
        )
        self.retry_after = 0
        if response.status_code in TRANSIENT_STATUS_CODES:
            with suppress(InvalidHeader, ValueError, OverflowError):
                self.retry_after = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        prepared_request = super().prepare_request(request)
        # The Host header that `DICOMwebClient` sets lacks the port.
        prepared_request.headers.pop("Host", None)
        # `DICOMwebClient` encodes a space as +, which is valid only in forms. Orthanc 1.10 does not decode queries.
        prepared_request.url = OPTIONAL_ESCAPE_PATTERN.sub(
            lambda escape: unquote(escape[0]), str(prepared_request.url).replace("+", "%20")
        )
        try:
            token = Path(self.server.token_file).read_text().strip() if self.server.token_file else self.server.token
        except OSError:
            raise ServerError("The file with the PACS' token cannot be read. Tell the administrator.") from None
        if token:
            prepared_request.headers["Authorization"] = f"Bearer {token}"
        return prepared_request

    def get_redirect_target(self, resp: requests.Response) -> str | None:
        target = super().get_redirect_target(resp)
        if target and urlsplit(urljoin(resp.url, target))[:2] != urlsplit(resp.url)[:2]:
            raise ServerError("The PACS redirects to another address, which is not followed. Tell the administrator.")
        return target
