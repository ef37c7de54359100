"""Reads and validates `pacs.toml`. Errors name keys, and never their values, which may be secrets."""

import ipaddress
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from django.conf import settings

from readerstudy.common.errors import InputError

FILE_NAME = "pacs.toml"
FILE_KEYS = ("token_file", "ca_file", "certificate_file", "key_file")
MAX_NAME_LENGTH = 100
URL_PATTERN = re.compile(r"https?://[^/@?#\s]+(/[^?#\s]*)?")
HOST_PATTERN = re.compile(r"[\w.-]+|[\da-fA-F]*:[\da-fA-F.]*:[\da-fA-F:.]*")
AE_TITLE_PATTERN = re.compile(r"(?! )[ -\[\]-~]{1,16}(?<! )")


class Protocol(Enum):
    """The type of an entry. Its value is the key that identifies it."""

    DICOMWEB = "url"
    DIMSE = "host"
    INBOX = "listen"


@dataclass(frozen=True)
class ServerEntry:
    """One table of `pacs.toml`. `options` are its keys other than `users`, with absolute file paths."""

    protocol: Protocol
    users: list[str]
    options: dict[str, Any]


@dataclass(frozen=True)
class _ValueRule:
    description: str
    is_valid: Callable[[Any], object]


def _build_text_rule(description: str, is_valid: Callable[[str], object]) -> _ValueRule:
    return _ValueRule(description, lambda value: isinstance(value, str) and is_valid(value))


def _can_parse(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


def _is_sender(sender: Any) -> bool:
    return (
        isinstance(sender, dict)
        and sender.keys() == {"ae_title", "address"}
        and bool(_AE_TITLE.is_valid(sender["ae_title"]))
        and isinstance(sender["address"], str)
        and _can_parse(ipaddress.ip_network, sender["address"])
    )


_TEXT = _ValueRule("a text in quotes", lambda value: isinstance(value, str))
_PORT = _ValueRule("a number from 1 to 65535", lambda value: type(value) is int and 0 < value < 2**16)
_LIMIT = _ValueRule(
    "a number above 0, and at most 100000", lambda value: type(value) in (int, float) and 0 < value <= 1e5
)
_AE_TITLE = _build_text_rule("1 to 16 ASCII characters in quotes, with no backslash", AE_TITLE_PATTERN.fullmatch)
_VALUE_RULES = {
    **dict.fromkeys(("token", "username", "password", *FILE_KEYS), _TEXT),
    **dict.fromkeys(("port", "move_port"), _PORT),
    **dict.fromkeys(("ae_title", "local_ae_title"), _AE_TITLE),
    **dict.fromkeys(("max_gigabytes", "retention_days"), _LIMIT),
    "users": _ValueRule("a list of account names", lambda value: isinstance(value, list)),
    "url": _build_text_rule("which starts with https:// or http://, with no password or query", URL_PATTERN.fullmatch),
    "host": _build_text_rule("a host name or IP address in quotes, with no port", HOST_PATTERN.fullmatch),
    "tls": _ValueRule("true or false", lambda value: isinstance(value, bool)),
    "listen": _build_text_rule(
        'an IP address of this server, or "0.0.0.0" for all', lambda text: _can_parse(ipaddress.ip_address, text)
    ),
    "senders": _ValueRule(
        'a list such as [{ ae_title = "CT1", address = "192.0.2.7" }], with IP addresses or networks',
        lambda value: isinstance(value, list) and value and all(map(_is_sender, value)),
    ),
}
_TLS_KEYS = ("ca_file", "certificate_file", "key_file")
_REQUIRED_KEYS = {
    Protocol.DICOMWEB: ("users", "url"),
    Protocol.DIMSE: ("users", "host", "port", "ae_title"),
    Protocol.INBOX: ("users", "listen", "port", "senders"),
}
_OPTIONAL_KEYS = {
    Protocol.DICOMWEB: ("token", "token_file", "username", "password", "ca_file"),
    Protocol.DIMSE: ("local_ae_title", "move_port", "tls", *_TLS_KEYS),
    Protocol.INBOX: ("ae_title", "max_gigabytes", "retention_days", *_TLS_KEYS),
}


def load_server_entries() -> dict[str, ServerEntry]:
    """Return the validated entries by name, uncached so that edits need no restart."""
    try:
        tables = tomllib.loads((settings.HOME / FILE_NAME).read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise InputError(f"{FILE_NAME} cannot be read: {getattr(error, 'strerror', error)}.") from None
    return {name: _parse_entry(name, table) for name, table in tables.items()}


def _parse_entry(name: str, table: Any) -> ServerEntry:
    if entry_error := _get_entry_error(name, table):
        raise InputError(f"In {FILE_NAME}, [{name}] {entry_error}. Tell the administrator.")
    # Use absolute paths: the web server and the workers may have different working directories.
    options = table | {key: str(settings.HOME / table[key]) for key in FILE_KEYS if table.get(key)}
    return ServerEntry(_list_protocols(table)[0], [str(username) for username in options.pop("users")], options)


def _list_protocols(table: Mapping[str, Any]) -> list[Protocol]:
    return [protocol for protocol in Protocol if protocol.value in table]


def _get_entry_error(name: str, table: Any) -> str:
    if not isinstance(table, dict) or len(name) > MAX_NAME_LENGTH:
        return f"must be a table with a name of at most {MAX_NAME_LENGTH} characters"
    if len(protocols := _list_protocols(table)) != 1:
        return "needs exactly one of url (DICOMweb), host (classic DICOM) and listen (an inbox)"
    required_keys = _REQUIRED_KEYS[protocols[0]]
    if unknown_keys := table.keys() - {*required_keys, *_OPTIONAL_KEYS[protocols[0]]}:
        return f"has the unknown key {min(unknown_keys)}"
    for key in (*required_keys, *table):
        if not _VALUE_RULES[key].is_valid(table.get(key)):
            return f"needs {key}, {_VALUE_RULES[key].description}"
    return _get_combination_error(protocols[0], table)


def _get_combination_error(protocol: Protocol, table: Mapping[str, Any]) -> str:
    if sum(key in table for key in ("token", "token_file", "username")) > 1:
        return "takes only one of token, token_file and username"
    # Without these two rules, a certificate would be ignored and the traffic left unencrypted.
    tls_keys = [key for key in _TLS_KEYS if key in table]
    if protocol is Protocol.DIMSE and tls_keys and not table.get("tls"):
        return f"needs tls = true to use {tls_keys[0]}"
    is_tls_server = (protocol is Protocol.INBOX and tls_keys) or (table.get("tls") and "move_port" in table)
    if (is_tls_server or "key_file" in table) and not table.get("certificate_file"):
        return "needs certificate_file for TLS"
    return ""
