import json
import tarfile

import nibabel
import numpy as np
import pydicom
import pytest

from imaging.files import read_series, read_volume, write_volume
from readerstudy.common.errors import InputError
from tests.dicom_files import compute_slice_positions

# The expected error for each series that must be rejected, keyed by directory or modality. All others must load.
EXPECTED_REJECTIONS = {
    "ct_cq500_jpeg_lossless_tilt": {},
    "ct_ge_tilt_uneven_spacing": {},
    "ct_philips_tilt_localizer_study": {"S1000": "localizer", "S4010": "screen capture"},
    "enhanced_ct_and_monochrome1": {"CR": "modality is CR", "CT": "not Hounsfield units"},
    "irregular_short_series": {
        "notavolume/001": "same position",
        "sliceincrement/001": "slice is missing",
        "sliceincrement/002": "slice is missing",
        "sliceorientation/001": "mixed orientations",
    },
    "mr_compressed_series": {},
    "mr_enhanced_multiframe": {},
}


@pytest.fixture(scope="module")
def archives_directory(test_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("real")
    for path in (test_data / "dicom").glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
    return directory


def load_expected_geometry(directory):
    return json.loads((directory / "expected_geometry.json").read_text())


@pytest.mark.parametrize("name", EXPECTED_REJECTIONS)
def test_each_series_has_the_geometry_of_its_headers_or_is_rejected_with_a_reason(archives_directory, name):
    for expected in load_expected_geometry(archives_directory / name)["from_headers"]:
        all_series, skipped_series = read_series(archives_directory / name / expected["folder"])
        if expected_error := EXPECTED_REJECTIONS[name].get(expected["folder"] or expected["modality"]):
            assert not all_series
            assert any(expected_error in entry.reason for entry in skipped_series)
            continue
        (volume,) = (series.volume for series in all_series)
        assert list(volume.voxels.shape) == [expected["files"], *expected["frame_shape"]][-3:]
        assert volume.modality == expected["modality"]
        if "shear_deg" in expected:
            assert volume.spacing[1:] == pytest.approx(expected["pixel_spacing"])
            spacings = np.diff(volume.slice_coordinates) * volume.spacing[0]
            assert spacings == pytest.approx(expected["gaps_along_normal_mm"], abs=0.003)
            shear = np.degrees(np.arccos(min(volume.spacing[0] / np.linalg.norm(volume.affine[:3, 2]), 1)))
            assert shear == pytest.approx(expected["shear_deg"], abs=0.02)


@pytest.mark.parametrize(
    "name", ["ct_cq500_jpeg_lossless_tilt", "ct_ge_tilt_uneven_spacing", "ct_philips_tilt_localizer_study/S3010"]
)
def test_each_ct_slice_has_the_position_and_values_of_its_file_after_reading_and_writing(
    archives_directory, name, tmp_path
):
    volume = read_volume(archives_directory / name)
    files = [pydicom.dcmread(path) for path in (archives_directory / name).iterdir() if path.stat().st_size > 100_000]
    files.sort(key=lambda file: file.ImagePositionPatient[2])
    positions = np.array([file.ImagePositionPatient for file in files])
    assert compute_slice_positions(volume) == pytest.approx(positions, abs=0.01)
    for plane, file in zip(volume.voxels, files, strict=True):
        hounsfield = pydicom.pixels.apply_rescale(file.pixel_array, file)
        assert np.array_equal(plane, np.where(hounsfield <= -1500, -1000, hounsfield))

    write_volume(volume, tmp_path / "out", source=archives_directory / name)
    reloaded_volume = read_volume(tmp_path / "out")
    assert np.array_equal(reloaded_volume.voxels, volume.voxels)
    assert compute_slice_positions(reloaded_volume) == pytest.approx(positions, abs=0.01)


@pytest.mark.parametrize("name", ["mr_compressed_series", "mr_enhanced_multiframe"])
def test_mr_agrees_with_the_published_conversion_voxel_by_voxel(archives_directory, name, tmp_path):
    ground_truth_paths = sorted((archives_directory / name).rglob("*_ground_truth.nii.gz"))
    assert len(ground_truth_paths) >= 3
    for path in ground_truth_paths:
        write_volume(read_volume(str(path).removesuffix("_ground_truth.nii.gz")), tmp_path / "ours.nii")
        converted_image, reference_image = (
            nibabel.as_closest_canonical(nibabel.load(file)) for file in (tmp_path / "ours.nii", path)
        )
        assert converted_image.affine == pytest.approx(reference_image.affine, abs=0.01)
        assert np.allclose(converted_image.get_fdata(), reference_image.get_fdata().squeeze(), atol=0.01)


def test_the_encoding_of_an_enhanced_mr_file_is_read(archives_directory):
    fields = read_volume(next((archives_directory / "mr_enhanced_multiframe").rglob("IM1.dcm"))).fields
    assert (fields["InPlanePhaseEncodingDirection"], fields["AcquisitionMatrix"]) == ("ROW", "0\\240\\240\\0")


def test_archives_load_without_prior_extraction(test_data):
    assert read_volume(test_data / "dicom" / "ct_ge_tilt_uneven_spacing.tar.xz").voxels.shape == (28, 512, 512)
    with pytest.raises(InputError, match="no usable series"):
        read_volume(test_data / "dicom" / "enhanced_ct_and_monochrome1.tar.xz")
