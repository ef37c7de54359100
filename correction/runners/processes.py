"""Running a child process with a timeout, cancellation and captured output."""

import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from readerstudy.common.errors import InputError

POLL_INTERVAL_SECONDS = 0.2
TERMINATION_TIMEOUT_SECONDS = 5
MAX_OUTPUT_BYTES = 4000
SECRET_VARIABLE_PREFIX = "READERSTUDY_"


@dataclass(frozen=True)
class ProcessResult:
    """status: negative for a signal, or None after a timeout. output: the end of standard output and error."""

    status: int | None
    output: str
    timeout_seconds: float

    def build_error(self, name: str, cause: str = "") -> InputError:
        """Return an error with the output of the process `name`. `cause` defaults to a description of `status`."""
        if self.status is None:
            cause = f"was stopped at its time limit of {self.timeout_seconds:g} s"
        elif self.status < 0:
            cause = f"was ended by signal {-self.status} ({signal.strsignal(-self.status)})"
        elif not cause:
            cause = f"failed with exit status {self.status}"
        return InputError(f"{name} {cause}." + (f" Its output ends:\n{self.output}" if self.output else ""))


def run_process(
    arguments: Sequence[str],
    *,
    timeout_seconds: float,
    on_poll: Callable[[], None] = lambda: None,
    working_directory: str | None = None,
) -> ProcessResult:
    """Run `arguments` without a shell, and end its whole process group afterwards. `on_poll` may raise to cancel."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(SECRET_VARIABLE_PREFIX)}
    try:
        process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=working_directory,
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        raise InputError(f"Cannot start the program: {error.filename or arguments[0]}: {error.strerror}.") from error
    output_tail: deque[int] = deque(maxlen=MAX_OUTPUT_BYTES)
    reader = threading.Thread(target=_read_output, args=[process, output_tail], daemon=True)
    reader.start()
    deadline, status = time.monotonic() + timeout_seconds, None
    try:
        while status is None and time.monotonic() < deadline:
            on_poll()
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(POLL_INTERVAL_SECONDS)
    finally:
        _end_process_group(process)
    reader.join(TERMINATION_TIMEOUT_SECONDS)
    return ProcessResult(status, bytes(output_tail).decode(errors="replace").replace("\0", "").strip(), timeout_seconds)


def _read_output(process: subprocess.Popen[bytes], output_tail: deque[int]) -> None:
    assert process.stdout
    with process.stdout as stream:
        for chunk in iter(partial(os.read, stream.fileno(), 2**16), b""):
            output_tail.extend(chunk[-MAX_OUTPUT_BYTES:])


def _end_process_group(process: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM before SIGKILL, because a container client forwards only the former to its container."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal_number)
        with suppress(subprocess.TimeoutExpired):
            process.wait(TERMINATION_TIMEOUT_SECONDS)
