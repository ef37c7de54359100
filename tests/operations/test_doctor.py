import io
import shutil
import socketserver
import sys
import threading
from base64 import b64encode
from collections import namedtuple
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from correction import gpu_check
from readerstudy.common.diagnostics import CheckStatus
from readerstudy.common.errors import InputError
from readerstudy.core import locks, pacs_servers
from readerstudy.jobs import job_queue
from readerstudy.models import Job
from readerstudy.site import doctor, service_checks
from tests.server import run_command
from tests.services import find_free_port

DiskUsage = namedtuple("DiskUsage", "free")


class SmtpHandler(socketserver.StreamRequestHandler):
    """Accepts the login `user` with the password `right`, and records each command's verb."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            verb = line[:4].decode().upper()
            self.server.verbs.append(verb)
            if verb == "DATA":
                self.wfile.write(b"354 continue\r\n")
                self.server.messages.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            login_reply = "235 ok" if b64encode(b"\0user\0right") in line else "535 bad credentials"
            replies = {"EHLO": "250-ready\r\n250 AUTH PLAIN", "AUTH": login_reply, "QUIT": "221 bye"}
            self.wfile.write(f"{replies.get(verb, '250 ok')}\r\n".encode())


@pytest.fixture
def smtp_server(settings):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), SmtpHandler) as server:
        server.verbs, server.messages, server.daemon_threads = [], [], True
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = server.server_address
        settings.EMAIL_HOST_USER, settings.EMAIL_HOST_PASSWORD, settings.EMAIL_USE_TLS = "user", "right", False
        settings.DEFAULT_FROM_EMAIL, settings.PUBLIC_URL = "study@example.org", "https://study.example.org"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def run_doctor(*arguments):
    """Return the command's output, and its error message or None."""
    stdout = io.StringIO()
    try:
        call_command("doctor", *arguments, stdout=stdout)
    except CommandError as error:
        return stdout.getvalue(), str(error)
    return stdout.getvalue(), None


def test_the_command_creates_nothing_and_exits_with_an_error_if_a_check_fails(tmp_path):
    process = run_command(tmp_path / "home", "doctor", "disk", "database", "broker", "workers", "mail")
    assert process.returncode == 1
    assert "Failed checks: workers." in process.stderr
    assert "has no database" in process.stdout
    assert "readerstudy worker --queue general --queue gpu" in process.stdout
    assert not list(tmp_path.iterdir())


def test_an_unknown_check_is_rejected():
    assert "The checks are: disk, database" in run_doctor("gpus")[1]


def test_a_check_that_blocks_or_raises_fails_and_the_others_still_run(monkeypatch):
    release_event = threading.Event()
    monkeypatch.setattr(doctor, "CHECK_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(service_checks, "check_disk", release_event.wait)
    monkeypatch.setattr(service_checks, "check_broker", lambda: 1 / 0)
    stdout, error = run_doctor("disk", "broker", "mail")
    release_event.set()
    assert error == "Failed checks: disk, broker."
    assert "Timed out after 0.3 s" in stdout
    assert "ZeroDivisionError" in stdout
    assert "No email is sent" in stdout


@pytest.mark.postgresql
def test_pending_and_unknown_migrations_fail(db):
    assert service_checks.check_database().status == CheckStatus.OK
    migration = MigrationRecorder.Migration.objects.filter(app="readerstudy").latest("name")
    migration.name = "9999_from_a_later_version"
    migration.save()
    assert "newer version" in service_checks.check_database().message
    migration.delete()
    result = service_checks.check_database()
    assert result.status == CheckStatus.FAILED
    assert "Pending migrations: 1" in result.message


def test_an_unreachable_or_damaged_broker_fails_without_quoting_the_password(settings, tmp_path):
    settings.CELERY_BROKER_URL = f"redis://:hunter2@127.0.0.1:{find_free_port()}/0"
    stdout, error = run_doctor("broker")
    assert error
    assert "READERSTUDY_BROKER_URL" in stdout
    assert "hunter2" not in stdout
    (tmp_path / "broker").write_text("no database" * 100)
    settings.CELERY_BROKER_URL = f"sqla+sqlite:///{tmp_path / 'broker'}"
    assert "delete that file" in service_checks.check_broker().remedy


def test_each_queue_needs_a_worker_that_starts_its_jobs(db, settings, tmp_path):
    settings.HOME = tmp_path
    (tmp_path / "worker-gpu.lock").touch()
    with locks.acquire_lock(tmp_path / "worker-general.lock", shared=True):
        assert service_checks.check_workers().message == "No worker is running for: gpu."
        with locks.acquire_lock(tmp_path / "worker-gpu.lock", shared=True):
            assert service_checks.check_workers().status == CheckStatus.OK
            job_queue.enqueue_job(Job.Kind.CORRECT, "Correct", study=None, user=None)
            Job.objects.update(heartbeat_at=timezone.now() - timedelta(hours=1))
            assert "do not start the jobs of: gpu" in service_checks.check_workers().message


@pytest.mark.parametrize(("free_gib", "expected"), [(0.5, "FAILED"), (5, "warning"), (50, "ok")])
def test_the_disk_status_follows_the_free_space(monkeypatch, free_gib, expected):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: DiskUsage(free_gib * 2**30))
    assert service_checks.check_disk().status == expected


def test_mail_logs_in_and_sends_only_on_request(smtp_server):
    assert run_doctor("mail")[0].split()[:4] == ["ok", "mail", "Logged", "in"]
    assert smtp_server.verbs == ["EHLO", "AUTH", "QUIT"]
    assert run_doctor("mail", "--send-email", "it@example.org")[1] is None
    assert [b"To: it@example.org" in message for message in smtp_server.messages] == [True]


@pytest.mark.parametrize(
    ("setting", "value", "expected"),
    [("EMAIL_HOST_PASSWORD", "hunter2", "user name and password"), ("EMAIL_USE_TLS", True, "smtp+plain://")],
)
def test_a_mail_failure_names_its_remedy(smtp_server, settings, setting, value, expected):
    setattr(settings, setting, value)
    stdout, error = run_doctor("mail")
    assert error == "Failed checks: mail."
    assert expected in stdout
    assert "hunter2" not in stdout


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("""print('{"status": "FAILED", "message": "Too old.", "remedy": "Upgrade."}')""", "Upgrade."),
        ("import os; os.kill(os.getpid(), 9)", "exit status -9"),
    ],
)
def test_the_gpu_check_reports_the_diagnosis_or_a_crash(monkeypatch, program, expected):
    monkeypatch.setattr(gpu_check, "DIAGNOSIS_COMMAND", [sys.executable, "-c", program])
    stdout, error = run_doctor("gpu")
    assert error == "Failed checks: gpu."
    assert expected in stdout


def test_each_pacs_is_reported_and_an_invalid_file_fails(settings, tmp_path, monkeypatch):
    def reject_second_server(name):
        if name == "second":
            raise InputError("The token was refused.")

    settings.HOME = tmp_path
    monkeypatch.setattr(pacs_servers, "check_server_connection", reject_second_server)
    entry = 'url = "http://127.0.0.1/"\nusers = []\n'
    (tmp_path / "pacs.toml").write_text(f"[first]\n{entry}[second]\n{entry}")
    stdout, error = run_doctor("pacs")
    assert error == "Failed checks: pacs."
    assert "[first] answers" in stdout
    assert "[second] The token was refused" in stdout
    (tmp_path / "pacs.toml").write_text("[first")
    assert "pacs.toml cannot be read" in run_doctor("pacs")[0]
