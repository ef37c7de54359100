"""The entry point of both `manage.py` and the `readerstudy` command."""

import os
import signal
import sys

import django
from django.core.management import execute_from_command_line, get_commands, load_command_class


def get_version() -> str:
    from importlib import metadata

    return metadata.version("readerstudy")


def format_usage() -> str:
    """Return the usage text. It omits the commands of Django and allauth, which are intended for developers."""
    django.setup()
    commands = {
        name: app for name, app in sorted(get_commands().items()) if not app.startswith(("django.", "allauth."))
    }
    lines = [
        f"  {name:17}{load_command_class(app, name).help.split('. ')[0].rstrip('.')}" for name, app in commands.items()
    ]
    return "\n".join(["Usage: readerstudy COMMAND [options]\n", *lines, "\n`readerstudy COMMAND --help` tells more."])


def _raise_system_exit(signal_number: int, _frame: object) -> None:
    if not isinstance(sys.exception(), SystemExit):  # A repeated signal must not interrupt the cleanup.
        raise SystemExit(128 + signal_number)


def install_signal_handlers() -> None:
    """Unwind the stack on SIGTERM and SIGHUP, so that temporary files and partial outputs are deleted."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) == signal.SIG_DFL:  # nohup sets SIG_IGN.
            signal.signal(signal_number, _raise_system_exit)


def main() -> None:
    install_signal_handlers()
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "readerstudy.site.settings")
    if sys.argv[1:] in ([], ["help"], ["--help"], ["-h"]):
        print(format_usage())
    elif sys.argv[1:] in (["version"], ["--version"]):
        print(get_version())
    else:
        execute_from_command_line(sys.argv)
