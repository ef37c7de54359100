"""Tells a study archive from a ratings file, without the imports that reading an archive needs."""

import zipfile
from pathlib import Path, PurePosixPath


def is_study_archive(path: Path) -> bool:
    """Return whether `path` has an archive's manifest or checksum list. A damaged ".zip" file also counts."""
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as zip_file:
            return any(PurePosixPath(name).name in ("study.json", "SHA256SUMS") for name in zip_file.namelist())
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        return path.suffix.lower() == ".zip"
