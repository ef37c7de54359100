import io
import os
import zipfile
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import Mock

import docx
import openpyxl
import pytest
from django.apps import apps
from django.core.files.uploadedfile import SimpleUploadedFile
from django.template import Context, Template
from django.urls import reverse

from analysis.phantom_checks import records
from analysis.phantom_checks.models import PhantomCheck
from analysis.report.context import ReportContext
from analysis.report.files import FILE_BUILDERS
from analysis.stats import analyze
from imaging.files import write_volume
from readerstudy.common.errors import InputError
from readerstudy.core import correctors
from readerstudy.jobs import job_queue
from readerstudy.models import Job
from tests.analysis.studies import build_long_ratings, generate_scores
from tests.confirmation_page import submit_confirmation
from tests.factories import create_user, finish_study, make_head_volume

pytestmark = pytest.mark.django_db

MODEL_SHA256 = "ab" * 32
LIST_URL = "/phantom/"


@pytest.fixture(autouse=True)
def home(settings, tmp_path):
    settings.HOME = tmp_path / "home"
    return settings.HOME


@pytest.fixture
def offset_model(monkeypatch):
    """Register a fake model that adds 9 HU, which puts water outside its limits, and return its corrector."""
    card = SimpleNamespace(sha256=MODEL_SHA256, name="Nine up", modality="CT")
    corrector = SimpleNamespace(**vars(card), process_volume=Mock(side_effect=add_offset))
    monkeypatch.setattr(
        correctors, "list_available_models", lambda: [card, SimpleNamespace(sha256="c", name="", modality="MR")]
    )
    monkeypatch.setattr("correction.jobs.load_stored_runner", lambda sha256, options: {card.sha256: corrector}[sha256])
    return corrector


def add_offset(volume, progress):
    return volume.replace_voxels(volume.voxels + 9)


@pytest.fixture
def physicist(client, offset_model):
    user = create_user("physicist", may_create_studies=True)
    client.force_login(user)
    return user


