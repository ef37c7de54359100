"""An uploaded ONNX network. It is parsed and run only in a child process, under limits of time and memory."""

import json
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from django.conf import settings

from correction.runners import onnx_process
from correction.runners.base import ModelKind, ModelOutput, ModelRunner, ProgressCallback
from correction.runners.processes import run_process
from correction.runners.program import compute_file_hash
from correction.runners.records import ModelRecord
from imaging.volume import Volume
from readerstudy.common.errors import InputError

CHECK_TIMEOUT_SECONDS = 120
# The largest message that protobuf can parse.
MAX_NETWORK_BYTES = 2**31 - 1


def _run_request(request: onnx_process.OnnxRequest, directory: Path, progress: ProgressCallback) -> dict[str, Any]:
    def forward_progress() -> None:
        fraction = 0.0
        with suppress(FileNotFoundError, ValueError):
            fraction = float((directory / onnx_process.PROGRESS_FILE).read_text())
        progress(fraction)

    (directory / onnx_process.REQUEST_FILE).write_text(json.dumps(asdict(request)))
    process = run_process(
        [sys.executable, "-m", onnx_process.__name__, str(directory)],
        timeout_seconds=request.timeout_seconds,
        on_poll=forward_progress,
    )
    if process.status != 0:
        raise process.build_error("The network")
    result = json.loads((directory / onnx_process.RESULT_FILE).read_text())
    if "error" in result:
        raise InputError(result["error"])
    return result


def check_network(path: Path, onnx_settings: dict[str, Any]) -> None:
    """Raise InputError unless `path` is self-contained, loads, and has an input that suits `onnx_settings`."""
    request = onnx_process.OnnxRequest(
        str(path), onnx_settings, "cpu", (), CHECK_TIMEOUT_SECONDS, settings.ONNX_MEMORY_GIB
    )
    with tempfile.TemporaryDirectory(prefix="readerstudy-") as directory_name:
        _run_request(request, Path(directory_name), lambda fraction: None)


class UploadedOnnxRunner(ModelRunner):
    kind = ModelKind.ONNX

    def __init__(self, record: ModelRecord, network_path: Path, device: str | None) -> None:
        if not network_path.is_file() or compute_file_hash(network_path) != record.network_sha256:
            raise InputError(f"The network file of {record.name} is missing or damaged. Add it again under Models.")
        self.record, self.network_path, self.device = record, network_path, device
        self.name, self.sha256, self.version, self.modality = (
            record.name,
            record.sha256,
            record.version,
            record.modality,
        )

    def _compute_output(self, volume: Volume, progress: ProgressCallback) -> ModelOutput:
        self._check_modality(volume)
        request = onnx_process.OnnxRequest(
            network_path=str(self.network_path),
            onnx_settings=self.record.onnx_settings,
            device=self.device,
            spacing=volume.spacing,
            timeout_seconds=settings.ONNX_TIMEOUT_SECONDS,
            memory_limit_gib=settings.ONNX_MEMORY_GIB,
        )
        with tempfile.TemporaryDirectory(prefix="readerstudy-") as directory_name:
            directory = Path(directory_name)
            np.save(directory / onnx_process.INPUT_FILE, volume.voxels)
            provenance = _run_request(request, directory, progress)
            voxels = np.load(directory / onnx_process.OUTPUT_FILE)
        return ModelOutput(volume.replace_voxels(voxels), provenance | {"network_sha256": self.record.network_sha256})
