"""`python -m correction.runners.onnx_process DIRECTORY` runs the `OnnxRequest` in DIRECTORY under resource limits.

Without an input file it only checks the network. An InputError is written to DIRECTORY as its result.
"""

import json
import resource
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from correction.runners.onnx_settings import parse_onnx_settings
from readerstudy.common.errors import InputError

REQUEST_FILE, RESULT_FILE, PROGRESS_FILE = "request.json", "result.json", "progress"
INPUT_FILE, OUTPUT_FILE = "input.npy", "output.npy"
# The parent enforces the timeout. After this further delay, the child ends itself, in case the parent has died.
ORPHAN_DELAY_SECONDS = 10
# onnxruntime loads this operator's compiled graph from a file that an attribute names.
COMPILED_GRAPH_OPERATOR = "EPContext"
ALLOCATION_ERROR_MARKERS = ("bad_alloc", "Failed to allocate")


@dataclass(frozen=True)
class OnnxRequest:
    network_path: str
    onnx_settings: dict[str, Any]
    device: str | None
    spacing: tuple[float, ...]
    timeout_seconds: int
    memory_limit_gib: int


def _iterate_messages(message: Any) -> Iterator[Any]:
    """Yield the protobuf `message` and all messages in it, which include subgraphs, functions and attributes."""
    yield message
    for descriptor in message.DESCRIPTOR.fields:
        if descriptor.message_type is not None:
            value = getattr(message, descriptor.name)
            if not hasattr(value, "DESCRIPTOR"):
                for child in value:
                    yield from _iterate_messages(child)
            elif message.HasField(descriptor.name):
                yield from _iterate_messages(value)


def check_self_contained(path: Path) -> None:
    """Raise InputError unless `path` is an ONNX file that refers to no other file."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        raise InputError("The file is not an ONNX network, or is cut short.")
    for message in _iterate_messages(model):
        is_external_tensor = isinstance(message, onnx.TensorProto) and (
            message.data_location == onnx.TensorProto.EXTERNAL or message.external_data
        )
        if is_external_tensor or (isinstance(message, onnx.NodeProto) and message.op_type == COMPILED_GRAPH_OPERATOR):
            raise InputError("The network refers to other files. Export it as one file, with external_data=False.")


def _run_request(request: OnnxRequest, directory: Path) -> dict[str, Any]:
    from correction.runners.onnx_inference import OnnxNetwork

    check_self_contained(Path(request.network_path))
    network = OnnxNetwork(Path(request.network_path), parse_onnx_settings(request.onnx_settings), request.device)

    def write_progress(fraction: float) -> None:
        (directory / PROGRESS_FILE).write_text(f"{fraction:.3f}")

    if (directory / INPUT_FILE).exists():
        voxels = network.process_voxels(np.load(directory / INPUT_FILE), request.spacing, write_progress)
        np.save(directory / OUTPUT_FILE, voxels)
    return network.get_provenance()


def main(directory: Path) -> None:
    request = OnnxRequest(**json.loads((directory / REQUEST_FILE).read_text()))
    signal.alarm(request.timeout_seconds + ORPHAN_DELAY_SECONDS)
    # RLIMIT_AS would also count the address space that CUDA reserves and never uses.
    resource.setrlimit(resource.RLIMIT_DATA, (request.memory_limit_gib * 2**30,) * 2)
    memory_error = (
        f"The network needs more than its memory limit of {request.memory_limit_gib} GiB. Set a smaller tile."
    )
    try:
        result = _run_request(request, directory)
    except MemoryError:
        result = {"error": memory_error}
    except InputError as error:
        is_out_of_memory = any(marker in str(error.__cause__) for marker in ALLOCATION_ERROR_MARKERS)
        result = {"error": memory_error if is_out_of_memory else str(error)}
    (directory / RESULT_FILE).write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
