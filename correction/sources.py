"""Queries on arm sources: which arms can be derived, from which input arm, and which cases are pending."""

from dataclasses import dataclass

from django.db.models import QuerySet

from readerstudy.cases.derived_series import get_arm_jobs, get_pending_inputs
from readerstudy.common.errors import InputError
from readerstudy.core.concurrency import compute_version
from readerstudy.models import Arm, ArmSource, Job, Series, Study


@dataclass(frozen=True)
class Derivation:
    """One method of deriving an arm. It applies to arms with `target_role`."""

    method: ArmSource.Method
    job_kind: Job.Kind
    volume_noun: str
    target_role: Arm.Role
    default_input_role: Arm.Role


SIMULATION = Derivation(
    method=ArmSource.Method.SIMULATOR,
    job_kind=Job.Kind.SIMULATE,
    volume_noun="simulated volume",
    target_role=Arm.Role.ORIGINAL,
    default_input_role=Arm.Role.REFERENCE,
)
CORRECTION = Derivation(
    method=ArmSource.Method.MODEL,
    job_kind=Job.Kind.CORRECT,
    volume_noun="corrected volume",
    target_role=Arm.Role.CORRECTED,
    default_input_role=Arm.Role.ORIGINAL,
)
DERIVATIONS = (SIMULATION, CORRECTION)


def get_target_arm(study: Study, derivation: Derivation, key: str | None = None) -> Arm:
    """Return the arm with `key` and the target role of `derivation`. `key` is optional if one arm has that role."""
    role = derivation.target_role
    arms = {arm.key: arm for arm in study.arms.filter(role=role)}
    if not arms:
        raise _build_missing_role_error(role)
    if not key and len(arms) > 1:
        raise InputError(f"The study has several {role} arms. Set arm to one of: {', '.join(arms)}.")
    if key and key not in arms:
        raise InputError(f"The study has no {role} arm {key!r}. Set arm to one of: {', '.join(arms)}.")
    return arms[key or next(iter(arms))]


def _build_missing_role_error(role: Arm.Role) -> InputError:
    return InputError(f"The design has no arm with the role {role}. Add one under Design.")


def get_source(arm: Arm) -> ArmSource | None:
    return ArmSource.objects.select_related("arm", "input_arm").filter(arm=arm).first()


def list_sources(study: Study) -> QuerySet[ArmSource]:
    return ArmSource.objects.filter(arm__study=study).select_related("arm", "input_arm").order_by("arm__position")


def is_declared(arm: Arm) -> bool:
    """Return whether `arm` is declared to hold finished images."""
    return ArmSource.objects.filter(arm=arm, method=ArmSource.Method.IMPORTED).exists()


def count_waiting_cases(arm: Arm, input_arm: Arm) -> int:
    """Return the number of cases that lack a series in `arm` whose input in `input_arm` has yet to be derived."""
    input_source = get_source(input_arm)
    if not input_source and input_arm.role != CORRECTION.target_role:
        return 0
    is_simulated = input_source and input_source.method == SIMULATION.method
    if is_simulated and not get_arm_jobs(input_arm).filter(state__in=Job.ACTIVE).exists():
        return 0
    study_arms = list(arm.study.arms.all())
    pending_series = get_pending_inputs(arm, study_arms) & get_pending_inputs(input_arm, study_arms)
    return len(set(pending_series.values_list("case")))


def has_pending_cases(source: ArmSource) -> bool:
    arm, input_arm = source.arm, source.input_arm
    return get_pending_inputs(arm, [input_arm]).exists() or count_waiting_cases(arm, input_arm) > 0


def compute_source_version(arm: Arm) -> str:
    """Return a hash of the source of `arm` and of the roles that select its default input, for optimistic locking."""
    source = get_source(arm)
    source_state = source and [source.input_arm_id, sorted(source.settings.items())]
    return compute_version([arm.id, source_state, list(arm.study.arms.order_by("id").values_list("id", "role"))])


def is_source_in_use(source: ArmSource) -> bool:
    """Return whether a series or an active job depends on `source`. If not, it can be replaced."""
    return get_derived_series(source.arm).exists() or get_arm_jobs(source.arm).filter(state__in=Job.ACTIVE).exists()


def find_input_arm(arm: Arm, derivation: Derivation) -> Arm | None:
    """Return the input arm in the source of `arm`, or else the arm with the default input role."""
    source = get_source(arm)
    return source.input_arm if source else arm.study.arms.filter(role=derivation.default_input_role).first()


def list_valid_input_arms(arm: Arm) -> list[Arm]:
    """Return the study's arms except `arm` and those derived from it, which would form a cycle."""
    input_ids = {source.arm_id: source.input_arm_id for source in list_sources(arm.study)}
    excluded_ids = {arm.id}
    while dependent_ids := {arm_id for arm_id in input_ids.keys() - excluded_ids if input_ids[arm_id] in excluded_ids}:
        excluded_ids |= dependent_ids
    return list(arm.study.arms.exclude(id__in=excluded_ids))


def resolve_input_arm(arm: Arm, derivation: Derivation, key: str | None = None) -> Arm:
    """Return the valid input arm with `key`, or `find_input_arm` if `key` is not set."""
    if not key:
        if input_arm := find_input_arm(arm, derivation):
            return input_arm
        raise _build_missing_role_error(derivation.default_input_role)
    valid_arms = {valid_arm.key: valid_arm for valid_arm in list_valid_input_arms(arm)}
    if key not in valid_arms:
        raise InputError(
            f"The {arm.key} arm cannot start from {key!r}. Its input must be another arm of the study that is not "
            f"derived from it: {', '.join(valid_arms) or 'there is none'}."
        )
    return valid_arms[key]


def get_derived_series(arm: Arm) -> QuerySet[Series]:
    return (
        arm.series.filter(made_from__isnull=False)
        .select_related("case")
        .order_by("case__label", "series_type__position")
    )


def get_latest_jobs(arm: Arm) -> dict[str, Job]:
    """Return the latest job of `arm` for each input series id."""
    return {job.parameters["source"]: job for job in get_arm_jobs(arm)}
