"""Pairs each portable scan with the same patient's nearest fixed scan, one pair per patient."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Generic, Protocol, TypeVar

from django.template.defaultfilters import pluralize

from imaging.scan_results import Exam, Patient
from readerstudy.cases.identity import Identity, compute_exam_hash
from readerstudy.cases.importing.staged_state import ImportScanResult, ScreenedScan, SourceCase
from readerstudy.common.errors import InputError
from readerstudy.models import Arm, Study

NO_FIXED_SCAN = "No fixed scan"
UNPAIRABLE = "No patient id or date to pair by"
IDENTITY_MISMATCH = "The fixed scan with this patient id has another name, birth date or sex"
BODY_PART_MISMATCH = "The fixed scan is of another body part"
LOOKUP_FAILED = "The PACS finds nothing by this patient id"
# Prefixes of the reasons for which a portable scan has no fixed scan.
UNPAIRED_REASONS = (NO_FIXED_SCAN, UNPAIRABLE, IDENTITY_MISMATCH, BODY_PART_MISMATCH, LOOKUP_FAILED)
SAME_PATIENT = "Another scan of the same patient"
SAME_STUDY = "In the DICOM study of a portable scan, so perhaps made from it"
OTHER_BODY_PART = "Another body part than the portable scan's"
HEAD_BODY_PARTS = {"HEAD", "BRAIN", "SKULL", "HEADNECK"}
SECONDS_PER_DAY = 86_400


class AcquiredSeries(Protocol):
    @property
    def patient(self) -> Patient: ...
    @property
    def exam(self) -> Exam: ...


Series = TypeVar("Series", bound=AcquiredSeries)


@dataclass(eq=False)
class ExamGroup(Generic[Series]):
    """One scan: the series of a DICOM study, in chronological order. `exam` is that of the first series."""

    series: list[Series]

    @property
    def patient(self) -> Patient:
        return self.series[0].patient

    @property
    def exam(self) -> Exam:
        return self.series[0].exam

    @cached_property
    def identity(self) -> Identity:
        return Identity.from_patient(self.patient)

    @property
    def body_parts(self) -> set[str]:
        return {_normalize_body_part(series.exam) for series in self.series} - {""}

    @property
    def timestamp(self) -> int:
        return (self.exam.day or 0) * SECONDS_PER_DAY + self.exam.second


@dataclass
class PairingResult(Generic[Series]):
    """The result of `pair_scans`.

    cases: the series by case name and arm key.
    screened_scans: one entry per portable scan.
    unused: each unpaired series, with the reason.
    """

    cases: dict[str, dict[str, list[Series]]]
    screened_scans: list[ScreenedScan]
    unused: list[tuple[Series, str]]


def get_paired_arm_keys(study: Study) -> tuple[str, str]:
    """Return the keys of the original (portable) and reference (fixed) arms. Raise InputError if either is missing."""
    keys = dict(study.arms.values_list("role", "key"))
    if Arm.Role.ORIGINAL not in keys or Arm.Role.REFERENCE not in keys:
        raise InputError("Pairing needs an arm with the role original and one with the role reference.")
    return keys[Arm.Role.ORIGINAL], keys[Arm.Role.REFERENCE]


def group_by_exam(all_series: Iterable[Series]) -> list[ExamGroup[Series]]:
    """Group series by patient and DICOM study, not by scanner: a workstation's reformats have its own station name."""
    groups: dict[object, ExamGroup[Series]] = {}
    for series in sorted(all_series, key=lambda series: (series.exam.day or math.inf, series.exam.second)):
        exam = series.exam
        key = Identity.from_patient(series.patient).patient_hash, exam.uid or (exam.day, exam.scanner)
        groups.setdefault(key, ExamGroup([])).series.append(series)
    return list(groups.values())


