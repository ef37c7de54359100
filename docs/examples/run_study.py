"""Run the paper's study through the API. Make a token on your account page, and set READERSTUDY_TOKEN to it.

python run_study.py http://localhost:8000 start scans.zip labels.csv --readers "Reader 1" "Reader 2"
python run_study.py http://localhost:8000 tables STUDY_ID results/
"""

import argparse
import csv
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import requests


class ApiClient:
    def __init__(self, base_url: str, token: str) -> None:
        self.base_url, self.session = base_url.rstrip("/"), requests.Session()
        self.session.headers["Authorization"] = f"Bearer {token}"

    def send_request(self, method: str, path: str, **options: Any) -> requests.Response:
        response = self.session.request(method, f"{self.base_url}/api/{path}", timeout=600, **options)
        if not response.ok:
            raise SystemExit(f"{method} {path}: {response.status_code} {response.text}")
        return response

    def get_json(self, path: str) -> Any:
        return self.send_request("GET", path).json()

    def post_json(self, path: str, **body: Any) -> Any:
        return self.send_request("POST", path, json=body).json()

    def wait_for_state(self, path: str, expected_state: str) -> None:
        """Poll the job or import at `path` until it reaches `expected_state`. Exit if it fails or is cancelled."""
        while (resource := self.get_json(path))["state"] != expected_state:
            if resource["state"] in ("failed", "cancelled", "discarded"):
                raise SystemExit(resource.get("message") or resource.get("outcome") or resource["state"])
            time.sleep(0.5)


def import_cases(api: ApiClient, study_path: str, scans: Path, labels: Path) -> None:
    with scans.open("rb") as archive:
        batch = api.send_request("POST", f"{study_path}imports/", files={"files": archive}).json()
        batch_path = f"{study_path}imports/{batch['id']}/"
    api.wait_for_state(batch_path, "preview")
    if undecided_cases := [
        case["name"] for case in api.get_json(f"{batch_path}preview/")["cases"] if case["needs_decision"]
    ]:
        raise SystemExit(f"Decide on these cases in the import's preview: {', '.join(undecided_cases)}")
    # The server never stores this list, so it is saved before the import is confirmed.
    links = api.post_json(f"{batch_path}labels/")["links"]
    with labels.open("x", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(links[0]))
        writer.writeheader()
        writer.writerows(links)
    api.post_json(f"{batch_path}confirm/")
    api.wait_for_state(batch_path, "imported")


def start_study(api: ApiClient, scans: Path, labels: Path, readers: list[str], name: str, washout_days: int) -> None:
    study_id = api.post_json("studies/", name=name, protocol={"washout_days": washout_days})["id"]
    study_path = f"studies/{study_id}/"
    print("Study", study_id)
    import_cases(api, study_path, scans, labels)
    for job in api.post_json(f"{study_path}correction/"):
        api.wait_for_state(f"jobs/{job['id']}/", "done")
    for reader in readers:
        print(reader, api.post_json(f"{study_path}members/", name=reader, role="reader")["link"])
    warnings = api.get_json(f"{study_path}launch/")["findings"]
    for warning in warnings:
        if input(f"{warning['text']}\nLaunch all the same? [y/N] ") != "y":
            raise SystemExit("The study is still a draft.")
    job = api.post_json(f"{study_path}launch/", acknowledged=[warning["key"] for warning in warnings])
    api.wait_for_state(f"jobs/{job['id']}/", "done")


def download_tables(api: ApiClient, study_id: str, output_directory: Path) -> None:
    study_path = f"studies/{study_id}/"
    if api.get_json(study_path)["state"] != "finished":
        raise SystemExit("Reading has not ended, and an interim analysis would be recorded in the audit log.")
    run_id = api.post_json(f"{study_path}runs/")["id"]
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in ("results.csv", "tables.xlsx", "report.html", "ratings.csv"):
        (output_directory / name).write_bytes(api.send_request("GET", f"{study_path}runs/{run_id}/{name}").content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("site")
    subparsers = parser.add_subparsers(required=True)
    start_parser, tables_parser = subparsers.add_parser("start"), subparsers.add_parser("tables")
    start_parser.add_argument("scans", type=Path, help="an archive laid out as case/motion and case/reference")
    start_parser.add_argument("labels", type=Path, help="a new file for the list that links labels to sources")
    start_parser.add_argument("--readers", nargs="+", required=True)
    start_parser.add_argument("--name", default="Portable CT")
    start_parser.add_argument("--washout-days", type=int, default=14)
    start_parser.set_defaults(step=start_study)
    tables_parser.add_argument("study_id")
    tables_parser.add_argument("output_directory", type=Path)
    tables_parser.set_defaults(step=download_tables)
    arguments = vars(parser.parse_args())
    handler: Callable[..., None] = arguments.pop("step")
    handler(ApiClient(arguments.pop("site"), os.environ["READERSTUDY_TOKEN"]), **arguments)


if __name__ == "__main__":
    main()
