"""The GPU check of `readerstudy doctor`."""

import json
import subprocess
import sys

from readerstudy.common.diagnostics import CheckResult, CheckStatus
from readerstudy.site.doctor import CHECK_TIMEOUT_SECONDS
from readerstudy.site.serving import build_child_environment

DIAGNOSIS_COMMAND = (sys.executable, "-m", "correction.engine.core.gpu_diagnosis")


def check_gpu() -> CheckResult:
    """Run `diagnose_gpu` in a subprocess, because a faulty driver can crash the process or block with the GIL held."""
    try:
        process = subprocess.run(
            DIAGNOSIS_COMMAND,
            env=build_child_environment(),
            capture_output=True,
            text=True,
            timeout=CHECK_TIMEOUT_SECONDS - 2,
        )
    except subprocess.TimeoutExpired:
        return CheckResult(
            CheckStatus.FAILED, "torch timed out while loading.", "Try again. If nvidia-smi blocks too, reboot."
        )
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        return CheckResult(CheckStatus.FAILED, f"torch cannot start: {cause}", "Install torch again.")
    fields = json.loads(process.stdout.splitlines()[-1])
    return CheckResult(**fields | {"status": CheckStatus(fields["status"])})
