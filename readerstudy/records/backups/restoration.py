"""Restoring a backup archive to a home directory and an SQLite or PostgreSQL database."""

import shutil
import zipfile
from contextlib import nullcontext
from pathlib import Path

from django.conf import settings
from django.db import DataError, IntegrityError, connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from tqdm import tqdm

from readerstudy.common.errors import InputError
from readerstudy.core import database, home, storage
from readerstudy.models import Series
from readerstudy.records.backups import archive, tables


def _list_home_entries() -> list[Path]:
    return [path for path in settings.HOME.glob("*") if path.name != "lost+found"]


def restore_backup(path: Path, passphrase: str | None = None) -> archive.Manifest:
    """Restore the archive at `path` into an empty home directory and database. On failure, roll back both."""
    with archive.open_archive(path, passphrase) as (zip_file, manifest):
        migrations = [(app, name) for app, name in manifest["migrations"]]
        if set(migrations) - set(MigrationLoader(None).disk_migrations):
            raise archive.build_version_error(path)
        if _list_home_entries():
            raise InputError(f"{settings.HOME} is not empty. Set READERSTUDY_HOME to a new folder.")
        if connection.vendor == "postgresql" and connection.introspection.table_names():
            raise InputError("The database is not empty. Set READERSTUDY_DATABASE_URL to a new one.")
        home_existed = settings.HOME.exists()
        home.create_home_directory()
        (settings.HOME / home.RESTORE_MARKER_NAME).touch(exist_ok=False)
        try:
            for name in tqdm(archive.get_file_names(manifest), unit="file", leave=False, disable=None):
                _extract_member(zip_file, name)
            _restore_database(zip_file, migrations)
        except BaseException as error:
            connection.close()
            for created_path in _list_home_entries() if home_existed else [settings.HOME]:
                if created_path.is_dir():
                    shutil.rmtree(created_path)
                else:
                    created_path.unlink()
            if isinstance(error, DataError | IntegrityError):
                raise InputError(f"{path} holds rows that the database refuses: {error}") from error
            raise
    (settings.HOME / home.RESTORE_MARKER_NAME).unlink()
    database.apply_migrations()
    return manifest


def find_missing_pacs_files() -> list[Path]:
    """Return the missing files that pacs.toml refers to. Files outside the home directory are not archived."""
    return sorted(path for path in archive.get_pacs_paths() if not path.exists())


def _extract_member(zip_file: zipfile.ZipFile, name: str) -> None:
    with zip_file.open(name) as member, storage.atomic_write(settings.HOME / name) as file:
        shutil.copyfileobj(member, file, 2**20)


def _restore_database(zip_file: zipfile.ZipFile, migrations: list[tuple[str, str]]) -> None:
    # SQLite cannot migrate inside a transaction. On failure, its file is deleted with the home directory's contents.
    with transaction.atomic() if connection.vendor == "postgresql" else nullcontext():
        executor = MigrationExecutor(connection)
        leaf_migrations = [key for key in migrations if not _has_successor(executor, key, migrations)]
        executor.migrate(leaf_migrations)
        with transaction.atomic(), connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                cursor.execute("SET CONSTRAINTS ALL DEFERRED")  # Migrations leave some constraints IMMEDIATE.
            for table, model in tables.get_models_by_table(tables.load_historical_apps(migrations)).items():
                with zip_file.open(archive.get_table_member_name(table)) as member:
                    tables.load_table(model, member)


def _has_successor(executor: MigrationExecutor, key: tuple[str, str], migrations: list[tuple[str, str]]) -> bool:
    return any(child.key in migrations for child in executor.loader.graph.node_map[key].children)


def repair_images(path: Path, passphrase: str | None = None) -> tuple[list[Path], list[Path]]:
    """Restore missing or damaged images from the archive at `path`. Return (repaired, unrecoverable) paths."""
    with archive.open_archive(path, passphrase) as (zip_file, manifest):
        images = tqdm(archive.get_image_records(Series.objects).items(), unit="file", leave=False, disable=None)
        repaired_paths, unrecoverable_paths = [], []
        for image_path, record in images:
            name = image_path.relative_to(settings.HOME).as_posix()
            if archive.is_intact(image_path, record):
                continue
            if name in manifest["files"]:
                _extract_member(zip_file, name)
                repaired_paths.append(image_path)
            else:
                unrecoverable_paths.append(image_path)
    return repaired_paths, unrecoverable_paths
