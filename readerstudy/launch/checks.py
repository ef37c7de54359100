"""Pre-launch warnings. They use only measurements stored at import, so no voxel data is loaded."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from statistics import median
from typing import NamedTuple
from uuid import UUID

from imaging.grid import PAPER_GRID
from imaging.survey import SAMPLE_SPACING_MM, Survey
from readerstudy.cases.case_tables.columns import HISTORY
from readerstudy.cases.importing import flow
from readerstudy.common.text import format_count
from readerstudy.core import patient_groups
from readerstudy.design.series_slots import map_series_to_slots, select_slot_series
from readerstudy.launch import known_scans
from readerstudy.launch.screenings import list_arm_screenings
from readerstudy.models import Case, ImportBatch, Screening, Series, Study

# A difference can unblind an arm if it occurs in this fraction of cases, and `MIN_ODDS` times as often as its reverse.
MIN_CASE_FRACTION, MIN_ODDS = 0.2, 3
MAX_LISTED_SLICES = 3


@dataclass(frozen=True)
class LaunchWarning:
    """A warning that requires acknowledgement. `cases` maps each affected case's label to an optional detail.

    identity: the same warning with arm keys in place of arm names. Queued launch jobs store its `key`.
    """

    kind: str
    text: str
    cases: dict[str, str]
    identity: "LaunchWarning | None" = None

    @property
    def key(self) -> str:
        """A hash of the warning's content, so that an acknowledgement applies only to the content displayed."""
        if self.identity:
            return self.identity.key
        return hashlib.sha256(json.dumps([self.kind, self.text, sorted(self.cases.items())]).encode()).hexdigest()[:16]


class GeometryMetric(NamedTuple):
    """A geometry measurement. `is_less(a, b)` is true if `a` is perceptibly smaller than `b`."""

    get_value: Callable[[Survey], float]
    is_less: Callable[[float, float], bool]
    description: str
    unit: str


GEOMETRY_METRICS = {
    "coverage": GeometryMetric(
        lambda s: s["anatomy"][0], lambda a, b: a < 0.85 * b and b - a >= 15, "covers less", " mm"
    ),
    "thickness": GeometryMetric(lambda s: s["thickness"], lambda a, b: 1.5 * a <= b, "has thinner slices", " mm"),
    "tilt": GeometryMetric(lambda s: s["tilt"], lambda a, b: b - a >= 8, "is less tilted", "°"),
    "field of view": GeometryMetric(
        lambda s: s["field_of_view"], lambda a, b: a < 0.85 * b, "has a smaller field of view", " mm"
    ),
}
# Each formats a property of a stored image from its shape and spacing, which are (slices, rows, columns).
GRID_PROPERTIES: dict[str, Callable[[list[int], list[float]], str]] = {
    "number of slices": lambda shape, spacing: str(shape[0]),
    "slice spacing": lambda shape, spacing: f"{spacing[0]:.3g} mm",
    "matrix size": lambda shape, spacing: f"{shape[2]}×{shape[1]}",
    "pixel size": lambda shape, spacing: f"{spacing[2]:.3g}×{spacing[1]:.3g} mm",
}


class _Scan(NamedTuple):
    """`arm` is the key or the name of a series slot."""

    case: str
    arm: str
    series_type_id: UUID
    fingerprint: str
    survey: Survey | None
    is_imported: bool


def get_launch_warnings(study: Study) -> list[LaunchWarning]:
    """Return the pre-launch warnings for the included cases of `study`."""
    slots = map_series_to_slots(study)
    rows = (
        select_slot_series(Series.objects.filter(case__in=study.cases.included()))
        .order_by("case__label", "arm__position", "series_type__position")
        .values_list("case__label", "arm", "series_type", "fingerprint", "survey", "made_from")
    )
    scans = [
        _Scan(case, slots[arm_id, type_id].key, type_id, fingerprint, survey, not source)
        for case, arm_id, type_id, fingerprint, survey, source in rows
    ]
    # Skip derived series: they share their source's geometry and text, and equal it if no correction was applied.
    # Finished images have a survey, because the program that made them may have added text.
    imported_scans = [scan for scan in scans if scan.is_imported or scan.survey]
    arm_names = {slot.key: slot.name for slot in slots.values()}
    named_scans = [scan._replace(arm=arm_names[scan.arm]) for scan in imported_scans]
    scan_warnings = zip(_check_scans(study, named_scans), _check_scans(study, imported_scans), strict=True)
    intervals_outside_window = {label: f"{days} days" for label, days in flow.find_cases_outside_window(study).items()}
    warnings = [
        *(replace(warning, identity=identity) for warning, identity in scan_warnings),
        *_check_native_grids(study),
        _check_missing_histories(study),
        _check_duplicate_patients(study),
        _check_known_scans(study),
        LaunchWarning("pairing window", f"{flow.format_window_exclusion_reason(study)}.", intervals_outside_window),
        _check_excluded_cases(study),
        _check_excluded_copies(study),
    ]
    return [warning for warning in warnings if warning.cases] + _check_open_imports(study) + _check_screenings(study)


