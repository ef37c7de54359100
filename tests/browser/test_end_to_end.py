"""End-to-end test of the paper's study, from scans to tables, with a real server, workers and browser."""

import io
import os
import re
import shutil
import sqlite3
import statistics
import subprocess
import zlib
from contextlib import closing
from pathlib import Path

import nibabel
import numpy as np
import openpyxl
import pytest
from playwright.sync_api import expect

from tests import server
from tests.browser.study_driver import click_by_role, download_file, open_tab, parse_csv_rows
from tests.browser.viewer import ViewerPage
from tests.factories import PASSWORD

pytestmark = pytest.mark.slow

JOB_TIMEOUT_MS = 240_000
ARMS = ("motion", "corrected", "reference")


def write_asymmetric_volume(path, brain_hu):
    """Write a NIfTI in RAS order (opposite to the display), with 70 HU on the patient's left and 10 HU anterior."""
    right, anterior = np.meshgrid(*[np.linspace(-1, 1, 96)] * 2, indexing="ij")
    radius = np.hypot(right, anterior)
    regions = [
        np.hypot(right + 0.4, anterior) < 0.2,
        np.hypot(right, anterior - 0.45) < 0.2,
        radius < 0.8,
        radius < 0.9,
    ]
    plane = np.select(regions, [70, 10, brain_hu, 1000], -1000).astype(np.int16)
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(np.repeat(plane[..., None], 9, 2), np.diag([2, 2, 2.5, 1])).to_filename(path)


@pytest.fixture
def scan_directory(tmp_path):
    directory = tmp_path / "scans"
    if test_data_directory := os.environ.get("READERSTUDY_TEST_DATA"):
        for case, name, source in [
            ("bleed", "motion.nii.gz", "head_ct/validation/cq500_043_motion1.nii.gz"),
            ("bleed", "reference.tar.xz", "dicom/ct_cq500_jpeg_lossless_tilt.tar.xz"),
            ("normal", "motion.nii.gz", "head_ct/validation/cq500_000_motion2.nii.gz"),
            ("normal", "reference.nii.gz", "head_ct/validation/cq500_000_still.nii.gz"),
        ]:
            (directory / case).mkdir(parents=True, exist_ok=True)
            if name == "motion.nii.gz":
                # Correction takes seconds per motion-corrupted slab, so use only 6 slices.
                nibabel.load(Path(test_data_directory, source)).slicer[:, :, 26:32].to_filename(directory / case / name)
            else:
                shutil.copyfile(Path(test_data_directory, source), directory / case / name)
    else:
        subprocess.run(
            [*server.MANAGE_COMMAND, "generate_heads", directory, "--cases", "2", "--slices", "6"], check=True
        )
    write_asymmetric_volume(directory / "sided" / "motion.nii", brain_hu=30)
    write_asymmetric_volume(directory / "sided" / "reference.nii", brain_hu=40)
    return directory


@pytest.fixture
def site(tmp_path):
    with server.start_command(tmp_path / "home") as site:
        yield site


def accept_invitation(page, link, username):
    page.goto(link)
    page.get_by_label("Username").fill(username)
    for field in page.get_by_label("Password").all():
        field.fill(PASSWORD)
    click_by_role(page, "Join")
    return page


def create_invitation(coordinator, name, role):
    open_tab(coordinator, "People")
    coordinator.get_by_label("Name").fill(name)
    coordinator.get_by_label("Role").select_option(role)
    click_by_role(coordinator, "Make invitation link")
    return coordinator.get_by_label("Link").input_value()


def prepare_study(page, scan_directory, template="Portable head CT", scan_count=6):
    """Create a study from `template`, import and correct its scans, and return the source case name by label."""
    click_by_role(page, "New study", "link")
    page.get_by_label("Name").fill(template)
    page.get_by_role("radio", name=template).check()
    click_by_role(page, "Create study")
    open_tab(page, "Cases")
    click_by_role(page, "Import cases", "link")
    page.get_by_label("Choose a folder").set_input_files(scan_directory)
    click_by_role(page, "Upload and preview")
    expect(page.get_by_role("heading", name="Preview of the import")).to_be_visible(timeout=JOB_TIMEOUT_MS)
    links = parse_csv_rows(download_file(page, "Download the list of labels", "button"))
    click_by_role(page, "Confirm the import")
    expect(page.get_by_text(f"Imported {scan_count} scans into 3 new cases.")).to_be_visible(timeout=JOB_TIMEOUT_MS)
    open_tab(page, "Correction")
    page.get_by_label("Steps").fill("1")
    click_by_role(page, "Correct 3 cases")
    expect(page.get_by_role("link", name="Review")).to_have_count(3, timeout=JOB_TIMEOUT_MS)
    return {link["label"]: link["case"] for link in links}


def check_asymmetric_volume(viewer, arm):
    brain_hu = 40 if arm == "reference" else 30
    assert viewer.get_orientation_labels() == {"left": "R", "right": "L", "top": "A", "bottom": "P"}
    for position, expected_hu in {(0.7, 0.5): 70, (0.3, 0.5): brain_hu, (0.5, 0.27): 10, (0.5, 0.73): brain_hu}.items():
        tolerance_hu = 3 if arm == "corrected" else 0
        assert int(viewer.get_value_readout(*position).split()[0]) == pytest.approx(expected_hu, abs=tolerance_hu)
        assert viewer.get_grey_level(*position) == pytest.approx(
            255 * expected_hu / 79, abs=1.5 + tolerance_hu * 255 / 79
        )


