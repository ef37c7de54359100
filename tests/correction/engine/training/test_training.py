from dataclasses import replace

import numpy as np
import pytest
import torch

from correction.engine.core.model_card import BUNDLED_MODEL_PATHS, read_card
from correction.engine.training.base import MODEL_FILENAME, TrainingScan, TrainingSettings, split_by_patient
from correction.engine.training.ct import CtTrainingRun
from correction.engine.training.loop import Trainer, Worker
from readerstudy.common.errors import InputError

CPU = Worker(torch.device("cpu"))
MINIMAL_SETTINGS = TrainingSettings(steps=4, width=8, batch_size=1, length_mm=10, steps_per_pair=3)


@pytest.mark.extended
def test_a_resumed_run_continues_from_its_checkpoint(tmp_path):
    first_run = CtTrainingRun([], replace(MINIMAL_SETTINGS, steps=1), tmp_path, CPU)
    list(first_run.run_steps())
    first_run.save_state("tiny", "", "")
    resumed_run = CtTrainingRun([], MINIMAL_SETTINGS, tmp_path, CPU)
    assert resumed_run.trainer.step == 1
    assert torch.equal(resumed_run.trainer.model.refiner.stem.weight, first_run.trainer.model.refiner.stem.weight)


def test_another_run_s_directory_is_not_overwritten(tmp_path):
    CtTrainingRun([], MINIMAL_SETTINGS, tmp_path, CPU).save_state("tiny", "", "")
    with pytest.raises(InputError, match="other width, seed"):
        CtTrainingRun([], replace(MINIMAL_SETTINGS, seed=1, width=16), tmp_path, CPU)


@pytest.mark.extended
def test_fine_tuning_inherits_the_training_fingerprints(motion_free, tmp_path):
    scan, parent_card = CtTrainingRun.prepare_scan(motion_free, "a"), read_card(BUNDLED_MODEL_PATHS["ct"])
    training = CtTrainingRun(
        [scan], replace(MINIMAL_SETTINGS, width=None, steps=1), tmp_path, CPU, BUNDLED_MODEL_PATHS["ct"]
    )
    list(training.run_steps())
    training.save_state("tuned", "", "Our own scans.")
    card = read_card(tmp_path / MODEL_FILENAME)
    assert set(card.trained_on) == {*parent_card.trained_on, motion_free.compute_fingerprint()}
    assert card.credits == f"{parent_card.credits}\nOur own scans."
    assert card.history[-1]["starting_model"] == parent_card.sha256


@pytest.mark.parametrize("seed", range(5))
def test_no_patient_and_no_scan_is_on_both_sides_of_the_split(seed):
    scans = [TrainingScan(f"patient {n // 3}", f"scan {n}", object()) for n in range(30)] + [
        TrainingScan("copy", "scan 0", object())
    ]
    training_scans, validation_scans = split_by_patient(scans, 0.2, seed)
    assert (len(training_scans), len(validation_scans)) == (24, 6)
    assert not {scan.patient for scan in training_scans} & {scan.patient for scan in validation_scans}


def test_a_scan_with_no_brain_is_not_trained_on(motion_free):
    with pytest.raises(InputError, match="No brain"):
        CtTrainingRun.prepare_scan(motion_free.replace_voxels(np.where(motion_free.voxels[:3] > -500, 900, -1000)), "a")


class ScalarModel(torch.nn.Sequential):
    def forward(self, batch):
        return {"error": (self[0].weight - batch["target"]).square().sum()}


def train_to_target(target):
    model = ScalarModel(torch.nn.Linear(1, 1, bias=False))
    trainer = Trainer(model, [torch.optim.SGD(model.parameters(), 0.2)])
    list(trainer.train_model(lambda step: {"target": torch.tensor(target)}, 100, 0, CPU))
    return trainer


def test_the_moving_average_follows_the_model():
    assert train_to_target(3.0).ema_model[0].weight.item() == pytest.approx(3, abs=0.01)


def test_a_run_that_diverges_raises_an_error():
    with pytest.raises(InputError, match="diverged at step 1"):
        train_to_target(float("nan"))
