import csv

import numpy as np
import pytest
from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.cases.importing import uploads
from readerstudy.core import storage
from readerstudy.models import ImportBatch, Series
from tests.browser.study_driver import run_job_when_queued
from tests.dicom_files import make_head_voxels, save_nifti, save_scan
from tests.factories import PASSWORD, create_study_fixture


@pytest.fixture
def page(create_page, transactional_db, tmp_path, monkeypatch):
    """The import page of a logged-in coordinator, with a directory selected."""
    monkeypatch.setattr(uploads, "CHUNK_BYTES", 5000)
    save_scan(tmp_path / "up/Müller/motion", 1)
    save_scan(tmp_path / "up/Müller/motion", 2, SeriesNumber=3)
    save_nifti(tmp_path / "up/Müller/reference.nii", 3)
    study = create_study_fixture(case_count=0, reader_count=1, launch=False).study
    page = create_page()
    page.goto(reverse("importing:start", args=[study.id]))
    page.get_by_label("Username").fill("coordinator")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_label("Choose a folder").set_input_files(tmp_path / "up")
    return page


def test_a_directory_is_imported_despite_a_dropped_request(page):
    page.route("**/chunks/1/", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Upload and preview").click()
    run_job_when_queued(page)
    page.get_by_role("figure").filter(has_text="series 3").get_by_role("button", name="Use this series").click()
    expect(page.get_by_text("2 scans into 1 new case")).to_be_visible()
    expect(page.get_by_role("button", name="Confirm the import")).to_be_disabled()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the list of labels").click()
    page.get_by_role("button", name="Confirm the import").click()
    run_job_when_queued(page)
    expect(page.get_by_text("Imported 2 scans")).to_be_visible()

    links = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [(link["label"], link["case"]) for link in links] == [("C001", "Müller")] * 2
    for arm, seed in (("motion", 2), ("reference", 3)):
        assert np.array_equal(
            storage.load_volume(Series.objects.get(arm__key=arm).image).voxels, make_head_voxels(seed=seed)
        )


def test_a_dropped_directory_is_handled_like_a_selected_one(page, tmp_path):
    page.get_by_role("button", name="Clear").click()
    for number in range(120):
        (tmp_path / f"up/{number}.txt").touch()
    box = page.locator(".drop").bounding_box()
    drag_event = {"x": box["x"] + 20, "y": box["y"] + 20}
    drag_event["data"] = {"items": [], "files": [str(tmp_path / "up")], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, **drag_event})
    expect(page.get_by_text("133 files")).to_be_visible()
    page.get_by_role("button", name="Upload and preview").click()
    run_job_when_queued(page)
    expect(page.get_by_text("up/Müller/reference.nii")).to_be_visible()


def test_a_second_directory_with_the_same_name_replaces_nothing(page, tmp_path):
    save_nifti(tmp_path / "other/up/Müller/reference.nii", 4)
    for directory in ("up", "other/up"):
        page.get_by_label("Choose a folder").set_input_files(tmp_path / directory)
    expect(page.get_by_text("14 files")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.get_by_role("button", name="Upload and preview").click()
    run_job_when_queued(page)
    expect(page.get_by_text("up/Müller/reference.nii")).to_have_count(2)


def test_cancelling_an_upload_discards_it(page):
    page.route("**/chunks/*/", lambda route: route.abort())
    page.get_by_role("button", name="Upload and preview").click()
    expect(page.get_by_text("Trying again")).to_be_visible()
    with page.expect_response("**/discard/"):
        page.get_by_role("button", name="Cancel").click()
    assert ImportBatch.objects.get().state == ImportBatch.State.DISCARDED
    expect(page.get_by_role("button", name="Upload and preview")).to_be_enabled()
