"""A training or fine-tuning run on motion-free CT or MR scans."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from correction.engine.core.model import TrainableModel
from correction.engine.core.model_card import ModelCard
from correction.engine.loading.corrector import Corrector
from correction.engine.loading.serialization import PRESETS, load_model, save_model
from correction.engine.training.batch_loader import BatchLoader
from correction.engine.training.checkpoints import restore_checkpoint, save_checkpoint
from correction.engine.training.loop import Trainer, Worker
from imaging.volume import Volume
from readerstudy.common.errors import InputError

CHECKPOINT_FILENAME, MODEL_FILENAME = "checkpoint.safetensors", "model.safetensors"
# Seed components for independent random number streams.
PAIR_STREAM, PREPARATION_STREAM, BATCH_STREAM, VALIDATION_STREAM, SPLIT_STREAM = range(5)
MIN_VALIDATION_PAIR_COUNT = 2
FINE_TUNING_RATE_FACTOR = 0.3


@dataclass(frozen=True)
class TrainingScan:
    """anatomy: the modality-specific representation from which pairs are sampled.

    nifti_fingerprints: the fingerprint of the scan as NIfTI, if it differs from `fingerprint` due to uneven spacing.
    """

    patient: str
    fingerprint: str
    anatomy: Any
    nifti_fingerprints: frozenset[str] = frozenset()


@dataclass(frozen=True)
class TrainingSettings:
    """A value of None selects the default of the preset or of the base model.

    crop: for a new CT model of preset paper, the slice count and side of the crops that it processes.
    """

    steps: int
    preset: str | None = None
    width: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    steps_per_pair: int = 24
    length_mm: float = 120.0
    validation_share: float = 0.2
    crop: tuple[int, int] | None = None


def split_by_patient(
    scans: Sequence[TrainingScan], validation_fraction: float, seed: int
) -> tuple[list[TrainingScan], list[TrainingScan]]:
    """Split `scans` by patient into (training, validation). Of scans with one fingerprint, only the first is used."""
    unique_scans = sorted({scan.fingerprint: scan for scan in reversed(scans)}.values(), key=scans.index)
    patients = list(dict.fromkeys(scan.patient for scan in unique_scans))
    validation_count = (
        min(max(1, round(validation_fraction * len(patients))), len(patients) - 1)
        if validation_fraction and patients
        else 0
    )
    validation_patients = {
        patients[index]
        for index in np.random.default_rng([seed, SPLIT_STREAM]).permutation(len(patients))[:validation_count]
    }
    return [scan for scan in unique_scans if scan.patient not in validation_patients], [
        scan for scan in unique_scans if scan.patient in validation_patients
    ]


class TrainingRun(ABC):
    """A run stored in `output_directory`. It resumes from a checkpoint there that has the same `run_config`."""

    default_preset: ClassVar[str]

    def __init__(
        self,
        scans: Sequence[TrainingScan],
        settings: TrainingSettings,
        output_directory: Path,
        worker: Worker,
        start_from: Path | None = None,
    ) -> None:
        self.output_directory, self.worker = output_directory, worker
        self.scans, self.validation_scans = split_by_patient(scans, settings.validation_share, settings.seed)
        model, self.base_card = self._create_initial_model(settings, start_from)
        self.batch_size = settings.batch_size or model.batch_size
        learning_rate = settings.learning_rate or model.learning_rate * (FINE_TUNING_RATE_FACTOR if start_from else 1)
        self.settings = replace(
            settings,
            preset=self.base_card.preset,
            width=self.base_card.width,
            batch_size=self.batch_size,
            learning_rate=learning_rate,
        )
        self.trainer = Trainer(model.to(worker.device), model.create_optimizers(learning_rate), model.trainer_config)
        self.run_config = asdict(self.settings) | {
            "scans": [scan.fingerprint for scan in self.scans],
            "starting_model": self.base_card.sha256,
        }
        del self.run_config["steps"]
        if (output_directory / CHECKPOINT_FILENAME).exists():
            restore_checkpoint(self.trainer, self.run_config, output_directory / CHECKPOINT_FILENAME)
        elif (output_directory / MODEL_FILENAME).exists():
            raise InputError(
                f"{output_directory} already holds a model, with no checkpoint to resume from. Use a new folder."
            )

    @staticmethod
    @abstractmethod
    def prepare_scan(volume: Volume, patient: str) -> TrainingScan:
        """Convert `volume` to a TrainingScan. Raise InputError if it is unsuitable for training."""

    @staticmethod
    @abstractmethod
    def compute_metrics(motion_free: Volume, motion_corrupted: Volume, corrected: Volume) -> dict[str, float]:
        """Return the metrics that are reported for a validation pair."""

    @abstractmethod
    def _sample_pair(self, anatomies: Sequence[Any], seed: Sequence[int]) -> Any:
        """Sample a pair, deterministically in `anatomies` and `seed`."""

    def run_pretraining(self) -> dict[str, float]:
        """Train the parts of the model that `run_steps` leaves frozen, if any. Return their validation metrics."""
        return {}

    def run_steps(self) -> Iterator[dict[str, float]]:
        """Train the model, yielding the losses of each step."""
        return self._run_trainer(self.trainer, self.settings.steps, self.batch_size, self.settings.steps_per_pair)

    def _run_trainer(
        self, trainer: Trainer[Any], step_count: int, batch_size: int, steps_per_pair: int
    ) -> Iterator[dict[str, float]]:
        settings, model, rank = self.settings, trainer.model, self.worker.rank

        def generate_example(index: int) -> Any:
            pair = self._sample_pair([scan.anatomy for scan in self.scans], (settings.seed, PAIR_STREAM, rank, index))
            return model.prepare_example(pair, np.random.default_rng([settings.seed, PREPARATION_STREAM, rank, index]))

        def sample_batch(pool: Sequence[Any], rng: np.random.Generator) -> dict[str, torch.Tensor]:
            return model.sample_batch(pool, batch_size, rng)

        device = self.worker.device
        loader = BatchLoader(
            generate_example,
            lambda group: trainer.ema_model.build_pool_entry(group, device),
            sample_batch,
            steps_per_example=steps_per_pair,
            seed=(settings.seed, BATCH_STREAM, rank),
            group_size=model.gpu_group_size if device.type == "cuda" else 1,
            worker_count=self.worker.count_loader_processes(),
        )
        return trainer.train_model(loader, step_count, settings.seed, self.worker)

    def save_state(self, name: str, description: str, credits: str) -> ModelCard:
        """Write the checkpoint, and the EMA weights as a model file. Return that model's card."""
        record = asdict(self.settings) | {"steps_done": self.trainer.step, "starting_model": self.base_card.sha256}
        if nifti_fingerprints := sorted(fingerprint for scan in self.scans for fingerprint in scan.nifti_fingerprints):
            record["nifti_fingerprints"] = nifti_fingerprints
        card = replace(
            self.base_card,
            name=name,
            description=description,
            credits="\n".join(dict.fromkeys(filter(None, [self.base_card.credits, credits]))),
            trained_on=sorted({*self.base_card.trained_on, *self.run_config["scans"]}),
            history=[*self.base_card.history, record],
            validation={},
        )
        self.output_directory.mkdir(parents=True, exist_ok=True)
        save_checkpoint(self.trainer, self.run_config, self.output_directory / CHECKPOINT_FILENAME)
        save_model(self.trainer.ema_model, card, self.output_directory / MODEL_FILENAME)
        return card

    def save_validation(self, card: ModelCard, metrics: dict[str, float]) -> None:
        """Rewrite the model file from `save_state`, adding the finite values of `metrics` to `card`."""
        validation = {name: value for name, value in metrics.items() if np.isfinite(value)}
        save_model(self.trainer.ema_model, replace(card, validation=validation), self.output_directory / MODEL_FILENAME)

    def correct_validation_pairs(self) -> list[tuple[Volume, Volume, Volume]]:
        """Return (motion-free, motion-corrupted, corrected) volumes for each of this process's validation pairs."""
        corrector = Corrector(self.trainer.ema_model, self.base_card, self.worker.device)
        volumes = [pair.to_volumes() for pair in self._validation_pairs]
        return [
            (motion_free, motion_corrupted, corrector.correct_volume(motion_corrupted))
            for motion_free, motion_corrupted in volumes
        ]

    @cached_property
    def _validation_pairs(self) -> list[Any]:
        """This process's validation pairs. Every process has at least one, so that none is idle during validation."""
        indices = range(
            self.worker.rank, max(MIN_VALIDATION_PAIR_COUNT, self.worker.world_size), self.worker.world_size
        )
        anatomies = [scan.anatomy for scan in self.validation_scans or self.scans]
        return [self._sample_pair(anatomies, (self.settings.seed, VALIDATION_STREAM, 0, index)) for index in indices]

    def _create_initial_model(
        self, settings: TrainingSettings, start_from: Path | None
    ) -> tuple[TrainableModel, ModelCard]:
        requested_preset = None if settings.preset == "default" else settings.preset
        if start_from:
            model, card = load_model(start_from)
            if requested_preset not in (None, card.preset) or settings.width not in (None, card.width):
                raise InputError(
                    f"{start_from.name} is a {card.preset} model of width {card.width}; tuning keeps both."
                )
            return model, card
        preset = requested_preset or self.default_preset
        width = settings.width or PRESETS[preset].default_width
        torch.manual_seed(settings.seed)
        return PRESETS[preset](width), ModelCard("", preset, width, PRESETS[preset].default_steps)
