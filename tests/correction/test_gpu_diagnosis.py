import pytest
import torch

from correction.engine.core import devices, gpu_diagnosis
from readerstudy.common.errors import InputError


@pytest.fixture
def configure_host(monkeypatch):
    """Return a function that simulates a host whose GPU torch counts but cannot use."""

    def set_versions(driver_version, torch_cuda_version):
        monkeypatch.setattr(gpu_diagnosis, "get_driver_cuda_version", lambda: driver_version)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda_version)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    devices.warn_of_unusable_gpu.cache_clear()
    return set_versions


@pytest.mark.parametrize(
    ("driver_version", "torch_cuda_version", "expected_status", "expected_text"),
    [
        (None, "13.0", "off", "install its driver"),
        ((12, 2), "13.0", "FAILED", "too old: it supports CUDA 12.2"),
        ((12, 2), "13.0", "FAILED", "to 580 or later, or run `pip install"),
        ((11, 8), "12.6", "FAILED", "to 525 or later."),
        ((12, 2), "12.6", "FAILED", "finds no GPU"),
        ((13, 0), None, "FAILED", "built without CUDA"),
    ],
)
def test_the_diagnosis_names_the_cause(
    configure_host, driver_version, torch_cuda_version, expected_status, expected_text
):
    configure_host(driver_version, torch_cuda_version)
    diagnosis = gpu_diagnosis.diagnose_gpu()
    assert diagnosis.status == expected_status
    assert expected_text in diagnosis.message + diagnosis.remedy


def test_falling_back_to_the_cpu_is_logged_once(configure_host, caplog):
    configure_host((12, 2), "13.0")
    assert devices.select_device("cpu").type == "cpu"
    assert not caplog.messages
    assert devices.select_device().type == devices.select_device().type == "cpu"
    assert [message[:48] for message in caplog.messages] == ["Running on the CPU. The NVIDIA driver is too old"]


@pytest.mark.parametrize(("driver_version", "visible_devices"), [(None, "0"), ((12, 2), "-1")])
def test_a_host_without_a_visible_gpu_logs_nothing(
    configure_host, monkeypatch, caplog, driver_version, visible_devices
):
    configure_host(driver_version, "13.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert devices.select_device().type == "cpu"
    assert not caplog.messages


def test_requesting_an_unusable_gpu_names_the_cause(configure_host):
    configure_host((12, 2), "13.0")
    with pytest.raises(InputError, match="driver is too old"):
        devices.select_device("cuda")
