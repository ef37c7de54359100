"""No outcome of an import leaves a patient identifier in the home directory or the log."""

import errno
import logging
import os
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import nibabel
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from imaging import sources
from readerstudy.cases.importing import batches
from readerstudy.core import storage
from readerstudy.jobs import job_queue
from readerstudy.models import Job, Series
from tests.dicom_files import make_ct_slices, make_exam_slices, save_datasets, save_nifti
from tests.mock_pacs import encode_dataset

pytestmark = pytest.mark.postgresql

PATIENT_IDENTIFIERS = ["zorblat", "19470923", "20240310", "1.2.826.0.1.99887766"]


@pytest.fixture
def upload_directory(tmp_path):
    root_directory = tmp_path / "Zorblat export"
    text_keywords = [
        "PatientID",
        "PatientName",
        "SeriesDescription",
        "Manufacturer",
        "ConvolutionKernel",
        "InstitutionName",
    ]
    slices = make_ct_slices(
        **dict.fromkeys(text_keywords, "Zorblat"),
        PatientBirthDate=PATIENT_IDENTIFIERS[1],
        SeriesInstanceUID=PATIENT_IDENTIFIERS[3],
    )
    for dataset in slices:
        dataset.private_block(0x0009, "Zorblat", create=True).add_new(1, "LO", "Zorblat")
    shutil.make_archive(
        root_directory / "Zorblat/motion", "zip", save_datasets(slices, tmp_path / "loose", "zorblat{}")
    )
    image = nibabel.load(save_nifti(tmp_path / "plain.nii", 2))
    image.header["descrip"] = b"Zorblat"
    nibabel.save(image, root_directory / "Zorblat/reference.nii")
    (root_directory / "Zorblat/corrected").mkdir()
    (root_directory / "Zorblat/corrected/zorblat.dcm").write_text("Zorblat")
    return root_directory


def find_identifiers(home, *texts):
    contents = {path: path.read_bytes() if path.is_file() else b"" for path in home.rglob("*")}
    contents |= {index: text.encode() for index, text in enumerate(texts)}
    return [
        (location, identifier)
        for location, content in contents.items()
        for identifier in PATIENT_IDENTIFIERS
        if identifier.encode() in content.lower() + str(location).lower().encode()
    ]


def confirm_import(pages, directory, monkeypatch):
    pages.upload_and_preview(directory)
    pages.confirm_import()
    assert Series.objects.count() == 2


def discard_import(pages, directory, monkeypatch):
    pages.upload_and_preview(directory)
    pages.download_labels()
    pages.post("discard")


def cancel_import(pages, directory, monkeypatch):
    pages.upload_files(directory)
    job_queue.cancel_jobs(Job.objects.all())
    job_queue.run_maintenance()


def abandon_during_upload(pages, directory, monkeypatch):
    pages.begin_upload(directory)
    pages.send_chunk(0)
    monkeypatch.setattr(batches, "IDLE_TIMEOUT", timedelta(0))
    job_queue.run_maintenance()


def abandon_at_preview(pages, directory, monkeypatch):
    pages.upload_and_preview(directory)
    job_queue.run_maintenance()
    assert "Zorblat" in pages.get_batch_html()
    monkeypatch.setattr(batches, "IDLE_TIMEOUT", timedelta(0))
    job_queue.run_maintenance()


