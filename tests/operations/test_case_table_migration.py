import json
import zipfile

import pytest

from tests import server
from tests.operations.stored_study import STORED_STUDIES_DIRECTORY

CASE_TABLES = "tables/analysis_casetable.jsonl"
OLD_COLUMNS = {"iph": {"C001": 1}}
NEWEST_COLUMNS = {
    "sdh": {"C001": 1, "C002": 0, "C009": 1},
    "sah": {"C001": 1},
    "age": {"C003": 71},
    "edh_present": {"C001": "1", "C002": "0"},
    "patient_name": {"C001": "Zorblat", "C002": "Zorblat"},
}
CHECK_MIGRATED_STUDY = """
from django.conf import settings
from analysis import case_tables, plans, runs
from readerstudy.models import CaseValue, Study
from readerstudy.records import integrity
study = Study.objects.get()
user = study.members.get(role="coordinator").user
assert case_tables.build_case_csv(study).decode().splitlines()[1:] == [
    "C001,,,,,1,1,,,,,1,Zorblat", "C002,,,,,0,unknown,,,,,0,Zorblat", "C003,71,,,,,unknown,,,,,,"
]
run = runs.get_or_create_run(study, user, plans.get_current_plan(study))
assert sorted(runs.build_report_context(run).dataset.ratings.case_attributes.truth) == ["sah", "sdh"]
case_tables.purge_column(study, user, "patient_name")
assert not any(b"Zorblat" in path.read_bytes() for path in settings.HOME.glob("*.sqlite3*"))
assert integrity.verify_study(study) == []
CaseValue.objects.filter(column__item__key="sdh").update(value=1)
assert integrity.verify_study(study) == ["The stored case table differs from the trail."]
"""


@pytest.mark.extended_on_postgresql
def test_a_released_case_table_is_migrated_signed_and_can_be_purged(create_database, tmp_path):
    backup_path = tmp_path / "backup.zip"
    with zipfile.ZipFile(STORED_STUDIES_DIRECTORY / "0.1.0.zip") as source, zipfile.ZipFile(backup_path, "w") as backup:
        *_, created_at, study_id, user_id = json.loads(source.read("tables/analysis_planversion.jsonl").splitlines()[1])
        rows = [[1, OLD_COLUMNS, created_at, study_id, user_id], [2, NEWEST_COLUMNS, created_at, study_id, user_id]]
        added_lines = "".join(f"{json.dumps(row)}\n" for row in rows).encode()
        for name in source.namelist():
            backup.writestr(name, source.read(name) + (added_lines if name == CASE_TABLES else b""))
    variables = create_database()
    for command in (["restore", backup_path], ["shell", "--no-imports", "-c", CHECK_MIGRATED_STUDY]):
        process = server.run_command(tmp_path / "home", *command, **variables)
        assert process.returncode == 0, process.stderr
