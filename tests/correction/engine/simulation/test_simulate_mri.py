import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.metrics import structural_similarity

from correction.engine.core.similarity import compute_ssim
from correction.engine.simulation.mri.acquisition import sharpen_slices
from correction.engine.simulation.mri.kspace import Movement, SliceSimulator, sample_movements
from correction.engine.simulation.mri.simulate import replay_motion, simulate_motion
from readerstudy.common.errors import InputError
from tests.factories import make_head_volume
from tests.mr_scans import make_abdomen_volume

ALL_LINES = list(range(-32, 32))


def make_gaussian_blob():
    rows, columns = np.indices((48, 64))
    return np.exp(-(((rows - 30) / 3) ** 2) - ((columns - 40) / 5) ** 2).astype(np.float32)


def test_ssim_is_that_of_scikit_image():
    first_slice, second_slice = (make_abdomen_volume().voxels[index].clip(0, 700) / 700 for index in (0, 1))
    expected = structural_similarity(first_slice, second_slice, data_range=1)
    assert float(compute_ssim(torch.tensor(first_slice), torch.tensor(second_slice))) == pytest.approx(
        expected, abs=1e-9
    )


def test_a_shift_in_millimetres_during_every_line_translates_the_whole_object():
    simulated_image = SliceSimulator(torch.from_numpy(make_gaussian_blob()), (2.0, 0.5)).simulate_image(
        [Movement(ALL_LINES, (4, -3), 0)]
    )
    np.testing.assert_allclose(simulated_image, np.roll(make_gaussian_blob(), (2, -6), (0, 1)), atol=1e-5)


def test_a_rotation_during_every_line_rotates_the_whole_object_of_a_non_square_slice():
    simulated_image = SliceSimulator(torch.from_numpy(make_gaussian_blob()), (1.0, 1.0)).simulate_image(
        [Movement(ALL_LINES, (0, 0), 20)]
    )
    np.testing.assert_allclose(simulated_image, ndimage.rotate(make_gaussian_blob(), 20, reshape=False), atol=0.03)


def test_only_the_chosen_lines_and_their_mirrors_change_where_tissue_fills_the_slice():
    motion_free = torch.from_numpy(make_gaussian_blob() + 20)
    change = torch.fft.fft(
        SliceSimulator(motion_free, (1.0, 1.0)).simulate_image([Movement([3, 4], (1, 2), 0)]) - motion_free
    )
    assert np.flatnonzero(change.abs().amax(0) > 0.1).tolist() == [3, 4, 60, 61]


def test_the_centre_of_k_space_is_unchanged_and_no_line_has_two_poses():
    rng = np.random.default_rng(0)
    for _ in range(200):
        lines = [line for movement in sample_movements(256, np.zeros(1), rng) for line in movement.lines]
        assert len(lines) == len(set(lines))
        assert all(abs(line) > 2 for line in lines)


@pytest.mark.parametrize("band", [None, (0.8, 0.85)])
def test_every_slice_is_within_the_ssim_band(band):
    motion_free = make_abdomen_volume()
    motion_corrupted, _ = simulate_motion(motion_free, seed=1, band=band)
    data_range, (low, high) = np.percentile(motion_free.voxels, 99.9), band or (0.6, 0.9)
    for clean_slice, corrupted_slice in zip(motion_free.voxels, motion_corrupted.voxels, strict=True):
        assert (
            low - 0.005
            < structural_similarity(
                clean_slice.clip(0, data_range), corrupted_slice.clip(0, data_range), data_range=data_range
            )
            < high + 0.005
        )


@pytest.mark.parametrize(("phase_axis", "ghost_axis"), [("rows", 2), ("columns", 1)])
def test_ghosts_run_along_the_chosen_axis(phase_axis, ghost_axis):
    voxels = np.zeros((2, 96, 128), np.int16)
    voxels[:, 38:58, 54:74] = 500
    motion_corrupted, _ = simulate_motion(make_abdomen_volume().replace_voxels(voxels), seed=0, phase_axis=phase_axis)
    ghost_intensity, background_intensity = (
        np.take(motion_corrupted.voxels, range(10), axis).mean() for axis in (ghost_axis, 3 - ghost_axis)
    )
    assert ghost_intensity > 3 * background_intensity


def test_the_record_reproduces_the_scan_and_is_rejected_for_another_shape():
    motion_corrupted, record = simulate_motion(make_abdomen_volume(), seed=2)
    record = json.loads(json.dumps(record))
    assert np.array_equal(replay_motion(make_abdomen_volume(), record).voxels, motion_corrupted.voxels)
    with pytest.raises(InputError, match="another number of slices"):
        replay_motion(make_abdomen_volume().replace_voxels(make_abdomen_volume().voxels[:2]), record)


def test_draws_are_bounded_so_an_empty_slice_is_unchanged():
    voxels = make_abdomen_volume().voxels[:2] * np.array([0, 1], np.int16)[:, None, None]
    motion_corrupted, record = simulate_motion(make_abdomen_volume().replace_voxels(voxels), seed=0)
    assert [bool(slice_record["movements"]) for slice_record in record["slices"]] == [False, True]
    assert not motion_corrupted.voxels[0].any()


@pytest.mark.parametrize(
    ("scan", "options", "message"),
    [
        (make_abdomen_volume(slice_count=1), {"band": (0, 0.01)}, "in 60 draws"),
        (make_abdomen_volume(), {"band": (0.9, 0.6)}, "band needs 0 <= LOW < HIGH <= 1"),
        (make_abdomen_volume(), {"severity": "double-skull"}, "For MR, the severity"),
        (make_head_volume(), {}, "is CT, not MR"),
        (replace(make_head_volume(), modality=""), {}, "as CT does"),
    ],
)
def test_invalid_simulation_input_is_rejected_with_a_reason(scan, options, message):
    with pytest.raises(InputError, match=message):
        simulate_motion(scan, seed=0, **options)


def test_sharpening_steepens_an_edge_and_keeps_flat_regions():
    edge = (torch.arange(-32.0, 32) / 2).sigmoid().expand(1, 64, 64) * 0.8
    sharpened = sharpen_slices(edge, np.random.default_rng(0))
    assert sharpened.diff().max() > 1.1 * edge.diff().max()
    assert sharpened.min() >= 0
    assert sharpened[0, 32, [12, 52]].tolist() == pytest.approx([0, 0.8], abs=0.01)
