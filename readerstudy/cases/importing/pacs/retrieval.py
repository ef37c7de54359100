"""The background tasks of a PACS import: finding scan pairs, and retrieving the selected series."""

import hashlib
import re
import tempfile
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path, PurePosixPath

from django.template.defaultfilters import pluralize

from imaging.pacs.client import PacsClient, ResponseError
from imaging.scan_results import Exam, RemoteSeries, SkippedSeries, SourceFile
from readerstudy.cases.identity import compute_exam_hash
from readerstudy.cases.importing import pairing, scanning
from readerstudy.cases.importing.layout import CaseArmFiles
from readerstudy.cases.importing.pacs.queries import (
    MAX_SELECTED_SERIES,
    PacsQueryState,
    SeriesSelection,
    build_search_filters,
)
from readerstudy.cases.importing.staging import Staging
from readerstudy.models import ImportBatch

# A search result has no image type, so localizers and dose reports are recognised by SeriesDescription.
NON_VOLUME_PATTERN = re.compile(
    r"scout|locali[sz]er|topogram|surview|scanogram|dose ?(report|info|record)", re.IGNORECASE
)
# Models that are sold as portable or mobile scanners.
PORTABLE_MODEL_PATTERN = re.compile(r"(cere|omni|body)tom|on\W?site|xcat|\bairo\b|swoop|portable|mobile", re.IGNORECASE)
ESCAPED_CHARACTER_PATTERN = re.compile(r"[^\w.-]+", re.ASCII)


def find_pairs(batch: ImportBatch, pacs: PacsClient, report_progress: scanning.ProgressCallback) -> str:
    """Select a scan pair for each patient with a portable scan in the last search's results. Return a summary."""
    study, query_state = batch.study, PacsQueryState.from_batch(batch)
    portable_models = {query_state.scanners[scanner] for scanner in query_state.portable} - {""}

    def is_portable(exam: Exam) -> bool:
        if exam.scanner in query_state.scanners:
            return exam.scanner in query_state.portable
        # The user could not classify a scanner that was on no result page, so classify it by its model.
        return exam.model in portable_models or bool(PORTABLE_MODEL_PATTERN.search(exam.model))

    report_progress(0, "Listing the portable scans")
    results = pacs.search_all_series(
        build_search_filters(study, query_state.terms or {}), max_count=MAX_SELECTED_SERIES
    )
    series_by_uid = {series.uid: series for series in results if is_portable(series.exam)}
    patient_days = sorted(
        {
            (remote_series.patient.id, remote_series.exam.day)
            for remote_series in series_by_uid.values()
            if remote_series.patient.id and remote_series.exam.day
        }
    )
    exams = [series.exam for series in results]
    # By exam hash: the reason that a portable scan's fixed scan could not be queried.
    lookup_errors = {
        compute_exam_hash(remote_series.patient, remote_series.exam): pairing.UNPAIRABLE
        for remote_series in series_by_uid.values()
        if not remote_series.patient.id
    }
    for index, (patient_id, day) in enumerate(patient_days):
        report_progress(index / len(patient_days), f"Looking for the fixed scan of {index + 1} of {len(patient_days)}")
        # The query matches StudyDate, which can be one day before the series date.
        first_day, last_day = (
            _format_iso_date(day + day_offset) for day_offset in (-study.pairing_days - 1, study.pairing_days)
        )
        # The range includes the portable scan, so an empty result means that the server did not match the id.
        for pattern in dict.fromkeys((patient_id, ESCAPED_CHARACTER_PATTERN.sub("*", patient_id))):
            terms = {"patient_id": pattern, "first_day": first_day, "last_day": last_day}
            if window_results := pacs.search_all_series(
                build_search_filters(study, terms), max_count=MAX_SELECTED_SERIES
            ):
                break
        else:
            unmatched_series = (
                remote_series
                for remote_series in series_by_uid.values()
                if (remote_series.patient.id, remote_series.exam.day) == (patient_id, day)
            )
            lookup_errors |= {
                compute_exam_hash(remote_series.patient, remote_series.exam): pairing.LOOKUP_FAILED
                for remote_series in unmatched_series
            }
        exams += [series.exam for series in window_results if series.patient.id == patient_id]
        portable_study_uids = {
            remote_series.exam.uid for remote_series in window_results if is_portable(remote_series.exam)
        }
        series_by_uid |= {
            remote_series.uid: remote_series
            for remote_series in window_results
            if remote_series.patient.id == patient_id and remote_series.exam.uid not in portable_study_uids
        }
    volume_series = [series for series in series_by_uid.values() if not NON_VOLUME_PATTERN.search(series.description)]
    pairing_result = pairing.pair_scans(study, volume_series, is_portable)
    query_state.met = [
        screened_scan
        if screened_scan.case
        else screened_scan._replace(reason=lookup_errors.get(screened_scan.key, screened_scan.reason))
        for screened_scan in pairing_result.screened_scans
    ]
    # List every scanner in the results, so that the user can correct its classification.
    query_state.portable = sorted({*query_state.portable, *(exam.scanner for exam in exams if is_portable(exam))})
    query_state.scanners |= {exam.scanner: exam.model for exam in exams}
    query_state.picks = {
        series.uid: SeriesSelection(series, name, arm)
        for name, arms in pairing_result.cases.items()
        for arm, all_series in arms.items()
        for series in all_series
    }
    query_state.save(batch)
    pair_count, scan_count = len(pairing_result.cases), len(pairing_result.screened_scans)
    return f"Picked {pair_count} pair{pluralize(pair_count)} from {scan_count} portable scan{pluralize(scan_count)}."


