"""Grouping of files into volumes: overlapping passes, interleaved slices and irregular UIDs."""

import numpy as np
import pytest
from pydicom import uid

from imaging.files import read_series, read_volume
from tests.dicom_files import make_ct_slices, make_head_voxels, save_datasets

SLICE_COUNT = 8


def make_pass(seed, heights, **elements):
    positions = [(0, 0, height) for height in heights]
    defaults = {"SeriesInstanceUID": "1.2.3", "SliceThickness": 5}
    return make_ct_slices(make_head_voxels(len(positions), seed), positions=positions, **defaults | elements)


def read_all_voxels(path):
    return [series.volume.voxels for series in read_series(path)[0]]


@pytest.mark.parametrize("offset", [0, 1, 2.5, -2.5, 17.5])
@pytest.mark.parametrize(
    ("keyword", "get_value"),
    [
        ("AcquisitionNumber", lambda index: index // SLICE_COUNT),
        ("AcquisitionNumber", lambda index: index // 4),
        ("AcquisitionNumber", lambda index: index),
        ("AcquisitionTime", lambda index: f"12{index // SLICE_COUNT:02}00"),
        ("AcquisitionDateTime", lambda index: f"202403101200{index:02}"),
        ("InstanceNumber", lambda index: index + 1),
    ],
    ids=["number per pass", "number per rotation", "number per slice", "time", "date and time", "instance number"],
)
def test_each_overlapping_pass_is_a_volume(tmp_path, offset, keyword, get_value):
    heights = 5.0 * np.arange(SLICE_COUNT)
    slices = make_pass(0, heights) + make_pass(1, heights + offset)
    for index, dataset in enumerate(slices):
        setattr(dataset, keyword, get_value(index))
    assert np.array_equal(
        read_all_voxels(save_datasets(slices, tmp_path)),
        [make_head_voxels(SLICE_COUNT, 0), make_head_voxels(SLICE_COUNT, 1)],
    )


def test_a_partial_repeat_is_a_separate_series(tmp_path):
    slices = make_pass(0, range(0, 40, 5), AcquisitionNumber=1) + make_pass(1, [11, 16, 21], AcquisitionNumber=2)
    all_series, _ = read_series(save_datasets(slices, tmp_path / "in"))
    assert [(series.title, len(series.volume.voxels)) for series in all_series] == [
        ("in, series 2, pass 1", 8),
        ("in, series 2, pass 2", 3),
    ]


@pytest.mark.parametrize("thickness", [2.0, 2.5, 3.0, None])
@pytest.mark.parametrize("package_count", [2, 3])
def test_interleaved_mr_packages_are_one_volume(tmp_path, thickness, package_count):
    slices = make_ct_slices(make_head_voxels(12), Modality="MR", SliceThickness=thickness)
    order = [index for package in range(package_count) for index in range(package, 12, package_count)]
    for number, index in enumerate(order, start=1):
        slices[index].update({"AcquisitionNumber": index % package_count + 1, "InstanceNumber": number})
    assert np.array_equal(read_volume(save_datasets(slices, tmp_path)).voxels, make_head_voxels(12))


def test_adjacent_blocks_of_one_scan_are_one_volume(tmp_path):
    slices = make_pass(0, [0, 5, 10, 15], AcquisitionNumber=1) + make_pass(1, [16, 21, 26, 31], AcquisitionNumber=2)
    assert len(read_volume(save_datasets(slices, tmp_path)).voxels) == 8


def test_a_second_export_with_new_numbers_is_not_a_second_pass(tmp_path):
    slices = make_pass(0, range(0, 30, 5), AcquisitionNumber=1) + make_pass(0, range(0, 30, 5), AcquisitionNumber=2)
    assert np.array_equal(read_volume(save_datasets(slices, tmp_path)).voxels, make_head_voxels())


@pytest.mark.parametrize("keywords", [["SeriesInstanceUID"], ["SeriesInstanceUID", "StudyInstanceUID"]])
@pytest.mark.parametrize("has_directory_per_slice", [False, True])
def test_slices_with_a_uid_each_are_grouped_by_their_other_attributes(tmp_path, keywords, has_directory_per_slice):
    for seed in range(2):
        for index, dataset in enumerate(make_ct_slices(make_head_voxels(seed=seed), SeriesNumber=seed)):
            dataset.update({keyword: uid.generate_uid() for keyword in keywords})
            save_datasets([dataset], tmp_path / str(index if has_directory_per_slice else 0), f"{seed}-{index}.dcm")
    assert np.array_equal(read_all_voxels(tmp_path), [make_head_voxels(seed=0), make_head_voxels(seed=1)])


@pytest.mark.parametrize(("stored_modality", "expected"), [("CT", "CT"), ("OT", "")])
def test_secondary_capture_with_full_geometry_is_a_volume(tmp_path, stored_modality, expected):
    volume = read_volume(
        save_datasets(make_ct_slices(SOPClassUID=uid.SecondaryCaptureImageStorage, Modality=stored_modality), tmp_path)
    )
    assert np.array_equal(volume.voxels, make_head_voxels())
    assert volume.modality == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("two_overlapping_passes", [12, 12]), ("secondary_capture_volume", [12]), ("series_uid_per_slice", [12])],
)
def test_sample_archives_produce_their_volumes(test_data, name, expected):
    assert list(map(len, read_all_voxels(test_data / f"ordinary_files/dicom/{name}.zip"))) == expected
