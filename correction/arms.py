"""Starting and discarding a study's derived arms, with one job per case."""

import hashlib
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from correction import registry, sources
from correction.registry import ANY_MODALITY, Card
from correction.runners.base import ModelKind
from correction.source_settings import validate_source_settings
from correction.sources import CORRECTION, SIMULATION, Derivation
from readerstudy.cases import case_operations
from readerstudy.cases.derived_series import enqueue_source_jobs, get_arm_jobs, get_derivation_jobs
from readerstudy.common.errors import InputError
from readerstudy.common.text import format_count
from readerstudy.core import audit, storage
from readerstudy.core.concurrency import check_version
from readerstudy.core.consequences import Consequence
from readerstudy.design.studies import lock_draft
from readerstudy.design.windows import has_body_windows
from readerstudy.jobs import job_queue
from readerstudy.models import Arm, ArmSource, Job, Series, Study, User


def check_training_overlap(study: Study, card: Card) -> None:
    training_fingerprints = card.get_training_fingerprints()
    if not training_fingerprints:
        return
    series_rows = Series.objects.filter(case__in=study.cases.analysed()).values_list(
        "case__label", "image", "fingerprint"
    )
    if overlapping_labels := sorted(
        {
            label
            for label, image, fingerprint in series_rows
            if training_fingerprints & storage.load_fingerprints(image, fingerprint)
        }
    ):
        raise InputError(
            f"{card.name} was trained on scans of {', '.join(overlapping_labels)}, so this study cannot test it."
        )


def check_model_suitable(study: Study, card: Card) -> None:
    if card.modality not in (study.modality, ANY_MODALITY):
        raise InputError(f"{card.name} is for {card.modality}, and this study is of {study.modality}.")
    if regressions := card.get_regressions():
        raise InputError(
            f"{card.name} made scans worse in its own validation ({', '.join(regressions)}), so it cannot make an arm. "
            "Train it for more steps, or choose another model."
        )


def get_device_type(arm: Arm) -> str | None:
    """Return "cpu" or "cuda" for a corrected `arm`, or None if unknown. Types round differently, so an arm has one."""
    derived_series = sources.get_derived_series(arm).first()
    device = derived_series.provenance.get("device") if derived_series else None
    return device and device.partition(":")[0]


def check_device_type(arm: Arm, device_type: str) -> None:
    if (expected_device_type := get_device_type(arm)) not in (None, device_type):
        raise InputError(
            f"The arm “{arm.name}” was begun on {expected_device_type}, and this worker would go on with "
            f"{device_type}. Retry on a worker that has {expected_device_type}, or discard the arm."
        )


def check_source_matches(source: ArmSource, input_arm: Arm, settings: dict[str, Any]) -> None:
    if (source.input_arm, source.settings) != (input_arm, settings):
        raise InputError(
            f"The arm “{source.arm.name}” was begun with another model, other settings or another input arm. "
            "Discard it first."
        )


def _start_derivation(
    arm: Arm,
    derivation: Derivation,
    user: User | None,
    *,
    input_arm: Arm,
    settings: dict[str, Any],
) -> list[Job]:
    """Store the source of `arm`, enqueue its jobs and those of the models before it, and return the active ones.

    A case that has no series in `input_arm` yet gets its job when that series is made.
    """
    source, _ = ArmSource.objects.update_or_create(
        arm=arm, defaults={"method": derivation.method, "input_arm": input_arm, "settings": settings}
    )
    active_jobs, new_jobs = get_arm_jobs(arm).filter(state__in=Job.ACTIVE), enqueue_source_jobs(source, user)
    is_waiting = derivation is CORRECTION and sources.count_waiting_cases(arm, input_arm) > 0
    if not active_jobs.exists() and not is_waiting:
        raise InputError(
            f"No case is left to {derivation.job_kind}: "
            f"none has a scan in “{input_arm.name}” and lacks one in “{arm.name}”."
        )
    audit.record(
        audit.Action.ARM_STARTED,
        study=arm.study,
        user=user,
        job=derivation.job_kind,
        cases=len(new_jobs),
        arm=arm.key,
        input_arm=input_arm.key,
        **settings,
    )
    input_source, upstream_jobs = sources.get_source(input_arm), []
    if (
        is_waiting
        and input_source
        and input_source.method == CORRECTION.method
        and sources.has_pending_cases(input_source)
    ):
        upstream_jobs = start_correction(arm.study, user, arm=input_arm.key)
    return [*upstream_jobs, *active_jobs]


