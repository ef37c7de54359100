import zipfile

from playwright.sync_api import expect

from tests.factories import PASSWORD, create_study_fixture, finish_study


def test_a_coordinator_exports_images_and_an_archive_and_imports_it(page, transactional_db, tmp_path):
    items = [{"key": "noise", "label": "Noise", "role": "quality", "scale": list("abcde")}]
    study_fixture = create_study_fixture(case_count=2, reader_count=1, items=items)
    finish_study(study_fixture, lambda read, item: 1 + (read.position + item.position) % 5)
    page.goto(f"/studies/{study_fixture.study.id}/export/")
    page.get_by_label("Username").fill(study_fixture.coordinator.username)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")

    page.get_by_label("Cases").fill("C009")
    page.get_by_role("button", name="Download images").click()
    expect(page.get_by_text("The study has no case “C009”")).to_be_visible()
    page.get_by_label("Corrected").check()
    page.get_by_label("Cases").fill("C001")
    page.get_by_label("As shown to readers").check()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download images").click()
    with zipfile.ZipFile(download.value.path()) as zip_file:
        assert zip_file.namelist() == ["C001/corrected.json", "C001/corrected.nii.gz"]

    page.get_by_label("Include every arm's images").check()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download archive").click()
    download.value.save_as(tmp_path / "study.zip")

    page.get_by_role("link", name="Studies", exact=True).click()
    page.get_by_role("link", name="Import a study").click()
    page.get_by_label("Study archive").set_input_files(tmp_path / "study.zip")
    page.get_by_role("button", name="Import").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Imported, read-only")
    expect(page.locator("#conclusion")).to_be_visible()
    page.get_by_role("link", name="Records", exact=True).click()
    expect(page.get_by_role("cell", name="archive imported")).to_be_visible()
