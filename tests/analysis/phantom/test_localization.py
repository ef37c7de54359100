from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from analysis.phantom.checks import check_phantom
from analysis.phantom.digital import CT_NUMBERS, DigitalScan
from imaging.volume import Volume
from readerstudy.common.errors import InputError

# With the default 5 mm slices, module 1 is at indices 2 to 10, and each later module is offset by 8.


def assert_nominal_measurements(result):
    assert result["ct_numbers"] == pytest.approx(CT_NUMBERS, abs=2)
    assert result["cnr"] == pytest.approx(1.5, abs=0.45)
    assert result["bead_distance_mm"] == pytest.approx(100, abs=0.5)
    assert result["overall"] == "pass"


@settings(max_examples=12)
@given(
    centre=st.complex_numbers(max_magnitude=30),
    roll=st.floats(-179, 179),
    feet_first=st.booleans(),
    thickness=st.sampled_from([2.5, 3.0, 5.0]),
    start=st.floats(-40, 0),
)
def test_the_phantom_is_located_in_any_pose(centre, roll, feet_first, thickness, start):
    scan = DigitalScan(pixel=1.0, field_of_view=256, thickness=thickness, z_range=(start, 150))

    result = check_phantom(replace(scan, centre=centre, roll_degrees=roll, feet_first=feet_first).volume()).result

    assert_nominal_measurements(result)
    assert complex(*result["position"]["off_centre_mm"]) == pytest.approx(centre, abs=0.4)
    assert result["position"]["roll_degrees"] == pytest.approx(roll, abs=0.4)
    assert result["position"]["mirrored"] == feet_first
    assert result["slice_thickness_mm"] == pytest.approx(thickness, abs=0.35)


@pytest.mark.parametrize("thickness", [0.6, 1.25])
def test_thin_slices_from_bead_to_bead_are_accepted(phantom_factory, thickness):
    result = check_phantom(phantom_factory(thickness=thickness, z_range=(0, 120), pixel=0.8)).result

    assert_nominal_measurements(result)
    assert result["slice_thickness_mm"] == pytest.approx(thickness, abs=0.35)


def test_a_field_of_view_that_crops_the_rim_is_accepted(phantom_factory):
    assert_nominal_measurements(check_phantom(phantom_factory(field_of_view=200, centre=14 - 10j)).result)


def test_slices_in_the_opposite_order_produce_the_same_measurements(phantom_factory):
    volume = phantom_factory(z_range=(-27.5, 150))

    forward_result, backward_result = (
        check_phantom(volume.replace_voxels(volume.voxels[::step])).result for step in (1, -1)
    )

    for key in ("ct_numbers", "cnr", "uniformity_hu", "modulation"):
        assert backward_result[key] == pytest.approx(forward_result[key])


def test_the_order_of_a_files_axes_does_not_affect_the_result(phantom_factory):
    volume = phantom_factory()
    axis_transform = np.array([[0, 0, 1, 0], [-1, 0, 0, volume.voxels.shape[1] - 1], [0, 1, 0, 0], [0, 0, 0, 1]])
    sagittal_volume = Volume(
        volume.voxels[:, ::-1].transpose(2, 0, 1), volume.affine @ axis_transform, fields=volume.fields
    )

    result, expected = check_phantom(sagittal_volume).result, check_phantom(volume).result

    for key in ("ct_numbers", "cnr", "uniformity_hu", "modulation", "position"):
        assert result[key] == expected[key]


def shear_volume(volume, pixels_per_slice):
    slices = [np.roll(plane, round(pixels_per_slice * (i - 18)), axis=0) for i, plane in enumerate(volume.voxels)]
    return volume.replace_voxels(np.array(slices))


def test_the_regions_follow_a_phantom_that_is_not_level(phantom_factory):
    assert_nominal_measurements(check_phantom(shear_volume(phantom_factory(couch=False), 0.4)).result)


@pytest.mark.parametrize(("degrees", "feet_first"), [(5.5, False), (-5.5, False), (3, True)])
@pytest.mark.extended
def test_a_tilted_phantom_is_measured_with_its_true_slice_thickness_and_no_edge_of_another_module(
    phantom_factory, degrees, feet_first
):
    thin_slice_volume = phantom_factory(
        thickness=0.5, pixel=1.0, noise_hu=10, couch=False, feet_first=feet_first, z_range=(-20, 139.5)
    )
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix, centre_index = (
        np.array([[cos, -2 * sin, 0], [sin / 2, cos, 0], [0, 0, 1]]),
        np.array(thin_slice_volume.voxels.shape) / 2,
    )
    tilted_voxels = ndimage.affine_transform(
        thin_slice_volume.voxels, matrix, centre_index - matrix @ centre_index, order=1, cval=-1000
    )
    voxels = tilted_voxels.reshape(-1, 8, *tilted_voxels.shape[1:]).mean(axis=1, dtype=np.float32)

    result = check_phantom(
        Volume(voxels, thin_slice_volume.affine @ np.diag([1, 1, 8, 1]), fields=thin_slice_volume.fields)
    ).result

    assert result["slice_thickness_mm"] == pytest.approx(4, abs=0.3)
    assert result["ct_numbers"] == pytest.approx(CT_NUMBERS, abs=2)
    assert result["artifacts"] == "none"


