"""The backup format: a zip file with the database's rows, and with files at their home-relative paths."""

import json
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.exceptions import FieldDoesNotExist, ValidationError

from readerstudy.common.errors import InputError
from readerstudy.core import pacs_servers, storage
from readerstudy.reading import transport
from readerstudy.records.backups import encryption

FORMAT = 1
MANIFEST = "manifest.json"
# Keys, site settings, models and imported studies. Staged uploads may identify patients and are never archived.
ARCHIVED_FILE_PATTERNS = (
    "*.key",
    "*.csv",
    "*.toml",
    "models/*.safetensors",
    "models/*.onnx",
    "models/*.json",
    "archives/*.zip",
)
MEMBER_NAME_PATTERN = re.compile(
    r"[^/\\]+\.(key|csv|toml)|models/\w+\.(safetensors|onnx|json)|archives/\w+\.zip"
    r"|volumes/[0-9a-f]{64}\.(npy|frames)"
)
# Corrupt rows can raise these errors before zipfile verifies the checksum at the end of their member.
ROW_PARSE_ERRORS = (LookupError, ValueError, TypeError, ValidationError, FieldDoesNotExist)
CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, *ROW_PARSE_ERRORS)

Manifest = dict[str, Any]


def get_table_member_name(table: str) -> str:
    return f"tables/{table}.jsonl"


def get_member_name(path: Path) -> str | None:
    """Return `path` relative to the home directory, or None if it is outside."""
    name = Path(os.path.relpath(path, settings.HOME))
    return name.as_posix() if name.parts and name.parts[0] != ".." else None


def get_pacs_paths() -> set[Path]:
    """Return the credential paths in pacs.toml, or an empty set if it is invalid, so that backups still work."""
    try:
        return pacs_servers.get_credential_paths()
    except InputError as error:
        logging.getLogger(__name__).warning("The PACS token and certificate files are unknown. %s", error)
        return set()


def get_file_names(manifest: Manifest) -> list[str]:
    """Return the names of all members to extract, including the optional `pacs_files` that pacs.toml refers to."""
    return [*manifest["files"], *manifest.get("pacs_files", [])]


def get_image_records(series: Any) -> dict[Path, storage.Record]:
    """Return the storage record of each file that the `series` queryset references, by path."""
    records_by_path = {}
    for image, display in series.values_list("image", "display").iterator():
        records_by_path[storage.get_volume_path(image)] = image
        if display:
            records_by_path[storage.get_volume_path(display)] = display
            records_by_path[storage.get_frames_path(display["frames"])] = display["frames"]
    return records_by_path


def is_intact(path: Path, record: storage.Record) -> bool:
    try:
        if path.suffix == ".npy":
            storage.load_volume(record)
        else:
            transport.read_verified_chunks(record)
    except storage.DamagedImageError:
        return False
    return True


@contextmanager
def open_archive(path: Path, passphrase: str | None = None) -> Iterator[tuple[zipfile.ZipFile, Manifest]]:
    """Yield the zip file and its manifest. Raise InputError on corruption, including checksum errors in the block."""
    try:
        with (
            encryption.open_decrypted(path, passphrase) if encryption.is_encrypted(path) else path.open("rb") as file,
            zipfile.ZipFile(file) as archive,
        ):
            manifest = json.loads(archive.read(MANIFEST))
            if manifest["format"] != FORMAT:
                raise build_version_error(path)
            if not all(map(MEMBER_NAME_PATTERN.fullmatch, manifest["files"])):
                raise zipfile.BadZipFile
            if any(get_member_name(settings.HOME / name) != name for name in manifest.get("pacs_files", [])):
                raise zipfile.BadZipFile
            yield archive, manifest
    except InputError:
        raise
    except CORRUPTION_ERRORS as error:
        raise InputError(f"{path} is damaged, or is not a readerstudy backup.") from error


def build_version_error(path: Path) -> InputError:
    return InputError(f"{path} was made by a newer version of readerstudy. Upgrade before you restore it.")
