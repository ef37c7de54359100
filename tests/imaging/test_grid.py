from dataclasses import replace
from functools import partial
from itertools import permutations, product

import numpy as np
import pytest
from scipy import ndimage

from imaging.files import read_series, read_volume
from imaging.grid import PAPER_GRID, CommonGrid, reorient_for_display, resample_to_common_grid
from imaging.resample import resample_axis
from imaging.volume import Volume
from readerstudy.common.errors import InputError

BLEED_MM = np.array([35, -20, 15])  # left, anterior and above the centre


def make_ellipsoid_scan(shape, spacing, *, centre=(0, 0, 0), shear=0.0, indices=None):
    """Return a CT volume of a 30 HU ellipsoid that contains a 90 HU sphere at `BLEED_MM`."""
    affine = np.diag([*spacing[::-1], 1.0])
    affine[1, 2] = shear * spacing[0]
    heights = np.arange(shape[0]) if indices is None else indices
    affine[:3, 3] = -affine[:3, :3] @ [shape[2] / 2, shape[1] / 2, heights[-1] / 2]
    z, y, x = np.meshgrid(heights, *map(np.arange, shape[1:]), indexing="ij")
    points = np.stack([x, y, z], -1) @ affine[:3, :3].T + affine[:3, 3] - centre
    ellipsoid_mask = np.linalg.norm(points / [70, 85, 55], axis=-1) < 1
    sphere_mask = np.linalg.norm(points - BLEED_MM, axis=-1) < 12
    return Volume(
        np.select([sphere_mask, ellipsoid_mask], [90, 30], -1000).astype(np.int16), affine, "CT", indices, {"KVP": 120}
    )


def measure_volume_ml(volume):
    return (volume.voxels.clip(-1000, 30) + 1000).sum() / 1030 * np.prod(volume.spacing) / 1000


def measure_bleed_offset(volume):
    head_centroid, bleed_centroid = (
        np.array(ndimage.center_of_mass(volume.voxels > threshold)) for threshold in (-485, 60)
    )
    return ((bleed_centroid - head_centroid) * volume.spacing)[::-1]


UNEVEN = np.concatenate([np.arange(30), 30 + 2.5 * np.arange(14)])
OTHER_SCANNERS = {
    "thin slices": lambda: make_ellipsoid_scan((140, 130, 130), (1, 1.5, 1.5)),
    "off centre": lambda: make_ellipsoid_scan((40, 120, 120), (4, 2, 2), centre=(30, -20, 15)),
    "tilted": lambda: make_ellipsoid_scan((40, 120, 100), (3, 2, 2), shear=0.35),
    "uneven gaps": lambda: make_ellipsoid_scan((44, 100, 100), (2, 2, 2), indices=UNEVEN),
}


@pytest.mark.parametrize("make_other_scan", OTHER_SCANNERS.values(), ids=OTHER_SCANNERS)
@pytest.mark.parametrize("grid", [None, PAPER_GRID])
def test_arms_from_different_scanners_get_one_grid_and_preserve_their_anatomy(make_other_scan, grid):
    display_volumes = resample_to_common_grid(
        [make_ellipsoid_scan((50, 100, 90), (2.5, 2, 2)), make_other_scan()], grid
    )
    assert (
        display_volumes[0].voxels.shape
        == display_volumes[1].voxels.shape
        == (grid.shape if grid else display_volumes[0].voxels.shape)
    )
    assert np.array_equal(display_volumes[0].affine, display_volumes[1].affine)
    for volume in display_volumes:
        assert (volume.voxels.dtype, volume.fields) == (np.int16, {})
        assert measure_volume_ml(volume) == pytest.approx(4 / 3 * np.pi * 70 * 85 * 55 / 1000, rel=0.02)
        assert measure_bleed_offset(volume) == pytest.approx(BLEED_MM, abs=1.5)
        assert volume.voxels.max() == 90


def test_a_short_scan_does_not_crop_a_long_one():
    long_scan = make_ellipsoid_scan((50, 100, 90), (2.5, 2, 2))
    short_scan = long_scan.replace_voxels(long_scan.voxels[20:30])
    assert measure_volume_ml(resample_to_common_grid([short_scan, long_scan])[1]) == pytest.approx(
        measure_volume_ml(long_scan)
    )


def test_arms_that_share_a_grid_preserve_their_voxels_but_not_their_padding():
    original_volume = make_ellipsoid_scan((20, 50, 50), (6, 4, 4), shear=0.2)
    padded_volume = original_volume.replace_voxels(
        np.where(original_volume.voxels == -1000, -3024, original_volume.voxels)
    )
    for volume in resample_to_common_grid([original_volume, padded_volume]):
        assert np.array_equal(volume.voxels, original_volume.voxels)
        assert np.allclose(volume.affine[:3, :3], original_volume.affine[:3, :3])


