"""TLS contexts for DICOMweb and DIMSE connections."""

import ssl

import certifi

from imaging.pacs.client import ServerError


def create_client_context(ca_file: str, certificate_file: str = "", key_file: str = "") -> ssl.SSLContext:
    """Return a context that trusts only `ca_file` if it is given, and otherwise the system's store and certifi's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not ca_file:
        context.load_default_certs()
    _load_files(context, ca_file or certifi.where(), certificate_file, key_file)
    return context


def create_server_context(ca_file: str, certificate_file: str, key_file: str) -> ssl.SSLContext:
    """Return a context that, if `ca_file` is given, requires a client certificate signed by it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if ca_file:
        context.verify_mode = ssl.CERT_REQUIRED
    _load_files(context, ca_file, certificate_file, key_file)
    return context


def _load_files(context: ssl.SSLContext, ca_file: str, certificate_file: str, key_file: str) -> None:
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
    except OSError:
        raise ServerError("The PACS' ca_file cannot be read as PEM. Tell the administrator.") from None
    try:
        if certificate_file:
            # An empty password prevents OpenSSL's terminal prompt for an encrypted key.
            context.load_cert_chain(certificate_file, key_file or None, password="")
    except OSError:
        raise ServerError(
            "certificate_file and key_file in pacs.toml must be a matching, unencrypted PEM pair."
        ) from None
