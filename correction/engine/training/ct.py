"""Training or fine-tuning a CT model on motion-free scans."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from correction.engine.core.axial import AxialView, validate_ct_volume
from correction.engine.core.intensity import invert_equalisation
from correction.engine.core.model import TrainableModel
from correction.engine.core.model_card import ModelCard, read_card
from correction.engine.core.shapes import SIZE
from correction.engine.ct.paper.model import CROP_SIZE, PaperModel
from correction.engine.ct.physics.model import PhysicsModel
from correction.engine.ct.slab.model import SlabModel
from correction.engine.evaluation.metrics import PairComparison
from correction.engine.simulation.ct.anatomy.heads import HeadTemplate
from correction.engine.simulation.ct.pairs import CtPair, build_volume, sample_pair
from correction.engine.training.base import TrainingRun, TrainingScan, TrainingSettings
from imaging.volume import Volume


class CtTrainingRun(TrainingRun):
    default_preset = "physics"

    @staticmethod
    def prepare_scan(volume: Volume, patient: str) -> TrainingScan:
        validate_ct_volume(volume)
        return TrainingScan(patient, volume.compute_fingerprint(), HeadTemplate(AxialView(volume).volume))

    @staticmethod
    def compute_metrics(motion_free: Volume, motion_corrupted: Volume, corrected: Volume) -> dict[str, float]:
        return PairComparison(motion_free, motion_corrupted).compute_mae_reductions(corrected.voxels)

    def correct_validation_pairs(self) -> list[tuple[Volume, Volume, Volume]]:
        model = self.trainer.ema_model
        if isinstance(model, PaperModel) and model.corrects_crops:
            return [self._correct_central_crops(model, pair) for pair in self._validation_pairs]
        return super().correct_validation_pairs()

    @torch.inference_mode()
    def _correct_central_crops(self, model: PaperModel, pair: CtPair) -> tuple[Volume, Volume, Volume]:
        """Correct only the centre of the stack that starts one slice before the first moved one, to limit the time."""
        first_index = int(pair.is_moved.nonzero()[0]) - 1
        first_index = max(min(first_index, len(pair.is_moved) - model.crop_slice_count), 0)
        centre = slice((SIZE - CROP_SIZE) // 2, (SIZE + CROP_SIZE) // 2)
        motion_free, motion_corrupted = (
            hu[first_index : first_index + model.crop_slice_count, centre, centre].float()
            for hu in (pair.motion_free, pair.motion_corrupted)
        )
        levels = model.sample_levels(motion_corrupted.to(self.worker.device), 0, 0, self.base_card.default_steps)
        to_volume = partial(build_volume, slice_spacing_mm=pair.slice_spacing_mm)
        return to_volume(motion_free), to_volume(motion_corrupted), to_volume(invert_equalisation(levels).cpu())

    def _create_initial_model(
        self, settings: TrainingSettings, start_from: Path | None
    ) -> tuple[TrainableModel, ModelCard]:
        """Create the initial model. For the physics preset, a SlabModel at `start_from` initialises the first stage."""
        if settings.crop:
            _, card = super()._create_initial_model(settings, start_from)
            torch.manual_seed(settings.seed)
            return PaperModel(card.width, settings.crop), replace(card, architecture={"crop": list(settings.crop)})
        if not (start_from and settings.preset == "physics" and read_card(start_from).preset == "default"):
            return super()._create_initial_model(settings, start_from)
        first_stage, card = super()._create_initial_model(replace(settings, preset=None), start_from)
        assert isinstance(first_stage, SlabModel)
        torch.manual_seed(settings.seed)
        model = PhysicsModel(card.width)
        model.copy_first_stage(first_stage)
        return model, replace(card, preset="physics", default_steps=model.default_steps)

    def _sample_pair(self, anatomies: Sequence[Any], seed: Sequence[int]) -> CtPair:
        return sample_pair(anatomies, seed, self.settings.length_mm)
