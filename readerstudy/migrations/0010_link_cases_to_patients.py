"""Links each case that has a patient hash to a `Patient`.

All studies in a home directory share one hash key, so their hashes are comparable. A case without a hash gets no
patient: the identifiers were never stored, so none can be computed.
"""

from typing import Any

from django.db import migrations


def create_patients(apps: Any, schema_editor: Any) -> None:
    cases, patients = (apps.get_model("readerstudy", name).objects for name in ("Case", "Patient"))
    rows = cases.exclude(patient_hash="").values_list("id", "patient_hash", "origin__name_check", "origin__birth_check")
    for case_id, id_hash, name_check, birth_check in rows:
        patient, _ = patients.get_or_create(id_hash=id_hash, name_check=name_check or "", birth_check=birth_check or "")
        cases.filter(id=case_id).update(patient=patient)


def copy_hashes_to_cases(apps: Any, schema_editor: Any) -> None:
    origins, patients = (apps.get_model("readerstudy", name).objects for name in ("CaseOrigin", "Patient"))
    for patient in patients.all():
        patient.cases.update(patient_hash=patient.id_hash)
        origins.filter(case__patient=patient).update(name_check=patient.name_check, birth_check=patient.birth_check)


class Migration(migrations.Migration):
    dependencies = [("readerstudy", "0009_patient")]
    operations = [migrations.RunPython(create_patients, copy_hashes_to_cases)]