def _format_iso_date(ordinal: int) -> str:
    return date.fromordinal(min(max(ordinal, 1), date.max.toordinal())).isoformat()


def retrieve_selection(batch: ImportBatch, pacs: PacsClient, report_progress: scanning.ProgressCallback) -> None:
    """Download and stage the selected series. An incomplete series is recorded as missing, never loaded truncated."""
    staging, query_state = Staging(batch.id), PacsQueryState.from_batch(batch)
    file_groups: dict[tuple[str, str], CaseArmFiles] = {}

    def on_file(series_index: int, received_count: int, expected_count: int) -> None:
        message = f"Series {series_index + 1} of {len(query_state.picks)}: image {received_count} of {expected_count}"
        report_progress((series_index + min(1, received_count / expected_count)) / len(query_state.picks), message)

    for series_index, selection in enumerate(query_state.picks.values()):
        on_file(series_index, 0, selection.series.instances or 1)
        file_group = file_groups.setdefault(
            (selection.case, selection.arm), CaseArmFiles(selection.case, selection.arm)
        )
        name = PurePosixPath(batch.server, selection.series.uid)
        try:
            directory = _download_series(pacs, selection.series, staging, partial(on_file, series_index))
        except ResponseError as error:
            reason = str(error).rstrip(".")
            file_group.missing.append(SkippedSeries(str(name), reason[0].lower() + reason[1:], selection.series.number))
        else:
            paths = sorted(directory.iterdir())
            file_group.files += [SourceFile(name / path.name, path) for path in paths]
            query_state.retrieved_counts[selection.series.uid] = len(paths)
    query_state.save(batch)
    scan_result = scanning.read_file_groups(batch.study, staging, list(file_groups.values()), [], report_progress)
    # The user may have edited the selection after pairing.
    case_names_by_hash = {
        compute_exam_hash(selection.series.patient, selection.series.exam): selection.case
        for selection in query_state.picks.values()
    }
    scan_result.met = [
        screened_scan._replace(case=case_names_by_hash.get(screened_scan.key, "")) for screened_scan in query_state.met
    ]
    staging.save_scan_result(scan_result)


def _download_series(
    pacs: PacsClient, series: RemoteSeries, staging: Staging, on_file: Callable[[int, int], object]
) -> Path:
    """Download `series` unless it is cached, and return its directory, which is renamed atomically on completion."""
    directory = staging.originals_directory / hashlib.sha256(series.uid.encode()).hexdigest()
    if not directory.exists():
        with tempfile.TemporaryDirectory(
            dir=staging.originals_directory, ignore_cleanup_errors=True
        ) as scratch_directory:
            (temporary_directory := Path(scratch_directory, "series")).mkdir()
            pacs.retrieve_series(series, temporary_directory, on_file)
            temporary_directory.replace(directory)
    return directory
