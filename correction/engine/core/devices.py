"""Device selection, threads and floating-point precision."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch

from correction.engine.core.gpu_diagnosis import diagnose_unavailable_cuda
from readerstudy.common.diagnostics import CheckStatus
from readerstudy.common.errors import InputError

# Beyond this, threads contend for the interpreter lock, and each holds the memory of one task.
MAX_POOL_THREAD_COUNT = 8


@cache
def warn_of_unusable_gpu() -> None:
    """Log, once per process, why a GPU that should be usable is not."""
    diagnosis = diagnose_unavailable_cuda()
    if diagnosis.status == CheckStatus.FAILED:
        logging.getLogger(__name__).warning("Running on the CPU. %s %s", diagnosis.message, diagnosis.remedy)


def select_device(name: str | None = None) -> torch.device:
    """Return the device `name`, by default the GPU if there is one. Raise InputError if it is unavailable."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InputError(f"Unknown device {name!r}: use cpu, cuda or cuda:N.") from error
    # `device_count` also counts a GPU whose driver is too old.
    if device.type == "cuda" and not torch.cuda.is_available():
        diagnosis = diagnose_unavailable_cuda()
        raise InputError(f"Device {name} is not available: use cpu. {diagnosis.message} {diagnosis.remedy}".strip())
    if not name and device.type == "cpu":
        warn_of_unusable_gpu()
    if device.type != "cpu" and not (device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()):
        raise InputError(f"Device {name} is not available: use cpu, or cuda where torch finds a GPU.")
    return device


def use_mixed_precision(device: torch.device, *, on_cpu: bool = False) -> torch.autocast:
    """Return a context that autocasts to bfloat16 if `device` supports it.

    On a CPU it also requires `on_cpu`, because only float32 is reproducible across CPUs.
    """
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = on_cpu and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16 if has_bfloat16 else None, enabled=has_bfloat16)


@contextmanager
def use_full_precision() -> Iterator[None]:
    """Disable TF32, whose 10-bit mantissa cannot resolve a few HU in a line integral of 200,000."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    previous_flags = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = previous_flags


@contextmanager
def create_thread_pool() -> Iterator[Executor]:
    """Yield a pool that runs one task per core, which is faster than splitting each small operation over the cores."""
    core_count = torch.get_num_threads()
    pool = ThreadPoolExecutor(min(core_count, MAX_POOL_THREAD_COUNT), initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        # The initializer also changed the default of threads that start later.
        torch.set_num_threads(core_count)


def get_device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def has_cuda_failed() -> bool:
    """Return whether CUDA had a fatal error, such as an illegal access, which lasts until the process exits."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Flush denormal floats to zero, because vanishing gradients otherwise trigger the CPU's slow path."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
