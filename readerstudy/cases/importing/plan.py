"""Plans the import action for each case against the study's current cases. Cases with conflicts are skipped."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import combinations

from readerstudy.cases.erased import ERASED_PATIENT_MESSAGE, ErasedIndex
from readerstudy.cases.identity import MAX_STORED_AGE, Identity, compute_source_hash
from readerstudy.cases.importing.slot_assignment import assign_scans_to_slots
from readerstudy.cases.importing.staged_state import Decisions, ImportScanResult, Scan, SourceCase
from readerstudy.cases.patients import get_case_identity
from readerstudy.design.series_slots import get_slot_arm_key, list_series_slots, map_series_to_slots
from readerstudy.models import ArmSource, Case, Series, Study

SKIP, NEW, JOIN = "leave out", "new", "join"
MAX_LISTED_NAMES = 3


@dataclass(eq=False)
class ExistingCase:
    """A case that is already in the study. `fingerprints` is keyed by slot key."""

    case: Case
    identity: Identity
    fingerprints: dict[str, str] = field(default_factory=dict)

    def has_scan(self, scan: Scan) -> bool:
        return self.fingerprints.get(scan.arm) == scan.fingerprint


@dataclass
class ArmPlan:
    """The scan selection for one series slot, which is an arm unless the study has several series types.

    needs_choice: true if there are several candidates, or if a series failed to load. That series may be the intended
    scan, or the remainder of a candidate.
    """

    key: str
    name: str
    candidates: list[Scan]
    needs_choice: bool
    chosen: Scan | None
    is_undecided: bool


@dataclass(eq=False)
class CasePlan:
    """The planned action for one source case. `match` is the existing case that it could join.

    `conflicts` block the case until the coordinator decides. `notices` are informational.
    `is_erased`: the patient has been erased, so no decision can import the case.
    """

    index: int
    source: SourceCase
    arms: list[ArmPlan]
    match: ExistingCase | None = None
    conflicts: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    action: str = SKIP
    is_decided: bool = False
    is_erased: bool = False

    def get_arm_name(self, scan: Scan) -> str:
        return next(arm.name for arm in self.arms if arm.key == scan.arm)

    @property
    def selected_scans(self) -> list[Scan]:
        return [arm.chosen for arm in self.arms if arm.chosen]

    @property
    def already_imported(self) -> bool:
        return bool(self.selected_scans and self.match and all(map(self.match.has_scan, self.selected_scans)))

    @property
    def scans_for_empty_arms(self) -> list[Scan]:
        return [scan for scan in self.selected_scans if self.match and scan.arm not in self.match.fingerprints]

    @property
    def scans_to_store(self) -> list[Scan]:
        return {NEW: self.selected_scans, JOIN: self.scans_for_empty_arms, SKIP: []}[self.action]

    @property
    def is_unambiguous(self) -> bool:
        """Whether the case has scans, and has no conflicts, load errors or arms that need a choice."""
        needs_choice = any(arm.needs_choice for arm in self.arms)
        return bool(self.source.scans) and not (self.is_erased or self.conflicts or self.source.losses or needs_choice)

    @property
    def needs_decision(self) -> bool:
        is_explicitly_skipped = self.is_decided and self.action == SKIP
        has_unresolved_conflict = bool(self.conflicts) and not self.is_decided
        return has_unresolved_conflict or (any(arm.is_undecided for arm in self.arms) and not is_explicitly_skipped)


class _CaseIndex:
    """The study's cases, indexed by source hash, patient hash and scan fingerprint."""

    def __init__(self, study: Study) -> None:
        self.by_name: dict[str, list[ExistingCase]] = defaultdict(list)
        self.by_patient: dict[str, list[ExistingCase]] = defaultdict(list)
        self.by_scan: dict[str, list[ExistingCase]] = defaultdict(list)
        self.by_label: dict[str, ExistingCase] = {}
        declared_sources = ArmSource.objects.filter(arm__study=study, method=ArmSource.Method.IMPORTED)
        declared_keys = set(declared_sources.values_list("arm__key", flat=True))
        # The keys of the slots that hold a model's finished images.
        self.declared_arms = {
            slot.key for slot in list_series_slots(study) if get_slot_arm_key(slot.key) in declared_keys
        }
        cases_by_id = {}
        for case in study.cases.select_related("patient"):
            cases_by_id[case.id] = existing_case = ExistingCase(case, get_case_identity(case))
            self.by_label[case.label] = existing_case
            self.by_name[case.source_hash].append(existing_case)
            self.by_patient[existing_case.identity.patient_hash].append(existing_case)
        slots = map_series_to_slots(study)
        series = Series.objects.filter(case__study=study, arm__images_from="")
        for case_id, arm_id, type_id, fingerprint in series.values_list("case", "arm", "series_type", "fingerprint"):
            cases_by_id[case_id].fingerprints[slots[arm_id, type_id].key] = fingerprint
            self.by_scan[fingerprint].append(cases_by_id[case_id])

    def find_by_patient(self, identity: Identity) -> list[ExistingCase]:
        return [
            existing_case
            for existing_case in self.by_patient[identity.patient_hash]
            if identity.is_same_as(existing_case.identity)
        ]


