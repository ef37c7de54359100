import io
import shutil
import tempfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart

from readerstudy.cases.importing import multipart
from readerstudy.common.errors import InputError
from readerstudy.jobs import job_queue
from readerstudy.models import ImportBatch, Series
from tests.dicom_files import save_nifti, save_scan

pytestmark = pytest.mark.postgresql


def build_uploaded_file(path):
    return SimpleUploadedFile(path.name, path.read_bytes())


@pytest.fixture
def archive(tmp_path):
    save_scan(tmp_path / "export/one/motion", 1)
    save_scan(tmp_path / "export/one/reference", 2)
    return tmp_path / shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")


def test_an_archive_is_uploaded_previewed_listed_and_confirmed(api, archive, study):
    assert api.upload_files(files=build_uploaded_file(archive)).status_code == 202
    assert "its state is scanning" in api.get("preview").json()["detail"]
    job_queue.run_queued_jobs()
    (case,) = api.get("preview").json()["cases"]
    assert (case["name"], case["action"], case["matches"]) == ("one", "new", None)
    assert [arm["chosen"] for arm in case["arms"]] == [0, None, 1]
    assert api.get("thumbnail", 0)["Content-Type"] == "image/png"
    assert "list of labels" in api.send_json("confirm").json()["detail"]
    assert [(link["label"], link["arm"]) for link in api.confirm_import()] == [
        ("C001", "motion"),
        ("C001", "reference"),
    ]
    assert api.get("import").json()["outcome"] == "Imported 2 scans into 1 new case."
    assert Series.objects.filter(case__study=study).count() == 2


@pytest.mark.parametrize("part_name", ["paths", "manifest"])
def test_individual_files_are_assigned_by_paths_or_a_manifest(api, tmp_path, part_name):
    files = [build_uploaded_file(save_nifti(tmp_path / f"{seed}.nii.gz", seed)) for seed in (1, 2)]
    assignment_parts = {
        "paths": ["007/motion.nii.gz", "007/reference.nii.gz"],
        "manifest": SimpleUploadedFile("m.csv", b"case;arm;path\n007;motion;1.nii.gz\n007;reference;2.nii.gz\n"),
    }
    api.upload_files(files=files, **{part_name: assignment_parts[part_name]})
    job_queue.run_queued_jobs()
    assert [(link["case"], link["arm"]) for link in api.confirm_import()] == [("007", "motion"), ("007", "reference")]


def test_a_decision_is_accepted_or_rejected_with_the_valid_choices(api, archive):
    api.upload_files(files=build_uploaded_file(archive))
    job_queue.run_queued_jobs()
    assert "new, leave out" in api.send_json("decide", 0, method="put", action="join").json()["detail"]
    assert "no such scan" in api.send_json("decide", 0, method="put", scans={"motion": 1}).json()["detail"]
    assert api.send_json("decide", 0, method="put", action="leave out").json()["cases"][0]["action"] == "leave out"
    assert api.send_json("import", method="delete").json()["state"] == "discarded"


def test_a_large_upload_never_uses_the_system_temporary_directory(api, empty_draft, monkeypatch, tmp_path, home):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    api.client = Client(enforce_csrf_checks=True, headers={"X-CSRFToken": "a" * 32})
    api.client.force_login(empty_draft.coordinator)
    api.client.cookies["csrftoken"] = "a" * 32
    assert api.upload_files(files=SimpleUploadedFile("big.zip", bytes(4 * 2**20))).status_code == 202
    assert [path.stat().st_size for path in home.glob("imports/*/originals/*")] == [4 * 2**20]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"paths": "a"}, "parts named files"),
        ({"file": ["a.nii"]}, "part named files"),
        ({"files": ["a.nii", "b.nii"], "paths": "a"}, "2 files and 1 paths"),
        ({"files": ["a.nii"], "manifest": ["m.csv"]}, "The manifest"),
        ({"files": ["a.dcm"] * 1001}, "Send them in an archive"),
    ],
)
def test_an_invalid_upload_is_rejected_and_stores_no_files(api, home, parts, cause):
    request_parts = {
        name: [SimpleUploadedFile(file, b"x") for file in value] if isinstance(value, list) else value
        for name, value in parts.items()
    }
    assert cause in api.upload_files(**request_parts).json()["detail"]
    assert list(home.glob("imports/*")) == []


def test_a_truncated_multipart_body_is_rejected(empty_draft):
    body = encode_multipart(BOUNDARY, {"files": [SimpleUploadedFile(f"{n}.dcm", b"x" * 99) for n in range(3)]})
    headers = {"CONTENT_TYPE": MULTIPART_CONTENT, "CONTENT_LENGTH": len(body)}
    with pytest.raises(InputError, match="cut short"):
        multipart.receive_upload(
            empty_draft.study, empty_draft.coordinator, headers, io.BytesIO(body[: body.rindex(b"Content-Disp")])
        )
    assert ImportBatch.objects.get().state == "failed"
