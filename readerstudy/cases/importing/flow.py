"""The case flow: the scans collected, each exclusion with its reason, and the cases analysed."""

from collections import Counter
from collections.abc import Collection, Iterable

from django.db import transaction
from django.template.defaultfilters import pluralize

from readerstudy.cases.case_operations import exclude_case
from readerstudy.cases.consequences import describe_case_exclusion
from readerstudy.cases.erased import list_erased_labels
from readerstudy.cases.identity import compute_case_hash, compute_exam_hash, compute_source_hash
from readerstudy.cases.importing import pairing
from readerstudy.cases.importing.flow_stage import Stage
from readerstudy.cases.importing.plan import CasePlan
from readerstudy.cases.importing.staged_state import ImportScanResult
from readerstudy.core.concurrency import check_version, compute_version
from readerstudy.core.consequences import check_acknowledged
from readerstudy.design.series_slots import get_slot_arm_key
from readerstudy.models import Arm, Case, Series, Study, User

UNUSABLE, SKIPPED, REMOVED = "No usable scan", "Left out at import", "Removed after import"
PRACTICE, ERASED = "Used for practice", "Patient erased"
UNEXPLAINED = "Not imported, no reason given"
MAX_LISTED_INTERVALS = 4


def record_import_outcomes(
    study: Study, scan_result: ImportScanResult, plans: list[CasePlan], stored_cases: dict[str, Case]
) -> None:
    """Record the outcome of each screened scan in `study.collected`. `stored_cases` is keyed by source name."""
    paired_keys = {screened_scan.case: screened_scan.key for screened_scan in scan_result.met}
    planned_names = {plan.source.name for plan in plans}
    reasons = {
        screened_scan.key: screened_scan.reason or SKIPPED
        for screened_scan in scan_result.met
        if screened_scan.case not in planned_names
    }
    original_arm = study.arms.filter(role=Arm.Role.ORIGINAL).values_list("key", flat=True).first()
    case_ids_by_key = dict(study.collected.exclude(case=None).values_list("key", "case"))
    rows_without_case = study.collected.filter(case=None)
    counted_keys = set(case_ids_by_key)
    for plan in (plan for plan in plans if not plan.is_erased):
        name, scans = plan.source.name, plan.source.scans
        patient_hash = scans[0].identity.patient_hash if scans else ""
        # A portable scan is keyed by its DICOM study, whether it came from pairing, manual selection or a directory.
        exam_keys = [paired_keys[name]] if name in paired_keys else []
        portable_scans = (
            scan
            for scan in (*plan.selected_scans, *scans)
            if get_slot_arm_key(scan.arm) == original_arm and scan.exam.uid
        )
        exam_keys += [compute_exam_hash(scan.patient, scan.exam) for scan in portable_scans]
        key, *_ = keys = [*exam_keys, compute_case_hash(name, patient_hash)]
        if case := stored_cases.get(name) or (plan.match.case if plan.match and plan.already_imported else None):
            counted_keys.update(keys)
            # A previous attempt may have had no readable scan, and thus an empty patient hash.
            rows_without_case.filter(key__in=[*keys, compute_case_hash(name, "")]).delete()
            if case.id not in case_ids_by_key.values():
                study.collected.update_or_create(key=key, defaults={"case": case, "reason": ""})
            elif exam_keys and not study.collected.filter(key=key).exists():
                study.collected.filter(case=case).update(key=key)
        elif counted_keys.isdisjoint(keys) and not _is_source_of_match(plan, patient_hash):
            rows_without_case.filter(key__in=keys).delete()
            reasons[key] = SKIPPED if scans else UNUSABLE
    for key in reasons.keys() - counted_keys:
        study.collected.update_or_create(key=key, defaults={"reason": reasons[key]})


def _is_source_of_match(plan: CasePlan, patient_hash: str) -> bool:
    """Return whether the matched case has the same source name as `plan`, and the same `patient_hash`."""
    if plan.match is None:
        return False
    return (plan.match.case.source_hash, plan.match.identity.patient_hash) == (
        compute_source_hash(plan.source.name),
        patient_hash,
    )


def compute_stages(study: Study) -> list[Stage]:
    stages = compute_import_stages(study)
    if study.screening:
        stages.insert(0, _build_screening_stage(study, collected_count=stages[0].count))
    if study.is_rehearsal:
        stages[0].notes.append("Rehearsal")
    return stages


