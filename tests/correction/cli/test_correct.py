import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from django.core.management import CommandError, call_command

from correction.engine.core.model_card import BUNDLED_MODEL_PATHS, read_card
from imaging.files import read_volume, write_volume


def test_dicom_output_is_a_new_derived_series_equal_to_the_nifti_result(heads_directory, tmp_path):
    scan = replace(read_volume(heads_directory / "case001/motion.nii"), modality="CT")
    write_volume(scan, tmp_path / "in")
    call_command("correct", tmp_path / "in", tmp_path / "out", steps=1, seed=7)
    call_command("correct", heads_directory / "case001/motion.nii", tmp_path / "out.nii.gz", steps=1, seed=7)
    dicom, nifti = read_volume(tmp_path / "out"), read_volume(tmp_path / "out.nii.gz")
    assert np.array_equal(dicom.voxels, nifti.voxels)
    assert not np.array_equal(dicom.voxels, scan.voxels)
    assert np.allclose(dicom.affine, scan.affine)
    source_dataset, derived_dataset = (pydicom.dcmread(min((tmp_path / name).iterdir())) for name in ("in", "out"))
    assert derived_dataset.ImageType[0] == "DERIVED"
    assert derived_dataset.StudyInstanceUID == source_dataset.StudyInstanceUID
    assert derived_dataset.SeriesInstanceUID != source_dataset.SeriesInstanceUID
    assert (
        derived_dataset.SeriesDescription
        == f"Motion corrected {read_card(BUNDLED_MODEL_PATHS['ct']).sha256[:12]} steps 1 seed 7"
    )


def test_a_model_is_found_by_name_by_path_or_by_hash(heads_directory, tmp_path, capsys):
    sha256 = read_card(BUNDLED_MODEL_PATHS["ct"]).sha256
    for model in ("CT", shutil.copy(BUNDLED_MODEL_PATHS["ct"], tmp_path), sha256):
        call_command("correct", heads_directory / "case001/reference.nii", tmp_path / "out.nii", model=model)
        assert sha256[:12] in capsys.readouterr().out


@pytest.mark.parametrize(("model", "message"), [("xray", "no model 'xray'"), ("0" * 64, "no model with the hash")])
def test_an_unknown_model_is_rejected(heads_directory, tmp_path, model, message):
    with pytest.raises(CommandError, match=message):
        call_command("correct", heads_directory / "case001/motion.nii", tmp_path / "out.nii", model=model)


def test_values_that_are_not_hounsfield_units_are_rejected_by_file_and_nothing_is_written(heads_directory, tmp_path):
    scan = read_volume(heads_directory / "case001/motion.nii")
    write_volume(scan.replace_voxels(scan.voxels + 1000), tmp_path / "mr.nii")
    with pytest.raises(CommandError, match=r"mr\.nii: The scan is not CT"):
        call_command("correct", tmp_path / "mr.nii", tmp_path / "out.nii")
    assert not (tmp_path / "out.nii").exists()


def test_the_input_is_never_overwritten(heads_directory):
    with pytest.raises(CommandError, match="is the input"):
        call_command("correct", heads_directory / "case001/motion.nii", heads_directory / "case001/motion.nii")


@pytest.mark.parametrize(
    ("scan", "expected"),
    [
        ("motion", [" of 10 slices changed", "corrected for motion of"]),
        ("reference", ["changed nothing", "1–10  still"]),
    ],
)
def test_the_command_reports_the_changed_slices(heads_directory, tmp_path, capsys, scan, expected):
    call_command("correct", heads_directory / f"case001/{scan}.nii", tmp_path / "out.nii", steps=1)
    stdout = capsys.readouterr().out
    assert all(text in stdout for text in expected)
