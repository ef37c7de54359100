import pytest
from django.urls import reverse
from playwright.sync_api import expect

from tests.browser.study_driver import run_job_when_queued
from tests.dicom_files import save_nifti
from tests.factories import PASSWORD, create_study_fixture


@pytest.fixture
def study(transactional_db):
    return create_study_fixture(case_count=0, reader_count=1, launch=False).study


def test_a_coordinator_assigns_the_columns_of_a_manifest_and_of_a_later_upload(page, study, tmp_path):
    for seed, name in enumerate("abc"):
        save_nifti(tmp_path / f"up/{name}.nii", seed)
    (tmp_path / "list.csv").write_text("Fall,arm,path,SDH present\na,motion,a.nii,1\nb,motion,b.nii,\nc,motion,c.nii,")
    (tmp_path / "truth.csv").write_text("Nr,Patient name,Blutung,Site\na,Ann,1,A\nb,Ann,1,B\nd,,0,B")
    page.goto(reverse("importing:start", args=[study.id]))
    page.get_by_label("Username").fill("coordinator")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")

    page.get_by_label("Choose a folder").set_input_files(tmp_path / "up")
    page.get_by_label("Manifest (optional)").set_input_files(tmp_path / "list.csv")
    page.get_by_role("button", name="Upload and preview").click()
    page.locator("[name=column-case]").select_option("Fall")
    page.get_by_role("button", name="Upload and preview").click()
    run_job_when_queued(page)
    expect(page.get_by_text("but no negatives")).to_be_visible()
    page.get_by_label("An empty truth cell means").select_option("absent")
    expect(page.get_by_text("1 positive, 2 negative, 0 unknown")).to_be_visible()
    with page.expect_download():
        page.get_by_role("button", name="Download the list of labels").click()
    page.get_by_role("button", name="Confirm the import").click()
    run_job_when_queued(page)
    # The progress page reloads itself, which would abort the next navigation.
    expect(page.get_by_text("Imported 3 scans")).to_be_visible()

    page.goto(reverse("analysis:plan", args=[study.id]))
    page.get_by_label("CSV or Excel file").set_input_files(tmp_path / "truth.csv")
    page.get_by_role("button", name="Upload and preview").click()
    expect(page.get_by_role("button", name="Save")).to_be_disabled()
    page.get_by_label("Use of Nr").select_option("case")
    expect(page.get_by_text("2 cases are matched")).to_be_visible()
    page.get_by_label("Use of Blutung").select_option("truth:sdh")
    expect(page.get_by_text("Replaces 1")).to_be_visible()
    page.get_by_label("Use of Site").select_option("subgroup")
    expect(page.get_by_text("Analysed once it is selected")).to_be_visible()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("row", name="Truth: Subdural hematoma")).to_contain_text("2 positive, 1 negative")
