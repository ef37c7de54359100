"""End-to-end test of a fetal MRI study on real slice stacks, from template to results."""

import nibabel
import pytest
from playwright.sync_api import expect

from tests import server
from tests.browser.study_driver import click_by_role, download_file, open_tab, parse_csv_rows
from tests.browser.test_end_to_end import JOB_TIMEOUT_MS, accept_invitation, create_invitation, prepare_study
from tests.browser.viewer import ViewerPage

pytestmark = pytest.mark.slow

SCORES = {"original": [2, 2, 1, 2], "corrected": [4, 3, 4, 4]}


@pytest.fixture
def scan_directory(tmp_path, test_data):
    for run in ("run1", "run3", "run5"):
        (tmp_path / "scans" / run).mkdir(parents=True)
        stack = nibabel.load(test_data / f"mri/validation/fetal_{run}_motion1.nii.gz")
        stack.slicer[:, :, 6:10].to_filename(tmp_path / "scans" / run / "original.nii.gz")
    return tmp_path / "scans"


def complete_session(page, slots, images):
    page.reload()
    click_by_role(page, "Open session", "link")
    click_by_role(page, "Start reading", "link")
    viewer = ViewerPage(page).wait_for_image()
    for slot in slots:
        image = images[slot["case"], slot["arm"]] = viewer.fetch_read_payload()["image"]
        window, value = image["windows"][0], int(viewer.get_value_readout(0.5, 0.55))
        assert viewer.get_grey_level(0.5, 0.55) == pytest.approx(min(255, 255 * value / window["width"]), abs=30)
        viewer.score_all_items(SCORES[slot["arm"]])
        viewer.go_to_next_case()
    click_by_role(page, "Close session")
    expect(page.get_by_text("is closed. Thank you.")).to_be_visible()


@pytest.mark.extended
def test_a_fetal_study_runs_from_the_template_to_its_tables(scan_directory, create_page, tmp_path):
    with server.start_command(tmp_path / "home") as site:
        link = next(word for word in site.startup_output.split() if "/join/" in word)
        coordinator = accept_invitation(create_page(base_url=site.url), link, "coordinator")
        prepare_study(coordinator, scan_directory, "Fetal MRI", scan_count=3)
        reader = accept_invitation(
            create_page(base_url=site.url), create_invitation(coordinator, "Reader", "reader"), "reader"
        )
        open_tab(coordinator, "Schedule")
        schedule, images = parse_csv_rows(download_file(coordinator, "schedule.csv")), {}
        click_by_role(coordinator, "Launch study")
        expect(coordinator.get_by_text("Launched on")).to_be_visible(timeout=JOB_TIMEOUT_MS)
        for number in "12":
            complete_session(reader, [slot for slot in schedule if slot["session"] == number], images)
            server.advance_days(site.home, 14)
        open_tab(coordinator, "Results")
        results = parse_csv_rows(download_file(coordinator, "results.csv"))
        expect(coordinator.get_by_text("ACR phantom checks")).to_have_count(0)

    assert len(images) == 6
    for (case, _), image in images.items():
        assert image == images[case, "original"]
        assert (image["unit"], image["slices"], image["rows"]) == ("", 4, 320)
    means = {(row["item"], row["arm"]): row["value"] for row in results if row["statistic"] == "mean"}
    assert [float(means["motion_artifacts", arm]) for arm in SCORES] == [1, 4]
    assert not {"agreement", "auc", "nri"} & {row["table"] for row in results}