def pair_scans(
    study: Study, all_series: Iterable[Series], is_portable: Callable[[Exam], bool]
) -> PairingResult[Series]:
    """Pair portable and fixed scans that are at most `study.pairing_days` calendar days apart.

    Candidates are ranked by interval in days, then by interval in seconds, then by scan time.
    """
    arm_keys, window_days = get_paired_arm_keys(study), study.pairing_days
    groups = group_by_exam(all_series)
    result: PairingResult[Series] = PairingResult({}, [], [])
    groups_by_patient: dict[str, list[ExamGroup[Series]]] = defaultdict(list)
    for group in groups:
        if any(is_portable(series.exam) for series in group.series):
            result.unused += [(series, SAME_STUDY) for series in group.series if not is_portable(series.exam)]
            group.series = [series for series in group.series if is_portable(series.exam)]
        if group.identity.patient_hash and group.exam.day:
            groups_by_patient[group.identity.patient_hash].append(group)

    case_names: dict[ExamGroup[Series], str] = {}
    reasons: dict[ExamGroup[Series], str] = {}
    for patient_groups in groups_by_patient.values():
        portable_groups = [group for group in patient_groups if is_portable(group.exam)]
        reasons |= dict.fromkeys(portable_groups, f"{NO_FIXED_SCAN} within ±{window_days} day{pluralize(window_days)}")
        candidate_pairs = []
        for portable_group, fixed_group in product(portable_groups, patient_groups):
            if (
                fixed_group not in portable_groups
                and _compute_interval_days(portable_group, fixed_group) <= window_days
            ):
                if mismatch := _find_mismatch(portable_group, fixed_group):
                    reasons[portable_group] = mismatch
                else:
                    candidate_pairs.append((portable_group, fixed_group))
        # Two patients can share an id, so allow one pair per identity.
        paired_identities: list[Identity] = []
        for candidate in sorted(
            candidate_pairs,
            key=lambda candidate: (
                _compute_interval_days(*candidate),
                abs(candidate[0].timestamp - candidate[1].timestamp),
            ),
        ):
            portable_group, fixed_group = candidate
            reasons[portable_group] = SAME_PATIENT
            if not any(portable_group.identity.is_same_as(paired_identity) for paired_identity in paired_identities):
                paired_identities.append(portable_group.identity)
                if body_parts := portable_group.body_parts:
                    body_parts.add("")
                    result.unused += [
                        (fixed_series, OTHER_BODY_PART)
                        for fixed_series in fixed_group.series
                        if _normalize_body_part(fixed_series.exam) not in body_parts
                    ]
                    fixed_group.series = [
                        fixed_series
                        for fixed_series in fixed_group.series
                        if _normalize_body_part(fixed_series.exam) in body_parts
                    ]
                name = _build_unique_case_name(portable_group.patient, result.cases)
                result.cases[name] = {arm: group.series for arm, group in zip(arm_keys, candidate, strict=True)}
                case_names |= dict.fromkeys(candidate, name)
    for group in groups:
        reason = "Not the fixed scan of any pair"
        if is_portable(group.exam):
            reason = "" if group in case_names else reasons.get(group, UNPAIRABLE)
            result.screened_scans.append(
                ScreenedScan(compute_exam_hash(group.patient, group.exam), case_names.get(group, ""), reason)
            )
        if group not in case_names:
            result.unused += [(series, reason) for series in group.series]
    return result


def _compute_interval_days(first_group: ExamGroup[Series], second_group: ExamGroup[Series]) -> int:
    return abs((first_group.exam.day or 0) - (second_group.exam.day or 0))


def _normalize_body_part(exam: Exam) -> str:
    return "HEAD" if exam.body_part in HEAD_BODY_PARTS else exam.body_part


def _find_mismatch(portable_group: ExamGroup[Series], fixed_group: ExamGroup[Series]) -> str:
    """Return the reason that `portable_group` and `fixed_group` cannot be paired, or "" if they can."""
    if not portable_group.identity.is_same_as(fixed_group.identity):
        return IDENTITY_MISMATCH
    portable_parts, fixed_parts = portable_group.body_parts, fixed_group.body_parts
    return BODY_PART_MISMATCH if portable_parts and fixed_parts and not portable_parts & fixed_parts else ""


def _build_unique_case_name(patient: Patient, used_names: Iterable[str]) -> str:
    name, count = patient.id or patient.name, 1
    while name in used_names:
        count += 1
        name = f"{patient.id or patient.name} ({count})"
    return name


def count_scans_by_scanner(all_series: Iterable[Series]) -> dict[str, int]:
    """Return the number of scans (DICOM studies) by scanner name."""
    scanner_sets = ({series.exam.scanner for series in group.series} for group in group_by_exam(all_series))
    return dict(sorted(Counter(scanner for scanners in scanner_sets for scanner in scanners).items()))


def check_scanners(portable_scanners: list[str], known_scanners: Iterable[str]) -> None:
    if not portable_scanners or not set(portable_scanners) <= set(known_scanners):
        raise InputError("Say which of the scanners that were found are portable.")


def pair_upload(study: Study, scan_result: ImportScanResult, portable_scanners: list[str]) -> ImportScanResult:
    """Return `scan_result` with its unsorted scans paired into cases, given the names of the `portable_scanners`."""
    if scan_result.unsorted is None:
        raise InputError("These scans are already sorted into cases.")
    check_scanners(portable_scanners, count_scans_by_scanner(scan_result.unsorted))
    pairing_result = pair_scans(study, scan_result.unsorted, lambda exam: exam.scanner in portable_scanners)
    cases = [
        SourceCase(name, scans=[replace(scan, arm=arm) for arm, scans in arms.items() for scan in scans])
        for name, arms in pairing_result.cases.items()
    ]
    unpaired_entries = sorted(
        (f"{scan.title} ({scan.patient.id or 'no id'}, {scan.exam.date or 'no date'}, {scan.exam.scanner})", reason)
        for scan, reason in pairing_result.unused
    )
    return replace(
        scan_result,
        cases=cases,
        met=pairing_result.screened_scans,
        portable=portable_scanners,
        unpaired=unpaired_entries,
    )
