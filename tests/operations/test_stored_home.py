"""A home directory of release 0.1.0 with work in progress is migrated without data loss.

Commit ae5f9b1 generated stored_studies/0.1.0-homes.tar.xz; never regenerate it. It has a directory per database vendor:
- home/, and for PostgreSQL database.sql. Two studies have marks, side-by-side reads, repeats and truth. One is
  finished, with an excluded case, a withdrawn reader and a stored run; the other is in the middle of a session.
  Draft studies contain an import in preview and one queued job of each of the eight kinds.
- backup.zip, of the first two studies.
- pacs/, the DICOM series that the queued PACS jobs fetch.
- expected.json: API tokens, ids, and the responses of that release's API.

The tests use only commands and HTTP, so they do not depend on the models or the module layout.
"""

import csv
import hashlib
import io
import json
import math
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import psycopg
import pydicom
import pytest
import requests
from django.db import connection

from tests import server
from tests.mock_pacs import run_mock_pacs
from tests.operations.stored_study import extract_released_homes
from tests.services import wait_until

pytestmark = pytest.mark.slow

TIMEOUT_SECONDS = 300
RESULT_KEY_COLUMNS = ("table", "item", "arm", "subgroup", "statistic")


class ApiClient:
    def __init__(self, server_url, token):
        self.server_url, self.headers = server_url, {"Authorization": f"Bearer {token}"}

    def send_request(self, method, path, **options):
        response = requests.request(
            method, self.server_url + path, headers=self.headers, timeout=TIMEOUT_SECONDS, **options
        )
        assert response.ok, (method, path, response.status_code, response.text[:300])
        return response

    def get(self, path):
        return self.send_request("GET", path)

    def post(self, path, **body):
        return self.send_request("POST", path, json=body)


@pytest.fixture
def stored(create_database, tmp_path):
    """The extracted files of the database vendor under test, and the environment variables of an empty database."""
    extract_released_homes(tmp_path)
    directory = tmp_path / connection.vendor
    expected = json.loads((directory / "expected.json").read_text())
    return SimpleNamespace(directory=directory, variables=create_database(), **expected)


