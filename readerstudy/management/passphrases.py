"""Reads a backup's passphrase from a file or the terminal. As an argument, it would be visible to other users."""

import getpass
import sys
from argparse import ArgumentParser
from pathlib import Path

from readerstudy.common.errors import InputError


def add_passphrase_option(parser: ArgumentParser, help_text: str) -> None:
    parser.add_argument("--passphrase-file", type=Path, metavar="FILE", help=help_text)


def read_passphrase(path: Path | None, *, confirm: bool = False) -> str:
    """Return the first line of the file at `path`. If `path` is None, prompt for it, twice if `confirm` is true."""
    if path:
        try:
            return path.expanduser().read_text("utf-8-sig").partition("\n")[0]
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text.") from None
    if not sys.stdin.isatty():
        raise InputError("There is no terminal to ask for the backup's passphrase. Give --passphrase-file.")
    passphrase = getpass.getpass("Passphrase: ")
    if confirm and getpass.getpass("Passphrase again: ") != passphrase:
        raise InputError("The two passphrases differ. No backup was written.")
    return passphrase
