import csv
import hashlib
import io
import json
import zipfile
from html import escape

import pytest
from django.conf import settings
from django.core.management import CommandError

from analysis import plans, runs
from analysis.archive import layout
from analysis.archive.reading import open_archive
from analysis.inputs import RATINGS_TABLE
from analysis.report.context import ReportContext
from analysis.report.elements import Cell, ReportTable
from readerstudy.core import audit
from readerstudy.models import Patient
from tests.factories import finish_session, get_session


def read_members(source):
    with zipfile.ZipFile(source) as zip_file:
        return {name: zip_file.read(name) for name in zip_file.namelist()}


def test_analyze_gives_the_results_and_cautions_of_the_app(exported, tmp_path):
    run = runs.get_or_create_run(exported.study, exported.statistician, plans.get_current_plan(exported.study))
    expected_cautions = runs.build_report_context(run).cautions
    assert any("truth" in caution and "after results had been seen" in caution for caution in expected_cautions)
    stdout = exported.run_command("analyze", exported.path, "--out", tmp_path / "results")
    assert (tmp_path / "results/results.csv").read_bytes() == runs.build_run_file(run, "results.csv")
    report = (tmp_path / "results/report.html").read_text()
    for caution in expected_cautions:
        assert caution in stdout
        assert escape(caution) in report
    assert "Coordinator 1 excluded case C005" in report


def test_a_setting_that_overrides_the_archived_plan_is_a_caution(exported, tmp_path):
    stdout = exported.run_command("analyze", exported.path, "--out", tmp_path, "--margin", "0.2")
    assert "These settings were changed for this report: margin." in stdout
    assert json.loads((tmp_path / "run.json").read_text())["plan"]["margin"] == 0.2
    with pytest.raises(CommandError, match="has its own case table"):
        exported.run_command("analyze", exported.path, "--out", tmp_path, "--cases", tmp_path / "other.csv")


def test_the_archive_has_no_account_key_or_link_to_a_patient(exported):
    members = read_members(exported.path)
    content = b"\0".join([*map(str.encode, members), *members.values()]).lower()
    patient = Patient.objects.get()
    private_values = [
        *("zq7", "987654321987", "5e" * 32, patient.id_hash, patient.id, patient.id.hex),
        *(exported.coordinator.password, exported.study.events.first().digest),
        *(settings.SECRET_KEY, settings.AUDIT_KEY, settings.PATIENT_HASH_KEY),
    ]
    assert [value for value in private_values if str(value).lower().encode() in content] == []
    assert b"Statistician 1,case table uploaded" in members["records/audit.csv"]
    assert json.loads(members["records/plan-versions.json"])[-1]["reason"] == "A referee"
    assert sum(name.endswith(".nii.gz") for name in members) == 4 * 3


def test_every_column_has_a_description(exported):
    rows = list(csv.DictReader(io.StringIO(read_members(exported.path)["columns.csv"].decode("utf-8-sig"))))
    assert [(row["file"], row["column"]) for row in rows if not row["description"]] == []
    assert {"inputs/ratings.csv", "inputs/cases.csv", "records/marks.csv"} < {row["file"] for row in rows}


def test_an_archive_of_an_open_study_is_an_audited_early_look(study_fixture, client, monkeypatch):
    monkeypatch.setitem(runs.EXTRA_TABLE_BUILDERS, "weights.csv", lambda study: b"case,weight\r\nC001,2\r\n")
    study = study_fixture.study
    client.force_login(study_fixture.statistician)
    assert "has been saved yet" in client.get(f"/api/studies/{study.id}/archive.zip").json()["detail"]
    finish_session(get_session(study_fixture.reader))
    content = io.BytesIO(b"".join(client.get(f"/api/studies/{study.id}/archive.zip").streaming_content))
    with open_archive(content, "study.zip") as archive:
        assert archive.load_inputs().tables.keys() >= {RATINGS_TABLE, "weights.csv"}
        assert archive.build_report_context().cautions[0].startswith("Interim results")
    assert archive.fingerprint == hashlib.sha256(read_members(content)["SHA256SUMS"]).hexdigest()
    assert study.events.get(action=audit.Action.ARCHIVE_EXPORTED).detail == {"fingerprint": archive.fingerprint}
    assert study.events.get(action=audit.Action.RESULTS_VIEWED).detail["early"]


def test_phantom_tables_travel_without_links_or_markup():
    table = ReportTable("Phantom", "ACR", ["Check"], rows=[[Cell("CNR", marker="<b>", url="https://example.org/")]])
    context = ReportContext(analysis=None, title="Study", phantom_blocks=lambda include_figures: [table, "Not checked"])
    decoded_table, sentence = layout.decode_report(layout.encode_report(context))["phantom_blocks"](True)
    assert (decoded_table.rows[0][0].html, sentence) == ("<td>CNR<sup>&lt;b&gt;</sup></td>", "Not checked")


def test_an_archive_is_joined_with_a_table_and_keeps_its_cautions(exported, tmp_path):
    ratings = read_members(exported.path)["inputs/ratings.csv"]
    (tmp_path / "second.csv").write_bytes(ratings.replace(b",corrected,", b",other_model,"))
    options = "--out", tmp_path, "--same-arms", "motion", "reference", "--candidate", "other_model"
    stdout = exported.run_command("analyze", exported.path, tmp_path / "second.csv", *options)
    assert "Read 4 cases, 2 readers (R1, R2), 4 arms" in stdout
    assert "study.zip: " in stdout
