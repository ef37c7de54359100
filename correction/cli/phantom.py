"""The `correctors.CommandBackend` of the `phantom` command. It imports torch only to degrade or to correct a scan."""

from argparse import ArgumentParser
from collections.abc import Mapping
from typing import Any, Unpack

from correction.cli.common import show_progress
from correction.cli.model_options import add_runner_options, build_run_options, resolve_model
from correction.runners.base import ModelRunner
from correction.runners.loading import load_runner
from imaging.volume import Volume
from readerstudy.core.correctors import DegradationParameters


class PhantomBackend:
    def add_model_options(self, parser: ArgumentParser) -> None:
        add_runner_options(parser)

    def load_model(self, options: Mapping[str, Any]) -> ModelRunner | None:
        model = resolve_model(options)
        run_options = build_run_options(options, [model])
        return load_runner(model, run_options) if model else None

    def run_model(self, model: ModelRunner, volume: Volume) -> Volume:
        with show_progress("Correcting") as progress:
            return model.process_volume(volume, progress)

    def degrade_volume(self, volume: Volume, device: str | None, **parameters: Unpack[DegradationParameters]) -> Volume:
        from correction.engine.simulation.phantoms import degrade_phantom

        with show_progress("Degrading") as progress:
            return degrade_phantom(volume, **parameters, progress=progress, device=device)