def create_clients(server_url, stored):
    return {username: ApiClient(server_url, token) for username, token in stored.tokens.items()}


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def assert_contains(actual, expected, location):
    """Assert that two JSON values are equal, except that objects in `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, (location, key)
            assert_contains(actual[key], value, f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{location}[{index}]")
    else:
        assert actual == expected, location


def assert_responses_unchanged(clients, stored):
    # Compare the CSV responses first, because opening a read changes reads.csv.
    for expected in sorted(stored.responses, key=lambda expected: "csv" not in expected):
        path = expected["path"]
        content = clients[expected["user"]].get(path).content
        if "sha256" in expected:
            assert hashlib.sha256(content).hexdigest() == expected["sha256"], path
        elif "json" in expected:
            assert_contains(json.loads(content), expected["json"], path)
        else:
            rows, expected_rows = parse_csv(content.decode()), parse_csv(expected["csv"])
            if path.endswith("audit.csv"):  # Each download appends an event.
                rows = rows[: len(expected_rows)]
            if path.endswith("reads.csv"):  # 0.1.0 also counted the reads without an answer.
                for row in expected_rows:
                    if row["in_analysis"] == "1" and row["finished"] == "0":
                        del row["in_analysis"]
            assert_contains(rows, expected_rows, path)


def create_run(client, study_id):
    """Create an analysis run of `study_id` and return the URL path prefix of its files."""
    runs_path = f"/api/studies/{study_id}/runs/"
    return f"{runs_path}{client.post(runs_path).json()['id']}/"


def download_results(client, path):
    return {
        tuple(row[column] for column in RESULT_KEY_COLUMNS): [
            float(row[column] or math.nan) for column in ("value", "ci_low", "ci_high")
        ]
        for row in parse_csv(client.get(path).content.decode())
    }


def assert_new_run_matches_stored_run(client, stored):
    study_id = stored.studies["finished"]
    stored_run_path = f"/api/studies/{study_id}/runs/{stored.run_id}/"
    expected_results = download_results(client, f"{stored_run_path}stored-results.csv")
    assert len(expected_results) > 100
    new_run_path = create_run(client, study_id)
    new_ratings, stored_ratings = (
        parse_csv(client.get(f"{path}ratings.csv").content.decode()) for path in (new_run_path, stored_run_path)
    )
    assert [{column: row[column] for column in stored_ratings[0]} for row in new_ratings] == stored_ratings
    # Release 0.1.0 had no ICC for incomplete designs, and did not clip the intervals of mean scores to the scale.
    expected_results = {
        key: numbers for key, numbers in expected_results.items() if key[0] != "icc" or not math.isnan(numbers[0])
    }
    for (table, *_, statistic), numbers in expected_results.items():
        if table in ("quality", "mrmc_mean_score") and statistic.startswith("mean"):
            numbers[:] = np.clip(numbers, *((-4, 4) if statistic.endswith("_difference") else (1, 5))).tolist()
    for run_path in (stored_run_path, new_run_path):
        results = download_results(client, f"{run_path}results.csv")
        changed_results = {
            key: (expected, results.get(key))
            for key, expected in expected_results.items()
            if results.get(key) != pytest.approx(expected, rel=1e-9, abs=1e-12, nan_ok=True)
        }
        assert changed_results == {}


def assert_open_study_preserves_answers_and_truth(client, stored):
    run_path = create_run(client, stored.studies["open"])
    for name, expected in (("answers.csv", stored.open_answers_csv), ("cases.csv", stored.open_cases_csv)):
        assert_contains(parse_csv(client.get(run_path + name).content.decode()), parse_csv(expected), name)


def assert_no_tampering(client, study_id):
    assert client.get(f"/api/studies/{study_id}/events/faults/").json() == {"faults": []}


def finish_session(client, session_id):
    for summary in client.get(f"/api/sessions/{session_id}/reads/").json()["results"]:
        read = client.get(f"/api/reads/{summary['id']}/").json()
        for item in read["items"]:
            if item["key"] not in read["answers"]:
                client.post(read["answers_url"], item=item["key"], value=1, base_version=0, request_id=str(uuid4()))
    client.post(f"/api/sessions/{session_id}/close/")


def assert_reading_studies_migrated(clients, stored):
    assert_responses_unchanged(clients, stored)
    assert_new_run_matches_stored_run(clients["finished-coordinator"], stored)
    assert_open_study_preserves_answers_and_truth(clients["open-coordinator"], stored)

    study_path = f"/api/studies/{stored.studies['open']}/"
    sessions = clients["open-reader1"].get(f"{study_path}sessions/").json()["results"]
    assert [session["id"] for session in sessions if session["state"] == "open"] == [stored.session_id]
    for session in sessions:
        if session["state"] != "closed":
            finish_session(clients["open-reader1"], session["id"])
    assert clients["open-coordinator"].get(study_path).json()["state"] == "finished"
    for name in ("finished", "open"):
        assert_no_tampering(clients[f"{name}-coordinator"], stored.studies[name])


def wait_for_job(client, job_id):
    def get_ended_job():
        job = client.get(f"/api/jobs/{job_id}/").json()
        return job["state"] not in ("queued", "running") and job

    job = wait_until(get_ended_job, f"job {job_id}", TIMEOUT_SECONDS)
    assert job["state"] == "done", job


def assert_import_completes(client, import_path):
    def wait_while_in_states(*states):
        wait_until(lambda: client.get(import_path).json()["state"] not in states, import_path, TIMEOUT_SECONDS)

    if client.get(import_path).json()["state"] == "picking":
        client.post(f"{import_path}retrieve/")
        wait_while_in_states("retrieving")
    if client.get(import_path).json()["state"] == "preview":
        client.post(f"{import_path}labels/")
        client.post(f"{import_path}confirm/")
        wait_while_in_states("storing")
    assert client.get(import_path).json()["outcome"] == "Imported 2 scans into 1 new case."


def assert_queued_work_completes(client, stored):
    assert len(stored.jobs) == 8
    for job_id in stored.jobs.values():
        wait_for_job(client, job_id)
    for import_path in stored.imports.values():
        assert_import_completes(client, import_path)
    assert client.get(f"/api/studies/{stored.studies['launch']}/").json()["state"] == "open"
    for name, expected_arms in (("correct", {"motion", "corrected"}), ("simulate", {"reference", "motion"})):
        case = client.get(f"/api/studies/{stored.studies[name]}/cases/C001/").json()
        assert {series["arm"] for series in case["series"]} == expected_arms
        (source,) = client.get(f"/api/studies/{stored.studies[name]}/arm-sources/").json()["results"]
        assert {source["arm"], source["input_arm"]} == expected_arms
    for name in stored.studies.keys() - {"finished", "open"}:
        assert_no_tampering(client, stored.studies[name])


@pytest.mark.extended_on_postgresql
def test_a_released_home_preserves_its_data_and_completes_its_sessions_imports_and_jobs(stored):
    home_directory = stored.directory / "home"
    if connection.vendor == "postgresql":
        with psycopg.connect(stored.variables["READERSTUDY_DATABASE_URL"]) as database:
            database.execute((stored.directory / "database.sql").read_bytes())
    with run_mock_pacs() as pacs:
        for series_directory in sorted((stored.directory / "pacs").iterdir()):
            pacs.add([pydicom.dcmread(path) for path in sorted(series_directory.iterdir())])
        pacs_config = home_directory / "pacs.toml"
        pacs_config.write_text(pacs_config.read_text().replace(stored.pacs_url, pacs.url))
        with server.start_command(home_directory, **stored.variables) as site:
            clients = create_clients(site.url, stored)
            assert_reading_studies_migrated(clients, stored)
            assert_queued_work_completes(clients["importer"], stored)


def test_a_released_backup_preserves_its_data_and_completes_its_sessions(stored, tmp_path):
    home_directory = tmp_path / "restored"
    result = server.run_command(home_directory, "restore", stored.directory / "backup.zip", **stored.variables)
    assert result.returncode == 0, result.stderr
    with server.start_command(home_directory, "serve", "--queue", "none", **stored.variables) as site:
        assert_reading_studies_migrated(create_clients(site.url, stored), stored)
