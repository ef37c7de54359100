"""Online backup of the home directory and its database."""

import json
import zipfile
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone
from tqdm import tqdm

from readerstudy.common.errors import InputError
from readerstudy.core import database, storage
from readerstudy.records.backups import archive, encryption, tables


@dataclass(frozen=True)
class BackupSummary:
    """`damaged_paths` lists the missing or damaged images that were omitted from the archive."""

    study_count: int
    answer_count: int
    file_count: int
    damaged_paths: list[Path]


def create_backup(path: Path, passphrase: str | None = None) -> BackupSummary:
    """Write a backup archive to `path`. Apply no migrations, so that it can run before an upgrade.

    If `passphrase` is not None, the archive is encrypted as it is written.
    """
    if path.exists():
        raise InputError(f"{path} exists. Give a name for a new file, such as backup-{timezone.localdate()}.zip.")
    if not (settings.HOME / "audit.key").exists():
        raise InputError(f"{settings.HOME} holds no study. Check READERSTUDY_HOME.")
    database.check_home_matches_database()
    # `atomic_write` also blocks the deletion of images until they are copied.
    with (
        storage.atomic_write(path) as file,
        nullcontext(file) if passphrase is None else encryption.encrypt_stream(file, passphrase) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_file,
    ):
        with database.open_snapshot():
            migrations = database.get_applied_migrations(MigrationExecutor(connection))
            apps = tables.load_historical_apps(migrations)
            for table, model in tables.get_models_by_table(apps).items():
                with zip_file.open(archive.get_table_member_name(table), "w", force_zip64=True) as member:
                    tables.dump_table(model, member)
            studies, answers, series = (
                apps.get_model("readerstudy", name).objects for name in ("Study", "Answer", "Series")
            )
            images, counts = archive.get_image_records(series), (studies.count(), answers.count())
        other_paths = [
            source_path for pattern in archive.ARCHIVED_FILE_PATTERNS for source_path in settings.HOME.glob(pattern)
        ]
        member_names, damaged_paths = [], []
        for source_path in tqdm([*other_paths, *sorted(images)], unit="file", leave=False, disable=None):
            if source_path in images and not archive.is_intact(source_path, images[source_path]):
                damaged_paths.append(source_path)
            else:
                member_names.append(source_path.relative_to(settings.HOME).as_posix())
                zip_file.write(source_path, member_names[-1], zipfile.ZIP_STORED)
        pacs_members = {archive.get_member_name(file) for file in archive.get_pacs_paths() if file.is_file()}
        pacs_names = sorted(name for name in pacs_members if name and name not in member_names)
        for name in pacs_names:
            zip_file.write(settings.HOME / name, name)
        manifest = {
            "format": archive.FORMAT,
            "version": version("readerstudy"),
            "made_at": timezone.now().isoformat(timespec="seconds"),
            "migrations": migrations,
            "files": member_names,
            "pacs_files": pacs_names,
        }
        zip_file.writestr(archive.MANIFEST, json.dumps(manifest, indent=1))
    return BackupSummary(*counts, len(member_names) + len(pacs_names), damaged_paths)
