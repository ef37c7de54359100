"""Groups DICOM files into series, and loads each series or reports why it is skipped."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import PurePosixPath

import numpy as np
from pydicom import Dataset

from imaging.dicom import attributes
from imaging.dicom.geometry import build_stack
from imaging.dicom.headers import (
    CorruptFileError,
    Frame,
    flatten_frame_header,
    get_integer,
    get_modality_code,
    get_skip_reason,
    get_text,
    is_secondary_capture,
    parse_frames,
    read_header,
)
from imaging.dicom.passes import split_passes
from imaging.dicom.pixels import has_same_pixels, read_voxels
from imaging.modalities import MODALITIES
from imaging.scan_results import LoadedSeries, SkippedSeries, SourceFile
from imaging.values import OUT_OF_MEMORY_MESSAGE, is_plausible_hounsfield
from imaging.volume import Volume
from readerstudy.common.errors import InputError

# Files that each have a unique SeriesInstanceUID form one series if all these attributes are equal.
SERIES_KEYWORDS = (
    *("PatientID", "StudyDate", "Modality", "SeriesNumber", "SeriesDescription", "ImageType"),
    *("ImageOrientationPatient", "PixelSpacing"),
)
MIN_REGROUPED_SLICE_COUNT = 3


@dataclass
class SeriesGroup:
    """The files of one series. An `error` in any file fails the series, which would otherwise load truncated."""

    number: int | None
    names: list[PurePosixPath] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    error: InputError | None = None
    pass_number: int | None = None

    @property
    def name(self) -> str:
        return os.path.commonpath(self.names)

    @property
    def is_auxiliary_image(self) -> bool:
        """Whether this is a single image or a rendering without geometry, as commonly exported with a scan."""
        return len(self.frames) < 2 and not isinstance(self.error, CorruptFileError)


def read_dicom(files: list[SourceFile], on_file: Callable[[], object]) -> Iterator[LoadedSeries | SkippedSeries]:
    """Yield each loaded or skipped series in `files`, with one series in memory at a time."""
    groups, skipped_series = group_frames(files, on_file)
    for group in groups:
        try:
            result: LoadedSeries | SkippedSeries = _load_series(group)
        except (InputError, MemoryError) as error:
            reason = str(error) if isinstance(error, InputError) else OUT_OF_MEMORY_MESSAGE
            exam_uid = get_text(group.frames[0].header, "StudyInstanceUID") if group.frames else ""
            result = SkippedSeries(group.name, reason, group.number, group.is_auxiliary_image, exam_uid)
        yield result
    yield from skipped_series


def group_frames(
    files: list[SourceFile], on_file: Callable[[], object]
) -> tuple[list[SeriesGroup], list[SkippedSeries]]:
    images: list[tuple[SourceFile, Dataset]] = []
    non_slice_files: dict[tuple[str, int | None], list[PurePosixPath]] = defaultdict(list)
    errors_by_directory: dict[PurePosixPath, CorruptFileError] = {}
    for source in files:
        on_file()
        try:
            header = read_header(source)
            if reason := get_skip_reason(header):
                non_slice_files[reason, get_integer(header, "SeriesNumber")].append(source.name)
            elif "PixelData" in header or "Rows" in header:
                images.append((source, header))
            else:
                raise CorruptFileError(source)
        except CorruptFileError as error:
            errors_by_directory[source.name.parent] = error

    groups_by_series: dict[Hashable, dict[PurePosixPath, SeriesGroup]] = defaultdict(dict)
    for (source, header), key in zip(images, _compute_series_keys([header for _, header in images]), strict=True):
        group = groups_by_series[key].setdefault(source.name.parent, SeriesGroup(get_integer(header, "SeriesNumber")))
        group.names.append(source.name)
        try:
            group.frames += parse_frames(source, header)
        except InputError as error:
            group.error = error

    skipped_series = [
        SkippedSeries(os.path.commonpath(names), reason, number, is_expected=True)
        for (reason, number), names in non_slice_files.items()
    ]
    for directory, directory_error in errors_by_directory.items():
        affected_groups = [
            groups_by_directory[directory]
            for groups_by_directory in groups_by_series.values()
            if directory in groups_by_directory
        ]
        for group in affected_groups:
            group.error = directory_error
        if not affected_groups:
            skipped_series.append(SkippedSeries(str(directory), str(directory_error)))
    versions = [
        group
        for groups_by_directory in groups_by_series.values()
        for group in _merge_directory_groups(list(groups_by_directory.values()))
    ]
    groups = [group for version in versions for group in _split_group(version)]
    return sorted(groups, key=lambda group: (group.name, group.number or 0)), skipped_series


def _compute_series_keys(headers: list[Dataset]) -> list[Hashable]:
    """Return the key of each file's series. Some anonymisers generate new series and study UIDs for every file."""
    series_uids = [
        get_text(header, "SeriesInstanceUID") or f"number {get_integer(header, 'SeriesNumber')}" for header in headers
    ]
    file_counts = Counter(series_uids)
    study_file_counts = Counter(get_text(header, "StudyInstanceUID") for header in headers)
    single_file_series: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, header in enumerate(headers):
        if file_counts[series_uids[index]] == 1 and (get_integer(header, "NumberOfFrames") or 1) == 1:
            study_uid = get_text(header, "StudyInstanceUID")
            shared_study_uid = study_uid if study_file_counts[study_uid] > 1 else ""
            single_file_series[shared_study_uid, *(get_text(header, keyword) for keyword in SERIES_KEYWORDS)].append(
                index
            )
    keys: list[Hashable] = list(series_uids)
    for key, indices in single_file_series.items():
        if len({get_text(headers[index], "ImagePositionPatient") for index in indices}) >= MIN_REGROUPED_SLICE_COUNT:
            for index in indices:
                keys[index] = key
    return keys


