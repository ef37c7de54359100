"""The process that runs the inboxes of `pacs.toml`. `serve` starts it once the file has an inbox."""

import logging
import os
import time
from contextlib import ExitStack

import django

from readerstudy.common.errors import InputError
from readerstudy.core.inbox.config import InboxConfig
from readerstudy.core.inbox.receiver import Receiver
from readerstudy.core.pacs_config import Protocol, load_server_entries

logger = logging.getLogger("readerstudy.site.inbox_listener")

RELOAD_INTERVAL_SECONDS = 1


class InboxListener:
    def __init__(self) -> None:
        self._servers: dict[InboxConfig, ExitStack] = {}
        self._logged_errors: set[str] = set()

    def apply_configuration(self) -> None:
        """Start and stop servers to match `pacs.toml`. An invalid file stops all of them."""
        errors, configs = set(), []
        try:
            entries = load_server_entries().items()
            configs = [
                InboxConfig.from_entry(name, entry) for name, entry in entries if entry.protocol is Protocol.INBOX
            ]
        except InputError as error:
            errors.add(f"No inbox is listening. {error}")
        for config in self._servers.keys() - configs:
            self._servers.pop(config).close()
        for config in configs:
            if config not in self._servers:
                try:
                    stack = ExitStack()
                    stack.enter_context(Receiver(config).listen())
                    self._servers[config] = stack
                except (OSError, InputError) as error:
                    errors.add(f"The inbox {config.name} cannot listen on {config.listen}:{config.port}: {error}")
        for message in errors - self._logged_errors:
            logger.error(message)
        self._logged_errors = errors


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "readerstudy.site.settings")
    django.setup()
    listener = InboxListener()
    while True:
        listener.apply_configuration()
        time.sleep(RELOAD_INTERVAL_SECONDS)


if __name__ == "__main__":
    main()
