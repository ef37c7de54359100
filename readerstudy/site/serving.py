"""Process supervision for the web server and the workers."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from django.conf import settings
from django.db import Error, connection

from readerstudy.common.errors import InputError
from readerstudy.core import pacs_servers
from readerstudy.jobs import job_queue

THREADS_PER_WEB_PROCESS = 16
SHUTDOWN_TIMEOUT_SECONDS = 7
WORKER_NICENESS = 10
WATCHDOG_COMMAND = (sys.executable, "-m", "readerstudy.site.parent_watchdog")
INBOX_ROLE = "inbox"
INBOX_COMMAND = [*WATCHDOG_COMMAND, "readerstudy.site.inbox_listener"]


def create_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}. Try --port.") from error


def get_site_url(listener: socket.socket) -> str:
    return settings.PUBLIC_URL or f"http://localhost:{listener.getsockname()[1]}"


def build_child_environment() -> dict[str, str]:
    """Return the environment in which `python -m` finds the same packages as this process."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def build_web_command(listener: socket.socket, process_count: int) -> list[str]:
    return [
        *(*WATCHDOG_COMMAND, "gunicorn", "readerstudy.site.wsgi"),
        *("--bind", f"fd://{listener.fileno()}", "--workers", str(process_count)),
        *("--threads", str(THREADS_PER_WEB_PROCESS), "--graceful-timeout", str(SHUTDOWN_TIMEOUT_SECONDS - 2)),
        *("--log-level", "warning", "--no-control-socket", "--keep-alive", "75"),
    ]


def build_worker_command(queue: str) -> list[str]:
    """Return the command for a Celery worker on `queue`. The solo pool retains loaded models between jobs."""
    return [
        *(*WATCHDOG_COMMAND, "celery", "--quiet", "--app", "readerstudy.site.celery", "worker"),
        *("--pool", "solo", "--queues", queue, "--hostname", f"{queue}-{os.getpid()}@%h"),
        *("--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "warning"),
    ]


def _has_inbox() -> bool:
    with suppress(InputError):  # The import page and `doctor` report an invalid pacs.toml.
        return bool(pacs_servers.list_inbox_names())
    return False


def supervise_processes(
    listener: socket.socket | None = None, *, web_processes: int = 2, queues: Sequence[str]
) -> None:
    """Run until SIGINT, SIGTERM or SIGHUP, restarting any child that exits. Children exit with this process."""
    connection.close()
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: stop_event.set())
    environment = build_child_environment()
    # Workers put URLs in emails, and have no request from which to derive the site URL.
    url_environment = {"READERSTUDY_URL": get_site_url(listener)} if listener else {}

    # Each child has its own process group, so that Ctrl-C signals only this process, which stops them in order.
    spawn_process = partial(subprocess.Popen, stdin=subprocess.PIPE, process_group=0)

    def start_process(queue: str | None) -> subprocess.Popen[Any]:
        if queue is None:
            assert listener is not None
            return spawn_process(
                build_web_command(listener, web_processes), env=environment, pass_fds=[listener.fileno()]
            )
        command = INBOX_COMMAND if queue == INBOX_ROLE else build_worker_command(queue)
        worker = spawn_process(command, env=environment | url_environment)
        # Web requests take priority over jobs.
        os.setpriority(os.PRIO_PROCESS, worker.pid, max(WORKER_NICENESS, os.nice(0)))
        return worker

    roles = [*([None] if listener else []), *queues]
    processes = list(map(start_process, roles))
    while not stop_event.wait(1):
        if listener and INBOX_ROLE not in roles and _has_inbox():
            roles.append(INBOX_ROLE)
            processes.append(start_process(INBOX_ROLE))
        for index, process in enumerate(processes):
            if process.poll() is not None:
                process.communicate()  # Closes its stdin pipe, which terminates any orphaned children.
                processes[index] = start_process(roles[index])
    for role, process in zip(roles, processes, strict=True):
        # The web server shuts down gracefully. Workers are killed: jobs may take minutes and are safe to interrupt.
        process.send_signal(signal.SIGKILL if role else signal.SIGTERM)
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(SHUTDOWN_TIMEOUT_SECONDS)
        process.communicate()
    with suppress(Error):
        job_queue.requeue_orphaned_jobs(is_shutdown=True)