def _check_scans(study: Study, scans: list[_Scan]) -> list[LaunchWarning]:
    surveys = [(scan.case, scan.arm, scan.survey) for scan in scans if scan.survey]
    geometry_warnings: list[LaunchWarning] = []
    for type_id in dict.fromkeys(scan.series_type_id for scan in scans):
        geometry_warnings += _check_geometry_blinding(
            [(scan.case, scan.arm, scan.survey) for scan in scans if scan.survey and scan.series_type_id == type_id]
        )
    return [
        _check_duplicate_scans([scan for scan in scans if scan.is_imported]),
        _check_burned_in_annotation(surveys),
        *geometry_warnings,
        _check_grid_cropping(surveys if study.grid == Study.Grid.PAPER else []),
    ]


def _group_case_details(case_details: list[tuple[str, str]]) -> dict[str, str]:
    details_by_case = defaultdict(list)
    for case, case_detail in case_details:
        details_by_case[case].append(case_detail)
    return {case: "; ".join(details_by_case[case]) for case in sorted(details_by_case)}


def _check_duplicate_scans(scans: list[_Scan]) -> LaunchWarning:
    first_by_fingerprint: dict[str, _Scan] = {}
    case_details = []
    for scan in scans:
        if (first_scan := first_by_fingerprint.setdefault(scan.fingerprint, scan)) is not scan:
            case_details.append((scan.case, f"{scan.arm} is {first_scan.case}'s {first_scan.arm}"))
            if first_scan.case != scan.case:
                case_details.append((first_scan.case, f"{first_scan.arm} is {scan.case}'s {scan.arm}"))
    return LaunchWarning(
        "duplicate scan", "One scan is in two places, so it would be read twice.", _group_case_details(case_details)
    )


def _check_duplicate_patients(study: Study) -> LaunchWarning:
    case_details = []
    for first_label, *other_labels in patient_groups.list_patient_groups(study, study.cases.included()):
        for label in other_labels:
            case_details += [(label, f"with {first_label}"), (first_label, f"with {label}")]
    text = "One patient is in several cases: readers may recognise them, and the statistics count the patient once."
    return LaunchWarning("duplicate patient", text, _group_case_details(case_details))


def _check_known_scans(study: Study) -> LaunchWarning:
    known_cases = known_scans.find_known_cases(study)
    case_reader_pairs = sorted((label, reader.label) for reader, labels in known_cases.items() for label in labels)
    return LaunchWarning(known_scans.FINDING_KIND, known_scans.FINDING_TEXT, _group_case_details(case_reader_pairs))


def _check_excluded_cases(study: Study) -> LaunchWarning:
    reasons = dict(study.cases.exclude(excluded_reason="").values_list("label", "excluded_reason"))
    text = "These excluded cases get no place in the schedule, so they can never be included after launch."
    return LaunchWarning("excluded cases", text, reasons)


def _check_excluded_copies(study: Study) -> LaunchWarning:
    excluded_copies = Case.objects.filter(study__is_rehearsal=False).exclude(excluded_reason="").exclude(study=study)
    labels = study.cases.included().filter(uid__in=excluded_copies.values("uid")).values_list("label", flat=True)
    text = "Another study with these cases has excluded them. Check whether its reason applies here too."
    return LaunchWarning("excluded elsewhere", text, dict.fromkeys(labels, ""))


def _check_screenings(study: Study) -> list[LaunchWarning]:
    def build_warning(arm_label: str) -> LaunchWarning:
        text = f"The model of the {arm_label} arm harmed scans when it was screened. Its report says how."
        return LaunchWarning("harmful model", text, {})

    return [
        replace(build_warning(entry.arm.name), identity=build_warning(entry.arm.key))
        for entry in list_arm_screenings(study)
        if entry.verdict == Screening.Verdict.HARMS
    ]


def _check_open_imports(study: Study) -> list[LaunchWarning]:
    if not (import_count := study.imports.filter(state__in=ImportBatch.OPEN).count()):
        return []
    text = f"Launching discards {format_count(import_count, 'unfinished import')}, and no case can be added afterwards."
    return [LaunchWarning("unfinished import", text, {})]


