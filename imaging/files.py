"""Reads and writes volumes as DICOM (directories, files, archives) or NIfTI. Format libraries are imported lazily."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from imaging.scan_results import LoadedSeries, SkippedSeries, SourceFile
from imaging.sources import ArchiveExtractor, is_nifti, is_nifti_input, iter_source_files, strip_format_suffix
from imaging.uniform_spacing import resample_to_uniform_spacing
from imaging.volume import Volume
from readerstudy.common.errors import InputError

MAX_LISTED_LINES = 8
UNSUPPORTED_ARCHIVES = (".7z", ".rar")
ITK_COPY_SUFFIX = "_itk.nrrd"


def read_volume(path: str | Path) -> Volume:
    """Return the volume of the only usable series in the DICOM directory, file, archive or NIfTI file at `path`."""
    return read_single_series(path).volume


def read_single_series(path: str | Path) -> LoadedSeries:
    """Return the series at `path`. Raise InputError unless exactly one is usable and none failed to load."""
    series, titles, skipped_series = None, [], []
    for result in iter_series(path):
        if isinstance(result, SkippedSeries):
            skipped_series.append(result)
        else:
            series = result
            titles.append(result.title)
    if len(titles) > 1:
        raise InputError(f"{path} holds {len(titles)} usable series; give only one of them:{_format_line_list(titles)}")
    if series is None:
        raise build_no_series_error(path, [str(entry) for entry in skipped_series])
    if errors := [str(entry) for entry in skipped_series if not entry.is_expected]:
        # An unreadable series may be the intended one, or the remainder of the loaded one.
        raise InputError(
            f"{path} holds more than {titles[0]}; if that is the scan, give it alone:{_format_line_list(errors)}"
        )
    return series


def read_series(path: str | Path) -> tuple[list[LoadedSeries], list[SkippedSeries]]:
    """Return all usable series under `path`, loaded into memory, and the skipped ones."""
    results = list(iter_series(path))
    return [result for result in results if isinstance(result, LoadedSeries)], [
        result for result in results if isinstance(result, SkippedSeries)
    ]


def iter_series(
    path: str | Path, on_file: Callable[[], object] = lambda: None
) -> Iterator[LoadedSeries | SkippedSeries]:
    """Yield the results of `read_series` one at a time. `on_file` is called for each file that is read."""
    with _extract_input(Path(path)) as extractor:
        yield from iter_series_in_files(extractor.files, on_file)


def iter_series_in_files(
    files: list[SourceFile], on_file: Callable[[], object] = lambda: None, *, is_projection: bool = False
) -> Iterator[LoadedSeries | SkippedSeries]:
    """Yield each loaded or skipped series in `files`, whose archives must already be extracted.

    is_projection: whether to read DICOM files as radiographs, instead of as slices of volumes.
    """
    dicom_files, nifti_files, unknown_files = [], [], []
    for source in files:
        if source.error:
            yield SkippedSeries(str(source.name), source.error)
        elif is_nifti_input(source.name.name):
            nifti_files.append(source)
        elif _is_dicom(source):
            dicom_files.append(source)
        elif source.name.suffix.lower() in UNSUPPORTED_ARCHIVES:
            yield SkippedSeries(str(source.name), "this kind of archive is not supported; use zip or tar")
        elif not source.name.name.endswith(ITK_COPY_SUFFIX):
            unknown_files.append(source)
    unsupported_files: dict[PurePosixPath, list[PurePosixPath]] = defaultdict(list)
    slice_patterns = {_get_name_pattern(source) for source in dicom_files} if unknown_files else set()
    for source in unknown_files:
        # A file with the name pattern of DICOM files in its directory is a corrupt slice, and must fail that series.
        if _get_name_pattern(source) in slice_patterns:
            dicom_files.append(source)
        else:
            unsupported_files[source.name.parent].append(source.name)
    if dicom_files:
        from imaging.dicom.radiographs import read_radiographs
        from imaging.dicom.series import read_dicom

        yield from (read_radiographs if is_projection else read_dicom)(dicom_files, on_file)
    for source in nifti_files:
        on_file()
        yield _read_nifti(source)
    for directory, names in unsupported_files.items():
        if len(names) == 1:
            yield SkippedSeries(str(names[0]), "neither DICOM nor NIfTI", is_expected=True)
        else:
            reason = f"{len(names)} files, such as {names[0].name}, are neither DICOM nor NIfTI"
            yield SkippedSeries(str(directory), reason, is_expected=True)


def write_volume(
    volume: Volume, path: str | Path, *, source: str | Path | None = None, description: str = ""
) -> Path | None:
    """Atomically write NIfTI if `path` ends in .nii or .nii.gz, otherwise a derived DICOM series in a new directory.

    For NIfTI, uneven slice gaps are resampled to uniform ones; DICOM preserves every slice position.
    ITK cannot open a sheared NIfTI file, so an NRRD copy is also written. Return that copy's path, or None.
    source: the input path, from which a DICOM series copies its patient and study attributes.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100  (resolve() would follow a symlink and change the name)
    check_output_path(path, source=source)
    path.parent.mkdir(parents=True, exist_ok=True)
    itk_copy = None
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as scratch_directory:
        temporary_path = Path(scratch_directory, "draft")
        if is_nifti(path.name):
            from imaging.nifti import is_sheared, write_nifti
            from imaging.nrrd import write_nrrd

            volume = resample_to_uniform_spacing(volume)
            write_nifti(volume, temporary_path, compress=path.suffix.lower() == ".gz", description=description)
            if is_sheared(volume):
                write_nrrd(volume, temporary_path.with_suffix(".nrrd"))
                itk_copy = temporary_path.with_suffix(".nrrd").replace(
                    path.with_name(strip_format_suffix(path.name) + ITK_COPY_SUFFIX)
                )
        else:
            _write_dicom(volume, temporary_path, source, description)
        temporary_path.replace(path)
    return itk_copy


