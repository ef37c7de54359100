"""Links cases to their `Patient` rows, which exist only while a case refers to them."""

from collections.abc import Iterable
from uuid import UUID

from readerstudy.cases.identity import Identity
from readerstudy.core import database
from readerstudy.models import Case, Patient


def get_case_identity(case: Case) -> Identity:
    patient = case.patient or Patient()
    return Identity(patient.id_hash, patient.name_check, patient.birth_check, case.sex)


def assign_patient(case: Case, identities: Iterable[Identity]) -> None:
    """Set and save `case.patient`, completing its identity from `identities`. Call it in a transaction.

    The first patient hash of a case is final. Identities with another hash are ignored.
    """
    previous_patient_id = case.patient_id
    id_hash = name_check = birth_check = ""
    for identity in (get_case_identity(case), *identities):
        id_hash = id_hash or identity.patient_hash
        if identity.patient_hash == id_hash:
            name_check = name_check or identity.name_check
            birth_check = birth_check or identity.birth_check
    if not id_hash:
        return
    database.lock_table(Patient)
    case.patient, _ = Patient.objects.get_or_create(id_hash=id_hash, name_check=name_check, birth_check=birth_check)
    case.save(update_fields=["patient"])
    delete_unused_patients([previous_patient_id])


def delete_unused_patients(patient_ids: Iterable[UUID | None]) -> None:
    """Delete those of `patient_ids` that have no case in any study. Call it in a transaction."""
    # A study's lock is insufficient: an import into another study may be about to refer to the row.
    database.lock_table(Patient)
    Patient.objects.filter(id__in=list(filter(None, patient_ids)), cases=None).delete()
