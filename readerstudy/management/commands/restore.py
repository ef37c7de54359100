from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from readerstudy.core import database, home
from readerstudy.management.base import FileCommand
from readerstudy.management.passphrases import add_passphrase_option, read_passphrase
from readerstudy.records.backups import encryption, restoration


class Command(FileCommand):
    help = "Restore a backup into an empty home folder and database, which may be of the other kind."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("archive", type=Path)
        parser.add_argument(
            "--repair", action="store_true", help="only put back missing or damaged images, in a home that is in use"
        )
        add_passphrase_option(parser, "its first line decrypts the archive; without it, the passphrase is asked for")

    def handle(self, *, archive: Path, repair: bool, passphrase_file: Path | None, **options: Any) -> None:
        passphrase = read_passphrase(passphrase_file) if encryption.is_encrypted(archive.expanduser()) else None
        if not repair:
            manifest = restoration.restore_backup(archive.expanduser(), passphrase)
            self.stdout.write(f"Restored the backup of {manifest['made_at']} into {settings.HOME}.")
            for path in restoration.find_missing_pacs_files():
                self.stderr.write(f"pacs.toml refers to {path}, which does not exist. Copy it there or edit the path.")
            return
        home.create_home_directory()
        database.apply_migrations()
        repaired_paths, unrecoverable_paths = restoration.repair_images(archive.expanduser(), passphrase)
        self.stdout.write(f"Images put back: {len(repaired_paths)}.")
        if unrecoverable_paths:
            raise CommandError(
                f"Damaged images that {archive} does not hold: {len(unrecoverable_paths)}. Try another backup."
            )
