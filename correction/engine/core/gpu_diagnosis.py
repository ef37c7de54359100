"""Whether torch can use this host's NVIDIA GPU, and why not. Run as a module, it prints the result as JSON."""

import ctypes
import json
import os
import shutil
import sysconfig
from dataclasses import asdict
from pathlib import Path

import torch

from readerstudy.common.diagnostics import CheckResult, CheckStatus

# A CUDA runtime works with every driver of its major version or a later one.
MIN_DRIVER_BY_CUDA_MAJOR = {12: 525, 13: 580}
CUDA_12_INDEX_URL = "https://download.pytorch.org/whl/cu126"
CPU_REMEDY = "To use the CPU deliberately, set CUDA_VISIBLE_DEVICES=-1."


def get_driver_cuda_version() -> tuple[int, int] | None:
    """Return the latest CUDA version that the NVIDIA driver supports, or None if there is no driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def _format_install_command(index_url: str) -> str:
    release = torch.__version__.partition("+")[0]
    return f"`pip install --force-reinstall torch=={release} --index-url {index_url}` (in a container: TORCH_INDEX)"


def diagnose_unavailable_cuda() -> CheckResult:
    """Return why `torch.cuda.is_available()` is false. The status is DISABLED unless a GPU should have been usable."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return CheckResult(CheckStatus.DISABLED, "CUDA_VISIBLE_DEVICES hides every GPU.")
    if not (driver_version := get_driver_cuda_version()):
        remedy = "If this host has an NVIDIA GPU, install its driver. A container also needs compose.gpu.yaml."
        return CheckResult(CheckStatus.DISABLED, "No NVIDIA driver was found.", remedy)
    driver_major, driver_minor = driver_version
    if not torch.version.cuda:
        index_url = CUDA_12_INDEX_URL if driver_major <= 12 else "https://pypi.org/simple"
        return CheckResult(
            CheckStatus.FAILED,
            f"This host has an NVIDIA driver, but torch {torch.__version__} was built without CUDA.",
            f"Run {_format_install_command(index_url)}. {CPU_REMEDY}",
        )
    torch_major = int(torch.version.cuda.partition(".")[0])
    if driver_major < torch_major:
        required_version = MIN_DRIVER_BY_CUDA_MAJOR.get(torch_major, f"one for CUDA {torch_major}")
        alternative = f", or run {_format_install_command(CUDA_12_INDEX_URL)}" if driver_major == 12 else ""
        return CheckResult(
            CheckStatus.FAILED,
            f"The NVIDIA driver is too old: it supports CUDA {driver_major}.{driver_minor}, and torch "
            f"{torch.__version__} needs CUDA {torch_major}.",
            f"Upgrade the driver to {required_version} or later{alternative}.",
        )
    return CheckResult(
        CheckStatus.FAILED,
        f"This host has an NVIDIA driver, but torch {torch.__version__} finds no GPU.",
        "Run nvidia-smi, and check CUDA_VISIBLE_DEVICES and this user's access to /dev/nvidia*. After a driver "
        f"upgrade, reboot. {CPU_REMEDY}",
    )


def _can_compile_kernels() -> bool:
    """Return whether the C compiler and the Python headers that torch.compile needs on a GPU are installed."""
    has_compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(has_compiler) and Path(sysconfig.get_path("include"), "Python.h").exists()


def diagnose_gpu() -> CheckResult:
    """Run a convolution on the default GPU, and return the result."""
    if not torch.cuda.is_available():
        return diagnose_unavailable_cuda()
    try:
        ones = torch.ones(1, 1, 3, 3, device="cuda")
        torch.nn.functional.conv2d(ones, ones).item()
        free_bytes, total_bytes = torch.cuda.mem_get_info()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return CheckResult(
            CheckStatus.FAILED,
            f"torch {torch.__version__} cannot compute on the GPU: {cause}",
            "Check with nvidia-smi that it has free memory. For a GPU older than Turing, run "
            f"{_format_install_command(CUDA_12_INDEX_URL)}.",
        )
    message = (
        f"{torch.cuda.get_device_name()}, with {free_bytes / 2**30:.0f} of {total_bytes / 2**30:.0f} GiB free; "
        f"torch {torch.__version__}."
    )
    if not _can_compile_kernels():
        remedy = "The `paper` preset needs a compiler and Python's headers: `apt install g++ python3-dev`."
        return CheckResult(CheckStatus.WARNING, message, remedy)
    return CheckResult(CheckStatus.OK, message)


if __name__ == "__main__":
    print(json.dumps(asdict(diagnose_gpu())))
