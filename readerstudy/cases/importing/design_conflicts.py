"""Detects changes to the study's design that invalidate an import whose files were already read."""

from collections.abc import Iterable

from readerstudy.cases.importing.staged_state import ImportScanResult
from readerstudy.cases.importing.staging import Staging
from readerstudy.common.errors import InputError
from readerstudy.design.series_slots import get_slot_names
from readerstudy.models import Arm, Study

CONFLICT_PREFIX = "The design has changed since these files were read:"
RESOLUTION_HINT = "Undo that change, or discard this import and start a new one."


def find_removed_arms(study: Study, arm_keys: Iterable[str]) -> list[str]:
    """Return those of `arm_keys` that are neither the key of a series slot nor that of its arm."""
    return sorted(set(arm_keys) - set(get_slot_names(study)))


def find_design_conflict(study: Study, staging: Staging, scan_result: ImportScanResult) -> str:
    """Return a message that describes the conflict without source names, or "" if there is no conflict."""
    scans = [scan for case in scan_result.cases for scan in case.scans]
    if not scans:
        return ""
    if (modality := staging.load_volume(scans[0].index).modality) != study.modality:
        return f"{CONFLICT_PREFIX} the scans are {modality}, and the study is now {study.modality}. {RESOLUTION_HINT}"
    if removed_arm_keys := find_removed_arms(study, (scan.arm for scan in scans)):
        return (
            f"{CONFLICT_PREFIX} it has no arm with the key {' or '.join(removed_arm_keys)}, which has scans here. "
            f"{RESOLUTION_HINT}"
        )
    if scan_result.portable:
        roles = dict(study.arms.values_list("key", "role"))
        for scan in scans:
            expected_role = Arm.Role.ORIGINAL if scan.exam.scanner in scan_result.portable else Arm.Role.REFERENCE
            if roles[scan.arm] != expected_role:
                arm_name = study.get_arm_names()[scan.arm]
                return (
                    f"{CONFLICT_PREFIX} the {arm_name} arm no longer has the role {expected_role}. Pair the scans "
                    "again."
                )
    return ""


def check_design(study: Study, staging: Staging, scan_result: ImportScanResult) -> None:
    if conflict := find_design_conflict(study, staging, scan_result):
        raise InputError(conflict)
