import hashlib
import json
import zipfile

import pytest
from django.conf import settings
from django.core.management import CommandError

from analysis.archive import layout
from readerstudy.core import audit, storage
from readerstudy.core.read_only import IMPORTED_STUDY_ROUTES
from readerstudy.erasure.patients import describe_patient_erasure, erase_patient
from readerstudy.models import Study
from readerstudy.records import integrity
from tests.factories import create_user, join_study
from tests.routes import iter_study_requests


def rewrite_archive(path, changes, *, update_checksums=False, root=""):
    """Apply `changes`, functions from old to new content by member name. A None result deletes the member."""
    with zipfile.ZipFile(path) as zip_file:
        members = {name: zip_file.read(name) for name in zip_file.namelist()}
    members |= {name: change(members.get(name)) for name, change in changes.items()}
    members = {name: content for name, content in members.items() if content is not None}
    if update_checksums:
        del members["SHA256SUMS"]
        lines = [f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in members.items()]
        members["SHA256SUMS"] = "".join(lines).encode()
    with zipfile.ZipFile(path, "w") as zip_file:
        for name, content in members.items():
            zip_file.writestr(root + name, content)


def update_json(**values):
    return lambda content: json.dumps(json.loads(content) | values).encode()


def list_stored_archives():
    return set(settings.HOME.glob("archives/*"))


@pytest.fixture
def imported_study(exported, client):
    exported.run_command("import_study", exported.path)
    client.force_login(exported.coordinator)
    return Study.objects.get(state=Study.State.IMPORTED)


def test_an_imported_study_shows_the_same_results_and_cautions(exported, imported_study, client):
    page = client.get(f"/studies/{imported_study.id}/", follow=True).text
    assert "after results had been seen" in page
    assert "Imported, read-only" in page
    url = f"/api/studies/{imported_study.id}/"
    assert "records/audit.csv" in client.get(f"{url}imported/").json()["files"]
    with zipfile.ZipFile(exported.path) as zip_file:
        assert client.get(f"{url}imported/files/results.csv").content == zip_file.read("results.csv")
    assert b"".join(client.get(f"{url}archive.zip").streaming_content) == exported.path.read_bytes()
    assert integrity.verify_study(imported_study) == []
    with exported.path.open("rb") as file:
        assert "already imported" in client.post("/api/studies/import/", {"file": file}).json()["detail"]


def test_every_other_route_and_command_refuses_an_imported_study(exported, imported_study, client, tmp_path):
    event_count, mismatches = imported_study.events.count(), {}
    for route, method, path in iter_study_requests(imported_study):
        if not IMPORTED_STUDY_ROUTES.fullmatch(route):
            response = client.generic(method, path)
            is_read_only = response.status_code == 400 and "read-only" in response.text
            # The panel's own routes do not exist for a coordinator.
            is_hidden = response.status_code == 404 and ("expert" in route or "adjudication" in route)
            if not (response.status_code == 405 or is_read_only or is_hidden):
                mismatches[route, method] = response.status_code
    assert mismatches == {}
    url = f"/api/studies/{imported_study.id}/"
    assert client.delete(url).status_code == 400
    response = client.post(f"{url}members/", {"name": "Ann", "role": "reader"}, "application/json")
    assert "read-only" in response.json()["detail"]
    with pytest.raises(CommandError, match="read-only"):
        exported.run_command("import_cases", imported_study.id, tmp_path, "--dry-run")
    assert imported_study.events.count() == event_count


def test_a_reviewer_of_an_imported_study_gets_no_images(imported_study, client):
    client.force_login(join_study(imported_study, create_user("guest"), "reviewer").user)
    url = f"/api/studies/{imported_study.id}/"
    assert client.get(f"{url}imported/files/inputs/ratings.csv").status_code == 200
    assert client.get(f"{url}imported/files/images/C001/motion.nii.gz").status_code == 404
    assert client.get(f"{url}archive.zip").status_code == 404


def test_a_stored_archive_that_was_replaced_is_not_shown(imported_study, client):
    path = storage.get_imported_archive_path(imported_study.id)
    rewrite_archive(path, {"report.json": update_json(cautions=[])}, update_checksums=True)
    page = client.get(f"/studies/{imported_study.id}/imported/").text
    assert "is not the one that was imported" in page
    assert "Conclusion" not in page
    assert "not the one that was imported" in integrity.verify_study(imported_study)[0]