def describe_itk_copy(path: Path) -> str:
    return f"ITK and 3D Slicer cannot open tilted NIfTI: open {path.name}, which has the same voxels and grid."


def check_output_path(path: str | Path, *, source: str | Path | None = None) -> None:
    """Raise InputError if `write_volume` would reject `path`. Call it before a long computation."""
    path = Path(path)
    if not path.exists():
        return
    if source and Path(source).exists() and path.samefile(source):
        raise InputError(f"{path} is the input; write the output somewhere else")
    if is_nifti(path.name):
        if path.is_dir():
            raise InputError(f"{path} is a folder, so a NIfTI file cannot be written there")
    elif not path.is_dir() or any(path.iterdir()):
        raise InputError(f"{path} already exists; a DICOM series needs a new or empty folder")


def build_no_series_error(path: str | Path, reasons: list[str]) -> InputError:
    if len(reasons) == 1:
        return InputError(reasons[0])
    return InputError(
        f"{path} holds no usable series{':' + _format_line_list(reasons) if reasons else ': it has no files'}"
    )


def _format_line_list(lines: list[str]) -> str:
    omitted_count = len(lines) - MAX_LISTED_LINES
    listed_lines = lines[:MAX_LISTED_LINES]
    if omitted_count > 0:
        listed_lines.append(f"and {omitted_count} more")
    return "".join(f"\n  {line}" for line in listed_lines)


@contextmanager
def _extract_input(path: Path) -> Iterator[ArchiveExtractor]:
    with tempfile.TemporaryDirectory(prefix="readerstudy-") as scratch_directory:
        yield ArchiveExtractor(Path(scratch_directory)).add_files(iter_source_files(path))


def is_scan_candidate(source: SourceFile) -> bool:
    """Return whether `source` is DICOM, NIfTI or an archive that could not be extracted."""
    return bool(source.error) or is_nifti_input(source.name.name) or _is_dicom(source)


def _is_dicom(source: SourceFile) -> bool:
    """Detect DICOM by content, since suffixes vary. Legacy files have no preamble and start with a data element."""
    with source.path.open("rb") as file:
        prefix = file.read(132)
    # A .dcm file with neither signature is a corrupt slice, and must fail its series.
    return prefix[128:] == b"DICM" or prefix[:2] in (b"\2\0", b"\x08\0") or source.name.suffix.lower() == ".dcm"


def _get_name_pattern(source: SourceFile) -> tuple[PurePosixPath, str]:
    return source.name.parent, re.sub(r"\d+", "0", source.name.name)


def _read_nifti(source: SourceFile) -> LoadedSeries | SkippedSeries:
    from imaging.nifti import read_nifti

    try:
        return read_nifti(source)
    except InputError as error:
        return SkippedSeries(str(source.name), str(error))


def _write_dicom(volume: Volume, output_directory: Path, source: str | Path | None, description: str) -> None:
    from imaging.dicom.writer import write_series

    output_directory.mkdir()
    if source is None:
        write_series(volume, output_directory, [], description)
        return
    with _extract_input(Path(source)) as extractor:
        write_series(volume, output_directory, [file for file in extractor.files if _is_dicom(file)], description)
