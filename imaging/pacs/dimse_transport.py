"""What every DIMSE association shares: transfer syntaxes, socket options, size limits and the storage listener."""

import io
import logging
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import cache
from typing import Any, cast

import pydicom
from pydicom import Dataset, uid
from pynetdicom import AE, _config, evt
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.transport import ThreadedAssociationServer

from imaging.pacs.client import UNUSED_UID

# pynetdicom logs queries and UIDs, and formats every message even if the level discards it.
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL)
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False

VERIFICATION = "1.2.840.10008.1.1"
CONNECT_TIMEOUT_SECONDS = 10
TIMEOUT_SECONDS: float = 60
RELEASE_TIMEOUT_SECONDS = 1
POLL_INTERVAL_SECONDS = 0.05
# The largest PDU that DCMTK supports. pynetdicom's default of 16 KiB multiplies its overhead for each PDU.
PDU_BYTES = 2**17
# pynetdicom buffers each PDU and each message in memory, whatever length the peer declares.
MAX_PDU_BYTES = 2**24
MAX_MESSAGE_BYTES = 2**30
# In order of preference, so that a peer with a choice never applies lossy compression.
TRANSFER_SYNTAXES: list[str | uid.UID] = [
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.RLELossless),
    *(uid.ExplicitVRBigEndian, uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless, uid.JPEGExtended12Bit),
    uid.JPEGBaseline8Bit,
]


class Status(IntEnum):
    SUCCESS = 0x0000
    OUT_OF_RESOURCES = 0xA700
    MOVE_DESTINATION_UNKNOWN = 0xA801
    CANNOT_UNDERSTAND = 0xC000


class ConnectionMonitor:
    """Configures the sockets of the associations that bind its `handlers`, and records their last activity."""

    def __init__(self) -> None:
        self.connection_count, self._last_activity_time = 0, time.monotonic()
        self.handlers: list[Any] = [(evt.EVT_CONN_OPEN, self._configure_connection)]

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_activity_time

    def _configure_connection(self, event: Any) -> None:
        self.connection_count += 1
        transport = event.assoc.dul.socket
        connection = transport.socket
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # pynetdicom sets no timeout, so a peer that stalls inside a PDU would block its thread forever.
        connection.settimeout(TIMEOUT_SECONDS)
        message_bytes = 0

        def reset_message_bytes(_: object) -> None:
            nonlocal message_bytes
            message_bytes = 0

        def receive_bytes(byte_count: int) -> bytearray:
            nonlocal message_bytes
            message_bytes += byte_count
            if byte_count > MAX_PDU_BYTES or message_bytes > MAX_MESSAGE_BYTES:
                raise ConnectionAbortedError
            return self._receive_bytes(connection, byte_count)

        # This replaces a loop of 4 KiB reads.
        transport.recv = receive_bytes
        event.assoc.bind(evt.EVT_DIMSE_RECV, reset_message_bytes)

    def _receive_bytes(self, connection: socket.socket, byte_count: int) -> bytearray:
        """Return `byte_count` bytes, or fewer if the peer closes the connection."""
        data = bytearray()
        while len(data) < byte_count and (chunk := connection.recv(byte_count - len(data))):
            data += chunk
            self._last_activity_time = time.monotonic()
            if hasattr(socket, "TCP_QUICKACK"):
                # A peer with Nagle's algorithm, such as DCMTK, otherwise waits 40 ms for each delayed ACK.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data


@cache
def _encode_file_header(sop_class: uid.UID, transfer_syntax: uid.UID) -> bytes:
    """Return the preamble and file meta information. A constant MediaStorageSOPInstanceUID makes it cacheable."""
    file_meta = create_file_meta(
        sop_class_uid=sop_class, sop_instance_uid=uid.UID(UNUSED_UID), transfer_syntax=transfer_syntax
    )
    return bytes(128) + b"DICM" + encode_file_meta(file_meta)


def read_instance(event: Any) -> Dataset | None:
    """Return the instance of a C-STORE `event`, with its received bytes as `buffer`, or None if it is malformed."""
    try:
        file_header = _encode_file_header(event.context.abstract_syntax, event.context.transfer_syntax)
        return pydicom.dcmread(io.BytesIO(file_header + event.encoded_dataset(include_meta=False)))
    except Exception:  # Malformed bytes cause arbitrary exceptions in pydicom.
        return None


class _SharedContexts(list):
    """pynetdicom deep-copies the supported contexts for each association, which takes 0.1 s, but only reads them."""

    def __deepcopy__(self, memo: object) -> list:
        return list(self)


class _StorageServer(ThreadedAssociationServer):
    daemon_threads = True
    tls_context: ssl.SSLContext | None
    is_address_allowed: Callable[[str], bool]

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.is_address_allowed(client_address[0])

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Do the TLS handshake in the connection's thread. pynetdicom does it in the accept loop, with no timeout."""
        with suppress(OSError):
            if self.tls_context:
                request.settimeout(CONNECT_TIMEOUT_SECONDS)
                request = self.tls_context.wrap_socket(request, server_side=True)
            super().finish_request(request, client_address)

    def service_actions(self) -> None:
        """Skip pynetdicom's periodic full garbage collection."""


@contextmanager
def run_storage_server(
    address: tuple[str, int],
    ae_title: str,
    sop_classes: Iterable[str],
    handlers: list[Any],
    *,
    tls_context: ssl.SSLContext | None,
    is_address_allowed: Callable[[str], bool] = lambda address: True,
    idle_timeout: float | None = None,
) -> Iterator[None]:
    """Accept C-ECHO and C-STORE for the called `ae_title` in the block. Raise OSError if `address` cannot be bound."""
    entity = AE(ae_title)
    entity.require_called_aet, entity.maximum_pdu_size = True, PDU_BYTES
    entity.network_timeout = idle_timeout or TIMEOUT_SECONDS
    for sop_class in (VERIFICATION, *sop_classes):
        entity.add_supported_context(sop_class, TRANSFER_SYNTAXES)
    server = cast(_StorageServer, entity.make_server(address, evt_handlers=handlers, server_class=_StorageServer))
    with server:
        server.tls_context, server.is_address_allowed = tls_context, is_address_allowed
        server.contexts = _SharedContexts(server.contexts)
        threading.Thread(target=server.serve_forever, args=[POLL_INTERVAL_SECONDS], daemon=True).start()
        try:
            yield
        finally:
            # pynetdicom's `shutdown` works only for servers from `start_server`, which takes no `server_class`.
            socketserver.BaseServer.shutdown(server)
            for association in server.active_associations:
                # A peer may release its association just after the last C-MOVE response.
                association.join(RELEASE_TIMEOUT_SECONDS)
                if association.is_alive():
                    association.abort()
