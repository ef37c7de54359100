"""Training or fine-tuning an MRI model on motion-free scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from correction.engine.core.model import TrainableModel
from correction.engine.core.model_card import ModelCard
from correction.engine.evaluation.mri import compute_pair_metrics, compute_similarity_metrics
from correction.engine.loading.corrector import Corrector
from correction.engine.simulation.mri.pairs import SliceSampler, sample_pair
from correction.engine.training.base import TrainingRun, TrainingScan, TrainingSettings
from correction.engine.training.loop import Trainer
from imaging.volume import Volume
from readerstudy.common.errors import InputError

SANA_OPTIONS = ("variant", "size", "pretrained")
DEFAULT_AUTOENCODER_STEPS, AUTOENCODER_STEPS_PER_PAIR = 4000, 40
# More steps add texture that a small model cannot place correctly.
SMALL_SAMPLING_STEP_COUNT = 2


@dataclass(frozen=True)
class MriSettings(TrainingSettings):
    """ssim_band: the SSIM range of the simulated motion. generated_share: the fraction of synthetic slices.

    SANA-I2I only: `variant` is "primary" or "bis", `size` is the tile size, and `pretrained` locates Sana's weights.
    autoencoder_steps: the steps for which a new model of preset small trains its autoencoder, before `steps`.
    """

    steps_per_pair: int = 8
    ssim_band: tuple[float, float] | None = None
    generated_share: float | None = None
    variant: str | None = None
    size: int | None = None
    pretrained: str | None = None
    autoencoder_steps: int | None = None


class MriTrainingRun(TrainingRun):
    default_preset = "mri-default"
    settings: MriSettings

    @staticmethod
    def prepare_scan(volume: Volume, patient: str) -> TrainingScan:
        return TrainingScan(patient, volume.compute_fingerprint(), SliceSampler(volume))

    @staticmethod
    def compute_metrics(motion_free: Volume, motion_corrupted: Volume, corrected: Volume) -> dict[str, float]:
        metrics = compute_pair_metrics(motion_free, motion_corrupted, corrected)
        return {name: metrics[name] for name in ("ssim_before", "ssim_after", "error_cut")}

    def run_pretraining(self) -> dict[str, float]:
        """Train the autoencoder of a new small SANA-I2I, and return its SSIM on motion-free validation slices."""
        if self.base_card.preset != "mri-small" or self.base_card.sha256 or self.trainer.step:
            return {}
        from correction.engine.mri.sana.autoencoder import AutoencoderModel

        torch.manual_seed(self.settings.seed)
        model = AutoencoderModel(self.base_card.architecture).to(self.worker.device)
        trainer = Trainer(model, model.create_optimizers(model.learning_rate))
        step_count = self.settings.autoencoder_steps or DEFAULT_AUTOENCODER_STEPS
        for _ in self._run_trainer(trainer, step_count, model.batch_size, AUTOENCODER_STEPS_PER_PAIR):
            pass
        for sana_model in (self.trainer.model, self.trainer.ema_model):
            sana_model.get_submodule("autoencoder").load_state_dict(trainer.ema_model.autoencoder.state_dict())
        corrector = Corrector(trainer.ema_model, self.base_card, self.worker.device)
        scans = [pair.to_volumes()[0] for pair in self._validation_pairs]
        metrics = [compute_similarity_metrics(scan, corrector.correct_volume(scan)) for scan in scans]
        return {"autoencoder_ssim": self.worker.average_metrics(metrics)["ssim"]}

    def _sample_pair(self, anatomies: Sequence[Any], seed: Sequence[int]) -> Any:
        is_paper_preset, is_small_preset = self.base_card.preset == "mri-paper", self.base_card.preset == "mri-small"
        # The paper trains on real slices with strong motion. The other presets use a slightly wider SSIM range.
        band, generated_fraction = ((0.6, 0.9), 0.0) if is_paper_preset else ((0.55, 0.91), 0.85)
        if self.settings.generated_share is not None:
            generated_fraction = self.settings.generated_share
        return sample_pair(
            anatomies,
            seed,
            self.settings.ssim_band or band,
            generated_fraction,
            skip_augmentation=is_paper_preset,
            vary_acquisition=self.base_card.preset == self.default_preset,
            add_coil_effects=is_small_preset,
            sharpen_anatomy=is_small_preset,
        )

    def _create_initial_model(self, settings: Any, start_from: Path | None) -> tuple[TrainableModel, ModelCard]:
        sana_options = {name: getattr(settings, name) for name in SANA_OPTIONS if getattr(settings, name)}
        if settings.ssim_band and not 0 <= settings.ssim_band[0] < settings.ssim_band[1] <= 1:
            raise InputError("An SSIM band needs 0 <= LOW < HIGH <= 1, not {:g} to {:g}.".format(*settings.ssim_band))
        if settings.autoencoder_steps and (start_from or settings.preset != "mri-small"):
            raise InputError("Only a new model of preset small takes --autoencoder-steps.")
        if start_from or settings.preset in (None, self.default_preset):
            if sana_options:
                raise InputError(
                    f"Only a new SANA-I2I model (preset paper or small) takes {' or '.join(sana_options)}."
                )
            return super()._create_initial_model(settings, start_from)
        from correction.engine.mri.sana import network
        from correction.engine.mri.sana.model import SanaModel, load_pretrained_model

        torch.manual_seed(settings.seed)
        source, sana_options = sana_options.pop("pretrained", None), {"variant": "primary"} | sana_options
        if settings.preset == "mri-paper":
            if settings.width:
                raise InputError("The paper preset has the width of the weights that it starts from.")
            model, architecture = load_pretrained_model(source or network.PRETRAINED_MODEL_ID, **sana_options)
        elif source:
            raise InputError("The small preset trains from scratch; the paper preset takes pretrained weights.")
        else:
            architecture = network.build_small_architecture(settings.width or SanaModel.default_width) | sana_options
            model = SanaModel(architecture)
        width = int(
            np.prod([architecture["transformer"][key] for key in ("num_attention_heads", "attention_head_dim")])
        )
        step_count = model.default_steps if model.pretrained else SMALL_SAMPLING_STEP_COUNT
        return model, ModelCard("", settings.preset, width, step_count, architecture=architecture)