def plan_import(study: Study, scan_result: ImportScanResult, decisions: Decisions) -> list[CasePlan]:
    case_index, erased_index = _CaseIndex(study), ErasedIndex()
    slots = list_series_slots(study)
    plans = []
    for index, source in enumerate(scan_result.cases):
        if _is_erased(study, source, erased_index):
            plans.append(CasePlan(index, source, [], notices=[ERASED_PATIENT_MESSAGE], options=[SKIP], is_erased=True))
            continue
        source = replace(source, scans=assign_scans_to_slots(source.scans, slots))
        choices = decisions.scans.get(source.name, {})
        arm_plans = [_plan_arm(slot.key, slot.name, source, choices, case_index) for slot in slots]
        plan = CasePlan(index, source, arm_plans)
        _match_existing_case(plan, case_index)
        plans.append(plan)
    pending_plans = [plan for plan in plans if plan.selected_scans and not plan.already_imported]
    for plan in pending_plans:
        _add_within_case_conflicts(plan, case_index.declared_arms)
    _add_between_case_conflicts(pending_plans)
    filled_arms: set[tuple[ExistingCase | None, str]] = set()
    for plan in pending_plans:
        target_arms = {(plan.match, scan.arm) for scan in plan.scans_for_empty_arms}
        if target_arms & filled_arms:
            plan.conflicts.append("Another case here fills the same arm of the same case in the study.")
        plan.options = [NEW, SKIP]
        if target_arms and not target_arms & filled_arms:
            plan.options.insert(0, JOIN)
        plan.is_decided = decisions.actions.get(plan.source.name) in plan.options
        if plan.is_decided:
            plan.action = decisions.actions[plan.source.name]
        elif not plan.conflicts:
            plan.action = plan.options[0]
        if plan.action == JOIN:
            filled_arms |= target_arms
    return plans


def _is_erased(study: Study, source: SourceCase, erased_index: ErasedIndex) -> bool:
    identities = [scan.identity for scan in source.scans if scan.identity.patient_hash]
    return (
        erased_index.contains_any_scan(scan.fingerprint for scan in source.scans)
        or any(map(erased_index.contains_patient, identities))
        or (not identities and erased_index.contains_source(study, compute_source_hash(source.name)))
    )


def _plan_arm(
    arm: str, name: str, source: SourceCase, choices: dict[str, int | None], case_index: _CaseIndex
) -> ArmPlan:
    candidates = [scan for scan in source.scans if scan.arm == arm]
    shared_indices = {scan.index for scan in source.scans if scan.arm != arm}
    needs_choice = len(candidates) > 1 or any(scan.beside_a_loss or scan.index in shared_indices for scan in candidates)
    if arm in choices:
        return ArmPlan(
            arm,
            name,
            candidates,
            needs_choice,
            next((candidate for candidate in candidates if candidate.index == choices[arm]), None),
            False,
        )
    imported_scans = [
        scan for scan in candidates if any(case.has_scan(scan) for case in case_index.by_scan[scan.fingerprint])
    ]
    default_scans = imported_scans if needs_choice else candidates
    selected_scan = default_scans[0] if len(default_scans) == 1 else None
    return ArmPlan(arm, name, candidates, needs_choice, selected_scan, needs_choice and not selected_scan)


