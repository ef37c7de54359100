"""The bundled models, and those made by `train`. This module imports torch."""

from dataclasses import asdict
from importlib.metadata import version

from correction.engine.core.devices import get_device_name
from correction.engine.loading.corrector import Corrector
from correction.runners.base import ModelKind, ModelOutput, ModelRunner, ProgressCallback, RunOptions
from imaging.volume import Volume


class NativeRunner(ModelRunner):
    kind = ModelKind.NATIVE

    def __init__(self, corrector: Corrector, options: RunOptions) -> None:
        card = corrector.card
        self.corrector, self.options = corrector, options
        self.name, self.sha256, self.modality = card.name, card.sha256, card.modality
        self.training_fingerprints = frozenset(card.get_training_fingerprints())

    def _compute_output(self, volume: Volume, progress: ProgressCallback) -> ModelOutput:
        steps, seed = self.options.steps or self.corrector.card.default_steps, self.options.seed
        result = self.corrector.run_correction(
            volume, seed=seed, steps=steps, guidance=self.options.guidance, progress=progress
        )
        provenance = {
            "steps": steps,
            "seed": seed,
            "device": str(self.corrector.device),
            "device_name": get_device_name(self.corrector.device),
            "batch_size": result.batch_size,
            "is_batch_reduced": result.is_batch_reduced,
            "slabs": [asdict(slab) for slab in result.slabs],
            "versions": {"torch": version("torch")},
        }
        return ModelOutput(result.volume, provenance)
