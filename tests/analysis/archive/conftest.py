import io
from types import SimpleNamespace

import pytest
from django.core.management import call_command

from analysis import history, plans
from analysis.stats import Plan
from readerstudy.cases.case_operations import exclude_case
from readerstudy.cases.case_tables import uploads
from readerstudy.cases.case_tables.columns import ColumnChoices
from readerstudy.core import audit
from readerstudy.models import Case, Member, Patient, User
from tests.factories import create_study_fixture, finish_study
from tests.study_cache import get_cached_study

DESIGN = {
    "items": [
        {"key": "noise", "label": "Noise", "role": "quality", "scale": list("abcde")},
        {"key": "bleed", "label": "Bleed", "role": "lesion", "scale": list("abcde")},
    ]
}


def generate_score(read, item):
    case_number = int(read.case.label[1:])
    return 1 + 3 * (case_number % 2) + (case_number + read.session.reader.number + len(read.arms[0].key)) % 3 // 2


def create_amended_study():
    """Return a finished study whose truth, plan and cases changed after its results were seen.

    Every username, name and address contains "zq7".
    """
    study_fixture = create_study_fixture("zq7-", case_count=5, name="Head CT", seed=987654321987, **DESIGN)
    study, coordinator = study_fixture.study, study_fixture.coordinator
    finish_study(study_fixture, generate_score)
    User.objects.update(email="zq7@example.org")
    Member.objects.update(email="zq7@example.org")
    Case.objects.update(source_hash="5e" * 32, patient=Patient.objects.create(id_hash="7d" * 32))
    Case.objects.exclude(label="C001").update(patient=None)
    audit.record(audit.Action.EMAIL_FAILED, study=study, user=None, reader="R1", cause="zq7@example.org is unknown")
    history.record_results_view(study, study_fixture.statistician, "page")
    upload = uploads.Upload(
        b"case,bleed\nC001,1\nC002,0\nC003,1\nC004,0\nC005,1\n", "truth.csv", ColumnChoices(), "label"
    )
    uploads.save_upload(study, study_fixture.statistician, upload, [], digest="", reason="Adjudicated")
    plan = Plan.from_dict(plans.get_current_plan(study).to_dict() | {"margin": 0.1})
    plans.change_plan(study, coordinator, plan, base_version=plans.get_latest_version_number(study), reason="A referee")
    exclude_case(study.cases.get(label="C005"), coordinator, reason="Wrong protocol")
    return study_fixture


def run_command(*arguments):
    stdout = io.StringIO()
    call_command(*map(str, arguments), stdout=stdout)
    return stdout.getvalue()


_archive_contents = []


@pytest.fixture
def exported(db, tmp_path):
    """The amended study with its users, and the `path` of its archive, which is exported once per process."""
    study_fixture, path = get_cached_study(create_amended_study), tmp_path / "study.zip"
    if not _archive_contents:
        run_command("export_study", "Head CT", path, "--images")
        _archive_contents.append(path.read_bytes())
    path.write_bytes(_archive_contents[0])
    return SimpleNamespace(**vars(study_fixture), path=path, run_command=run_command)
