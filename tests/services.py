"""Real PostgreSQL and Redis servers on loopback, each with its own port and directory.

`python -m tests.services [pytest options]` runs the database-sensitive tests on PostgreSQL: those that commit
transactions, and those marked `postgresql`. `--all-database-tests` adds all others that use the database. None uses
a browser.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


def require_dependency(is_available, reason):
    if not is_available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, description, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s waiting for {description}"
        time.sleep(0.1)
    return result


def is_listening(port):
    with socket.socket() as client_socket:
        return client_socket.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_postgresql():
    """Start a temporary PostgreSQL server, and yield a database URL whose user can create databases."""
    search_path = os.pathsep.join(
        [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1])]
    )
    if not (pg_ctl := shutil.which("pg_ctl", path=search_path)):
        sys.exit("PostgreSQL is not installed: pg_ctl was not found.")
    # PostgreSQL cannot run as root.
    user = "postgres" if os.geteuid() == 0 else None
    port, password = find_free_port(), secrets.token_hex()
    with tempfile.TemporaryDirectory(prefix="readerstudy-postgresql-") as directory:

        def run_pg_ctl(*arguments):
            subprocess.run([pg_ctl, "--silent", "--pgdata", "data", *arguments], cwd=directory, user=user, check=True)

        Path(directory, "password").write_text(password)
        for path in (directory, Path(directory, "password")) if user else ():
            shutil.chown(path, user)
        run_pg_ctl("init", "-o", "--no-sync -E UTF8 --locale C.UTF-8 -U tests --auth scram-sha-256 --pwfile password")
        run_pg_ctl("start", "--log", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -c fsync=off")
        try:
            yield f"postgresql://tests:{password}@127.0.0.1:{port}/postgres"
        finally:
            run_pg_ctl("stop", "--mode", "immediate")


class RedisServer:
    """A Redis server without persistence, so `kill` loses every message."""

    def __init__(self, directory):
        require_dependency(shutil.which("redis-server"), "redis-server is not on PATH")
        self.directory, self.port = directory, find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--dir", self.directory]
        self.process = subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port), "Redis")

    def kill(self):
        self.process.kill()
        self.process.wait()


def pytest_addoption(parser):
    parser.addoption("--all-database-tests", action="store_true", help="Run every test that uses the database.")


def pytest_collection_modifyitems(config, items):
    def is_selected(item):
        fixture_names = set(item.fixturenames)
        database_marker = item.get_closest_marker("django_db")
        commits = fixture_names & {"transactional_db", "live_server"} or (
            database_marker and database_marker.kwargs.get("transaction")
        )
        uses_database = commits or database_marker or "db" in fixture_names
        is_sensitive = commits or item.get_closest_marker("postgresql")
        is_selected = is_sensitive or config.getoption("all_database_tests")
        return uses_database and is_selected and "get_browser" not in fixture_names

    config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
    items[:] = filter(is_selected, items)


if __name__ == "__main__":
    with run_postgresql() as url:
        command = [sys.executable, "-m", "pytest", "-p", "tests.services", *sys.argv[1:]]
        sys.exit(subprocess.run(command, env={**os.environ, "READERSTUDY_TEST_DATABASE_URL": url}).returncode)