def test_an_archive_zipped_again_by_a_file_manager_has_the_same_fingerprint(exported, imported_study):
    rewrite_archive(exported.path, {".DS_Store": lambda _: b"x"}, root="study/")
    create_user("second creator", may_create_studies=True)
    stdout = exported.run_command("import_study", exported.path)
    assert imported_study.events.get(action=audit.Action.ARCHIVE_IMPORTED).detail["fingerprint"] in stdout
    assert "/join/" in stdout


def test_an_erasure_names_the_imported_copy_and_a_later_archive_lacks_the_case(exported, imported_study, tmp_path):
    case = exported.study.cases.get(label="C001")
    consequences = describe_patient_erasure(case, exported.coordinator)
    assert sum(str(imported_study.id) in consequence.text for consequence in consequences) == 1
    erase_patient(case, exported.coordinator, acknowledged=[consequence.key for consequence in consequences])
    exported.run_command("export_study", exported.study.id, tmp_path / "later.zip", "--images")
    with zipfile.ZipFile(tmp_path / "later.zip") as zip_file:
        names = [name for name in zip_file.namelist() if "C001" in name or b"C001" in zip_file.read(name)]
    assert set(names) <= {"report.json", "records/history.csv", "records/audit.csv", "records/schedule.csv"}


def change_scores(content):
    return content.replace(b",bleed,4,", b",bleed,2,")


@pytest.mark.parametrize(
    ("changes", "update_checksums", "message"),
    [
        ({"inputs/ratings.csv": change_scores}, False, "altered: inputs/ratings.csv does not match its checksum"),
        ({"inputs/ratings.csv": change_scores}, True, "results do not follow from its ratings and plan"),
        ({"images/C001/motion.nii.gz": lambda _: b"x"}, False, "motion.nii.gz does not match its checksum"),
        ({"records/history.csv": lambda _: None}, False, "records/history.csv is missing"),
        ({"report.json": lambda _: None}, True, "report.json is missing"),
        ({"notes.txt": lambda _: b"x"}, False, "notes.txt is not listed"),
        ({"../notes.txt": lambda _: b"x"}, True, "of SHA256SUMS is not valid"),
        ({"study.json": update_json(format=2)}, True, "has format 2"),
        ({"study.json": update_json(name="")}, True, "study.json is not valid at “name”"),
        ({"report.json": update_json(warnings=["x"])}, True, "from a newer readerstudy"),
        ({"inputs/plan.json": lambda _: b"{"}, True, "inputs/plan.json is not valid JSON"),
        ({"study.json": lambda _: None, "manifest.json": lambda _: b"{}"}, False, "It is a backup"),
        ({"records/reads.csv": lambda _: bytes(2_100_000)}, True, "reads.csv unpacks to 2 MB, and the limit is 1 MB"),
    ],
)
def test_an_invalid_archive_is_refused_by_cause(exported, monkeypatch, changes, update_checksums, message):
    monkeypatch.setattr(layout, "MAX_TABLE_BYTES", 10**6)
    rewrite_archive(exported.path, changes, update_checksums=update_checksums)
    stored_archives = list_stored_archives()
    with pytest.raises(CommandError, match=message):
        exported.run_command("import_study", exported.path)
    assert (Study.objects.count(), list_stored_archives()) == (1, stored_archives)


def test_a_damaged_archive_is_refused_by_analyze(exported, tmp_path):
    content = exported.path.read_bytes()
    offset = content.index(b"inputs/ratings.csv") + 100
    for damaged_content, message in [
        (content[: len(content) // 2], "damaged or cut short"),
        (content[:offset] + bytes(20) + content[offset + 20 :], "damaged: inputs/ratings.csv cannot be unpacked"),
    ]:
        exported.path.write_bytes(damaged_content)
        with pytest.raises(CommandError, match=message):
            exported.run_command("analyze", exported.path, "--out", tmp_path / "results")
    assert not (tmp_path / "results").exists()