def _check_source_version(arm: Arm, base_version: str | None, input_arm: Arm, settings: dict[str, Any]) -> None:
    """Raise ConflictError if `base_version` is stale, unless the request repeats the stored source."""
    source = sources.get_source(arm)
    if not source or (source.input_arm, source.settings) != (input_arm, settings):
        check_version(base_version, sources.compute_source_version(arm), f"the arm “{arm.name}”")


@transaction.atomic
def start_correction(
    study: Study,
    user: User | None,
    *,
    arm: str | None = None,
    input_arm: str | None = None,
    model_sha256: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    based_on: str | None = None,
) -> list[Job]:
    """Enqueue a correction job per pending case, and return the arm's active jobs.

    `arm` and `input_arm` are arm keys. An option that is None takes the value in the arm's source, or else the default.
    Raise ConflictError if `based_on` is a stale `compute_source_version`.
    """
    study = lock_draft(study)
    target_arm = sources.get_target_arm(study, CORRECTION, arm)
    resolved_input_arm = sources.resolve_input_arm(target_arm, CORRECTION, input_arm)
    source = sources.get_source(target_arm)
    stored_settings = source.settings if source else {}
    stored_sha256 = stored_settings.get("model_sha256")
    if not (model_sha256 or stored_sha256) and has_body_windows(study):
        raise InputError("The bundled model corrects motion in head CT. Name a model for a chest or an abdomen.")
    card = registry.get_card(model_sha256 or stored_sha256 or registry.get_bundled_sha256(study.modality))
    settings: dict[str, Any] = {"model_sha256": card.sha256}
    if card.kind == ModelKind.NATIVE:
        stored_steps = stored_settings.get("steps") if card.sha256 == stored_sha256 else None
        settings["steps"] = steps or stored_steps or card.default_steps
        settings["seed"] = stored_settings.get("seed", 0) if seed is None else seed
    elif steps or seed:
        raise InputError(f"{card.name} takes no steps or seed. Its settings were fixed when it was added.")
    _check_source_version(target_arm, based_on, resolved_input_arm, settings)
    check_model_suitable(study, card)
    check_training_overlap(study, card)
    if source and sources.is_source_in_use(source):
        check_source_matches(source, resolved_input_arm, settings)
    registry.store_model(registry.get_model_path(card.sha256), card)
    return _start_derivation(target_arm, CORRECTION, user, input_arm=resolved_input_arm, settings=settings)


@transaction.atomic
def start_simulation(
    study: Study, user: User, *, severity: str, seed: int = 0, based_on: str | None = None
) -> list[Job]:
    """Enqueue a simulation job per pending case, and return the arm's active jobs. Cases can differ in severity."""
    study = lock_draft(study)
    settings = validate_source_settings(SIMULATION.method, {"severity": severity, "seed": seed}, study.modality)
    arm = sources.get_target_arm(study, SIMULATION)
    input_arm = sources.resolve_input_arm(arm, SIMULATION)
    _check_source_version(arm, based_on, input_arm, settings)
    return _start_derivation(arm, SIMULATION, user, input_arm=input_arm, settings=settings)