def test_an_original_and_its_correction_get_the_same_transform():
    original_volume = make_ellipsoid_scan((50, 100, 90), (2.5, 2, 2))
    streaked_voxels = original_volume.voxels.copy()
    streaked_voxels[25, 50, :10] = 0
    display_volumes = resample_to_common_grid(
        [original_volume.replace_voxels(streaked_voxels), original_volume, OTHER_SCANNERS["thin slices"]()]
    )
    assert (display_volumes[0].voxels != display_volumes[1].voxels).any(axis=(1, 2)).sum() == 1


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_every_axis_order_and_direction_is_displayed_identically(order):
    original_volume = make_ellipsoid_scan((20, 44, 40), (6, 4, 4))
    for signs in product([1, -1], repeat=3):
        voxels = original_volume.voxels.transpose([2 - axis for axis in order[::-1]])[
            :: signs[2], :: signs[1], :: signs[0]
        ]
        affine = original_volume.affine[:, [*order, 3]]
        affine[:3, 3] += affine[:3, :3] @ np.where(np.array(signs) < 0, np.array(voxels.shape[::-1]) - 1, 0)
        affine[:3, :3] *= signs
        display_volume = reorient_for_display(Volume(voxels, affine))
        assert np.array_equal(display_volume.voxels, original_volume.voxels)
        assert np.allclose(display_volume.affine, original_volume.affine)


def test_uneven_slices_stored_from_the_top_down_preserve_their_positions():
    ascending_volume = OTHER_SCANNERS["uneven gaps"]()
    affine = ascending_volume.affine.copy()
    affine[:, 3] += UNEVEN[-1] * affine[:, 2]
    affine[:, 2] *= -1
    descending_volume = replace(
        ascending_volume, voxels=ascending_volume.voxels[::-1], affine=affine, slice_indices=UNEVEN[-1] - UNEVEN[::-1]
    )
    assert np.array_equal(
        *(resample_to_common_grid([volume])[0].voxels for volume in (ascending_volume, descending_volume))
    )


def test_resampling_introduces_no_bright_or_dark_rim_beside_bone():
    edge = np.array([30] * 10 + [1500] * 3 + [30] * 10)
    values = resample_axis(edge, np.arange(23.0), np.arange(0, 22, 0.37), width=0.37, axis=0, fill=0)
    assert (values.min(), values.max()) == (30, 1500)


@pytest.mark.parametrize("index", range(10, 18))
def test_resampling_to_thick_slices_never_skips_a_thin_lesion(index):
    values = resample_axis(np.eye(40)[index] * 40, np.arange(40) * 0.625, np.arange(5) * 5.0, width=5, axis=0, fill=0)
    assert values.sum() == pytest.approx(40 * 0.625 / 5, rel=0.01)


def test_real_scans_from_three_scanners_share_a_grid(test_data):
    volumes = [
        read_volume(test_data / "head_ct/validation/cq500_043_still.nii.gz"),
        read_volume(test_data / "head_ct/native/cq500_043.nii.gz"),
        read_series(test_data / "dicom/ct_philips_tilt_localizer_study.tar.xz")[0][0].volume,
    ]
    display_volumes = resample_to_common_grid(volumes)
    assert len({volume.voxels.shape for volume in display_volumes}) == 1
    for source_volume, display_volume in zip(volumes, display_volumes, strict=True):
        assert measure_volume_ml(display_volume) == pytest.approx(measure_volume_ml(source_volume), rel=0.05)


def flip_to_ras(volume):
    affine = volume.affine @ np.diag([-1, -1, 1, 1])
    affine[:3, 3] = volume.affine[:3] @ [volume.voxels.shape[2] - 1, volume.voxels.shape[1] - 1, 0, 1]
    return replace(volume, voxels=volume.voxels[:, ::-1, ::-1], affine=affine)


@pytest.mark.parametrize("name", OTHER_SCANNERS)
@pytest.mark.parametrize(("arm_count", "grid"), [(1, None), (2, None), (2, PAPER_GRID)])
def test_the_transform_maps_a_displayed_lesion_to_its_patient_position(name, arm_count, grid):
    volumes = [flip_to_ras(OTHER_SCANNERS[name]()), make_ellipsoid_scan((50, 100, 90), (2.5, 2, 2))][:arm_count]
    common_grid = CommonGrid([partial(replace, volume) for volume in volumes], grid)
    displayed_voxel = ndimage.center_of_mass(common_grid.resample_arm(0).voxels > 60)[::-1]
    expected = BLEED_MM + ((30, -20, 15) if name == "off centre" else 0)
    assert common_grid.compute_patient_transform(0)[:3] @ [*displayed_voxel, 1] == pytest.approx(expected, abs=1)


def test_an_oversized_grid_is_rejected_before_it_is_allocated():
    volume = make_ellipsoid_scan((20, 44, 40), (6, 4, 4))
    with pytest.raises(InputError, match=r"pixels of 0\.004 mm"):
        resample_to_common_grid([volume, replace(volume, affine=volume.affine @ np.diag([0.001, 1, 1, 1]))])
