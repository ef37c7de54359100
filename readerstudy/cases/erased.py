"""What remains of erased patients: audit events with the labels of their cases, and hashes that block an import."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from django.db import transaction
from django.db.models import QuerySet

from readerstudy.cases.identity import Identity, compute_erased_hash
from readerstudy.cases.patients import get_case_identity
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.patient_groups import select_identifying_series
from readerstudy.models import Case, ErasedIdentifier, Study, User

ERASED_PATIENT_MESSAGE = "This patient has been erased from this server, and cannot be imported again."


def list_erased_cases(study: Study) -> list[Case]:
    """Return an unsaved `Case` for each erased case of `study`, with only its label and its allocation."""
    details = study.events.filter(action=audit.Action.CASE_ERASED).values_list("detail", flat=True)
    return [
        Case(label=detail["case"], group=detail["group"], randomization_unit=detail["randomization_unit"])
        for detail in details
    ]


def list_erased_labels(study: Study) -> list[str]:
    return sorted(case.label for case in list_erased_cases(study))


def _build_source_key(study: Study, source_hash: str) -> str:
    # Source names such as "case01" repeat between studies.
    return f"{study.id} {source_hash}"


def list_fingerprints(case: Case) -> set[str]:
    rows = select_identifying_series().filter(case=case).values_list("fingerprint", "image__fingerprints")
    return {value for fingerprint, variants in rows for value in (fingerprint, *(variants or ()))}


def record_erased_identifiers(cases: Sequence[Case]) -> None:
    """Store the hashes by which `ErasedIndex` recognises the patient of `cases`. Call it before deleting any."""
    identities = [identity for identity in map(get_case_identity, cases) if identity.patient_hash]
    checked_hashes = {identity.patient_hash for identity in identities if identity.name_check or identity.birth_check}
    for identity in identities:
        # A row without checksums matches everyone with that id, so it is stored only if no case has a checksum.
        if identity.name_check or identity.birth_check or identity.patient_hash not in checked_hashes:
            ErasedIdentifier.objects.get_or_create(
                digest=compute_erased_hash(identity.patient_hash),
                name_check=identity.name_check,
                birth_check=identity.birth_check,
            )
    for case in cases:
        source_keys = [_build_source_key(case.study, case.source_hash)] if case.source_hash else []
        for key in (*list_fingerprints(case), *source_keys):
            ErasedIdentifier.objects.get_or_create(digest=compute_erased_hash(key))


class ErasedIndex:
    """The stored `ErasedIdentifier` rows, loaded once for many lookups."""

    def __init__(self) -> None:
        self._checksums_by_digest: dict[str, list[Identity]] = defaultdict(list)
        for row in ErasedIdentifier.objects.all():
            self._checksums_by_digest[row.digest].append(Identity("", row.name_check, row.birth_check))

    def _get_checksums(self, key: str) -> list[Identity]:
        return self._checksums_by_digest.get(compute_erased_hash(key), []) if self._checksums_by_digest else []

    def contains_patient(self, identity: Identity) -> bool:
        return any(
            identity.is_same_as(replace(checksums, patient_hash=identity.patient_hash))
            for checksums in self._get_checksums(identity.patient_hash)
        )

    def contains_any_scan(self, fingerprints: Iterable[str]) -> bool:
        return any(map(self._get_checksums, fingerprints))

    def contains_source(self, study: Study, source_hash: str) -> bool:
        """Return whether `study` had an erased case with this source name."""
        return bool(self._get_checksums(_build_source_key(study, source_hash)))


def list_possibly_erased_labels(cases: QuerySet[Case]) -> list[str]:
    """Return the labels of one study's `cases` that have an erased patient's id, and await `confirm_other_patient`."""
    index = ErasedIndex()
    identified_cases = cases.exclude(patient=None).select_related("patient")
    matching_cases = [case for case in identified_cases if index.contains_patient(get_case_identity(case))]
    return [case.label for case in matching_cases if not _is_confirmed_other_patient(case)]


def _is_confirmed_other_patient(case: Case) -> bool:
    return case.study.events.filter(action=audit.Action.OTHER_PATIENT_CONFIRMED, detail__case=case.label).exists()


def describe_possibly_erased_cases(cases: QuerySet[Case]) -> str:
    """Return why `cases` must not be launched, copied or exported as images, or "" if they may."""
    if not (labels := list_possibly_erased_labels(cases)):
        return ""
    return (
        f"A patient with the same id as {', '.join(labels)} has been erased in another study. "
        "On the Cases page, a coordinator must erase the patient here too, or confirm that it is another person."
    )


@transaction.atomic
def confirm_other_patient(case: Case, user: User) -> None:
    """Record that the patient of `case` is not the erased patient who had the same id."""
    study = case.study.lock_for_update()
    if not list_possibly_erased_labels(study.cases.filter(id=case.id)):
        raise InputError(f"{case.label} has no unconfirmed match with an erased patient.")
    audit.record(audit.Action.OTHER_PATIENT_CONFIRMED, study=study, user=user, case=case.label)
