import pytest
from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.jobs import job_queue
from tests.browser.viewer import find_accessibility_violations
from tests.dicom_files import make_exam_slices, save_datasets
from tests.factories import PASSWORD, create_study_fixture
from tests.mock_pacs import run_mock_pacs

SCANS = [("A", "Mobile1", 10), ("A", "Fixed1", 11), ("B", "Mobile1", 10), ("B", "Fixed1", 20)]


@pytest.fixture
def study(transactional_db, settings, tmp_path):
    settings.HOME = tmp_path / "home"
    study = create_study_fixture(case_count=0, reader_count=1, launch=False).study
    study.arms.filter(role="corrected").delete()
    return study


@pytest.fixture
def page(create_page, study):
    page = create_page()
    page.goto(reverse("importing:start", args=[study.id]))
    page.get_by_label("Username").fill("coordinator")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_text("From a PACS")).to_be_visible()
    return page


def click_button(page, name, *, starts_job=False):
    page.get_by_role("button", name=name).click()
    if starts_job:
        expect(page.get_by_text("Waiting for the worker")).to_be_visible()
        job_queue.run_queued_jobs()


def test_a_pacs_import_is_followed_by_a_launch_with_an_acknowledged_warning(page, study, settings):
    settings.HOME.mkdir(exist_ok=True)
    with run_mock_pacs() as pacs:
        for seed, scan in enumerate(SCANS):
            pacs.add(
                make_exam_slices(seed, *scan, SliceThickness=5 if "Fixed1" in scan else 2.5, SeriesDescription="Head")
            )
        (settings.HOME / "pacs.toml").write_text(f'[Radiology]\nurl = "{pacs.url}"\nusers = ["coordinator"]\n')
        page.reload()
        click_button(page, "Search Radiology")
        page.get_by_label("Station").fill("Mobile")
        page.keyboard.press("Enter")
        page.get_by_label("Mobile, Mobile1").check()
        assert "Mobile" not in page.url
        click_button(page, "Pair the scans", starts_job=True)
        expect(page.get_by_text("Picked 1 pair from 2 portable scans")).to_be_visible()
        assert find_accessibility_violations(page) == []
        click_button(page, "Retrieve and preview", starts_job=True)
    with page.expect_download():
        click_button(page, "Download the list of labels")
    click_button(page, "Confirm the import", starts_job=True)
    page.get_by_role("link", name="See the cases").click()
    page.get_by_role("link", name="Case flow").click()
    expect(page.get_by_text("No fixed scan within ±2 days")).to_be_visible()

    page.get_by_role("link", name="Schedule").click()
    expect(page.get_by_text("The Motion arm has thinner slices")).to_be_visible()
    click_button(page, "Launch study")
    page.get_by_label("I have looked at this").check()
    assert not study.jobs.filter(kind="launch").exists()
    with page.expect_navigation():
        click_button(page, "Launch study")
    job_queue.run_queued_jobs()
    expect(page.get_by_text("Launched on")).to_be_visible()


def test_an_unsorted_directory_is_paired(page, tmp_path):
    for seed, scan in enumerate(SCANS):
        save_datasets(make_exam_slices(seed, *scan), tmp_path / "dump", f"{seed}-{{}}")
    page.get_by_label("Choose a folder").set_input_files(tmp_path / "dump")
    page.get_by_label("The scans are not sorted").check()
    click_button(page, "Upload and preview", starts_job=True)
    page.get_by_label("Mobile, Mobile1").check()
    click_button(page, "Pair the scans")
    expect(page.get_by_text("2 scans into 1 new case")).to_be_visible()
