import csv
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from uuid import uuid4

import pytest
import requests
from django.db import connection

from imaging.files import write_volume
from readerstudy.accounts.tokens import create_api_token
from readerstudy.jobs import job_queue
from tests.factories import create_user, make_head_volume

SCRIPT = Path(__file__).parents[4] / "docs" / "examples" / "run_study.py"


@pytest.fixture
def worker(transactional_db):
    stop_event = threading.Event()

    def poll_jobs():
        while not stop_event.wait(0.2):
            job_queue.run_queued_jobs()
        connection.close()

    thread = threading.Thread(target=poll_jobs)
    thread.start()
    yield
    stop_event.set()
    thread.join()


def score_all_sessions(base_url, username, invitation_url, study_id, score):
    http_session = requests.Session()
    http_session.headers["Authorization"] = f"Bearer {create_api_token(create_user(username), 'test')}"
    http_session.hooks["response"] = [lambda response, **_: response.raise_for_status()]
    http_session.post(f"{base_url}/api/invitations/accept/", json={"token": invitation_url.split("/")[-2]})
    for session in http_session.get(f"{base_url}/api/studies/{study_id}/sessions/").json()["results"]:
        for read_summary in http_session.get(f"{base_url}/api/sessions/{session['id']}/reads/").json()["results"]:
            read = http_session.get(f"{base_url}/api/reads/{read_summary['id']}/").json()
            for item in read["items"]:
                answer = {"item": item["key"], "value": score, "base_version": 0, "request_id": str(uuid4())}
                http_session.post(base_url + read["answers_url"], json=answer)
        http_session.post(f"{base_url}/api/sessions/{session['id']}/close/")


@pytest.mark.extended_on_postgresql
def test_the_documented_script_runs_a_study_from_import_to_tables(live_server, worker, tmp_path):
    for seed, name in enumerate(["a/motion", "a/reference", "b/motion", "b/reference"]):
        (tmp_path / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        write_volume(make_head_volume(seed, (8, 64, 64), (2.5, 3, 3)), tmp_path / "scans" / f"{name}.nii")
    archive = shutil.make_archive(tmp_path / "scans", "zip", tmp_path / "scans")
    token = create_api_token(create_user("coordinator", may_create_studies=True), "test")

    def run_script(*arguments):
        command = [sys.executable, SCRIPT, live_server.url, *arguments]
        environment = {**os.environ, "READERSTUDY_TOKEN": token}
        return subprocess.run(command, env=environment, input="y\n" * 9, text=True, capture_output=True, timeout=300)

    start_process = run_script(
        "start", archive, tmp_path / "labels.csv", "--readers", "one", "two", "--washout-days", "0"
    )
    assert (start_process.returncode, start_process.stderr) == (0, "")
    study_id = re.search(r"Study (\S+)", start_process.stdout)[1]
    assert "Reading has not ended" in run_script("tables", study_id, tmp_path / "out").stderr
    for (name, link), score in zip(re.findall(r"(\w+) (http\S+)", start_process.stdout), (2, 5), strict=True):
        score_all_sessions(live_server.url, name, link, study_id, score)
    assert run_script("tables", study_id, tmp_path / "out").returncode == 0

    with (tmp_path / "out" / "results.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if (row["table"], row["statistic"]) == ("quality", "mean")]
    assert [float(row["value"]) for row in rows] == [3.5] * 12
    assert len((tmp_path / "labels.csv").read_text().splitlines()) == 5