@pytest.mark.parametrize("factor", [0.5, 0.8, 1.25, 2])
def test_a_wrong_distance_between_slices_is_rejected(phantom_factory, factor):
    with pytest.raises(InputError, match="is the distance between slices wrong"):
        check_phantom(replace(phantom_factory(), affine=phantom_factory().affine @ np.diag([1, 1, factor, 1])))


def test_a_field_of_view_that_crops_the_regions_is_rejected(phantom_factory):
    with pytest.raises(InputError, match="field of view cuts into module 1"):
        check_phantom(phantom_factory(field_of_view=156))


@pytest.mark.parametrize("options", [{}, {"noise_hu": 0}, {"field_of_view": 180}])
@pytest.mark.parametrize("padding_hu", [0, 5])
def test_cropped_regions_are_rejected_with_any_padding_value(phantom_factory, options, padding_hu):
    volume = phantom_factory(**options)
    y_mm = volume.affine[1, 3] + np.arange(volume.voxels.shape[1]) * volume.spacing[1]

    def crop_volume(distance_mm):
        return volume.replace_voxels(np.where(y_mm[:, None] > distance_mm, np.int16(padding_hu), volume.voxels))

    if "noise_hu" not in options:  # Without noise, 0 HU padding and the phantom's body are the same.
        assert check_phantom(crop_volume(88)).result["ct_numbers"] == pytest.approx(CT_NUMBERS, abs=2)
    with pytest.raises(InputError, match=f"cut off and padded with {padding_hu} HU"):
        check_phantom(crop_volume(76))


def test_slices_of_padding_are_not_classified_as_module_3(phantom_factory):
    voxels = phantom_factory().voxels.copy()
    voxels[18:27] = 0

    with pytest.raises(InputError, match="no slice shows module 3"):
        check_phantom(phantom_factory().replace_voxels(voxels))
    assert_nominal_measurements(
        check_phantom(
            phantom_factory().replace_voxels(np.pad(phantom_factory().voxels, [(0, 60), (0, 0), (0, 0)]))
        ).result
    )


def test_a_phantom_far_from_level_is_rejected(phantom_factory):
    with pytest.raises(InputError, match="8° from square"):
        check_phantom(shear_volume(phantom_factory(couch=False), 1))


@pytest.mark.parametrize(
    ("slice_indices", "message"),
    [
        (np.r_[11:37], r"no slice shows module 1 \(CT numbers\)\."),
        (np.r_[9:37], r"no slice lies in the middle of module 1 "),
        (np.r_[0:10, 19:37], r"no slice shows module 2 \(low contrast\)\."),
        (np.r_[0:18, 27:37], r"no slice shows module 3 \(uniformity\)\."),
        (np.r_[0:26], r"no slice shows module 4 \(bar patterns\)\."),
        (np.r_[6:7], "module 2 .* module 3 .* module 4"),
        (np.r_[11:26], "lacks modules 1 and 4"),
        (np.r_[0:10, 18:26, 10:18, 26:37], "missing or out of order"),
        (np.r_[0:37, 36:0:-1], "shows the phantom twice"),
        (np.r_[0:14, 22, 15:37], "slice 15 lies in the middle of module 2"),
    ],
)
def test_a_missing_or_misplaced_module_is_reported(phantom_factory, slice_indices, message):
    with pytest.raises(InputError, match=message):
        check_phantom(phantom_factory().replace_voxels(phantom_factory().voxels[slice_indices]))


def test_a_gap_where_a_module_should_be_is_rejected(phantom_factory):
    slice_indices = np.r_[0:12, 17:37]

    with pytest.raises(InputError, match="middle of module 2"):
        check_phantom(
            replace(phantom_factory(), voxels=phantom_factory().voxels[slice_indices], slice_indices=slice_indices)
        )


@pytest.mark.parametrize("shape", [(1, 1, 1), (30, 64, 64)])
def test_an_empty_scan_is_rejected(shape):
    with pytest.raises(InputError, match="not a scan of the ACR CT phantom"):
        check_phantom(Volume(np.full(shape, -1000, np.int16), np.eye(4)))


def test_a_water_cylinder_is_rejected(phantom_factory):
    with pytest.raises(InputError, match="not a scan of the ACR CT phantom"):
        check_phantom(phantom_factory().replace_voxels(phantom_factory().voxels[[20] * 37]))


def test_an_mri_is_rejected(phantom_factory):
    with pytest.raises(InputError, match="modality is MR"):
        check_phantom(replace(phantom_factory(), modality="MR"))
