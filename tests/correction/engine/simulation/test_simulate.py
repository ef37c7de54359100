import json
from dataclasses import replace

import numpy as np
import pytest

from correction.engine.simulation.ct.simulate import replay_motion, simulate_motion
from imaging.volume import Volume
from readerstudy.common.errors import InputError


@pytest.fixture
def coarse_volume(motion_free):
    """Return a volume with an odd matrix size and non-square pixels."""
    return Volume(motion_free.voxels[:, :-3:3, 2::4].copy(), np.diag([4, 3, 2.5, 1]), "CT")


def test_a_record_replays_its_scan_exactly(coarse_volume):
    motion_corrupted, record = simulate_motion(coarse_volume, seed=4)
    assert (motion_corrupted.voxels != coarse_volume.voxels).any()
    assert np.array_equal(replay_motion(coarse_volume, json.loads(json.dumps(record))).voxels, motion_corrupted.voxels)


def test_the_seed_determines_the_motion(coarse_volume):
    first_record, repeated_record, other_seed_record = (
        simulate_motion(coarse_volume, seed=seed)[1] for seed in (1, 1, 2)
    )
    assert first_record == repeated_record
    assert first_record["rotations"] != other_seed_record["rotations"]


def test_the_grid_the_type_and_the_brain_s_value_are_preserved(coarse_volume, motion_record):
    motion_corrupted = replay_motion(coarse_volume, motion_record)
    assert (motion_corrupted.voxels.shape, motion_corrupted.voxels.dtype) == (coarse_volume.voxels.shape, np.int16)
    central_region = np.s_[4:8, 30:55, 24:40]
    assert np.median(motion_corrupted.voxels[central_region]) == pytest.approx(
        np.median(coarse_volume.voxels[central_region]), abs=4
    )


def test_padding_is_preserved_and_causes_no_streaks(coarse_volume, motion_record):
    padded_voxels = coarse_volume.voxels.copy()
    padded_voxels[:, :4] = -3024
    result = replay_motion(coarse_volume.replace_voxels(padded_voxels), motion_record).voxels
    assert (result[:, :4] == -3024).all()
    assert abs(result - replay_motion(coarse_volume, motion_record).voxels)[:, 10:].max() <= 3


def test_mr_is_rejected(coarse_volume):
    with pytest.raises(InputError, match="MR, not CT"):
        simulate_motion(replace(coarse_volume, modality="MR"), seed=0)


def test_a_field_wider_than_the_scanner_is_rejected(coarse_volume):
    with pytest.raises(InputError, match="takes up to"):
        simulate_motion(replace(coarse_volume, affine=np.diag([20, 20, 2.5, 1])), seed=0)
