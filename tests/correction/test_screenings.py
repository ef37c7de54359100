"""Tests of screening in the app: the pages, the API and the check before launch."""

import io
import os
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from correction import registry
from correction.runners.program import parse_program
from imaging.files import read_volume, write_volume
from readerstudy.design.studies import create_study
from readerstudy.erasure.patients import describe_patient_erasure, erase_patient
from readerstudy.jobs import job_queue
from readerstudy.models import ArmSource, Screening, Study
from tests.confirmation_page import submit_confirmation
from tests.factories import add_case, create_user
from tests.mr_scans import make_abdomen_volume

pytestmark = pytest.mark.django_db

FINISHED_IMAGES = {"model_name": "Vendor", "model_version": "2"}


@pytest.fixture(autouse=True)
def home(settings, tmp_path):
    settings.HOME = tmp_path / "home"
    return settings.HOME


@pytest.fixture
def post_scan(client, tmp_path):
    client.force_login(create_user("owner", may_create_studies=True))
    write_volume(make_abdomen_volume(slice_count=3, size=96), tmp_path / "scan.nii")

    def post(url="/api/screenings/", **fields):
        scans = [SimpleUploadedFile("Private^Name.nii", (tmp_path / "scan.nii").read_bytes())]
        return client.post(url, {"scans": scans, "degradation": "noise", "severity": "mixed", "seed": 0} | fields)

    return post


def test_a_program_is_screened_from_the_page_and_its_scans_are_not_kept(client, post_scan, home):
    record = registry.add_program(parse_program("cp {input} {output}", 60), name="<i>Copy")
    url = post_scan("/screenings/", model_sha256=record.sha256).url
    assert "data-refresh" in client.get(url).text
    job_queue.run_queued_jobs()

    page = client.get(url).text
    assert ("No effect: it meets no criterion" in page, "&lt;i&gt;Copy" in page, "Private" in page) == (1, 1, 0)
    assert client.get(f"{url}files/verdicts.json").json() == {"<i>Copy": "no_effect"}
    assert url in client.get(reverse("correction:model", args=[record.sha256])).text
    assert not list((home / "screenings").iterdir())


def test_an_erasure_deletes_the_patients_screening_images_and_refuses_a_new_screening(post_scan, home, tmp_path):
    post_scan(**FINISHED_IMAGES)
    Screening.objects.update(result={"losses": [{"caption": "", "images": ["patch"]}]})
    user = create_user("coordinator")
    study = create_study(user, name="Study")
    for label, volume, is_deleted in (
        ("C001", make_abdomen_volume(slice_count=3, size=64), False),
        ("C002", read_volume(tmp_path / "scan.nii"), True),
    ):
        case = add_case(study, label, motion=volume)
        erase_patient(case, user, acknowledged=[entry.key for entry in describe_patient_erasure(case, user)])
        screening = Screening.objects.get()
        contents = screening.result["losses"], screening.scan_identifiers, list((home / "screenings").iterdir())
        assert list(map(bool, contents)) == [not is_deleted] * 3
    assert "has been erased" in post_scan(**FINISHED_IMAGES).json()["detail"]


def test_finished_images_are_screened_through_the_api_and_only_their_owner_sees_the_gallery(client, post_scan):
    url = f"/api/screenings/{post_scan(**FINISHED_IMAGES).json()['id']}/"
    assert client.get(f"{url}files/inputs.zip").status_code == 400
    job_queue.run_queued_jobs()
    assert client.get(url).json()["awaits_results"]
    inputs = zipfile.ZipFile(io.BytesIO(client.get(f"{url}files/inputs.zip").getvalue()))
    clean_scan = inputs.read(next(name for name in inputs.namelist() if "_clean_" in name))

    def post_results(names):
        return client.post(f"{url}results/", {"results": [SimpleUploadedFile(name, clean_scan) for name in names]})

    assert "There is no result of scan1_" in post_results(inputs.namelist()[1:]).json()["detail"]
    assert post_results(inputs.namelist()).status_code == 202
    assert post_results(inputs.namelist()).status_code == 400
    job_queue.run_queued_jobs()

    screening = Screening.objects.get()
    assert client.get(url).json()["verdict"] == "harms"
    assert "data:image/png" in client.get(f"{url}files/report.html").text
    client.force_login(create_user("colleague", may_create_studies=True))
    for page_url in (f"{url}files/report.html", screening.get_absolute_url()):
        assert "data:image/png" not in client.get(page_url).text
    client.force_login(screening.user)
    submit_confirmation(client, client.get(reverse("correction:screening-images", args=[screening.id])))
    screening.refresh_from_db()
    assert (screening.verdict, screening.result["losses"]) == ("harms", [])


def test_invalid_requests_store_nothing_and_idle_scans_expire(post_scan, home):
    assert "name and version" in post_scan().json()["detail"]
    assert "only to motion in CT" in post_scan(severity="double-skull", **FINISHED_IMAGES).json()["detail"]
    assert (Screening.objects.count(), list(home.rglob("*.npz"))) == (0, [])
    directory = home / "screenings" / post_scan(**FINISHED_IMAGES).json()["id"]
    job_queue.run_queued_jobs()
    job_queue.run_maintenance()
    assert directory.exists()
    os.utime(directory, (0, 0))
    job_queue.run_maintenance()
    assert not directory.exists()


def test_the_check_before_launch_shows_each_arms_verdict_or_that_it_has_none(client, draft):
    study, user = draft.study, draft.coordinator
    client.force_login(user)
    arm, input_arm = (study.arms.get(key=key) for key in ("corrected", "motion"))
    ArmSource.objects.create(arm=arm, input_arm=input_arm, method="imported", settings=FINISHED_IMAGES)

    def add_screening(verdict, **fields):
        job = study.jobs.create(kind="screen", state="done")
        values = {"modality": Study.objects.get().modality, "seed": 0, "scan_count": 3} | FINISHED_IMAGES | fields
        Screening.objects.create(user=user, job=job, verdict=verdict, **values)

    def get_status():
        readiness = client.get(f"/api/studies/{study.id}/launch/").json()
        kinds = [finding["kind"] for finding in readiness["findings"]]
        return [entry["verdict"] for entry in readiness["screening"]], "harmful model" in kinds

    add_screening("harms", model_version="1")
    assert get_status() == ([None], False)
    assert "has not been screened" in client.get(reverse("readerstudy:schedule", args=[study.id])).text
    add_screening("helps")
    assert get_status() == (["helps"], False)
    add_screening("harms")
    add_screening("helps")
    assert get_status() == (["harms"], True)
    assert "Harms on 3 scans" in client.get(reverse("readerstudy:schedule", args=[study.id])).text
