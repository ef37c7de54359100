"""Writes the output files of the reports of studies and of phantom checks."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from readerstudy.common.errors import InputError


def write_output_files(contents: Mapping[str, bytes], output_directory: Path) -> None:
    """Write `contents`, keyed by file name, to `output_directory`.

    All files are staged before any is renamed, so that a failure cannot result in a mix of old and new files.
    """
    if conflicts := [output_directory / name for name in contents if (output_directory / name).is_dir()]:
        raise InputError(f"{conflicts[0]} is a folder, so the results cannot be written there.")
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory, prefix=".writing-") as staging_directory:
        for name, content in contents.items():
            Path(staging_directory, name).write_bytes(content)
        for name in contents:
            Path(staging_directory, name).replace(output_directory / name)
