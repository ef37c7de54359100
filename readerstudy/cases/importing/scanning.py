"""Reads an import's files into staging: volumes, thumbnails, and the list of skipped series."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from imaging.files import iter_series_in_files
from imaging.grid import reorient_for_display
from imaging.modalities import Modality, WindowPreset, get_modality
from imaging.rendering import compute_windows, render_slice_png
from imaging.scan_results import LoadedSeries, SkippedSeries, SourceFile, format_series_title
from imaging.sources import ArchiveExtractor, LimitError
from imaging.values import fill_undeclared_padding, is_plausible_hounsfield
from imaging.volume import Volume
from readerstudy.cases.importing import layout
from readerstudy.cases.importing.manifest import TABLE_SUFFIXES, ManifestRow, read_manifest, redact_quoted_text
from readerstudy.cases.importing.staged_state import ImportScanResult, Scan, SourceCase
from readerstudy.cases.importing.staging import Staging
from readerstudy.common.errors import InputError
from readerstudy.design.series_slots import get_slot_names, list_series_slots
from readerstudy.models import Arm, Study

ProgressCallback = Callable[[float, str], object]
THUMBNAIL_PIXELS = 256
NOT_REQUESTED_PREFIX = "the manifest asks for series"
MAX_UNKNOWN_ARMS_LISTED = 3


def scan_import_files(
    study: Study,
    staging: Staging,
    files: Iterable[SourceFile],
    rows: list[ManifestRow] | None,
    report_progress: ProgressCallback,
    *,
    unsorted: bool = False,
) -> None:
    """Read `files` and save the result in `staging`. Progress and error messages are stored, so omit source names."""
    file_counter = itertools.count(1)
    with tempfile.TemporaryDirectory(dir=staging.originals_directory, ignore_cleanup_errors=True) as scratch_directory:
        try:
            extractor = ArchiveExtractor(
                Path(scratch_directory), lambda: report_progress(0, f"Unpacking file {next(file_counter):,}")
            ).add_files(files)
        except LimitError as error:
            raise InputError(f"Nothing was imported: {error.cause}.") from None
        if unsorted:
            scan_result = read_file_groups(
                study, staging, [layout.CaseArmFiles("", "", extractor.files)], [], report_progress
            )
            scan_result.unsorted = scan_result.cases.pop().scans
        else:
            scan_result = read_file_groups(
                study, staging, *_group_source_files(study, extractor.files, rows), report_progress
            )
    staging.save_scan_result(scan_result)


def read_file_groups(
    study: Study,
    staging: Staging,
    file_groups: list[layout.CaseArmFiles],
    skipped_series: list[SkippedSeries],
    report_progress: ProgressCallback,
) -> ImportScanResult:
    cases: dict[str, SourceCase] = {}
    indices = itertools.count()
    file_counter, file_count = itertools.count(), sum(len(file_group.files) for file_group in file_groups)

    def on_file() -> None:
        read_count = next(file_counter)
        report_progress(read_count / file_count, f"Reading file {read_count + 1:,} of {file_count:,}")

    for file_group in file_groups:
        case = cases.setdefault(file_group.case, SourceCase(file_group.case))
        if file_group.row:
            case.age = file_group.row.age if case.age is None else case.age
            case.sex = case.sex or file_group.row.sex
            case.manifest_rows.append((file_group.row.number, file_group.row.other_cells))
        skipped_series += _stage_file_group(file_group, case, study, staging, indices, on_file)
        for name in file_group.unknown_arms[:MAX_UNKNOWN_ARMS_LISTED]:
            case.losses.append(f"“{name}” is not the key or name of an arm, so its files are left out.")
    return ImportScanResult(list(cases.values()), _list_skipped_series(skipped_series, cases.values()))


def _list_skipped_series(skipped_series: list[SkippedSeries], cases: Iterable[SourceCase]) -> list[tuple[str, str]]:
    """Return sorted (title, reason) pairs. Omit series that one manifest row skips and another row requests."""
    unrequested_series = [entry for entry in skipped_series if entry.reason.startswith(NOT_REQUESTED_PREFIX)]
    entries = {
        (entry.title, entry.reason) for entry in skipped_series if not entry.reason.startswith(NOT_REQUESTED_PREFIX)
    }
    usable_titles = {scan.title for case in cases for scan in case.scans}
    reported_titles = usable_titles | {title for title, _ in entries}
    # Skipped files can share a title with a usable scan, as localizers with the same directory and series number do.
    entries = {(f"other files in {title}" if title in usable_titles else title, reason) for title, reason in entries}
    skip_reasons = {
        entry.title: entry.reason for entry in reversed(unrequested_series) if entry.title not in reported_titles
    }
    return sorted([*entries, *skip_reasons.items()])


def _stage_file_group(
    file_group: layout.CaseArmFiles,
    case: SourceCase,
    study: Study,
    staging: Staging,
    indices: Iterator[int],
    on_file: Callable[[], object],
) -> list[SkippedSeries]:
    """Stage the usable series of `file_group`, add them to `case`, and return the skipped ones."""
    slot_types = [slot.series_type for slot in list_series_slots(study) if slot.key == file_group.arm]
    presets = [*slot_types, *study.series_types.all()][0].window_presets
    skipped_series = []
    # The key includes the pass number: two passes that differ only by a shift have the same histogram fingerprint.
    scans: dict[tuple[str, int | None], Scan] = {}
    for result in _iter_group_series(file_group, study, on_file):
        if isinstance(result, SkippedSeries):
            skipped_series.append(result)
        elif (fingerprint := result.volume.compute_fingerprint(), result.pass_number) in scans:
            skipped_series.append(
                SkippedSeries(result.name, "a second copy of a scan", result.number, is_expected=True)
            )
        else:
            scans[fingerprint, result.pass_number] = _stage_series(
                result, file_group.arm, fingerprint, staging, next(indices), presets
            )
    errors = [entry for entry in skipped_series if not entry.is_expected]
    arm_name = get_slot_names(study).get(file_group.arm, file_group.arm)
    error_messages = (f"{format_series_title(f'In {arm_name}', entry.number)}: {entry.reason}." for entry in errors)
    case.losses += dict.fromkeys(error_messages)
    incomplete_exam_uids = {entry.exam_uid for entry in errors if entry.exam_uid}
    for staged_scan in scans.values():
        case.scans.append(
            replace(
                staged_scan,
                beside_a_loss=bool(errors) if file_group.arm else staged_scan.exam.uid in incomplete_exam_uids,
            )
        )
    if not errors and not scans:
        case.losses.append(f"In {arm_name}: nothing is usable; see what is left out.")
    return skipped_series


def _group_source_files(
    study: Study, files: list[SourceFile], rows: list[ManifestRow] | None
) -> tuple[list[layout.CaseArmFiles], list[SkippedSeries]]:
    arms = layout.get_arm_aliases(study)
    manifests = [source for source in files if _is_manifest(source)]
    files = [source for source in files if not _is_manifest(source)]
    if rows is None and len(manifests) > 1:
        raise InputError(f"There are {len(manifests)} files named manifest. Give the one to use as the manifest.")
    if rows is None and manifests:
        try:
            rows = read_manifest(manifests[0].path, arms, name="The manifest")
        except InputError as error:
            raise redact_quoted_text(error) from None
    if rows is not None:
        return layout.group_by_manifest(files, rows)
    return layout.group_by_directory(files, arms, [arm.key for arm in study.arms.filter(role=Arm.Role.CORRECTED)])


def _is_manifest(source: SourceFile) -> bool:
    return source.name.stem.casefold() == "manifest" and source.name.suffix.lower() in TABLE_SUFFIXES


def _iter_group_series(
    file_group: layout.CaseArmFiles, study: Study, on_file: Callable[[], object]
) -> Iterator[LoadedSeries | SkippedSeries]:
    requested_number = file_group.row.series if file_group.row else None
    modality = get_modality(study.modality)
    yield from file_group.missing
    for result in iter_series_in_files(file_group.files, on_file, is_projection=modality.is_projection):
        if requested_number is not None and result.number not in (requested_number, None):
            yield SkippedSeries(
                result.name, f"{NOT_REQUESTED_PREFIX} {requested_number}", result.number, is_expected=True
            )
        elif isinstance(result, SkippedSeries):
            yield result
        elif reason := _get_rejection_reason(result.volume, modality):
            yield SkippedSeries(result.name, reason, result.number, exam_uid=result.exam.uid)
        else:
            if modality.is_hounsfield and not result.volume.modality:
                for plane in result.volume.voxels:
                    fill_undeclared_padding(plane)
            if file_group.row and file_group.row.day:
                result = _apply_manifest_date(result, file_group.row.day)
            yield replace(result, volume=replace(result.volume, modality=study.modality))


def _apply_manifest_date(series: LoadedSeries, day: int) -> LoadedSeries:
    if series.exam.day not in (None, day):
        series = replace(
            series, notes=(*series.notes, "The manifest's scan date replaces a different one in the files.")
        )
    return replace(series, exam=replace(series.exam, day=day))


def _get_rejection_reason(volume: Volume, modality: Modality) -> str:
    if volume.fields.get("BurnedInAnnotation") == "YES":
        return "it says that text is burned into its pixels, which could name the patient"
    if volume.modality:
        return "" if volume.modality == modality.code else f"it is {volume.modality}, and the study is {modality.code}"
    if modality.is_projection:
        return "radiographs are read from DICOM only"
    if is_plausible_hounsfield(volume.voxels) == modality.is_hounsfield:
        return ""
    predicate = "cannot be" if modality.is_hounsfield else "look like"
    return f"its values {predicate} Hounsfield units, and the study is {modality.code}"


def _stage_series(
    series: LoadedSeries, arm: str, fingerprint: str, staging: Staging, index: int, presets: Sequence[WindowPreset]
) -> Scan:
    staging.save_volume(index, series.volume)
    staging.get_thumbnail_path(index).write_bytes(_render_thumbnail(series.volume, presets))
    return Scan(
        index=index,
        arm=arm,
        source=series.name,
        number=series.number,
        description=series.description,
        size=series.size_description,
        notes=list(series.notes),
        fingerprint=fingerprint,
        patient=series.patient,
        exam=series.exam,
    )


def _render_thumbnail(volume: Volume, presets: Sequence[WindowPreset]) -> bytes:
    displayed_volume = reorient_for_display(volume)
    middle_slice = displayed_volume.voxels[len(displayed_volume.voxels) // 2]
    return render_slice_png(
        middle_slice,
        compute_windows(presets[:1], volume)[0],
        spacing=displayed_volume.spacing[1:],
        max_side_pixels=THUMBNAIL_PIXELS,
    )
