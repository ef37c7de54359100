"""Base classes and shared options for management commands."""

from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import OperationalError

from imaging.limits import MAX_PATH_DEPTH
from readerstudy.common.errors import InputError
from readerstudy.core import database, home


@contextmanager
def _convert_to_command_error() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise CommandError(str(error)) from error
    except OperationalError as error:
        raise CommandError(f"The database cannot be used: {error}") from error


def add_column_option(parser: ArgumentParser) -> None:
    """Add `--column`, whose values `split_column_options` converts to a `column_map` per file."""
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        dest="column_options",
        metavar="ROLE=HEADING",
        help='which column is which, as in --column case="Patient ID"; repeat it for each role',
    )


def add_blank_truth_option(parser: ArgumentParser) -> None:
    help_text = "what an empty truth cell means; required for a column that has only positives and empty cells"
    parser.add_argument("--blank-truth", choices=("absent", "unknown"), default="", help=help_text)


class FileCommand(BaseCommand):
    """A command that needs no database. Invalid input exits with one error message and a non-zero status."""

    requires_system_checks: list[str] = []
    suppressed_base_arguments = {
        "--version",
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--no-color",
        "--force-color",
    }

    def execute(self, *args: Any, **options: Any) -> Any:
        with _convert_to_command_error():
            for name, value in options.items():
                if isinstance(value, Path) and len(value.parts) > MAX_PATH_DEPTH:
                    raise InputError(f"The path given as {name} is more than {MAX_PATH_DEPTH} directories deep.")
            return super().execute(*args, **options)


class DatabaseCommand(FileCommand):
    """A command that first creates the home directory and applies pending migrations."""

    def execute(self, *args: Any, **options: Any) -> Any:
        with _convert_to_command_error():
            home.create_home_directory()
            database.apply_migrations()
        return super().execute(*args, **options)
