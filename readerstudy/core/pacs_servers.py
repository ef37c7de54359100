"""The configured PACS servers and inboxes, and the users who may access each."""

import math
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from django.conf import settings

from readerstudy.common.errors import InputError
from readerstudy.core import locks
from readerstudy.core.pacs_config import FILE_KEYS, Protocol, load_server_entries
from readerstudy.models import User

if TYPE_CHECKING:
    from imaging.pacs.client import PacsClient

# A search runs in a web request, which a proxy may end after 30 seconds.
INTERACTIVE_SEARCH_TIMEOUT_SECONDS = 25
INTERACTIVE_MAX_RETRY_AFTER_SECONDS = 10


def get_listed_usernames() -> set[str]:
    return {username for entry in load_server_entries().values() for username in entry.users}


def get_credential_paths() -> set[Path]:
    """Return the token, certificate and key paths of all servers."""
    return {
        Path(path) for entry in load_server_entries().values() for key in FILE_KEYS if (path := entry.options.get(key))
    }


def list_server_names() -> list[str]:
    """Return the names of all entries of `pacs.toml`. Raise InputError if the file is invalid."""
    return list(load_server_entries())


def list_inbox_names() -> list[str]:
    return [name for name, entry in load_server_entries().items() if entry.protocol is Protocol.INBOX]


def list_allowed_servers(user: User) -> list[str]:
    return [name for name, entry in load_server_entries().items() if user.username in entry.users]


def check_server_access(name: str, user: User | None) -> None:
    if user is None or name not in list_allowed_servers(user):
        raise InputError("There is no such PACS for your account. The administrator says who may use each.")


def create_client(name: str, user: User | None, *, is_interactive: bool = False) -> "PacsClient":
    """Return a client for the server `name` if `user` may access it. `is_interactive`: a web request waits for it."""
    check_server_access(name, user)
    return _build_client(name, is_interactive=is_interactive)


def check_server_connection(name: str) -> None:
    """Send a test request to the server `name`. Raise InputError with the cause and the remedy if it fails."""
    with _build_client(name, is_interactive=True) as client:
        client.check_connection()


def _build_client(name: str, *, is_interactive: bool) -> "PacsClient":
    entry = load_server_entries()[name]
    search_timeout = INTERACTIVE_SEARCH_TIMEOUT_SECONDS if is_interactive else math.inf
    if entry.protocol is Protocol.INBOX:
        from readerstudy.core.inbox.client import InboxClient
        from readerstudy.core.inbox.config import InboxConfig

        return InboxClient(InboxConfig.from_entry(name, entry))
    if entry.protocol is Protocol.DIMSE:
        from imaging.pacs.dimse import DimseClient
        from imaging.pacs.dimse_association import DimseConfig

        config = DimseConfig(**entry.options)
        lock_move_port = partial(locks.acquire_lock, settings.HOME / f"move-{config.move_port}.lock")
        return DimseClient(
            config, lock_move_port=lock_move_port if config.move_port else nullcontext, search_timeout=search_timeout
        )
    from imaging.pacs.dicomweb import MAX_RETRY_AFTER_SECONDS, DicomWebClient
    from imaging.pacs.dicomweb_session import DicomWebConfig

    return DicomWebClient(
        DicomWebConfig(**entry.options),
        max_retry_after=INTERACTIVE_MAX_RETRY_AFTER_SECONDS if is_interactive else MAX_RETRY_AFTER_SECONDS,
        search_timeout=search_timeout,
    )
