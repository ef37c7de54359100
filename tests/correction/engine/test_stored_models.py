"""A CT model file written by version 0.1.0, with untrained weights and a detector that flags every slice."""

from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from correction.engine.core.model_card import read_card
from correction.engine.ct.physics.networks import RefinerInput
from correction.engine.loading.corrector import load_corrector
from correction.engine.training.base import MODEL_FILENAME, TrainingSettings
from correction.engine.training.ct import CtTrainingRun
from correction.engine.training.loop import Worker
from imaging.volume import Volume

STORED_MODEL = Path(__file__).parent / "stored_models/ct-0.1.0.safetensors"
CPU = Worker(torch.device("cpu"))


def test_the_stored_model_reproduces_the_output_of_its_release():
    radius = np.hypot(*(np.indices((64, 64)) - 31.5))
    voxels = np.stack([np.select([radius < 20 - i / 4, radius < 23 - i / 4], [30, 1000], -1000) for i in range(4)])
    correction = load_corrector(STORED_MODEL, "cpu").run_correction(
        Volume(voxels.astype(np.int16), np.diag([3, 3, 2.5, 1]))
    )
    expected = [-721, 682, 40, 30, 31, 33, 37, 31, 33, 34]
    assert correction.volume.voxels[1, 32, 6:34:3].tolist() == pytest.approx(expected, abs=1)
    assert correction.slabs == []


@pytest.mark.extended
def test_fine_tuning_preserves_the_preset_and_a_resumed_run_equals_an_uninterrupted_one(tmp_path):
    settings = TrainingSettings(steps=4, batch_size=1, length_mm=10, steps_per_pair=3)
    for name, step_counts in (("unbroken", [4]), ("resumed", [2, 2])):
        for step_count in step_counts:
            training = CtTrainingRun([], settings, tmp_path / name, CPU, STORED_MODEL)
            assert len(list(islice(training.run_steps(), step_count))) == step_count
            training.save_state("tuned", "", "")
    uninterrupted_card, resumed_card = (read_card(tmp_path / name / MODEL_FILENAME) for name in ("unbroken", "resumed"))
    assert (resumed_card.preset, resumed_card.sha256) == ("default", uninterrupted_card.sha256)


def test_the_stored_model_can_be_the_first_stage_of_a_physics_model_whose_refiner_starts_as_its_copy(tmp_path):
    CtTrainingRun([], TrainingSettings(steps=1, preset="physics"), tmp_path, CPU, STORED_MODEL).save_state(
        "upgraded", "", ""
    )
    stored_corrector, upgraded_corrector = (
        load_corrector(path, "cpu") for path in (STORED_MODEL, tmp_path / MODEL_FILENAME)
    )
    stacks, motion_mask = 100 * torch.randn(1, 7, 32, 32, generator=torch.Generator().manual_seed(0)), torch.ones(1, 7)
    expected = stored_corrector.model.restorer(stacks, motion_mask).hu[:, 0]
    refined_slices = upgraded_corrector.model.refiner.refine_slices(
        RefinerInput(stacks, motion_mask, stacks[:, 0], stacks[:, 1], torch.ones(1, 4))
    )
    assert upgraded_corrector.card.preset == "physics"
    assert torch.equal(upgraded_corrector.model.restorer(stacks, motion_mask).hu[:, 0], expected)
    assert torch.allclose(refined_slices, expected, atol=0.01)
