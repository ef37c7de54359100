"""Full-disk behaviour on a private 16 MB tmpfs. Mounting it requires root."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from uuid import uuid4

import pytest
from django.db import connection

from readerstudy.jobs import job_queue
from readerstudy.models import Job
from tests import server
from tests.factories import create_study_fixture, get_session, start_launch
from tests.operations.http_clients import HttpClient
from tests.operations.snapshot import take_snapshot_in_subprocess
from tests.services import require_dependency


@pytest.fixture
def small_disk(tmp_path):
    directory = tmp_path / "disk"
    directory.mkdir()
    require_dependency(os.geteuid() == 0, "Mounting a file system requires root")
    mount_process = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", directory], capture_output=True)
    require_dependency(mount_process.returncode == 0, f"Cannot mount a file system: {mount_process.stderr}")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def fill_disk(disk, *, free_bytes=0):
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        filler.write(bytes(shutil.disk_usage(disk).free - free_bytes))
    yield
    (disk / "filler").unlink()


def test_a_job_on_a_full_disk_fails_with_a_message_removes_its_files_and_can_be_retried(small_disk, settings, db):
    settings.HOME = small_disk
    draft = create_study_fixture(launch=False)
    initial_paths = set(small_disk.rglob("*"))
    with fill_disk(small_disk, free_bytes=10_000):
        job_queue.run_job(start_launch(draft.study, draft.coordinator).id)
        assert "disk is full" in Job.objects.get().message
    assert {path for path in set(small_disk.rglob("*")) - initial_paths if path.is_file()} == set()
    job_queue.retry_jobs(Job.objects.all())
    job_queue.run_queued_jobs()
    assert Job.objects.get().state == "done"


def test_a_backup_onto_a_full_disk_creates_no_archive(small_disk, site):
    create_study_fixture()
    with fill_disk(small_disk, free_bytes=50_000):
        process = site.run_command("backup", small_disk / "backup.zip")
        assert (process.returncode, "No space left" in process.stderr, process.stderr.count("\n")) == (1, True, 1)
    assert list(small_disk.iterdir()) == []


@pytest.mark.extended_on_postgresql
def test_a_server_on_a_full_disk_reports_it_changes_nothing_and_recovers(small_disk, site):
    if site.redis:
        pytest.skip("PostgreSQL stores its data outside the home directory")
    study_fixture, draft = create_study_fixture(), create_study_fixture("draft-", launch=False)
    read, home = get_session(study_fixture.reader).reads.first(), small_disk / "home"
    reader, coordinator = HttpClient("//:1", study_fixture.reader), HttpClient("//:1", draft.coordinator)
    shutil.copytree(site.home, home, ignore=shutil.ignore_patterns("*.sqlite3"))
    with closing(sqlite3.connect(home / "readerstudy.sqlite3")) as database_copy:
        connection.connection.backup(database_copy)
    initial_snapshot = take_snapshot_in_subprocess(home)
    answer = {"item": "sharpness", "value": 3, "base_version": 0, "request_id": str(uuid4())}
    with server.start_command(home, "serve", "--queue", "none", "--web-processes", "1") as web_server:
        reader.connection = coordinator.connection = HttpClient(web_server.url).connection
        assert reader.send_request("/health/")[0] == 200
        with fill_disk(small_disk):
            status, body = reader.send_request(f"/api/reads/{read.id}/answers/", answer)
            assert (status, "disk is full" in json.loads(body)["detail"]) == (507, True)
            status, body = coordinator.send_request(f"/studies/{draft.study.id}/cases/C001/remove/", {})
            assert (status, b"<h1>" in body, b"disk is full" in body) == (507, True, True)
            status, body = reader.send_request("/health/")
            assert (status, json.loads(body)["storage"]) == (503, "full")
        assert take_snapshot_in_subprocess(home) == initial_snapshot
        assert json.loads(reader.send_request(f"/api/reads/{read.id}/answers/", answer)[1])["version"] == 1
