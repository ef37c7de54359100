"""The loader of every kind of model. It imports torch or onnxruntime only for a model that needs it."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from correction.runners.base import ModelRunner, RunOptions
from correction.runners.onnx_upload import UploadedOnnxRunner
from correction.runners.program import Program, ProgramRunner
from correction.runners.records import RECORD_SUFFIX, ModelRecord, read_record
from readerstudy.common.errors import InputError

ONNX_SUFFIX = ".onnx"


def get_network_path(directory: Path, record: ModelRecord) -> Path:
    return directory / f"{record.network_sha256}{ONNX_SUFFIX}"


def _load_recorded_runner(path: Path, options: RunOptions) -> ModelRunner:
    record = read_record(path)
    if not record.program:
        return UploadedOnnxRunner(record, get_network_path(path.parent, record), options.device)
    return ProgramRunner(
        record.program, name=record.name, sha256=record.sha256, version=record.version, modality=record.modality
    )


def load_runner(model: Path | Program, options: RunOptions) -> ModelRunner:
    """Load a program, an ONNX file, or a file from `train` or `registry.get_model_path`."""
    if isinstance(model, Program):
        sha256 = hashlib.sha256(json.dumps(asdict(model)).encode()).hexdigest()
        return ProgramRunner(model, name=model.get_default_name(), sha256=sha256)
    if model.suffix == RECORD_SUFFIX:
        return _load_recorded_runner(model, options)
    if model.suffix.lower() == ONNX_SUFFIX:
        from correction.runners.onnx_runner import OnnxRunner

        try:
            return OnnxRunner(model, options)
        except InputError as error:
            raise InputError(f"{model}: {error}") from error
    from correction.engine.loading.corrector import load_corrector
    from correction.runners.native import NativeRunner

    return NativeRunner(load_corrector(model, options.device), options)
