"""Time each import method, from the files to the stored cases, against dicom2nifti's conversion of the same series.

    READERSTUDY_TEST_DATA=DATA python -m benchmarks.importing_ways --peer-python PEER/bin/python

The page, the API and the PACS go through `serve` on loopback. The PACS is the tests' mock, in this process.
"""

import argparse
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pydicom
import requests
from django.test import Client
from playwright.sync_api import Page, sync_playwright

from benchmarks.importing import DICOM2NIFTI_SCRIPT, REAL_SERIES, extract_series, time_command, write_synthetic_series
from benchmarks.load import create_temporary_installation
from benchmarks.viewer import CHROMIUM_OFFLINE_FLAGS
from tests import mock_pacs, server

# (case count, slice count, pixel stride)
INPUTS = {
    "One case, 256×256×20": (1, 20, 2),
    "300 cases, 128×128×10": (300, 10, 4),
    "One case, 512×512×1,200": (1, 1200, 1),
}
TIMEOUT_MS = 90_000
CONVERT_ALL_SCRIPT = """
import glob, sys
for index, directory in enumerate(glob.glob(sys.argv[1] + "/*/*")): convert(directory, f"{sys.argv[2]}/{index}")
"""


class ImportTimer:
    """Times imports. Each `time_*_import` method imports `directory` into a study and returns the seconds taken."""

    def __init__(self, site: Any, page: Page, pacs: Any) -> None:
        from readerstudy.accounts.tokens import create_api_token
        from tests.factories import create_user

        self.site, self.page, self.pacs, self.session = site, page, pacs, requests.Session()
        self.user = create_user("coordinator", may_create_studies=True)
        self.session.trust_env = False
        self.session.headers["Authorization"] = f"Bearer {create_api_token(self.user, 'benchmark')}"
        (site.home / "pacs.toml").write_text(f'[main]\nurl = "{pacs.url}"\nusers = ["coordinator"]\n')
        (client := Client()).force_login(self.user)
        page.context.add_cookies(
            [{"name": name, "value": cookie.value, "url": site.url} for name, cookie in client.cookies.items()]
        )
        page.set_default_timeout(TIMEOUT_MS)

    def request_json(self, path: str, method: str = "POST", **options: Any) -> Any:
        response = self.session.request(method, f"{self.site.url}/api/{path}", **options)
        response.raise_for_status()
        return response.json()

    def time_import(self, import_method: Callable[[str, Path], float], directory: Path) -> float:
        study_id = self.request_json("studies/", json={"name": "Study"})["id"]
        seconds = import_method(study_id, directory)
        assert self.request_json(f"studies/{study_id}/cases/", "GET")["count"] == len(list(directory.iterdir()))
        return seconds

    def time_command_import(self, study_id: str, directory: Path) -> float:
        start = time.perf_counter()
        links_path = self.site.home.parent / f"{study_id}.csv"
        server.run_command(
            self.site.home, "import_cases", study_id, directory, "--links", links_path
        ).check_returncode()
        return time.perf_counter() - start

    def time_browser_import(self, study_id: str, directory: Path) -> float:
        page = self.page
        page.goto(f"{self.site.url}/studies/{study_id}/imports/")
        page.get_by_label("Choose a folder").set_input_files(directory)
        start = time.perf_counter()
        page.locator("[name=send]").click()
        with page.expect_download():
            page.locator("#links button").click()
        page.locator("#confirm button").click()
        page.locator(".notice.success").wait_for()
        return time.perf_counter() - start

    def time_api_import(self, study_id: str, directory: Path) -> float:
        with directory.with_suffix(".tar").open("rb") as archive:
            start = time.perf_counter()
            batch_id = self.request_json(f"studies/{study_id}/imports/", files={"files": archive})["id"]
        return self._confirm_import(f"studies/{study_id}/imports/{batch_id}/") - start

    def time_pacs_import(self, study_id: str, directory: Path) -> float:
        batch = self.request_json(f"studies/{study_id}/pacs/", json={"server": "main"})
        batch_path = f"studies/{study_id}/imports/{batch['id']}/"
        offset = 0
        while offset is not None:
            search_page = self.request_json(f"{batch_path}search/", json={"patient_id": "*", "offset": offset})
            selections = [
                {"uid": series["uid"], "case": series["patient_id"], "arm": "motion"}
                for series in search_page["results"]
            ]
            self.request_json(f"{batch_path}picks/", json={"picks": selections})
            offset = search_page["next_offset"]
        start = time.perf_counter()
        self.request_json(f"{batch_path}retrieve/")
        return self._confirm_import(batch_path) - start

    def _confirm_import(self, batch_path: str) -> float:
        self._wait_for_state(batch_path, "preview")
        self.request_json(f"{batch_path}labels/")
        self.request_json(f"{batch_path}confirm/")
        self._wait_for_state(batch_path, "imported")
        return time.perf_counter()

    def _wait_for_state(self, batch_path: str, expected_state: str) -> None:
        while (batch := self.request_json(batch_path, "GET"))["state"] != expected_state:
            assert batch["job"], batch
            time.sleep(0.1)


def measure_import_methods(timer: ImportTimer, directory: Path, peer_python: str, repeat_count: int) -> str:
    shutil.make_archive(str(directory), "tar", directory)
    timer.pacs.series.clear()
    for series in directory.glob("*/*"):
        timer.pacs.add([pydicom.dcmread(path, stop_before_pixels=True) for path in series.iterdir()])
    timings = [
        (
            time_command(peer_python, "-c", DICOM2NIFTI_SCRIPT + CONVERT_ALL_SCRIPT, directory)[0],
            time_command(sys.executable, "manage.py", "convert_images", directory, "--out")[0],
            *(
                timer.time_import(import_method, directory)
                for import_method in (
                    timer.time_command_import,
                    timer.time_browser_import,
                    timer.time_api_import,
                    timer.time_pacs_import,
                )
            ),
        )
        for _ in range(repeat_count)
    ]
    baseline_seconds, *method_seconds = map(statistics.median, zip(*timings, strict=True))
    return " | ".join(
        [
            f"{baseline_seconds:.1f} s",
            *(f"{seconds:.1f} s ({baseline_seconds / seconds:.1f}×)" for seconds in method_seconds),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="time only the inputs whose title holds this")
    options, data_directory = parser.parse_args(), Path(os.environ["READERSTUDY_TEST_DATA"])
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"  # Playwright runs an event loop.
    print("| Input | dicom2nifti | `convert_images` | `import_cases` | Page | API | PACS |\n" + "|---" * 7 + "|")
    with (
        create_temporary_installation() as home,
        server.start_command(home) as site,
        mock_pacs.run_mock_pacs() as pacs,
        patch.object(mock_pacs, "encode_dataset", lambda header: Path(header.filename).read_bytes()),
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_OFFLINE_FLAGS) as browser,
    ):
        timer = ImportTimer(site, browser.new_page(), pacs)
        source = extract_series(data_directory, home.parent, *next(iter(REAL_SERIES.values())))
        for index, (title, (case_count, slice_count, pixel_stride)) in enumerate(INPUTS.items()):
            if options.only in title:
                directory = home.parent / f"input{index}"
                write_synthetic_series(
                    source, [directory / f"{case}/motion" for case in range(case_count)], slice_count, pixel_stride
                )
                print(
                    f"| {title} | {measure_import_methods(timer, directory, options.peer_python, options.repeats)} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
