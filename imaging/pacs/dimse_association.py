"""Requests an association with a PACS, and explains why a request fails."""

import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pynetdicom import AE, build_context, build_role
from pynetdicom.association import Association

from imaging.pacs import dimse_transport as transport
from imaging.pacs import tls
from imaging.pacs.client import ServerError

MAX_CONTEXT_COUNT = 128
# The fields of A-ASSOCIATE-RJ, in DICOM PS3.8 table 9-21.
SERVICE_USER_SOURCE = 1
CALLING_AE_TITLE_UNKNOWN = 3
CALLED_AE_TITLE_UNKNOWN = 7


@dataclass(frozen=True)
class DimseConfig:
    """`ae_title` is the PACS' title. `move_port` selects C-MOVE to that local port; without it, C-GET is used."""

    host: str
    port: int
    ae_title: str
    local_ae_title: str = "READERSTUDY"
    move_port: int | None = None
    tls: bool = False
    ca_file: str = ""
    certificate_file: str = ""
    key_file: str = ""


def open_association(
    config: DimseConfig,
    services: Sequence[str],
    monitor: transport.ConnectionMonitor,
    storage_classes: Sequence[str] = (),
) -> Association:
    """Return an established association that proposes `services`, and the storage SCP role for `storage_classes`.

    Each transfer syntax has its own presentation context, so that the PACS can send an instance as it is stored.
    """
    entity = AE(config.local_ae_title)
    entity.connection_timeout = transport.CONNECT_TIMEOUT_SECONDS
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = transport.TIMEOUT_SECONDS
    contexts = [
        *(build_context(service, transport.TRANSFER_SYNTAXES[:2]) for service in services),
        *(build_context(sop_class, syntax) for syntax in transport.TRANSFER_SYNTAXES for sop_class in storage_classes),
    ]
    tls_context = (
        tls.create_client_context(config.ca_file, config.certificate_file, config.key_file) if config.tls else None
    )
    previous_connection_count = monitor.connection_count
    try:
        association = entity.associate(
            config.host,
            config.port,
            contexts[:MAX_CONTEXT_COUNT],
            config.ae_title,
            max_pdu=transport.PDU_BYTES,
            ext_neg=[build_role(sop_class, scp_role=True) for sop_class in storage_classes],
            tls_args=(tls_context, config.host) if tls_context else None,
            evt_handlers=monitor.handlers,
        )
    except (OSError, UnicodeError):
        raise ServerError(f"The host name {config.host} cannot be resolved. Check host in pacs.toml.") from None
    if monitor.connection_count == previous_connection_count:
        raise ServerError(_describe_connection_failure(config, tls_context))
    if not association.is_established:
        raise ServerError(_describe_rejection(config, association.acceptor.primitive))
    _disable_background_reads(association)
    return association


def _disable_background_reads(association: Any) -> None:
    """Stop the reactor thread from polling for messages: between two requests it can take, and discard, a response."""
    get_message = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: get_message(block) if block else (None, None)


def _describe_connection_failure(config: DimseConfig, tls_context: ssl.SSLContext | None) -> str:
    if tls_context:
        # pynetdicom discards the exception, so the handshake is repeated to obtain its cause.
        try:
            with socket.create_connection((config.host, config.port), transport.CONNECT_TIMEOUT_SECONDS) as connection:
                tls_context.wrap_socket(connection, server_hostname=config.host).close()
        except ssl.SSLCertVerificationError as error:
            return (
                f"The PACS' certificate is not trusted ({error.verify_message}). Check host and ca_file in pacs.toml."
            )
        except OSError:
            return (
                f"No TLS connection to {config.host}:{config.port} is possible. Check host, port and tls in pacs.toml."
            )
    return (
        f"The PACS cannot be reached at {config.host}:{config.port}. Check host and port in pacs.toml, and firewalls."
    )


def _describe_rejection(config: DimseConfig, response: Any) -> str:
    if response is None:
        return "The PACS does not answer as a DICOM server. Check port, tls and certificate_file in pacs.toml."
    if response.result == 0:
        return "The PACS offers no Study Root query and retrieval. Check port and ae_title in pacs.toml."
    if response.result_source != SERVICE_USER_SOURCE:
        return "The PACS is busy, and rejects the connection. Try again later."
    if response.diagnostic == CALLED_AE_TITLE_UNKNOWN:
        return f"The PACS does not have the AE title {config.ae_title}. Check ae_title in pacs.toml."
    if response.diagnostic == CALLING_AE_TITLE_UNKNOWN:
        return f"The PACS does not know our AE title, {config.local_ae_title}. Have it registered in the PACS."
    return f"The PACS rejects the connection. Check ae_title in pacs.toml, and that it knows {config.local_ae_title}."
