import json
import os
import re
import signal
import stat
from datetime import timedelta
from importlib.metadata import version

import psutil
import pytest
from django.db import connection
from django.utils import timezone

from readerstudy.jobs import job_queue, worker_presence
from readerstudy.launch import launching
from readerstudy.models import Job
from tests import server
from tests.factories import create_study_fixture, start_launch
from tests.operations.http_clients import HttpClient
from tests.services import find_free_port, wait_until

pytestmark = pytest.mark.slow


def wait_for_descendants(process, expected_count):
    """Wait until `process` has `expected_count` descendants, and return them."""
    parent = psutil.Process(process.pid)
    return wait_until(
        lambda: len(descendants := parent.children(recursive=True)) == expected_count and descendants, "the children"
    )


def have_exited(processes):
    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_exited, processes))


def request_launch(coordinator, study):
    keys = [warning.key for warning in launching.get_launch_warnings(study)]
    return coordinator.send_request(f"/api/studies/{study.id}/launch/", {"acknowledged": keys})[0]


def test_the_default_server_is_loopback_only_private_without_torch_and_its_children_exit_with_it(tmp_path):
    home = tmp_path / "home"
    with server.start_command(home) as web_server:
        assert json.loads(HttpClient(web_server.url).send_with_retries("/health/"))["database"] == "ok"
        assert HttpClient(web_server.url).send_request("/login/")[0] == 200
        wait_until(
            lambda: len(list(home.glob("scratch/[!.]*"))) == 4 and (home / "broker.sqlite3").exists(), "the start"
        )
        children = wait_for_descendants(web_server.process, 5)
        listening_sockets = [
            socket_info
            for child in children
            for socket_info in child.net_connections()
            if socket_info.status == "LISTEN"
        ]
        assert {socket_info.laddr.ip for socket_info in listening_sockets} == {"127.0.0.1"}
        assert not any("torch" in memory_map.path for child in children for memory_map in child.memory_maps())
        assert [path for path in (home, *home.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
        web_server.process.kill()
        wait_until(lambda: have_exited(children), "the children to end", timeout_seconds=20)


@pytest.mark.extended
def test_sigint_stops_the_server_without_errors_while_a_client_is_connected(tmp_path, capfd):
    with server.start_command(tmp_path / "home", "serve", "--queue", "none") as web_server:
        http_client = HttpClient(web_server.url)
        http_client.send_with_retries("/login/")
        os.killpg(web_server.process.pid, signal.SIGINT)
        assert web_server.process.wait(20) == 0
    assert capfd.readouterr().err == ""


def test_a_worker_consumes_only_its_queue_and_stops_cleanly(site):
    draft = create_study_fixture(launch=False)
    general_job = start_launch(draft.study, draft.coordinator)
    Job.objects.update(heartbeat_at=timezone.now() - timedelta(minutes=5))
    with site.start_command("worker", "--queue", "gpu") as gpu_worker:
        # The job has no parameters and fails immediately; the FAILED state proves that the GPU worker ran it.
        gpu_job = job_queue.enqueue_job("simulate", "Simulate", study=None, user=None)
        wait_until(lambda: Job.objects.filter(id=gpu_job.id, state="failed").exists(), "the GPU job")
        assert Job.objects.get(id=general_job.id).state == "queued"
        assert job_queue.find_stalled_queues() == ["general"]
        assert [worker_presence.has_running_worker(queue) for queue in ("general", "gpu")] == [False, True]
        children = wait_for_descendants(gpu_worker.process, 1)
        gpu_worker.process.send_signal(signal.SIGTERM)
        assert (gpu_worker.process.wait(20), have_exited(children)) == (0, True)
    assert list(site.home.glob("scratch/*")) == []


def test_pages_and_jobs_continue_while_the_broker_is_down(site):
    if not site.redis:
        pytest.skip("The SQLite broker is a file")
    draft = create_study_fixture(launch=False)
    with site.start_command("serve", "--queue", "general", "--web-processes", "1") as web_server:
        coordinator = HttpClient(web_server.url, draft.coordinator)
        coordinator.send_with_retries("/")
        wait_until(lambda: len(list(site.home.glob("scratch/[!.]*"))) == 2, "the worker")
        site.redis.kill()
        coordinator.connection.sock.settimeout(30)
        assert request_launch(coordinator, draft.study) == 202
        wait_until(lambda: Job.objects.get().state == "done", "the launch")
        site.redis.start()


def test_another_applications_celery_variables_are_ignored(tmp_path):
    script = "from readerstudy.jobs.tasks import app; print(app.conf.broker_write_url, app.conf.result_backend)"
    celery_variables = dict.fromkeys(
        ("CELERY_BROKER_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND"), "memory://"
    )
    stdout = server.run_command(tmp_path, "shell", "--no-imports", "-c", script, **celery_variables).stdout
    assert stdout == f"sqla+sqlite:///{tmp_path}/broker.sqlite3 None\n"


def test_dropped_database_connections_are_reestablished(site):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has no server connections to terminate")
    first_draft, second_draft = create_study_fixture(launch=False), create_study_fixture("second-", launch=False)
    with site.start_command("serve", "--queue", "general", "--web-processes", "1") as web_server:
        for draft in (first_draft, second_draft):
            assert request_launch(HttpClient(web_server.url, draft.coordinator), draft.study) == 202
            wait_until(lambda study=draft.study: study.jobs.get().state == "done", "the launch")
            connection.cursor().execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )


def test_health_reports_a_queue_without_a_worker(db, client):
    draft = create_study_fixture(launch=False)
    job = start_launch(draft.study, draft.coordinator)
    assert set(client.get("/health/").json().values()) == {"ok"}
    Job.objects.update(heartbeat_at=timezone.now() - timedelta(minutes=5))
    response = client.get("/health/")
    assert (response.status_code, response.json()["general_queue"], response.json()["gpu_queue"]) == (
        200,
        "stalled",
        "ok",
    )
    job_queue.run_job(job.id)
    assert set(client.get("/health/").json().values()) == {"ok"}


def test_an_unreachable_database_produces_one_message_without_its_password(tmp_path):
    url = f"postgresql://user:secret-word@127.0.0.1:{find_free_port()}/none"
    process = server.run_command(tmp_path / "home", "serve", "--port", "0", READERSTUDY_DATABASE_URL=url)
    assert re.match("CommandError: The database cannot be used", process.stderr)
    assert "secret-word" not in process.stderr


def test_the_file_commands_start_without_importing_large_libraries(tmp_path):
    script = "import sys; print(sorted({'celery', 'numpy', 'pandas', 'torch'} & set(sys.modules)))"
    assert server.run_command(tmp_path / "home", "shell", "--no-imports", "-c", script).stdout == "[]\n"
    assert not (tmp_path / "home").exists()


def test_help_and_version_describe_readerstudy_and_not_django(tmp_path):
    help_text = server.run_command(tmp_path / "home").stdout
    assert re.search(r"\n  backup +Write the database", help_text)
    assert "flush" not in help_text
    assert server.run_command(tmp_path / "home", "--version").stdout == f"{version('readerstudy')}\n"
    assert not (tmp_path / "home").exists()