def _check_burned_in_annotation(surveys: list[tuple[str, str, Survey]]) -> LaunchWarning:
    case_details = []
    for case, arm, survey in surveys:
        if slice_numbers := [str(index + 1) for index in survey["lettered_slices"]]:
            unlisted_count = len(slice_numbers) - MAX_LISTED_SLICES
            suffix = f" and {unlisted_count} more" if unlisted_count > 0 else ""
            case_details.append((case, f"{arm}, slice {', '.join(slice_numbers[:MAX_LISTED_SLICES])}{suffix}"))
    text = "These slices seem to have text in their pixels, which could name the patient or the scanner. Look at them."
    return LaunchWarning("burned-in text", text, _group_case_details(case_details))


def _check_geometry_blinding(surveys: list[tuple[str, str, Survey]]) -> Iterator[LaunchWarning]:
    surveys_by_arm: dict[str, dict[str, Survey]] = defaultdict(dict)
    for case, arm, survey in surveys:
        surveys_by_arm[arm][case] = survey
    for (metric_name, metric), (arm, other_arm) in (
        (metric_entry, arm_pair)
        for metric_entry in GEOMETRY_METRICS.items()
        for arm_pair in permutations(surveys_by_arm, 2)
    ):
        other_surveys = surveys_by_arm[other_arm]
        values_by_case = {
            case: (metric.get_value(survey), metric.get_value(other_surveys[case]))
            for case, survey in surveys_by_arm[arm].items()
            if case in other_surveys
        }
        lower_values = {case: (a, b) for case, (a, b) in values_by_case.items() if metric.is_less(a, b)}
        higher_count = sum(metric.is_less(b, a) for a, b in values_by_case.values())
        if lower_values and len(lower_values) >= max(MIN_CASE_FRACTION * len(values_by_case), MIN_ODDS * higher_count):
            lower_median, higher_median = (
                median(arm_values) for arm_values in zip(*lower_values.values(), strict=True)
            )
            text = (
                f"The {arm} arm {metric.description} than the {other_arm} arm in {len(lower_values)} of "
                f"{len(values_by_case)} cases (median {lower_median:.3g}{metric.unit} against "
                f"{higher_median:.3g}{metric.unit}). Readers could tell them apart by it."
            )
            yield LaunchWarning(metric_name, text, dict.fromkeys(lower_values, ""))


def _check_native_grids(study: Study) -> Iterator[LaunchWarning]:
    """Yield a warning for each property of the voxel grids that differs between arms which are not resampled."""
    if study.grid != Study.Grid.NATIVE:
        return
    slots = map_series_to_slots(study)
    rows = select_slot_series(Series.objects.filter(case__in=study.cases.included())).values_list(
        "case__label", "series_type", "arm", "image__shape", "image__spacing"
    )
    for property_name, format_value in GRID_PROPERTIES.items():
        values: dict[tuple[str, UUID], dict[str, str]] = defaultdict(dict)
        for case, type_id, arm_id, shape, spacing in rows:
            values[case, type_id][slots[arm_id, type_id].name] = format_value(shape, spacing)
        case_details = [
            (case, ", ".join(f"{name} {value}" for name, value in values_by_arm.items()))
            for (case, _), values_by_arm in values.items()
            if len(set(values_by_arm.values())) > 1
        ]
        text = f"Resampling is off and the arms differ in {property_name}. Readers could tell them apart by it."
        yield LaunchWarning(property_name, text, _group_case_details(case_details))


def _check_missing_histories(study: Study) -> LaunchWarning:
    column = study.case_columns.filter(name=HISTORY).first()
    cases = study.cases.included().exclude(case_values__column=column) if column else []
    text = "These cases have no clinical history, though others do."
    return LaunchWarning("missing history", text, {case.label: "" for case in cases})


def _check_grid_cropping(surveys: list[tuple[str, str, Survey]]) -> LaunchWarning:
    grid_extents_mm = [count * spacing for count, spacing in zip(PAPER_GRID.shape, PAPER_GRID.spacing, strict=True)]
    case_details = []
    for case, arm, survey in surveys:
        cropped_mm = max(
            length - max_length for length, max_length in zip(survey["anatomy"], grid_extents_mm, strict=True)
        )
        if cropped_mm > SAMPLE_SPACING_MM:
            case_details.append((case, f"{arm}, {cropped_mm:.0f} mm"))
    text = "The paper's grid cuts off some anatomy, and any lesion in it. The fitted grid, in the design, keeps all."
    return LaunchWarning("cut anatomy", text, _group_case_details(case_details))