def _match_existing_case(plan: CasePlan, case_index: _CaseIndex) -> None:
    """Set `plan.match` by scan fingerprint, else patient, else source name, and add conflicts and notices."""
    scans = plan.selected_scans
    scan_matches = [existing_case for scan in scans for existing_case in case_index.by_scan[scan.fingerprint]]
    patient_matches = [existing_case for scan in scans for existing_case in case_index.find_by_patient(scan.identity)]
    name_matches = case_index.by_name[compute_source_hash(plan.source.name)]
    # Finished images may be named by case label, as exported inputs are.
    labelled_case = case_index.by_label.get(plan.source.name)
    if labelled_case and labelled_case not in name_matches and {scan.arm for scan in scans} <= case_index.declared_arms:
        name_matches = [labelled_case, *name_matches]
    if not scans or not (candidates := scan_matches or patient_matches or name_matches):
        return

    def has_different_patient(existing_case: ExistingCase) -> bool:
        manifest_age, age = plan.source.age, existing_case.case.age
        if manifest_age is not None and age is not None and abs(min(manifest_age, MAX_STORED_AGE) - age) > 1:
            return True
        identities = [Identity(sex=plan.source.sex), *(scan.identity for scan in scans)]
        return any(identity.has_conflict_with(existing_case.identity) for identity in identities)

    def list_occupied_arms(existing_case: ExistingCase) -> list[str]:
        return [
            plan.get_arm_name(scan)
            for scan in scans
            if scan.arm in existing_case.fingerprints and not existing_case.has_scan(scan)
        ]

    def compute_match_score(existing_case: ExistingCase) -> tuple[int, bool, bool, bool]:
        return (
            sum(map(existing_case.has_scan, scans)),
            not has_different_patient(existing_case),
            existing_case in name_matches,
            not list_occupied_arms(existing_case),
        )

    plan.match = match = max(candidates, key=compute_match_score)
    label = match.case.label
    if plan.already_imported:
        return
    for scan in scans:
        cases_with_scan = case_index.by_scan[scan.fingerprint]
        if scan.arm in case_index.declared_arms:
            cases_with_scan = [other_case for other_case in cases_with_scan if other_case is not match]
        if cases_with_scan and not match.has_scan(scan):
            other_label = cases_with_scan[0].case.label
            plan.conflicts.append(f"Its {plan.get_arm_name(scan)} scan is already in the study, in {other_label}.")
    if candidates is name_matches and has_different_patient(match) and list_occupied_arms(match):
        plan.match = None
        plan.notices.append(f"{label} came from a source of the same name, but this is another patient.")
        return
    match_reason = (
        "holds one of its scans"
        if scan_matches
        else "is the same patient"
        if patient_matches
        else "had the same source name"
    )
    if has_different_patient(match):
        plan.conflicts.append(f"{label} {match_reason}, but the patients differ.")
    elif list_occupied_arms(match):
        plan.conflicts.append(
            f"{label} {match_reason}, but has another scan in: {', '.join(list_occupied_arms(match))}."
        )
    elif (
        candidates is name_matches
        and sum(
            not has_different_patient(other_case) and not list_occupied_arms(other_case)
            for other_case in set(name_matches)
        )
        > 1
    ):
        plan.conflicts.append(
            f"{_format_names(other_case.case.label for other_case in name_matches)} all had this source name."
        )
    elif candidates is name_matches:
        plan.notices.append(f"Matched to {label} by its name alone: there is no patient id to check.")
    elif match not in name_matches:
        plan.notices.append(f"{label} {match_reason}, though its source had another name.")


def _add_within_case_conflicts(plan: CasePlan, declared_arms: set[str]) -> None:
    for first_scan, second_scan in combinations(plan.selected_scans, 2):
        first_arm, second_arm = plan.get_arm_name(first_scan), plan.get_arm_name(second_scan)
        # A model may return its input unchanged.
        if first_scan.fingerprint == second_scan.fingerprint and not {first_scan.arm, second_scan.arm} & declared_arms:
            plan.conflicts.append(f"The same scan is given as {first_arm} and as {second_arm}.")
        elif first_scan.identity.has_conflict_with(second_scan.identity):
            plan.conflicts.append(f"Its {first_arm} and {second_arm} scans belong to different patients.")


def _add_between_case_conflicts(plans: list[CasePlan]) -> None:
    """Add a conflict to `plans` that share a scan or a patient, which would be read and counted twice."""
    scans_by_hash: dict[str, list[tuple[CasePlan, Scan]]] = defaultdict(list)
    for plan in plans:
        for scan in plan.selected_scans:
            for key in filter(None, (scan.fingerprint, scan.identity.patient_hash)):
                scans_by_hash[key].append((plan, scan))
    for plan in plans:
        same_scan_plans = [
            other_plan
            for scan in plan.selected_scans
            for other_plan, _ in scans_by_hash[scan.fingerprint]
            if other_plan is not plan
        ]
        same_patient_plans = [
            other_plan
            for identity in {scan.identity for scan in plan.selected_scans}
            for other_plan, other_scan in scans_by_hash[identity.patient_hash]
            if other_plan is not plan and identity.is_same_as(other_scan.identity)
        ]
        if same_scan_plans:
            plan.conflicts.append(
                "The same scan is also given in "
                f"{_format_names(other_plan.source.name for other_plan in same_scan_plans)}."
            )
        elif same_patient_plans:
            plan.conflicts.append(
                "The same patient is also in "
                f"{_format_names(other_plan.source.name for other_plan in same_patient_plans)}."
            )


def _format_names(names: Iterable[str]) -> str:
    unique_names = list(dict.fromkeys(names))
    omitted_count = len(unique_names) - MAX_LISTED_NAMES
    return ", ".join(unique_names[:MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
