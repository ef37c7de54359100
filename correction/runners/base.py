"""The interface that all kinds of model share: a volume in, a validated volume out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from imaging.model_output import validate_model_output
from imaging.volume import Volume
from readerstudy.common.errors import InputError

ProgressCallback = Callable[[float], None]
DEFAULT_TIMEOUT_SECONDS = 3600


class ModelKind(StrEnum):
    """NATIVE is a bundled model or one made by `train`. The values are stored in provenance and model records."""

    NATIVE = "native"
    ONNX = "onnx"
    PROGRAM = "program"


@dataclass(frozen=True)
class RunOptions:
    """Each kind of model ignores the options of the other kinds.

    steps, seed, guidance: for native models.
    onnx_settings: fields of `OnnxSettings` that override the JSON file beside the network.
    """

    device: str | None = None
    steps: int | None = None
    seed: int = 0
    guidance: float = 1.0
    onnx_settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelOutput:
    """provenance: JSON values that record how `volume` was made."""

    volume: Volume
    provenance: dict[str, Any]


class ModelRunner(ABC):
    """A loaded model with its settings.

    modality: a code in `imaging.modalities`, or "" if the model does not declare one.
    training_fingerprints: those of the training scans; empty if they are unknown.
    """

    kind: ModelKind
    name: str
    sha256: str
    version: str = ""
    modality: str = ""
    training_fingerprints: frozenset[str] = frozenset()

    def run_model(self, volume: Volume, progress: ProgressCallback = lambda fraction: None) -> ModelOutput:
        """Return the output for `volume`, on its grid and with its dtype. Raise InputError if it is invalid.

        progress: called often with the completed fraction; may raise to cancel.
        """
        output = self._compute_output(volume, progress)
        identity = {
            "model_kind": self.kind.value,
            "model_name": self.name,
            "model_version": self.version,
            "model_sha256": self.sha256,
        }
        return ModelOutput(validate_model_output(volume, output.volume), identity | output.provenance)

    def process_volume(self, volume: Volume, progress: ProgressCallback = lambda fraction: None) -> Volume:
        """Call `run_model`, and return only the volume."""
        return self.run_model(volume, progress).volume

    def _check_modality(self, volume: Volume) -> None:
        if self.modality and volume.modality not in ("", self.modality):
            raise InputError(f"The scan is {volume.modality}, and {self.name} is for {self.modality}.")

    @abstractmethod
    def _compute_output(self, volume: Volume, progress: ProgressCallback) -> ModelOutput:
        """Return the unvalidated output, and the provenance that is specific to this kind."""
