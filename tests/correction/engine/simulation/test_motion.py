import json

import numpy as np
import pytest

from correction.engine.simulation.ct.motion import Motion, sample_motion
from readerstudy.common.errors import InputError

HEIGHTS = np.arange(4000) * 2.5


def sample_poses(severity):
    return np.array(
        [rotation.poses for rotation in sample_motion(HEIGHTS, np.random.default_rng(0), severity).rotations]
    )


@pytest.mark.parametrize(("severity", "limit_mm"), [("mild", 5), ("severe", 10)])
def test_motion_reaches_but_never_exceeds_its_limits(severity, limit_mm):
    limits = np.array([limit_mm, limit_mm, 3, 5, 5, 5])
    peaks = abs(sample_poses(severity)).max(axis=(0, 1))
    assert (peaks <= limits).all()
    assert (peaks > 0.95 * limits).all()


def test_a_double_skull_is_a_shift_of_7_to_12_mm_from_front_to_back():
    shifts = abs(sample_poses("double-skull")[:, -1, 1])
    assert 7 <= shifts.min() < shifts.max() <= 12


def test_half_of_the_rotations_have_motion_and_a_quarter_of_those_are_double_skull():
    motion = sample_motion(HEIGHTS, np.random.default_rng(0))
    assert motion.compute_moved_mask(HEIGHTS).mean() == pytest.approx(0.5, abs=0.05)
    assert np.mean([rotation.kind == "double-skull" for rotation in motion.rotations]) == pytest.approx(0.25, abs=0.05)


def test_slabs_are_a_centimetre_thick_and_start_anywhere():
    starts = set()
    for seed in range(30):
        motion = sample_motion(HEIGHTS[:80], np.random.default_rng(seed))
        slices = motion.get_slice_indices(motion.rotations[1], HEIGHTS[:80])
        assert len(slices) == 4
        starts.add(slices[0] % 4)
    assert starts == {0, 1, 2, 3}


def test_a_single_slice_scan_always_has_motion():
    assert all(
        sample_motion(HEIGHTS[:1], np.random.default_rng(seed)).compute_moved_mask(HEIGHTS[:1]).all()
        for seed in range(10)
    )


def test_a_record_round_trips_through_json():
    motion = sample_motion(HEIGHTS[:50], np.random.default_rng(3))
    assert Motion.from_record(json.loads(json.dumps(motion.to_record()))) == motion


@pytest.mark.parametrize("record", [{}, [], {"offset_mm": 0, "rotations": [{"slab": 0}]}])
def test_a_malformed_record_is_rejected(record):
    with pytest.raises(InputError, match="not a record"):
        Motion.from_record(record)


def test_an_unknown_severity_is_rejected_with_the_choices():
    with pytest.raises(InputError, match="mild, severe"):
        sample_motion(HEIGHTS, np.random.default_rng(0), "wild")