def _build_screening_stage(study: Study, *, collected_count: int) -> Stage:
    """Return the stage of `study.screening`. It shows any difference from `collected_count`."""
    stage = Stage("Scans screened", study.screening["screened_count"])
    for exclusion in study.screening["exclusions"]:
        stage.excluded[exclusion["reason"]] = stage.excluded.get(exclusion["reason"], 0) + exclusion["count"]
    remaining_count = stage.count - sum(stage.excluded.values()) - collected_count
    if remaining_count > 0:
        stage.excluded[UNEXPLAINED] = stage.excluded.get(UNEXPLAINED, 0) + remaining_count
    elif remaining_count < 0:
        stage.notes.append(f"Added after screening (n = {-remaining_count})")
    return stage


def compute_import_stages(study: Study) -> list[Stage]:
    unimported_reasons = [
        reason or REMOVED for reason in study.collected.filter(case=None).values_list("reason", flat=True)
    ]
    unpaired_reasons = [reason for reason in unimported_reasons if reason.startswith(pairing.UNPAIRED_REASONS)]
    rows: list[tuple[str, object]] = list(study.cases.values_list("excluded_reason", "practice_arm"))
    rows += [(ERASED, None)] * len(list_erased_labels(study))
    exclusion_reasons = [reason or PRACTICE for reason, practice_arm in rows if reason or practice_arm]
    total_count, skip_reasons = (
        len(rows) + len(unimported_reasons),
        list((Counter(unimported_reasons) - Counter(unpaired_reasons)).elements()),
    )
    stages = [Stage("Scans collected", total_count, _count_reasons(unpaired_reasons or skip_reasons))]
    if unpaired_reasons and skip_reasons:
        stages.append(
            Stage("With a fixed scan to pair", total_count - len(unpaired_reasons), _count_reasons(skip_reasons))
        )
    if unimported_reasons and exclusion_reasons:
        stages.append(Stage("Cases imported", len(rows)))
    if exclusion_reasons:
        stages[-1].excluded = _count_reasons(exclusion_reasons)
    return [*stages, Stage("Cases analysed", len(rows) - len(exclusion_reasons), notes=_describe_intervals(study))]


def _count_reasons(reasons: Iterable[str]) -> dict[str, int]:
    """Count `reasons` in descending order of frequency, ignoring differences in letter case and whitespace."""
    canonical_reasons: dict[str, str] = {}
    normalized_reasons = (" ".join(reason.split()) for reason in reasons)
    counts = Counter(canonical_reasons.setdefault(reason.casefold(), reason) for reason in normalized_reasons)
    return dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0])))


def _describe_intervals(study: Study) -> list[str]:
    counts = Counter(compute_scan_intervals(study).values())
    if len(counts) > MAX_LISTED_INTERVALS:
        return [f"Scanned {min(counts)} to {max(counts)} days apart (n = {counts.total()})"]
    descriptions = {
        days: f"{days} day{pluralize(days)} apart" if days else "on the same day" for days in sorted(counts)
    }
    return [f"Scanned {descriptions[days]} (n = {counts[days]})" for days in descriptions]


def compute_scan_intervals(study: Study) -> dict[str, int]:
    """Return the days between the original and reference scans, by label, for analysed cases with both dates."""
    imported_series = Series.objects.filter(case__in=study.cases.analysed(), made_from=None, series_type__common=False)
    rows = imported_series.values_list("case__label", "days_from_first_scan")
    original_days, reference_days = (
        {label: day for label, day in rows.filter(arm__role=role) if day is not None}
        for role in (Arm.Role.ORIGINAL, Arm.Role.REFERENCE)
    )
    return {
        label: abs(original_days[label] - reference_days[label])
        for label in sorted(original_days.keys() & reference_days.keys())
    }


def find_cases_outside_window(study: Study) -> dict[str, int]:
    return {label: days for label, days in compute_scan_intervals(study).items() if days > study.pairing_days}


def format_window_exclusion_reason(study: Study) -> str:
    return f"Original and reference scans more than {study.pairing_days} day{pluralize(study.pairing_days)} apart"


def compute_window_version(labels: Iterable[str]) -> str:
    """Return a version hash of `labels`, the labels of the cases outside the pairing window."""
    return compute_version(sorted(labels))


@transaction.atomic
def exclude_outside_window(
    study: Study, user: User, *, acknowledged: Collection[str] = (), based_on: str | None = None
) -> list[str]:
    """Exclude the cases whose scan interval exceeds `study.pairing_days`, and return their labels.

    Raise UnacknowledgedError if a consequence that requires acknowledgement is not in `acknowledged`.
    """
    study = study.lock_for_update()
    labels = list(find_cases_outside_window(study))
    check_version(based_on, compute_window_version(labels), "the list of cases outside the pairing window")
    for case in study.cases.filter(label__in=labels):
        check_acknowledged(describe_case_exclusion(study, case), acknowledged)
        exclude_case(case, user, reason=format_window_exclusion_reason(study))
    return labels