def exceed_file_limit(pages, directory, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILES", 4)
    pages.upload_files(directory)
    job_queue.run_queued_jobs()
    assert "more than 4 files" in Job.objects.get().message


def upload_invalid_manifest(pages, directory, monkeypatch):
    (directory / "manifest.csv").write_text("case,arm,path,Zorblat,Zorblat\nZorblat,motion,Zorblat,,\n")
    pages.upload_files(directory)
    job_queue.run_queued_jobs()
    assert "two columns are named" in Job.objects.get().message


def import_on_full_disk(pages, directory, monkeypatch):
    def save_first_volume_only(volume, saved_records=[], original_save=storage.save_volume):  # noqa: B006
        if saved_records:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        saved_records.append(original_save(volume))
        return saved_records[0]

    monkeypatch.setattr(storage, "save_volume", save_first_volume_only)
    pages.upload_and_preview(directory)
    pages.confirm_import()
    assert "disk is full" in Job.objects.last().message
    assert not Series.objects.exists()


@pytest.mark.parametrize(
    "run_scenario",
    [
        confirm_import,
        discard_import,
        cancel_import,
        abandon_during_upload,
        abandon_at_preview,
        exceed_file_limit,
        upload_invalid_manifest,
        import_on_full_disk,
    ],
)
def test_an_upload_persists_no_patient_identifier(
    import_pages, upload_directory, home, monkeypatch, capfd, run_scenario
):
    # A value that appears in no SQL statement cannot be in the database's free pages or write-ahead log.
    with CaptureQueriesContext(connection) as queries:
        run_scenario(import_pages, upload_directory, monkeypatch)
    assert any("INSERT INTO" in query["sql"] for query in queries)
    assert find_identifiers(home, str(queries.captured_queries), *capfd.readouterr()) == []
    assert list((home / "imports").iterdir()) == []
    assert len(list(home.glob("volumes/*"))) == Series.objects.count()
    import_pages.batch.refresh_from_db()
    assert not import_pages.batch.is_open


def make_identifiable_exams():
    name_elements = {"PatientName": "Zorblat", "SeriesDescription": "Zorblat"}
    return [
        make_exam_slices(
            seed,
            "Zorblat",
            f"Zorblat-{scanner_type}",
            10,
            StudyInstanceUID=f"{PATIENT_IDENTIFIERS[3]}.{seed}",
            **name_elements,
        )
        for seed, scanner_type in enumerate(["mobile", "fixed"])
    ]


def pair_in_pacs(pages, api, pacs, tmp_path):
    for instances in make_identifiable_exams():
        pacs.add(instances)
    pages.begin_pacs()
    pacs.get_error_status = lambda parts: 503
    assert "HTTP 503" in pages.post("pacs-step", search="", patient_name="Zorblat").text
    pacs.get_error_status = lambda parts: None
    search_response = pages.post("pacs-step", search="", patient_name="Zorblat", first_day="2024-03-10")
    assert "Zorblat" in search_response.text
    assert find_identifiers(tmp_path, str(search_response.redirect_chain)) == []
    pages.post("pacs-step", pair="", portable="Zorblat-mobile, Zorblat-mobile")
    job_queue.run_queued_jobs()
    for status in (401, None):
        pacs.get_error_status = lambda parts, status=status: status
        pages.post("pacs-step", retrieve="")
        job_queue.run_queued_jobs()


def pair_in_api_upload(pages, api, pacs, tmp_path):
    files = [encode_dataset(instance) for instances in make_identifiable_exams() for instance in instances]
    api.upload_files(
        files=[SimpleUploadedFile(f"zorblat{index}", file) for index, file in enumerate(files)], unsorted="true"
    )
    job_queue.run_queued_jobs()
    api.send_json("pair", method="put", portable=["Zorblat-mobile, Zorblat-mobile"])


@pytest.mark.parametrize("run_scenario", [pair_in_pacs, pair_in_api_upload])
def test_pairing_exposes_no_patient_identifier_in_storage_or_later_responses(
    import_pages, api, pacs, home, tmp_path, capfd, caplog, run_scenario
):
    caplog.set_level(logging.DEBUG)
    with CaptureQueriesContext(connection) as queries:
        run_scenario(import_pages, api, pacs, tmp_path)
        assert len(api.confirm_import()) == 2
    query_log = str(queries.captured_queries)
    routes = "importing:start importing:flow importing:api-imports readerstudy:schedule readerstudy:records"
    routes += " readerstudy:api-cases readerstudy:api-jobs readerstudy:api-events readerstudy:api-launch"
    responses = [api.client.get(reverse(route, args=[api.study.id])) for route in routes.split()]
    assert {response.status_code for response in responses} == {200}
    responses += [api.get(route) for route in ("import", "preview", "picks")]
    session_state = str(dict(api.client.session)) + str(api.client.cookies)
    assert (
        find_identifiers(
            home, query_log, session_state, caplog.text, *capfd.readouterr(), *(response.text for response in responses)
        )
        == []
    )


def test_the_originals_are_deleted_as_soon_as_they_are_read(import_pages, upload_directory, home):
    import_pages.upload_files(upload_directory)
    assert find_identifiers(home)
    job_queue.run_queued_jobs()
    assert {path.suffix for path in (home / "imports").glob("*/*")} == {".json", ".npy", ".png"}


def test_the_command_persists_no_patient_identifier_in_a_real_home_directory(upload_directory, home, tmp_path):
    script = """
import sys, django
django.setup()
from django.core.management import call_command
from readerstudy.models import User
from readerstudy.design.studies import create_study
call_command("migrate", verbosity=0, skip_checks=True)
create_study(User.objects.create(username="coordinator"), name="Study")
call_command("import_cases", "Study", sys.argv[1], "--links", sys.argv[2])
sys.stdout.flush()
import os; os._exit(0)  # leaves the write-ahead log in place
"""
    environment = os.environ | {"READERSTUDY_HOME": str(home), "DJANGO_SETTINGS_MODULE": "readerstudy.site.settings"}
    command = [sys.executable, "-c", script, upload_directory, tmp_path / "links.csv"]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[4], check=True)
    assert "C001,Zorblat,motion" in (tmp_path / "links.csv").read_text()
    assert (home / "readerstudy.sqlite3-wal").stat().st_size
    assert find_identifiers(home) == []
