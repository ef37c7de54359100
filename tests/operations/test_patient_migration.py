import json
import zipfile

import pytest

from tests import server
from tests.operations.stored_study import STORED_STUDIES_DIRECTORY

CASES, ORIGINS = "tables/readerstudy_case.jsonl", "tables/readerstudy_caseorigin.jsonl"
# (patient_hash, name_check, birth_check) by label. C004 is added to the stored study.
IDENTITIES = {
    "C001": ("hash", "aa", "bb"),
    "C002": ("hash", "aa", "bb"),
    "C003": ("hash", "cc", ""),
    "C004": ("", "", ""),
}
PRINT_PATIENTS = """
import json
from readerstudy.models import Case, Patient
rows = Case.objects.values_list("patient__id_hash", "patient__name_check", "patient__birth_check")
print(json.dumps([Patient.objects.count(), list(rows)]))
"""


def encode_table(rows):
    return "".join(f"{json.dumps(line)}\n" for line in [list(rows[0]), *(list(row.values()) for row in rows)])


@pytest.mark.extended_on_postgresql
def test_released_patient_hashes_and_checksums_become_patients(create_database, tmp_path):
    backup_path = tmp_path / "backup.zip"
    with zipfile.ZipFile(STORED_STUDIES_DIRECTORY / "0.1.0.zip") as source, zipfile.ZipFile(backup_path, "w") as backup:
        field_names, *rows = map(json.loads, source.read(CASES).splitlines())
        cases = [dict(zip(field_names, row, strict=True)) for row in rows]
        cases.append(cases[0] | {"id": "4" * 32, "label": "C004"})
        origins = []
        for case in cases:
            case["patient_hash"], name_check, birth_check = IDENTITIES[case["label"]]
            origins.append({"case_id": case["id"], "name_check": name_check, "birth_check": birth_check})
        tables = {CASES: encode_table(cases), ORIGINS: encode_table(origins)}
        for name in source.namelist():
            backup.writestr(name, tables.get(name) or source.read(name))
    variables = create_database()
    for command in (["restore", backup_path], ["shell", "--no-imports", "-c", PRINT_PATIENTS]):
        process = server.run_command(tmp_path / "home", *command, **variables)
        assert process.returncode == 0, process.stderr
    expected = [["hash", "aa", "bb"], ["hash", "aa", "bb"], ["hash", "cc", ""], [None, None, None]]
    assert json.loads(process.stdout) == [2, expected]
