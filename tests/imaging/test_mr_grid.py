from dataclasses import replace

import numpy as np
import pytest

from imaging.grid import get_viewing_plane, resample_to_common_grid
from imaging.rendering import compute_window_presets
from imaging.volume import Volume

SAGITTAL = np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])


def make_mr_volume(size=40, offset=10):
    voxels = np.random.default_rng(0).integers(1, 8, (6, size, size)).astype(np.int16)
    voxels[:, offset : offset + 20, offset : offset + 20] = np.linspace(200, 600, 20)
    return Volume(voxels, SAGITTAL, "MR")


def test_cubic_mr_voxels_are_shown_in_the_plane_of_acquisition_with_their_values():
    assert (get_viewing_plane(make_mr_volume()), get_viewing_plane(replace(make_mr_volume(), modality="CT"))) == (0, 2)
    assert np.array_equal(resample_to_common_grid([make_mr_volume()])[0].voxels, make_mr_volume().voxels)


@pytest.mark.parametrize(("factor", "offset"), [(1e-6, 0), (1 / 600, 0), (500, 0), (1 / 300, -1)])
def test_any_intensity_scale_is_converted_to_int16_with_its_contrast(factor, offset):
    (display_volume,) = resample_to_common_grid(
        [make_mr_volume().replace_voxels((make_mr_volume().voxels * np.float32(factor)) + offset)]
    )
    assert display_volume.voxels.dtype == np.int16
    assert abs(display_volume.voxels - make_mr_volume().voxels / 0.6).max() <= 2


def test_an_arm_in_another_unit_is_rescaled_to_the_first_and_a_slightly_darker_one_is_not():
    scaled_volumes = [
        make_mr_volume().replace_voxels(make_mr_volume().voxels * np.float32(factor)) for factor in (1 / 600, 0.9)
    ]
    assert [
        display_volume.voxels.max() for display_volume in resample_to_common_grid([make_mr_volume(), *scaled_volumes])
    ] == [
        600,
        600,
        540,
    ]


def test_arms_on_other_grids_are_centred_on_the_body_and_not_the_noise_and_filled_with_black():
    first_volume, second_volume = resample_to_common_grid(
        [make_mr_volume(offset=0), make_mr_volume(size=90, offset=60)]
    )
    assert np.array_equal(first_volume.voxels > 100, second_volume.voxels > 100)
    assert first_volume.voxels.min() == 0


def test_windows_ignore_outliers_and_masked_air():
    voxels = np.pad(make_mr_volume().voxels, ((0, 0), (300, 300), (300, 300)))
    voxels[0, 0, 0] = 30000
    assert compute_window_presets(make_mr_volume().replace_voxels(voxels))[0].width == pytest.approx(600, rel=0.05)
    assert all(window.width > 0 for window in compute_window_presets(make_mr_volume().replace_voxels(0 * voxels)))
