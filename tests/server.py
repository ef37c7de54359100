"""Helpers that run management commands in subprocesses with a separate home directory."""

import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

MANAGE_COMMAND = [sys.executable, str(Path(__file__).parents[1] / "manage.py")]


def build_environment(home, **overrides):
    inherited_variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("DJANGO_", "READERSTUDY_"))
    }
    return {**inherited_variables, "READERSTUDY_HOME": str(home), **overrides}


def run_command(home, *arguments, **variables):
    """Run a management command to completion and return its CompletedProcess."""
    command = [*MANAGE_COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, env=build_environment(home, **variables), capture_output=True, text=True, timeout=300
    )


@contextmanager
def start_command(home, command="serve", *options, port=0, program=MANAGE_COMMAND, **variables):
    """Start a long-running command, and yield its `process`, `url` (None for a worker), `home` and `startup_output`."""
    process = subprocess.Popen(
        [*program, command, *options, *([] if command == "worker" else ["--port", str(port)])],
        env=build_environment(home, **variables),
        cwd=home.parent,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        startup_output = ""
        while "Ctrl-C" not in startup_output:
            line = process.stdout.readline()
            assert line, f"{command} exited during startup with output {startup_output!r}"
            startup_output += line
        url_match = re.search(r"is at (\S+)/", startup_output)
        yield SimpleNamespace(url=url_match and url_match[1], startup_output=startup_output, home=home, process=process)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def advance_days(home, days):
    """Subtract `days` from the stored session and read timestamps, because no product API shortens a washout."""
    with closing(sqlite3.connect(home / "readerstudy.sqlite3", timeout=30)) as database, database:
        for table, column in (("read", "last_seen_at"), ("readingsession", "opens_at")):
            database.execute(f"UPDATE readerstudy_{table} SET {column} = datetime({column}, '-{days} days')")
