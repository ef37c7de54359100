import os
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from readerstudy.management.base import FileCommand
from readerstudy.management.passphrases import add_passphrase_option, read_passphrase
from readerstudy.records.backups.creation import create_backup


class Command(FileCommand):
    help = "Write the database, images, models and keys to one archive. Readers can go on working meanwhile."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("archive", type=Path, help="a new .zip file; keep it as private as the images")
        parser.add_argument("--encrypt", action="store_true", help="ask for a passphrase, and encrypt the archive")
        add_passphrase_option(parser, "encrypt the archive with the first line of this file")

    def handle(self, *, archive: Path, encrypt: bool, passphrase_file: Path | None, **options: Any) -> None:
        os.umask(0o077)
        passphrase = read_passphrase(passphrase_file, confirm=True) if encrypt or passphrase_file else None
        summary = create_backup(archive.expanduser(), passphrase)
        self.stdout.write(
            f"Wrote {archive}. Studies: {summary.study_count}. Answers: {summary.answer_count:,}. Files: "
            f"{summary.file_count:,}."
        )
        if passphrase:
            self.stdout.write("It is encrypted, and cannot be restored without its passphrase.")
        if summary.damaged_paths:
            raise CommandError(
                f"The backup lacks images that are missing or damaged: {len(summary.damaged_paths)}. "
                "Keep your earlier backups, and give one to `restore --repair`."
            )
