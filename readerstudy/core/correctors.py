"""The interface through which apps that may not import `correction` list its models and run one."""

from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, Unpack

from django.utils.module_loading import import_string

from readerstudy.models import Job, JobStep

if TYPE_CHECKING:
    from imaging.volume import Volume


class CorrectionModel(Protocol):
    @property
    def sha256(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def modality(self) -> str: ...


class CorrectionParameters(TypedDict):
    """The parameters of a correction step. The paths are those of `staged_volumes`, relative to the home directory."""

    model_sha256: str
    input_path: str
    output_path: str


class DegradationParameters(TypedDict):
    """degradation: "motion" or "noise". heights_mm: above the lowest slice, where the slabs that move are centred."""

    degradation: str
    severity: str
    seed: int
    heights_mm: list[float]


class CommandBackend(Protocol):
    """Degrades and corrects a volume in the process of a command."""

    def add_model_options(self, parser: ArgumentParser) -> None: ...

    def load_model(self, options: Mapping[str, Any]) -> CorrectionModel | None: ...

    def run_model(self, model: CorrectionModel, volume: "Volume") -> "Volume": ...

    def degrade_volume(
        self, volume: "Volume", device: str | None, **parameters: Unpack[DegradationParameters]
    ) -> "Volume": ...


_model_providers: list[Callable[[], Sequence[CorrectionModel]]] = []
_backend_paths: list[str] = []


def register_command_backend(class_path: str) -> None:
    _backend_paths.append(class_path)


def load_command_backend() -> CommandBackend:
    return import_string(_backend_paths[-1])()


def register_model_provider(list_models: Callable[[], Sequence[CorrectionModel]]) -> None:
    _model_providers.append(list_models)


def list_available_models() -> list[CorrectionModel]:
    return [model for list_models in _model_providers for model in list_models()]


def build_degradation_step(*, input_path: str, output_path: str, parameters: DegradationParameters) -> JobStep:
    """Return a job step that degrades a staged CT volume, and stages the result."""
    paths = {"input_path": input_path, "output_path": output_path}
    return JobStep(kind=Job.Kind.DEGRADE_STAGED_VOLUME, parameters={**paths, **parameters})


def build_correction_step(**parameters: Unpack[CorrectionParameters]) -> JobStep:
    """Return a job step that corrects a staged volume with the model's default settings, and stages the result."""
    return JobStep(kind=Job.Kind.CORRECT_STAGED_VOLUME, parameters=parameters)
