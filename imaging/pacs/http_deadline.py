"""An overall deadline for each HTTP response. The timeout of `requests` applies only to each socket read."""

import http.client
import io
import socket
import time
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection

# A response may take BASE_SECONDS plus its size at MIN_BYTES_PER_SECOND, and at most MAX_SECONDS.
BASE_SECONDS = 120
MIN_BYTES_PER_SECOND = 10_000
MAX_SECONDS = 3600


class DeadlineError(Exception):
    """A response exceeded its deadline. Not an OSError, so that urllib3 and requests propagate it unchanged."""


class _DeadlineReader(io.RawIOBase):
    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream, self._start_time, self._byte_count = stream, time.monotonic(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        allowed_seconds = min(BASE_SECONDS + self._byte_count / MIN_BYTES_PER_SECOND, MAX_SECONDS)
        if time.monotonic() - self._start_time > allowed_seconds:
            raise DeadlineError(f"{self._byte_count:,} bytes in {allowed_seconds:.0f} seconds")
        byte_count = self._stream.readinto1(buffer)
        self._byte_count += byte_count
        return byte_count

    def close(self) -> None:
        self._stream.close()
        super().close()


class _DeadlineResponse(http.client.HTTPResponse):
    """Wraps the socket's stream, so that the deadline covers the status line and the headers too."""

    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_DeadlineReader(self.fp))


class _HttpConnection(HTTPConnection):
    response_class = _DeadlineResponse


class _HttpsConnection(HTTPSConnection):
    response_class = _DeadlineResponse


class DeadlineAdapter(HTTPAdapter):
    """An adapter whose responses raise DeadlineError and close the connection if read after their deadline."""

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _HttpsConnection if pool.scheme == "https" else _HttpConnection
        return pool
