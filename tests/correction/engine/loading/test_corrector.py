from dataclasses import replace

import numpy as np
import pytest
import torch

from correction.engine.core.model_card import BUNDLED_MODEL_PATHS
from correction.engine.evaluation.metrics import PairComparison
from correction.engine.loading.corrector import load_corrector
from readerstudy.common.errors import InputError

pytestmark = pytest.mark.slow


def test_motion_is_reduced(motion_free, motion_corrupted, corrected):
    assert min(PairComparison(motion_free, motion_corrupted).compute_mae_reductions(corrected.voxels).values()) > 0.4


def test_only_the_motion_corrupted_slices_change(corrector, motion_free, motion_corrupted, corrected):
    assert np.flatnonzero((corrected.voxels != motion_corrupted.voxels).any(axis=(1, 2))).tolist() == [4, 5, 6, 7]
    assert np.array_equal(corrector.correct_volume(motion_free).voxels, motion_free.voxels)


def test_each_slab_s_outcome_is_reported_with_the_fitted_motion(correction, motion_record):
    outcomes = [(slab.first_slice, slab.last_slice, slab.status) for slab in correction.slabs]
    assert outcomes == [(0, 3, "still"), (4, 7, "corrected"), (8, 11, "still")]
    fitted_poses, expected = np.array(correction.slabs[1].poses)[::4], np.array(motion_record["rotations"][0]["poses"])
    assert abs(fitted_poses - expected)[:, [0, 1, 5]].mean() < 1


def test_a_second_run_is_bit_identical_reports_progress_and_preserves_its_input(corrector, motion_corrupted, corrected):
    original_voxels, fractions = motion_corrupted.voxels.copy(), []
    assert np.array_equal(
        corrector.correct_volume(motion_corrupted, progress=fractions.append, seed=5).voxels, corrected.voxels
    )
    assert np.array_equal(motion_corrupted.voxels, original_voxels)
    assert len(fractions) > 6
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_a_motion_free_slab_that_the_detector_misclassifies_is_copied(corrector, motion_free, monkeypatch):
    monkeypatch.setattr(corrector.model.detector, "forward", lambda stacks: torch.full((len(stacks),), 9.0))
    scan = motion_free.replace_voxels(motion_free.voxels[4:8])
    assert np.array_equal(corrector.correct_volume(scan).voxels, scan.voxels)


def test_streaks_that_no_motion_explains_are_copied(corrector, motion_free, monkeypatch):
    monkeypatch.setattr(corrector.model.detector, "forward", lambda stacks: torch.full((len(stacks),), 9.0))
    rows, columns = np.indices((256, 256)) - 110
    scan = motion_free.replace_voxels(
        motion_free.voxels[4:8] + (30 * np.sin(24 * np.arctan2(rows, columns))).astype(np.int16)
    )
    correction = corrector.run_correction(scan)
    assert np.array_equal(correction.volume.voxels, scan.voxels)
    assert "corrected" not in [slab.status for slab in correction.slabs]


def test_progress_can_cancel(corrector, motion_corrupted):
    def raise_interrupt(fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        corrector.correct_volume(motion_corrupted, progress=raise_interrupt)


def test_running_out_of_memory_halves_the_batch_and_changes_only_the_rounding(
    corrector, motion_corrupted, corrected, monkeypatch
):
    forward = corrector.model.restorer.forward

    def forward_with_memory_limit(stacks, moved):
        if len(stacks) > 2:
            raise torch.OutOfMemoryError
        return forward(stacks, moved)

    monkeypatch.setattr(corrector.model.restorer, "forward", forward_with_memory_limit)
    correction = corrector.run_correction(motion_corrupted, tile=4)
    assert (correction.batch_size, correction.is_batch_reduced, len(correction.slabs)) == (2, True, 3)
    assert abs(correction.volume.voxels - corrected.voxels).max() <= 1


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda volume: replace(volume, modality="MR"), "MR, not CT"),
        (lambda volume: volume.replace_voxels(volume.voxels + 1024), "not CT in Hounsfield units"),
        (lambda volume: volume.replace_voxels(volume.voxels / 1000), "not CT in Hounsfield units"),
        (lambda volume: volume.replace_voxels(np.where(volume.voxels > 900, np.nan, volume.voxels)), "not finite"),
    ],
)
def test_non_ct_input_is_rejected(corrector, motion_corrupted, transform, message):
    with pytest.raises(InputError, match=message):
        corrector.correct_volume(transform(motion_corrupted))


@pytest.mark.parametrize("settings", [{"steps": 0}, {"steps": 1001}, {"seed": -1}])
def test_impossible_settings_are_rejected(corrector, motion_corrupted, settings):
    with pytest.raises(InputError, match="must be"):
        corrector.correct_volume(motion_corrupted, **settings)


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta"])
def test_an_unavailable_device_is_rejected(device):
    with pytest.raises(InputError, match=device):
        load_corrector(BUNDLED_MODEL_PATHS["ct"], device)
