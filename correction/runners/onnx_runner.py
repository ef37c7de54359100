"""An ONNX network in this process, for a file that the user names on the command line."""

from pathlib import Path

from correction.runners.base import ModelKind, ModelOutput, ModelRunner, ProgressCallback, RunOptions
from correction.runners.onnx_inference import OnnxNetwork
from correction.runners.onnx_settings import load_onnx_settings
from correction.runners.program import compute_file_hash
from imaging.volume import Volume


class OnnxRunner(ModelRunner):
    kind = ModelKind.ONNX

    def __init__(self, path: Path, options: RunOptions) -> None:
        self.name, self.sha256 = path.stem, compute_file_hash(path)
        self.network = OnnxNetwork(path, load_onnx_settings(path, options.onnx_settings), options.device)

    def _compute_output(self, volume: Volume, progress: ProgressCallback) -> ModelOutput:
        voxels = self.network.process_voxels(volume.voxels, volume.spacing, progress)
        return ModelOutput(volume.replace_voxels(voxels), self.network.get_provenance())
