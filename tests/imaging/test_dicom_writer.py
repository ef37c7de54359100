import numpy as np
import pydicom
import pytest

from imaging.files import read_volume, write_volume
from imaging.volume import Volume
from readerstudy.common.errors import InputError
from tests.dicom_files import compute_slice_positions, make_ct_slices, make_head_voxels, save_datasets

TILTED = (1, 0, 0, 0, 0.96, -0.28)
UNEVEN = [(0, 0, z) for z in (0, 4, 8, 9, 16, 23)]


def read_datasets(directory):
    return [pydicom.dcmread(path) for path in sorted(directory.iterdir())]


def test_a_derived_series_has_the_grid_of_its_source_and_new_uids(tmp_path):
    slices = make_ct_slices(positions=UNEVEN, orientation=TILTED, PatientName="Tëst^Pätient")
    source = save_datasets(slices, tmp_path / "in")
    volume = read_volume(source)
    write_volume(
        volume.replace_voxels(volume.voxels + np.float32(0.7)), tmp_path / "out", source=source, description="New"
    )

    derived_datasets = read_datasets(tmp_path / "out")
    for source_dataset, derived_dataset in zip(slices, derived_datasets, strict=True):
        for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"):
            assert np.allclose(derived_dataset[keyword].value, source_dataset[keyword].value, atol=1e-6)
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
            assert derived_dataset[keyword].value == source_dataset[keyword].value
        assert derived_dataset.SourceImageSequence[0].ReferencedSOPInstanceUID == source_dataset.SOPInstanceUID
        assert (derived_dataset.ImageType[0], derived_dataset.SeriesDescription) == ("DERIVED", "New")
    assert len({dataset.SOPInstanceUID for dataset in slices + derived_datasets}) == 12
    assert len({dataset.SeriesInstanceUID for dataset in slices + derived_datasets}) == 2
    assert np.array_equal(read_volume(tmp_path / "out").voxels, make_head_voxels() + 1)


def test_fractional_mr_values_and_reversed_slice_order_round_trip(tmp_path):
    volume = Volume(np.random.default_rng(0).random((5, 4, 6), np.float32), np.diag([1.0, 2, -3, 1]))
    write_volume(volume, tmp_path / "out")
    reloaded_volume = read_volume(tmp_path / "out")
    assert reloaded_volume.modality == "MR"
    assert reloaded_volume.voxels[::-1] == pytest.approx(volume.voxels, abs=1e-4)
    assert compute_slice_positions(reloaded_volume)[::-1] == pytest.approx(compute_slice_positions(volume))


def test_a_grid_that_dicom_cannot_represent_writes_no_output(tmp_path):
    affine = np.eye(4)
    affine[0, 1] = 0.3
    with pytest.raises(InputError, match="not at right angles"):
        write_volume(Volume(make_head_voxels(), affine), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_nothing_is_written_over_the_input_or_into_a_non_empty_directory(tmp_path):
    source = save_datasets(make_ct_slices(), tmp_path / "in")
    with pytest.raises(InputError, match="is the input"):
        write_volume(read_volume(source), source, source=source)
    with pytest.raises(InputError, match="new or empty folder"):
        write_volume(read_volume(source), tmp_path)
