"""Correction produces equivalent results for the same head on different voxel grids."""

import numpy as np
import pytest
from scipy import ndimage

from correction.engine.evaluation.metrics import PairComparison
from imaging.volume import Volume


def test_axis_order_and_direction_do_not_affect_the_result(corrector, motion_corrupted, corrected):
    def transpose_to_sagittal(voxels):
        return voxels.transpose(2, 0, 1)[:, ::-1]

    affine = np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, -2.5, 0, 0], [0, 0, 0, 1.0]])
    result = corrector.correct_volume(Volume(transpose_to_sagittal(motion_corrupted.voxels), affine))
    assert np.array_equal(result.voxels, transpose_to_sagittal(corrected.voxels))
    assert np.array_equal(result.affine, affine)


REGRIDDINGS = {
    "fine pixels": lambda v: (ndimage.zoom(v, (1, 2, 2), order=1, grid_mode=True, mode="nearest"), (0.5, 0.5, 2.5)),
    "oblong pixels": lambda v: (
        ndimage.zoom(v, (1, 0.75, 1.5), order=1, grid_mode=True, mode="nearest"),
        (2 / 3, 4 / 3, 2.5),
    ),
    "small odd matrix": lambda v: (v[:, 15:-16, 30:-33], (1, 1, 2.5)),
    "off centre in a wide field": lambda v: (
        np.pad(v, ((0, 0), (150, 0), (0, 91)), constant_values=-1000),
        (1, 1, 2.5),
    ),
    "thin slices": lambda v: (v.repeat(2, axis=0), (1, 1, 1.25)),
    "thick slices": lambda v: (v.reshape(6, 2, 256, 256).mean(axis=1, dtype=np.float32), (1, 1, 5)),
}


@pytest.mark.parametrize("regrid", REGRIDDINGS.values(), ids=REGRIDDINGS)
@pytest.mark.extended
def test_any_matrix_and_spacing_is_corrected_on_its_own_grid(corrector, motion_free, motion_corrupted, regrid):
    truth, scan = (
        Volume(v, np.diag([*spacing_mm, 1.0]))
        for v, spacing_mm in (regrid(volume.voxels) for volume in (motion_free, motion_corrupted))
    )
    result = corrector.correct_volume(scan)
    assert (result.voxels.shape, result.voxels.dtype) == (scan.voxels.shape, scan.voxels.dtype)
    assert min(PairComparison(truth, scan).compute_mae_reductions(result.voxels).values()) > 0.35


@pytest.mark.extended
def test_detail_finer_than_a_millimetre_is_preserved(corrector, motion_corrupted):
    voxels, spacing_mm = REGRIDDINGS["fine pixels"](motion_corrupted.voxels)
    bars = np.zeros_like(voxels)
    bars[:, 230:290, 230:290] = 10 * np.cos(np.arange(60) * 2 * np.pi / 3)
    baseline_voxels, voxels_with_bars = (
        corrector.correct_volume(Volume(v, np.diag([*spacing_mm, 1.0]))).voxels for v in (voxels, voxels + bars)
    )
    central_region = np.s_[4:8, 250:270, 245:275]
    assert (voxels_with_bars - baseline_voxels)[central_region].std() == pytest.approx(
        bars[central_region].std(), rel=0.25
    )


@pytest.mark.parametrize("slice_count", [1, 2, 3])
@pytest.mark.extended
def test_a_stack_of_one_to_three_slices_is_corrected(corrector, motion_free, motion_corrupted, slice_count):
    truth, scan = (
        volume.replace_voxels(volume.voxels[4 : 4 + slice_count]) for volume in (motion_free, motion_corrupted)
    )
    assert (
        PairComparison(truth, scan).compute_mae_reductions(corrector.correct_volume(scan).voxels)["brain_error_cut"] > 0
    )


@pytest.mark.extended
def test_padding_is_preserved_and_changes_nothing(corrector, motion_corrupted):
    padding_mask = np.hypot(*(np.indices((256, 256)) - 127.5)) > 127
    padded_voxels, baseline_voxels = (
        corrector.correct_volume(
            motion_corrupted.replace_voxels(np.where(padding_mask, np.int16(hu), motion_corrupted.voxels))
        ).voxels
        for hu in (-3024, -1000)
    )
    assert (padded_voxels[:, padding_mask] == -3024).all()
    assert np.array_equal(padded_voxels[:, ~padding_mask], baseline_voxels[:, ~padding_mask])


@pytest.mark.extended
def test_metal_on_an_extended_scale_preserves_its_value_and_does_not_stop_the_correction(corrector, motion_corrupted):
    clip_mask = np.zeros(motion_corrupted.voxels.shape, bool)
    clip_mask[3:9, 120:124, 120:126] = True
    standard_scale_voxels, extended_scale_voxels = (
        corrector.correct_volume(
            motion_corrupted.replace_voxels(np.where(clip_mask, np.int16(hu), motion_corrupted.voxels))
        ).voxels
        for hu in (3071, 30000)
    )
    metal_mask = extended_scale_voxels == 30000
    assert metal_mask.sum() == pytest.approx(clip_mask.sum(), rel=0.15)
    assert np.array_equal(extended_scale_voxels[~metal_mask], standard_scale_voxels[~metal_mask])