@transaction.atomic
def declare_imported_arm(
    study: Study,
    user: User | None,
    *,
    model_name: str,
    model_version: str,
    arm: str | None = None,
    input_arm: str | None = None,
    based_on: str | None = None,
) -> list[Job]:
    """Declare that `arm` holds finished images made from `input_arm`, and enqueue a check of those it already has."""
    study, method = lock_draft(study), ArmSource.Method.IMPORTED
    target_arm = sources.get_target_arm(study, CORRECTION, arm)
    resolved_input_arm = sources.resolve_input_arm(target_arm, CORRECTION, input_arm)
    settings = validate_source_settings(
        method, {"model_name": model_name, "model_version": model_version}, study.modality
    )
    _check_source_version(target_arm, based_on, resolved_input_arm, settings)
    source = sources.get_source(target_arm)
    if source and sources.is_source_in_use(source):
        # The name and version of a declaration can be amended.
        check_source_matches(source, resolved_input_arm, source.settings if source.method == method else settings)
    source, _ = ArmSource.objects.update_or_create(
        arm=target_arm, defaults={"method": method, "input_arm": resolved_input_arm, "settings": settings}
    )
    for series in sources.get_derived_series(target_arm):
        series.provenance |= settings
        series.save(update_fields=["provenance"])
    detail = {"arm": target_arm.key, "input_arm": resolved_input_arm.key, **settings}
    audit.record(audit.Action.ARM_DECLARED, study=study, user=user, **detail)
    return enqueue_source_jobs(source, user)


def derive_case_seed(seed: int, label: str) -> int:
    """Hash `seed` with the case `label`, so that each case has independent motion."""
    return int.from_bytes(hashlib.sha256(f"{seed} {label}".encode()).digest()[:4])


def _get_discarded_series(arm: Arm) -> QuerySet[Series]:
    """Return the derived series of `arm`, which for a declared arm include those that failed their check."""
    return arm.series.filter(series_type__common=False) if sources.is_declared(arm) else sources.get_derived_series(arm)


def _list_discarded_series_ids(arm: Arm) -> list[UUID]:
    """Return the ids of the derived series of `arm`, and of all series that are derived from those."""
    discarded_ids: list[UUID] = []
    series = _get_discarded_series(arm)
    while series_ids := list(series.values_list("id", flat=True)):
        discarded_ids += series_ids
        series = Series.objects.filter(made_from__in=series_ids)
    return discarded_ids


def _get_discarded_jobs(arm: Arm) -> QuerySet[Job]:
    """Return the jobs of `arm`, and the jobs of other arms whose input series is discarded with it."""
    input_ids = set(map(str, _list_discarded_series_ids(arm)))
    jobs = get_derivation_jobs(arm.study)
    dependent_job_ids = [job.id for job in jobs if job.parameters["source"] in input_ids]
    return get_arm_jobs(arm) | jobs.filter(id__in=dependent_job_ids)


def describe_discard(study: Study, derivation: Derivation, arm_key: str | None = None) -> list[Consequence]:
    if not study.is_draft:
        return []
    arm = sources.get_target_arm(study, derivation, arm_key)
    series_count = _get_discarded_series(arm).count()
    volume_count = format_count(series_count, derivation.volume_noun)
    remark = "They can be imported again." if sources.is_declared(arm) else "Imported volumes stay."
    consequences = [Consequence(f"This permanently deletes {volume_count}. {remark}")]
    if dependent_count := len(_list_discarded_series_ids(arm)) - series_count:
        text = f"It also deletes {format_count(dependent_count, CORRECTION.volume_noun)} made from them."
        consequences.append(Consequence(text))
    if job_count := _get_discarded_jobs(arm).filter(state__in=Job.ACTIVE).count():
        consequences.append(Consequence(f"It cancels {format_count(job_count, 'unfinished job')}."))
    return consequences


@transaction.atomic
def discard_derived_series(study: Study, user: User, derivation: Derivation, arm_key: str | None = None) -> None:
    """Delete an arm's source, jobs and derived series, and all that depends on them. Imported scans are kept."""
    arm = sources.get_target_arm(lock_draft(study), derivation, arm_key)
    jobs = _get_discarded_jobs(arm)
    job_queue.cancel_jobs(jobs)
    case_operations.delete_series(_get_discarded_series(arm))
    jobs.delete()
    ArmSource.objects.filter(arm=arm).delete()
    audit.record(audit.Action.ARM_DISCARDED, study=study, user=user, job=derivation.job_kind, arm=arm.key)


def check_before_launch(study: Study) -> None:
    """Raise InputError if a model of `study` was trained on one of its scans, including those imported later."""
    for source in sources.list_sources(study).filter(method=CORRECTION.method):
        if sources.is_source_in_use(source):
            check_training_overlap(study, registry.get_card(source.settings["model_sha256"]))
