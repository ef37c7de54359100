"""Loads the model file named on the command line. The web process runs it as a subprocess, to avoid torch."""

import subprocess
import sys
from pathlib import Path

from readerstudy.common.errors import InputError

INPUT_ERROR_STATUS = 3
TIMEOUT_SECONDS = 600


def verify_weights(path: Path) -> None:
    """Raise InputError unless `load_model` accepts `path`. The model is loaded in a subprocess."""
    command = [sys.executable, "-m", "correction.engine.loading.verify", str(path)]
    try:
        process = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"{path} did not load within {TIMEOUT_SECONDS} s.") from None
    if process.returncode == INPUT_ERROR_STATUS:
        raise InputError(process.stdout.strip())
    if process.returncode:
        raise InputError(f"{path} could not be loaded (exit status {process.returncode}). See the server's log.")


if __name__ == "__main__":
    from correction.engine.loading.serialization import load_model

    try:
        load_model(sys.argv[1])
    except InputError as error:
        print(error)
        sys.exit(INPUT_ERROR_STATUS)
