"""The home directory, which contains all persistent state."""

import os
import secrets
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

HOME = Path(os.environ.get("READERSTUDY_HOME") or "~/.readerstudy").expanduser().absolute()
# This file exists while a restore is in progress.
RESTORE_MARKER_NAME = "restoring"


def create_home_directory() -> None:
    """Create `HOME`, and set the umask so that only the owner can access files that this process writes."""
    os.umask(0o077)
    HOME.mkdir(parents=True, exist_ok=True)


@cache
def get_or_create_secret(file_name: str) -> str:
    """Return the key stored in `HOME / file_name`, generating a random one on first use."""
    path = HOME / file_name
    if not path.exists():
        HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=HOME) as temporary_file:
            temporary_file.write(secrets.token_urlsafe(48))
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
            # `os.link` never overwrites, so processes that start concurrently all read the same key.
            with suppress(FileExistsError):
                os.link(temporary_file.name, path)
    return path.read_text()
