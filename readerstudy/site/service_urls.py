"""URLs of the database, broker and mail server. They may contain a password, so no error message quotes one."""

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

QUOTING_HELP = (
    "Percent-encode special characters in its user name and password: "
    "/ as %2F, # as %23, ? as %3F, @ as %40, % as %25, [ as %5B and ] as %5D."
)


def _is_well_formed(url: str) -> bool:
    """Return whether `url` parses correctly. An unquoted delimiter in the password moves the host out of `netloc`."""
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (raises ValueError unless it is a port number)
    except ValueError:
        return False
    # After a path, a query parameter's value may contain "@", as in /name?user=me@server.
    checked_query = parts.query.partition("=")[0] if parts.path else parts.query
    return not parts.netloc or not ("#" in url or "@" in parts.path + checked_query)


def read_service_url(variable: str, schemes: Sequence[str] = (), *, requires_host: bool = False) -> str:
    """Return the environment variable `variable`, or "" if it is unset. Exit if its value is invalid."""
    if not (url := os.environ.get(variable, "").strip()):
        return ""
    prefixes = tuple(f"{scheme}://" for scheme in schemes)
    if prefixes and not url.lower().startswith(prefixes):
        raise SystemExit(f"{variable} must begin with {' or '.join(prefixes)}, or be unset.")
    if not _is_well_formed(url) or (requires_host and not urlsplit(url).hostname):
        raise SystemExit(f"{variable} is not of the form scheme://user:password@host:port. {QUOTING_HELP}")
    return url