def complete_session(page, slots, sources, entered_scores):
    click_by_role(page, re.compile("Open session"), "link")
    click_by_role(page, "Start reading", "link")
    viewer = ViewerPage(page).wait_for_image()
    for slot in slots:
        if sources[slot["case"]] == "sided":
            check_asymmetric_volume(viewer, slot["arm"])
        key = (slot["reader"], slot["case"], slot["arm"])
        scores = viewer.score_all_items([1 + zlib.crc32(f"{key}{index}".encode()) % 5 for index in range(12)])
        entered_scores |= {(*key, item): score for item, score in scores.items()}
        last_read = viewer.fetch_read_payload()
        viewer.go_to_next_case()
    click_by_role(page, "Close session")
    expect(page.get_by_text("is closed. Thank you.")).to_be_visible()
    return last_read


def check_locked_in_washout(page, site, closed_read):
    expect(page.get_by_text("Washout: session 2 opens on")).to_be_visible()
    expect(page.get_by_role("link", name="Open session")).to_have_count(0)
    # The server never sends a later session's URLs to the browser, so query the read id from the database.
    with closing(sqlite3.connect(site.home / "readerstudy.sqlite3")) as database:
        (locked_read_id,) = database.execute(
            "SELECT r.id FROM readerstudy_read r JOIN readerstudy_readingsession s ON s.id = r.session_id"
            " WHERE s.number = 2 AND s.opens_at IS NOT NULL"
        ).fetchone()
    locked_read_id = "-".join(re.match(r"(.{8})(.{4})(.{4})(.{4})(.*)", locked_read_id).groups())
    for url in (closed_read["page_url"], closed_read["api_url"], *closed_read["pixels_urls"]):
        assert page.request.get(url).status == 423
        assert page.request.get(url.replace(closed_read["id"], locked_read_id)).status == 423


def check_tables(page, entered_scores):
    open_tab(page, "Results")
    expect(page.locator(".js-plotly-plot .main-svg").first).to_be_visible()
    ratings = parse_csv_rows(download_file(page, "ratings.csv"))
    assert {
        (record["reader"], record["case"], record["arm"], record["item"]): int(record["score"]) for record in ratings
    } == entered_scores
    results = {
        (record["table"], record["item"], record["arm"], record["subgroup"], record["statistic"]): record
        for record in parse_csv_rows(download_file(page, "results.csv"))
    }
    cases = sorted({case for _, case, _, _ in entered_scores})

    def compute_medians(arm, item):
        return np.array(
            [statistics.median(entered_scores[reader, case, arm, item] for reader in ("R1", "R2")) for case in cases]
        )

    for arm in ARMS:
        mean = results["quality", "sharpness", arm, "all", "mean"]["value"]
        assert float(mean) == pytest.approx(compute_medians(arm, "sharpness").mean())
    for arm in ARMS[:2]:
        rate = results["agreement", "sdh", arm, "all", "rate"]["value"]
        assert float(rate) == pytest.approx(
            np.mean(abs(compute_medians(arm, "sdh") - compute_medians("reference", "sdh")) <= 1)
        )
    assert all(row["value"] or row["note"] for row in results.values())
    formatted_mean = f"{compute_medians('corrected', 'sharpness').mean():.2f}"
    workbook = openpyxl.load_workbook(io.BytesIO(download_file(page, "tables.xlsx")))
    assert any(formatted_mean in str(cell) for sheet in workbook for row in sheet.values for cell in row)
    assert formatted_mean in download_file(page, "report.html").decode()


def test_a_complete_study_runs_from_scans_to_tables(site, scan_directory, create_page):
    def register_user(link, name):
        return accept_invitation(create_page(base_url=site.url), link, name)

    coordinator = register_user(re.search(r"http://\S+/join/\S+", site.startup_output)[0], "coordinator")
    sources = prepare_study(coordinator, scan_directory)
    readers = {
        f"R{n}": register_user(create_invitation(coordinator, f"Reader {n}", "reader"), f"reader{n}") for n in (1, 2)
    }
    statistician = register_user(create_invitation(coordinator, "Statistician", "statistician"), "statistician")
    open_tab(coordinator, "Schedule")
    schedule = parse_csv_rows(download_file(coordinator, "schedule.csv"))
    for checkbox in coordinator.get_by_label("I have looked at this").all():
        checkbox.check()
    click_by_role(coordinator, "Launch study")
    expect(coordinator.get_by_text("Launched on")).to_be_visible(timeout=JOB_TIMEOUT_MS)

    entered_scores = {}
    for number in "123":
        for label, page in readers.items():
            page.reload()
            slots = [slot for slot in schedule if (slot["reader"], slot["session"]) == (label, number)]
            last_read = complete_session(page, slots, sources, entered_scores)
            if (label, number) == ("R1", "1"):
                check_locked_in_washout(page, site, last_read)
                open_tab(coordinator, "Overview")
                expect(coordinator.get_by_text("Washout: session 2 opens on")).to_have_count(1)
        server.advance_days(site.home, 14)

    assert len(entered_scores) == 2 * 3 * 3 * 12
    check_tables(statistician, entered_scores)
