import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from imaging.files import read_series, read_volume
from readerstudy.common.errors import InputError
from tests.dicom_files import compute_slice_positions, make_ct_slices, make_head_voxels, save_datasets


def make_slices_at_heights(heights, **elements):
    return make_ct_slices(make_head_voxels(len(heights)), positions=[(0, 0, z) for z in heights], **elements)


def test_the_affine_maps_columns_rows_and_slices_to_lps(tmp_path):
    volume = read_volume(save_datasets(make_ct_slices(), tmp_path))
    assert volume.affine.tolist() == [[0.75, 0, 0, -10], [0, 0.5, 0, -20], [0, 0, 2.5, 30], [0, 0, 0, 1]]
    assert volume.slice_indices is None
    assert volume.modality == "CT"


@settings(max_examples=20)
@given(st.tuples(*[st.floats(-3, 3)] * 3), st.floats(-0.5, 0.5), st.permutations(range(6)))
def test_any_orientation_tilt_and_file_order_produces_the_correct_slice_positions(rotation, shear, order):
    row_direction, column_direction, normal = Rotation.from_rotvec(rotation).as_matrix().T
    positions = np.outer(np.arange(6), 3 * (normal + shear * column_direction)) + np.array([5, -7, 11])
    slices = make_ct_slices(positions=positions, orientation=[*row_direction, *column_direction])
    for number, index in enumerate(order):
        slices[index].InstanceNumber = number
    with tempfile.TemporaryDirectory() as directory:
        volume = read_volume(save_datasets([slices[index] for index in order], Path(directory)))
    assert np.array_equal(volume.voxels, make_head_voxels())
    assert compute_slice_positions(volume) == pytest.approx(positions, abs=1e-3)
    assert volume.affine[:3, 0] == pytest.approx(0.75 * row_direction, abs=1e-5)
    assert volume.spacing[0] == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize("heights", [[0, 4, 8, 9, 16, 23, 30], [0, 2.5, 5, 10, 15, 20]])
def test_uneven_gaps_are_preserved(tmp_path, heights):
    volume = read_volume(save_datasets(make_slices_at_heights(heights), tmp_path))
    assert compute_slice_positions(volume)[:, 2] == pytest.approx(heights)
    assert np.array_equal(volume.voxels, make_head_voxels(len(heights)))


def test_a_last_slice_that_is_thicker_is_not_classified_as_a_missing_one(tmp_path):
    slices = make_slices_at_heights([0, 2.5, 5, 11.25])
    slices[-1].SliceThickness = 10
    assert compute_slice_positions(read_volume(save_datasets(slices, tmp_path)))[-1, 2] == pytest.approx(11.25)


def test_positions_rounded_to_a_tenth_still_count_as_even(tmp_path):
    assert (
        read_volume(save_datasets(make_slices_at_heights(np.round(np.arange(12) * 0.625, 1)), tmp_path)).slice_indices
        is None
    )


@pytest.mark.parametrize("missing_indices", [[1], [4], [8], [3, 4], [3, 5], [2, 4, 6]])
def test_missing_slices_are_rejected(tmp_path, missing_indices):
    slices = [
        dataset for index, dataset in enumerate(make_ct_slices(make_head_voxels(10))) if index not in missing_indices
    ]
    with pytest.raises(InputError, match="a slice is missing"):
        read_volume(save_datasets(slices, tmp_path))


def test_a_missing_slice_is_detected_after_renumbering(tmp_path):
    with pytest.raises(InputError, match="gap after slice 3 of 5 is 5 mm"):
        read_volume(save_datasets(make_slices_at_heights([0, 2.5, 5, 10, 12.5]), tmp_path))


def test_copies_of_files_are_skipped(tmp_path):
    slices = make_ct_slices()
    save_datasets(slices, tmp_path)
    (series,), _ = read_series(save_datasets(slices[:2], tmp_path, "{} copy.dcm"))
    assert np.array_equal(series.volume.voxels, make_head_voxels())
    assert "copies of 2" in series.notes[0]


def test_two_phases_in_one_series_are_rejected(tmp_path):
    slices = make_ct_slices(SeriesInstanceUID="1.2.3") + make_ct_slices(
        make_head_voxels(seed=1), SeriesInstanceUID="1.2.3"
    )
    with pytest.raises(InputError, match="different images at the same position"):
        read_volume(save_datasets(slices, tmp_path))


def test_a_series_spread_over_directories_is_one_series(tmp_path):
    slices = make_ct_slices()
    save_datasets(slices[::2], tmp_path / "DIR000")
    save_datasets(slices[1::2], tmp_path / "DIR001")
    assert np.array_equal(read_volume(tmp_path).voxels, make_head_voxels())


@pytest.mark.parametrize(
    "spans", [[(0, 4), (4, 6), (0, 4), (4, 6)], [(0, 4), (3, 6)], [(0, 6), (2, 4)]], ids=["twice", "overlap", "part"]
)
def test_copies_in_other_directories_do_not_split_a_series(tmp_path, spans):
    slices = make_ct_slices()
    for index, span in enumerate(spans):
        save_datasets(slices[slice(*span)], tmp_path / f"DIR{index}")
    assert np.array_equal(read_volume(tmp_path).voxels, make_head_voxels())


def test_two_versions_that_share_a_uid_are_each_complete_across_directories(tmp_path):
    for seed in range(2):
        slices = make_ct_slices(make_head_voxels(seed=seed), SeriesInstanceUID="1.2.3")
        save_datasets(slices[:4], tmp_path / f"{seed}/DIR0")
        save_datasets(slices[4:], tmp_path / f"{seed}/DIR1")
    assert np.array_equal(
        [series.volume.voxels for series in read_series(tmp_path)[0]], [make_head_voxels(), make_head_voxels(seed=1)]
    )


def test_two_scans_that_share_a_uid_in_separate_directories_are_not_merged(tmp_path):
    save_datasets(make_slices_at_heights([0, 2, 4], SeriesInstanceUID="1.2.3"), tmp_path / "before")
    save_datasets(make_slices_at_heights([1, 3, 5], SeriesInstanceUID="1.2.3"), tmp_path / "after")
    assert [len(series.volume.voxels) for series in read_series(tmp_path)[0]] == [3, 3]


def test_the_key_image_of_a_reformatted_series_is_skipped(tmp_path):
    slices = make_ct_slices(make_head_voxels(7))
    slices[0].ImageOrientationPatient = [0, 1, 0, 0, 0, -1]
    assert np.array_equal(read_volume(save_datasets(slices, tmp_path)).voxels, make_head_voxels(7)[1:])


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "mixed orientations"),
        ({"PixelSpacing": [1, 1]}, "differ in pixel spacing"),
        ({"ImagePositionPatient": [-7, -20, 32.5]}, "shifted against each other"),
        ({"ImagePositionPatient": None}, "1.dcm records no position"),
        ({"PixelSpacing": [0, 0]}, "no pixel spacing"),
        ({"RescaleSlope": 0}, "rescale slope"),
        ({"PatientID": "P2"}, "different patients"),
    ],
)
def test_one_slice_that_does_not_fit_rejects_the_series(tmp_path, change, expected_error):
    slices = make_ct_slices(make_head_voxels(4))
    slices[1].update(change)
    with pytest.raises(InputError, match=expected_error):
        read_volume(save_datasets(slices, tmp_path))
