"""Page objects for the coordinator's pages, and a driver that runs a study from its template to its tables."""

import csv
import io
import re

import nibabel
import numpy as np
from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.jobs import job_queue
from readerstudy.models import ReadingSession, Role, Study
from tests.browser.viewer import ViewerPage
from tests.factories import advance_days, create_user, join_study


def click_by_role(page, name, role="button"):
    page.get_by_role(role, name=name).first.click()


def open_tab(page, name):
    page.get_by_role("navigation", name="Study").get_by_role("link", name=name).click()


def download_file(page, name, role="link"):
    with page.expect_download() as download:
        click_by_role(page, name, role)
    return download.value.path().read_bytes()


def parse_csv_rows(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def run_job_when_queued(page):
    expect(page.get_by_text(re.compile("Waiting for the worker|Queued")).first).to_be_visible()
    job_queue.run_queued_jobs()


class StudyDriver:
    """Runs a study with two readers, whose pages receive only key presses. `log_in(user)` returns a page."""

    def __init__(self, log_in, directory):
        self.log_in, self.directory = log_in, directory
        self.page = log_in(create_user("coordinator", may_create_studies=True))
        self.case_names = {}

    def create_study(self, template):
        """Create the study from the template whose description starts with `template`, and open its design."""
        self.page.goto(reverse("readerstudy:new-study"))
        self.page.get_by_label("Name").fill("Study")
        self.page.get_by_role("radio", name=template).check()
        click_by_role(self.page, "Create study")
        open_tab(self.page, "Design")
        self.study = Study.objects.get()

    def save_design(self):
        self.page.get_by_label("Seed").fill("1")
        click_by_role(self.page, "Save design")
        expect(self.page.get_by_text("Design saved.")).to_be_visible()

    def import_scans(self, volumes_by_path):
        """Upload each volume as a NIfTI file. A path is CASE/ARM or CASE/ARM/SERIES_TYPE."""
        for path, volume in volumes_by_path.items():
            file_path = self.directory / "scans" / f"{path}.nii"
            file_path.parent.mkdir(parents=True, exist_ok=True)
            nibabel.Nifti1Image(volume.voxels.T, np.diag([-1, -1, 1, 1]) @ volume.affine).to_filename(file_path)
        open_tab(self.page, "Cases")
        click_by_role(self.page, "Import cases", "link")
        self.page.get_by_label("Choose a folder").set_input_files(self.directory / "scans")
        click_by_role(self.page, "Upload and preview")
        run_job_when_queued(self.page)
        rows = parse_csv_rows(download_file(self.page, "Download the list of labels", "button"))
        self.case_names = {row["label"]: row["case"] for row in rows}
        click_by_role(self.page, "Confirm the import")
        run_job_when_queued(self.page)
        expect(self.page.get_by_text(f"Imported {len(volumes_by_path)} scans")).to_be_visible()

    def choose_table(self, field_label, text):
        file = {"name": "table.csv", "mimeType": "text/csv", "buffer": text.encode()}
        self.page.get_by_label(field_label).set_input_files(file)

    def upload_case_table(self, text):
        open_tab(self.page, "Analysis plan")
        self.choose_table("CSV or Excel file", text)
        click_by_role(self.page, "Upload and preview")
        self.page.get_by_role("button", name="Save", exact=True).click()
        expect(self.page.locator("#case-table")).to_contain_text("In use")

    def launch(self):
        self.readers = [join_study(self.study, create_user(f"reader{number}"), Role.READER) for number in (1, 2)]
        open_tab(self.page, "Schedule")
        for checkbox in self.page.get_by_label("I have looked at this").all():
            checkbox.check()
        click_by_role(self.page, "Launch study")
        run_job_when_queued(self.page)
        expect(self.page.get_by_text("Launched on")).to_be_visible()

    def complete_sessions(self, answer_read):
        """Complete every session. `answer_read(viewer, reader_number, case_name, arm_key)` types a read's answers."""
        for reader in self.readers:
            page = self.log_in(reader.user)
            for session in ReadingSession.objects.filter(reader=reader):
                page.goto(reverse("readerstudy:session", args=[session.id]))
                expect(page.get_by_role("link", name="Start reading")).to_be_focused()
                viewer = ViewerPage(page)
                for read in session.reads.all():
                    viewer.press_keys("Enter")
                    page.wait_for_url(f"**/{read.id}/")
                    answer_read(
                        viewer.wait_for_image(), reader.number, self.case_names[read.case.label], read.arms[0].key
                    )
                    expect(viewer.save_status).to_have_text(re.compile(r"(\d+) of \1 saved"))
                viewer.press_keys("Enter")
                page.get_by_role("button", name="Close session").press("Enter")
                expect(page.get_by_text("is closed. Thank you.")).to_be_visible()
                advance_days(self.study.washout_days)
            page.close()

    def fetch_results(self):
        """Open Results, and return the values of results.csv by (table, item, arm, statistic) for all cases."""
        open_tab(self.page, "Results")
        rows = parse_csv_rows(download_file(self.page, "results.csv"))
        return {
            (row["table"], row["item"], row["arm"], row["statistic"]): float(row["value"] or "nan")
            for row in rows
            if row["subgroup"] == "all"
        }