@pytest.fixture(scope="module")
def dicom_files(phantom_factory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("phantom") / "series"
    write_volume(phantom_factory(), directory)
    return [path.read_bytes() for path in sorted(directory.iterdir())]


@pytest.fixture
def uploader(client, physicist, dicom_files):
    def post_scan(files=None, **fields):
        files = files or [SimpleUploadedFile("Private^Name.dcm", content) for content in dicom_files]
        defaults = {"name": "<i>Bay 2", "protocol": "adult-abdomen", "degradation": "none", "scan": files}
        return client.post(LIST_URL, defaults | fields)

    return post_scan


@pytest.fixture
def check(uploader):
    uploader(model=MODEL_SHA256)
    job_queue.run_queued_jobs()
    return PhantomCheck.objects.get()


def post_assessment(client, check, **changes):
    values = {"acquired_resolution": 7, "corrected_resolution": 7, "acquired_artifacts": "none"}
    return client.post(reverse("phantom:calls", args=[check.id]), values | {"corrected_artifacts": "none"} | changes)


def render_model_page(sha256=MODEL_SHA256):
    return Template("{% load phantom_checks %}{% model_phantom_checks sha256 %}").render(Context({"sha256": sha256}))


def test_an_upload_is_measured_before_and_after_correction_and_is_not_stored(client, check, home):
    page = client.get(check.get_absolute_url()).text

    assert check.result["corrected"]["ct_numbers"]["water"] == pytest.approx(check.result["ct_numbers"]["water"] + 9)
    assert "Worse after correction: Water" in page
    assert "&lt;i&gt;Bay 2" in page
    assert (page.count("<sup>a</sup></td>"), "<sup>a</sup>suggested, not yet confirmed" in page) == (4, True)
    assert [path for path in home.rglob("*") if path.is_file() and path.stat().st_size] == []


def test_the_model_corrects_the_degraded_scan_and_all_three_are_compared(client, uploader, home):
    url = uploader(model=MODEL_SHA256, degradation="noise", severity="severe").url
    job_queue.run_queued_jobs()

    result = client.get(f"{url}phantom.json").json()
    assert result["degraded"]["noise_hu"] == pytest.approx((result["noise_hu"] ** 2 + 20**2) ** 0.5, rel=0.1)
    assert result["corrected"]["noise_hu"] == pytest.approx(result["degraded"]["noise_hu"])
    assert ("cnr" in result["worsened"], "cnr" in result["not_restored"], "water" in result["worsened"]) == (0, 1, 1)
    assert "simulated low-dose noise (severe, seed 0)" in client.get(url).text
    assert not list(home.rglob("*.npz"))


def test_a_corrected_scan_is_uploaded_in_place_of_a_model(client, uploader, dicom_files):
    def build_files():
        return [SimpleUploadedFile("slice.dcm", content) for content in dicom_files]

    assert "not both" in uploader(model=MODEL_SHA256, corrected_scan=build_files()).text
    url = uploader(corrected_scan=build_files()).url
    job_queue.run_queued_jobs()

    assert "this check does not test the model" in client.get(url).text


def test_an_archive_with_no_model_is_measured_as_acquired(client, uploader, dicom_files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zip_file:
        for index, content in enumerate(dicom_files):
            zip_file.writestr(f"scan/{index}", content)

    url = uploader([SimpleUploadedFile("scan.zip", archive.getvalue())]).url
    assert "data-refresh" in client.get(url).text
    job_queue.run_queued_jobs()

    result = client.get(f"{url}phantom.json").json()
    assert (result["overall"], result["kvp"], "corrected" in result) == ("pass", 120, False)


def test_a_head_scan_is_rejected_immediately_and_not_stored(uploader, home, tmp_path):
    write_volume(make_head_volume(shape=(6, 128, 128), spacing=(5, 1.5, 1.5)), tmp_path / "head.nii")

    response = uploader([SimpleUploadedFile("head.nii", (tmp_path / "head.nii").read_bytes())])

    assert "not a scan of the ACR CT phantom" in response.text
    assert (Job.objects.count(), home.exists()) == (0, False)


def test_a_non_image_file_is_rejected_with_a_reason(uploader):
    assert "notes.txt: neither DICOM nor NIfTI" in uploader([SimpleUploadedFile("notes.txt", b"hello")]).text


def test_an_mri_model_cannot_be_chosen(uploader):
    assert "Select a valid choice" in uploader(model="c").text


def test_a_changed_assessment_changes_the_verdict_and_every_assessment_is_retained(client, check):
    post_assessment(client, check)
    client.force_login(create_user("second", may_create_studies=True))
    post_assessment(client, check, corrected_resolution=0, comment="<b>blurred")

    result = client.get(reverse("phantom:json", args=[check.id])).json()
    assert result["worsened"] == ["water", "resolution"]
    assessments = [entry for entry in result["calls"] if (entry["scan"], entry["check"]) == ("corrected", "resolution")]
    assert [(entry["by"], entry["suggested"], entry["value"]) for entry in assessments] == [
        ("physicist", 7, 7),
        ("second", 7, 0),
    ]
    report = client.get(reverse("phantom:report", args=[check.id])).text
    assert "changed from the suggested “7 lp/cm” by second" in report
    assert "&lt;b&gt;blurred" in report
    assert PhantomCheck.objects.get().result == check.result


def test_a_stale_assessment_form_records_nothing_and_preserves_its_comment(client, check):
    seen_call_count = client.get(check.get_absolute_url()).context["form"]["seen_call_count"].value()
    post_assessment(client, check, acquired_artifacts="major", seen_call_count=seen_call_count)

    response = post_assessment(client, check, comment="Looks clean", seen_call_count=seen_call_count)

    assert (response.status_code, "physicist recorded calls" in response.text) == (409, True)
    assert client.get(reverse("phantom:json", args=[check.id])).json()["overall"] == "fail"
    form = response.context["form"]
    assert (form["acquired_artifacts"].value(), form["comment"].value()) == ("major", "Looks clean")
    post_assessment(client, check, seen_call_count=form["seen_call_count"].value())
    result = client.get(reverse("phantom:json", args=[check.id])).json()
    assert result["overall"] == "pass"
    assert (result["check"]["name"], result["model"]) == ("<i>Bay 2", {"name": "Nine up", "sha256": MODEL_SHA256})


def test_an_assessment_with_an_invalid_resolution_records_nothing(client, check):
    post_assessment(client, check, acquired_resolution=11)

    assert not check.calls.exists()
    assert "Select a valid choice" in client.get(check.get_absolute_url()).text


def test_a_check_is_attached_to_its_model_and_to_reports_until_it_is_withdrawn(client, check):
    assert "Worse: Water" in render_model_page()
    assert "has not been checked" in render_model_page("cd" * 32)
    table, note = records.build_study_blocks([MODEL_SHA256, "cd" * 32], include_figures=False)
    assert "Worse after correction: Water" in table.caption
    assert f"{'cd' * 32} has not been checked" in note
    assert records.build_study_blocks([], include_figures=False) == []

    page = client.get(reverse("phantom:withdraw", args=[check.id]))
    assert "Worse: Water" in render_model_page()
    submit_confirmation(client, page)

    assert "has not been checked" in render_model_page()
    assert "has not been checked" in records.build_study_blocks([MODEL_SHA256], include_figures=False)[0]
    assert "Withdrawn" in client.get(LIST_URL).text


def test_only_its_uploader_withdraws_a_check(client, check):
    client.force_login(create_user("second", may_create_studies=True))

    assert client.post(reverse("phantom:withdraw", args=[check.id])).status_code == 404


def test_a_user_who_may_not_create_studies_gets_404(client, check):
    client.force_login(create_user("reader"))
    urls = [reverse(f"phantom:{name}", args=[check.id]) for name in ("check", "calls", "withdraw", "report", "json")]

    assert {client.post(url).status_code for url in [LIST_URL, *urls]} == {404}


def run_next_step(queue):
    job_queue.run_job(job_queue.get_queued_jobs(queue).get().id, queue=queue)


def test_the_gpu_queue_corrects_and_the_general_queue_measures(uploader):
    uploader(model=MODEL_SHA256)

    run_next_step("gpu")
    assert not records.list_model_checks([MODEL_SHA256]).exists()
    run_next_step("general")

    assert records.list_model_checks([MODEL_SHA256]).get().result["worsened"] == ["water"]


def test_a_check_cancelled_after_its_correction_resumes_without_correcting_again(client, uploader, offset_model):
    url = uploader(model=MODEL_SHA256).url
    job_id = Job.objects.get().id
    run_next_step("gpu")

    client.post(reverse("readerstudy:cancel-job", args=[job_id]))
    job_queue.run_maintenance()
    job_queue.run_queued_jobs()
    assert "Cancelled" in client.get(url).text
    client.post(reverse("readerstudy:retry-job", args=[job_id]))
    job_queue.run_queued_jobs()

    assert "Worse after correction: Water" in client.get(url).text
    assert offset_model.process_volume.call_count == 1


def test_a_check_withdrawn_during_its_correction_is_not_measured_and_its_scan_is_deleted(uploader, offset_model, home):
    def withdraw_and_correct(volume, progress):
        records.withdraw_check(PhantomCheck.objects.get())
        return volume

    offset_model.process_volume.side_effect = withdraw_and_correct
    uploader(model=MODEL_SHA256)
    job_queue.run_queued_jobs()
    job_queue.run_maintenance()

    assert (Job.objects.get().state, PhantomCheck.objects.get().result) == ("cancelled", {})
    assert list(home.rglob("*.npz")) == []


def test_a_job_queued_by_the_first_release_is_migrated_to_a_chain(uploader):
    uploader(model=MODEL_SHA256)
    Job.objects.update(**Job.objects.get().next_steps[0], next_steps=[])

    import_module("analysis.phantom_checks.migrations.0002_chain_correction_jobs").prepend_correction_steps(apps, None)
    job_queue.run_queued_jobs()

    assert PhantomCheck.objects.get().result["worsened"] == ["water"]


def test_a_failed_correction_reports_its_cause_and_its_scan_is_retained_for_a_day(client, uploader, home, offset_model):
    offset_model.process_volume.side_effect = InputError("The weights are damaged.")
    url = uploader(model=MODEL_SHA256).url
    job_queue.run_queued_jobs()
    job_queue.run_maintenance()

    assert "The weights are damaged" in client.get(url).text
    [staged_path] = home.rglob("*.npz")
    assert b"Private" not in staged_path.read_bytes()

    os.utime(staged_path, (0, 0))
    job_queue.run_maintenance()
    job_queue.retry_jobs(Job.objects.all())
    job_queue.run_queued_jobs()

    assert "Upload it again" in client.get(url).text


def test_the_report_of_a_study_that_used_the_model_contains_its_check(client, check, study_fixture):
    motion_series, corrected_series = (study_fixture.study.arms.get(key=key).series for key in ("motion", "corrected"))
    corrected_series.update(
        made_from=motion_series.first(), provenance={"model_sha256": MODEL_SHA256, "model_name": "Nine up"}
    )
    finish_study(study_fixture)
    client.force_login(study_fixture.statistician)

    page = client.get(reverse("analysis:results", args=[study_fixture.study.id]), follow=True).text

    assert "Worse after correction: Water" in page
    assert page.count("data:image/png") == 12


def test_word_excel_and_latex_contain_the_phantom_tables(check):
    report_context = ReportContext(
        analysis=analyze(build_long_ratings(*generate_scores())),
        title="A study",
        phantom_blocks=lambda include_figures: records.build_study_blocks(
            [MODEL_SHA256, "cd" * 32], include_figures=include_figures
        ),
    )
    workbook = openpyxl.load_workbook(io.BytesIO(FILE_BUILDERS["tables.xlsx"](report_context)))
    [water_row] = [row for row in workbook["Phantom"].iter_rows(values_only=True) if row[0] == "Water"]
    assert (water_row[3], water_row[5]) == ("Pass", "Fail")
    assert "has not been checked" in list(workbook["Conclusion"].values)[-1][0]
    document = docx.Document(io.BytesIO(FILE_BUILDERS["tables.docx"](report_context)))
    assert water_row in [tuple(cell.text for cell in row.cells) for table in document.tables for row in table.rows]
    assert "Worse after correction: Water" in FILE_BUILDERS["tables.tex"](report_context).decode()