def _split_group(group: SeriesGroup) -> list[SeriesGroup]:
    if group.error or len(passes := split_passes(group.frames)) == 1:
        return [group]
    return [replace(group, frames=frames, pass_number=number) for number, frames in enumerate(passes, start=1)]


def _merge_directory_groups(parts: list[SeriesGroup]) -> list[SeriesGroup]:
    """Merge the per-directory `parts` of one series. A part with conflicting frames starts a new version.

    Disc exports split a series across directories, and users may add copies of them.
    """
    versions: list[SeriesGroup] = []
    frames_by_key: dict[tuple[float, ...] | int, Frame] = {}
    for part in sorted(parts, key=lambda part: part.names[0]):
        part_frames_by_key = {
            key: frame for frame in part.frames for key in (_get_position_key(frame), frame.number) if key
        }
        colliding_pairs = {
            (frames_by_key[key], frame) for key, frame in part_frames_by_key.items() if key in frames_by_key
        }
        if not versions or (
            colliding_pairs and (part.error or versions[-1].error or not _are_duplicates(colliding_pairs))
        ):
            versions.append(part)
            frames_by_key = part_frames_by_key
        else:
            versions[-1].names += part.names
            versions[-1].frames += part.frames
            versions[-1].error = versions[-1].error or part.error
            frames_by_key |= part_frames_by_key
    return versions


def _get_position_key(frame: Frame) -> tuple[float, ...]:
    return tuple(frame.position.round(1).tolist())


def _are_duplicates(pairs: Iterable[tuple[Frame, Frame]]) -> bool:
    try:
        return all(
            _get_position_key(first_frame) == _get_position_key(second_frame)
            and has_same_pixels(first_frame, second_frame)
            for first_frame, second_frame in pairs
        )
    except InputError:
        return False


def _load_series(group: SeriesGroup) -> LoadedSeries:
    if group.error:
        raise group.error
    if len({get_text(frame.header, "PatientID") for frame in group.frames}) > 1:
        raise InputError("its slices belong to different patients")
    frame_stack = build_stack(group.frames)
    headers = list(map(_read_frame_header, frame_stack.frames))
    modalities = {get_modality_code(header) for header in headers}
    if len(modalities) > 1:
        raise InputError("its slices differ in modality")
    modality = modalities.pop()
    is_hounsfield = modality in MODALITIES and MODALITIES[modality].is_hounsfield
    voxels = read_voxels(frame_stack.frames, is_hounsfield=is_hounsfield)
    if is_hounsfield:
        _check_hounsfield_units(headers, voxels)
    fields = attributes.collect_allowed_fields(headers)
    notes = list(frame_stack.notes)
    if group.pass_number:
        notes.insert(0, f"overlapping pass {group.pass_number}")
    if "LossyImageCompression" in fields:
        notes.append("it was compressed with loss")
    earliest_header = min(headers, key=_get_acquisition_order)
    return LoadedSeries(
        name=group.name,
        volume=Volume(voxels, frame_stack.affine, modality, frame_stack.slice_indices, fields),
        number=group.number,
        description=attributes.get_decoded_text(earliest_header, "SeriesDescription"),
        patient=attributes.read_patient(earliest_header),
        exam=attributes.read_exam(earliest_header),
        notes=tuple(notes),
        pass_number=group.pass_number,
    )


def _read_frame_header(frame: Frame) -> Dataset:
    try:
        return flatten_frame_header(frame.header, frame.index)
    except Exception:  # The remaining functional groups are parsed lazily here, and can raise any exception.
        raise CorruptFileError(frame.source) from None


def _get_acquisition_order(header: Dataset) -> tuple[date, str]:
    day, time_text = attributes.read_scan_time(header)
    return day or date.max, time_text


def _check_hounsfield_units(headers: list[Dataset], voxels: np.ndarray) -> None:
    is_declared = True
    for header in headers:
        unit = get_text(header, "RescaleType").upper()
        # GDCM and ITK write "US" (unspecified) into every classic file, so the voxel values are checked instead.
        is_unspecified = unit == "US" and "PerFrameFunctionalGroupsSequence" not in header
        if unit and not is_unspecified and not unit.startswith(("HU", "HOUNSFIELD")):
            raise InputError(f"its values are not Hounsfield units (rescale type {unit})")
        # The default unit is HU for the CT storage classes only.
        if is_unspecified or not get_text(header, "RescaleIntercept") or (not unit and is_secondary_capture(header)):
            is_declared = False
    if not is_declared and not is_plausible_hounsfield(voxels):
        raise InputError("it does not say that its values are Hounsfield units, and they do not look like them")
