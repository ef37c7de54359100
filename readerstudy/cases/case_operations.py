"""Adding, removing and excluding a study's cases."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from imaging.volume import Volume
from readerstudy.cases.case_tables.store import delete_case_values
from readerstudy.cases.patients import delete_unused_patients
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.core.concurrency import ConflictError, check_version, compute_version, lock_study
from readerstudy.core.volume_cleanup import delete_files
from readerstudy.design.item_kinds import get_item_kind, validate_text
from readerstudy.design.protocol_items import SCALE_FIELDS
from readerstudy.design.studies import lock_draft
from readerstudy.models import Case, Item, Read, Series, Study, User
from readerstudy.reading.sessions import get_active_readers, schedule_next_session


def save_series_volume(volume: Volume) -> dict[str, Any]:
    """Write `volume` to disk and return the `image` and `fingerprint` fields for its `Series`.

    This is slow: call it outside transactions, in a job or under `storage.block_deletion`.
    """
    return {"image": storage.save_volume(volume), "fingerprint": volume.compute_fingerprint()}


def delete_series(series: QuerySet[Series]) -> None:
    """Delete `series`, their derived series and their files. Call it in a transaction, after `lock_draft`."""
    if images_by_id := dict(series.values_list("id", "image")):
        delete_series(Series.objects.filter(made_from__in=list(images_by_id)))
        Series.objects.filter(id__in=list(images_by_id)).only("id").delete()
        transaction.on_commit(lambda: delete_files(list(images_by_id.values())))


def compute_case_version(case: Case) -> str:
    """Return a hash of the case's editable fields and of the item scales that its expected answers refer to."""
    scales = list(case.study.items.values_list("key", *SCALE_FIELDS))
    expected_answers = sorted(case.expected.items())
    return compute_version(
        [case.id, case.excluded_reason, case.practice_arm_id, case.feedback, expected_answers, scales]
    )


@contextmanager
def lock_case(case: Case, base_version: str | None) -> Iterator[Study]:
    """Lock the study and reload `case`. Raise ConflictError if `base_version` is a stale `compute_case_version`."""
    with lock_study(case.study) as study:
        if not study.cases.filter(id=case.id).exists():
            raise ConflictError(f"{case.label} has been removed.")
        case.refresh_from_db()
        check_version(base_version, compute_case_version(case), f"case {case.label}")
        yield study


@transaction.atomic
def remove_case(case: Case, user: User) -> None:
    lock_draft(case.study)
    case.refresh_from_db(fields=["patient"])
    delete_series(case.series.all())
    delete_case_values(case, user)
    audit.record(audit.Action.CASE_REMOVED, study=case.study, user=user, case=case.label)
    audit.erase_details(case.study, user, [case])
    case.delete()
    delete_unused_patients([case.patient_id])


@transaction.atomic
def exclude_case(case: Case, user: User | None, *, reason: str) -> None:
    """Exclude `case` from reading and analysis. Its answers and the positions of other reads are preserved."""
    study = case.study.lock_for_update()
    if not reason.strip():
        raise InputError("Give the reason for the exclusion.")
    case.excluded_reason = reason.strip()
    case.save(update_fields=["excluded_reason"])
    erasable = {case: {"reason": case.excluded_reason}}
    audit.record(audit.Action.CASE_EXCLUDED, study=study, user=user, erasable=erasable, case=case.label)
    if study.state == Study.State.OPEN:
        for reader in get_active_readers(study):
            schedule_next_session(reader)


@transaction.atomic
def include_case(case: Case, user: User) -> None:
    """Undo the exclusion of `case`.

    After launch, raise InputError if it has no reads, or has an unfinished read in an active reader's closed session.
    """
    study = case.study.lock_for_update()
    if not study.is_draft:
        reads = Read.objects.filter(case=case)
        if not reads.exists():
            raise InputError(f"Cannot re-include {case.label}: it was excluded at launch and has no scheduled reads.")
        if reads.filter(session__reader__active=True, finished=False).exclude(session__closed_at=None).exists():
            raise InputError(f"Cannot re-include {case.label}: a closed session has no answer for it.")
    case.excluded_reason = ""
    case.save(update_fields=["excluded_reason"])
    audit.record(audit.Action.CASE_INCLUDED, study=study, user=user, case=case.label)


@transaction.atomic
def set_practice_case(
    case: Case, user: User, *, arm: str, feedback: str = "", expected: dict[str, Any] | None = None
) -> None:
    """Set `case` as a practice case that displays `arm`, or as a regular case if `arm` is empty."""
    study = lock_draft(case.study)
    items = {item.key: item for item in study.items.exclude(role=Item.Role.PREFERENCE)}
    case.practice_arm = study.arms.filter(key=arm).first()
    if arm and case.practice_arm is None:
        raise InputError(f"The study has no arm {arm}.")
    if unknown_keys := set(expected or {}) - set(items):
        raise InputError(f"The study has no item {min(unknown_keys)}.")
    case.feedback = validate_text(feedback, "Feedback") or ""
    case.expected = {key: get_item_kind(items[key]).validate_answer(value) for key, value in (expected or {}).items()}
    case.save(update_fields=["practice_arm", "feedback", "expected"])
    audit.record(audit.Action.PRACTICE_SET, study=study, user=user, case=case.label, arm=arm)
