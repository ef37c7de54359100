"""Creates the cases and series of a confirmed import, atomically."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from django.db.models import F
from django.template.defaultfilters import pluralize

from imaging.survey import Survey, compute_survey
from readerstudy.cases.case_tables.changes import save_changes
from readerstudy.cases.case_tables.store import attach_pending_values
from readerstudy.cases.identity import MAX_STORED_AGE, compute_day_mask, compute_source_hash
from readerstudy.cases.importing import flow, manifest_columns
from readerstudy.cases.importing.design_conflicts import check_design
from readerstudy.cases.importing.finished_images import FinishedImages
from readerstudy.cases.importing.links import get_case_label, is_link_list_current
from readerstudy.cases.importing.plan import JOIN, NEW, CasePlan, plan_import
from readerstudy.cases.importing.staged_state import Scan
from readerstudy.cases.importing.staging import Staging
from readerstudy.cases.patients import assign_patient
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.design.series_slots import get_slot_arm_key, list_series_slots
from readerstudy.design.studies import lock_draft
from readerstudy.models import Case, CaseOrigin, ImportBatch, Series


def store_import(
    batch: ImportBatch,
    report_progress: Callable[[float, str], object],
    begin_transaction: Callable[[], AbstractContextManager[object]],
) -> None:
    """Save the volumes of `batch`, then create its rows inside the context that `begin_transaction()` returns."""
    study, staging = batch.study, Staging(batch.id)
    scan_result, decisions = staging.load_scan_result(), staging.load_decisions()

    def compute_current_plans() -> list[CasePlan]:
        plans = plan_import(study, scan_result, decisions)
        if not is_link_list_current(plans, decisions):
            raise InputError("The study's cases changed during the import, so nothing was imported. Start it again.")
        # Sort by label, so that neither row order nor file times reveal the order of the sources.
        return sorted(plans, key=lambda plan: get_case_label(plan, decisions))

    initial_plans = compute_current_plans()
    scans = [scan for plan in initial_plans for scan in plan.scans_to_store]
    records: dict[int, storage.Record] = {}
    surveys: dict[int, Survey] = {}
    with storage.block_deletion(), ThreadPoolExecutor(1) as writer:
        for index, scan in enumerate(scans):
            report_progress(index / len(scans), f"Storing scan {index + 1} of {len(scans)}")
            volume = staging.load_volume(scan.index)
            save_future = writer.submit(storage.save_volume, volume)  # I/O-bound, so it overlaps with the survey.
            surveys[scan.index], records[scan.index] = compute_survey(volume), save_future.result()
        finished_images = FinishedImages(study, records)
        finished_images.check_scans(
            ((get_case_label(plan, decisions), plan) for plan in initial_plans if plan.scans_to_store),
            lambda: report_progress(1, "Checking the finished images"),
        )
        with begin_transaction():
            check_design(lock_draft(study), staging, scan_result)
            plans = compute_current_plans()
            slots = {slot.key: slot for slot in list_series_slots(study)}
            column_changes = manifest_columns.preview_columns(study, plans, decisions)
            # The job's message is stored, so it must not include `column.error`, which may quote a cell.
            if any(change.column.error for change in column_changes):
                raise InputError("The study's items or case table changed during the import, so nothing was imported.")
            save_changes(study, batch.user, column_changes, source="manifest")
            stored_cases, series_by_index = {}, {}
            for plan in (plan for plan in plans if plan.scans_to_store):
                case, day_offsets = _save_case(plan, batch, get_case_label(plan, decisions))
                stored_cases[plan.source.name] = case
                for scan in plan.scans_to_store:
                    series_by_index[scan.index] = Series.objects.create(
                        case=case,
                        arm=slots[scan.arm].arm,
                        series_type=slots[scan.arm].series_type,
                        image=records[scan.index],
                        fingerprint=scan.fingerprint,
                        survey=surveys[scan.index],
                        days_from_first_scan=day_offsets.get(scan.index),
                    )
            finished_images.link_series(series_by_index, batch.user)
            attach_pending_values(study, batch.user, stored_cases.values())
            flow.record_import_outcomes(study, scan_result, plans, stored_cases)
            new_labels, joined_labels = (
                [get_case_label(case_plan, decisions) for case_plan in plans if case_plan.action == action]
                for action in (NEW, JOIN)
            )
            audit.record(
                audit.Action.CASES_IMPORTED,
                study=study,
                user=batch.user,
                new=new_labels,
                joined=joined_labels,
                series=len(scans),
            )
            batch.state, batch.outcome = ImportBatch.State.IMPORTED, f"Imported {format_summary(plans)}."
            batch.save(update_fields=["state", "outcome"])


def format_summary(plans: list[CasePlan]) -> str:
    """Return a phrase such as "5 scans into 2 new cases and 1 existing case"."""
    scan_count = sum(len(plan.scans_to_store) for plan in plans)
    counts = {
        case_category: sum(plan.action == action for plan in plans)
        for case_category, action in (("new", NEW), ("existing", JOIN))
    }
    case_summary = " and ".join(
        f"{count} {case_category} case{pluralize(count)}" for case_category, count in counts.items() if count
    )
    return f"{scan_count} scan{pluralize(scan_count)} into {case_summary}"


def _save_case(plan: CasePlan, batch: ImportBatch, label: str) -> tuple[Case, dict[int, int]]:
    """Create or update the case of `plan`. Return it, and each new scan's days from the first scan, by scan index."""
    if plan.match and plan.action == JOIN:
        case = plan.match.case
    else:
        case = Case.objects.create(study=batch.study, label=label, source_hash=compute_source_hash(plan.source.name))
    origin = getattr(case, "origin", None) or CaseOrigin(case=case)
    # The first scan gives the age, so a common series, which may be a prior scan, comes last.
    scans = sorted(plan.scans_to_store, key=lambda scan: (not get_slot_arm_key(scan.arm), scan.day is None, scan.day))
    assign_patient(case, [scan.identity for scan in scans])
    ages = [age for age in (plan.source.age, case.age, *(scan.patient.age for scan in scans)) if age is not None]
    case.age = min(ages[0], MAX_STORED_AGE) if ages else None
    case.sex = next(filter(None, (plan.source.sex, case.sex, *(scan.patient.sex for scan in scans))), "")
    day_offsets = _compute_day_offsets(case, origin, scans)
    case.save()
    origin.save()
    return case, day_offsets


def _compute_day_offsets(case: Case, origin: CaseOrigin, scans: list[Scan]) -> dict[int, int]:
    """Return the days from the case's first scan, by scan index.

    Also update `origin.masked_first_day`, and shift the offsets of existing series if one of `scans` precedes them.
    """
    dates = {scan.index: scan.day for scan in scans if scan.day}
    patient_scans = [scan for scan in scans if case.patient and scan.identity.patient_hash == case.patient.id_hash]
    mask = compute_day_mask(patient_scans[0].patient) if patient_scans else None
    if not dates:
        return {}
    first_day = min(dates.values())
    if (dated_series := case.series.exclude(days_from_first_scan=None)).exists():
        if mask is None or origin.masked_first_day is None:
            return {}
        previous_first_day = origin.masked_first_day - mask
        first_day = min(first_day, previous_first_day)
        dated_series.update(days_from_first_scan=F("days_from_first_scan") + (previous_first_day - first_day))
    origin.masked_first_day = None if mask is None else first_day + mask
    return {index: day - first_day for index, day in dates.items()}
