"""Converts every usable series under a path to NIfTI."""

import filecmp
import itertools
import re
import tempfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from imaging.files import build_no_series_error, describe_itk_copy, iter_series, write_volume
from imaging.scan_results import LoadedSeries, SkippedSeries
from imaging.sources import strip_format_suffix
from readerstudy.common.errors import InputError

MAX_STEM_LENGTH = 100


def convert_images(
    source: Path,
    output_directory: Path,
    *,
    suffix: str,
    report: Callable[[str], object],
    use_source_names: bool = False,
) -> list[Path]:
    """Write every usable series in `source` to `output_directory` as NIfTI, and return the paths.

    Nothing is written if an existing file has different content. `report` is called with one line per series.
    use_source_names: start file names with the input's directory names, which may identify patients.
    """
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory} is a file; the output needs a folder")
    existing_ancestor = next(
        directory for directory in (output_directory, *output_directory.absolute().parents) if directory.exists()
    )
    used_stems: set[str] = set()
    skip_messages = []
    with tempfile.TemporaryDirectory(dir=existing_ancestor, prefix=".writing-") as scratch_directory:
        for result in iter_series(source):
            if isinstance(result, SkippedSeries):
                skip_messages.append(str(result))
                continue
            name = _reserve_unique_stem(result, used_stems, use_source_names) + suffix
            itk_copy = write_volume(result.volume, Path(scratch_directory, name))
            report(f"{name}: {_format_summary(result)}" + (f". {describe_itk_copy(itk_copy)}" if itk_copy else ""))
        temporary_paths = sorted(Path(scratch_directory).iterdir())
        if not temporary_paths:
            raise build_no_series_error(source, skip_messages)
        for temporary_path in temporary_paths:
            if (output_path := output_directory / temporary_path.name).exists() and not filecmp.cmp(
                temporary_path, output_path, shallow=False
            ):
                raise InputError(
                    f"{output_path} already exists and differs, so nothing was written; choose another folder"
                )
        output_directory.mkdir(parents=True, exist_ok=True)
        output_paths = [
            temporary_path.replace(output_directory / temporary_path.name) for temporary_path in temporary_paths
        ]
    for line in skip_messages:
        report(f"Left out {line}")
    return output_paths


def _reserve_unique_stem(series: LoadedSeries, used_stems: set[str], use_source_names: bool) -> str:
    parts = [strip_format_suffix(part) for part in PurePosixPath(series.name).parts] if use_source_names else []
    # Drop the root name, which is common to all subdirectories, and consecutive duplicates from archives.
    name_parts = [part for part, _ in itertools.groupby(parts[1:] or parts)]
    if series.number is not None:
        name_parts.append(f"series{series.number}")
    if series.pass_number:
        name_parts.append(f"pass{series.pass_number}")
    stem = re.sub(r"[^\w.-]+", "_", "_".join(name_parts))[-MAX_STEM_LENGTH:].lstrip(".-") or "series"
    candidates = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2)))
    stem = next(candidate for candidate in candidates if candidate.lower() not in used_stems)
    used_stems.add(stem.lower())
    return stem


def _format_summary(series: LoadedSeries) -> str:
    notes = series.notes
    if series.volume.slice_indices is not None:
        notes += ("written with even gaps, by linear interpolation",)
    return "; ".join((f"from {series.title}", series.size_description, *notes))
