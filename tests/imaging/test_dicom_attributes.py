"""Reading and writing of attributes that differ between the images of a series."""

import subprocess
import sys
from datetime import date

import numpy as np
import pydicom
import pytest
from pydicom import Dataset
from scipy import ndimage

from imaging.files import read_series, read_volume, write_volume
from imaging.values import is_plausible_hounsfield
from tests.dicom_files import make_ct_slices, make_head_voxels, save_datasets


def derive_series(slices, directory):
    source = save_datasets(slices, directory / "in")
    write_volume(read_volume(source), directory / "out", source=source)
    return [pydicom.dcmread(path) for path in sorted((directory / "out").iterdir())]


def test_fields_summarise_every_slice(tmp_path):
    slices = make_ct_slices(BurnedInAnnotation="NO", LossyImageCompression="00", KVP=120)
    for index, dataset in enumerate(slices):
        dataset.XRayTubeCurrent = 100 + 20 * index
    slices[3].update({"BurnedInAnnotation": "YES", "LossyImageCompression": "01", "KVP": 80})
    (series,), _ = read_series(save_datasets(slices, tmp_path))
    expected = {"BurnedInAnnotation": "YES", "LossyImageCompression": "01", "XRayTubeCurrent": 150}
    assert series.volume.fields == expected | {"SliceThickness": 2.5}
    assert series.notes == ("it was compressed with loss",)


def test_one_slice_in_another_unit_rejects_the_series(tmp_path):
    slices = make_ct_slices()
    slices[4].RescaleType = "MGML"
    assert "not Hounsfield units" in read_series(save_datasets(slices, tmp_path))[1][0].reason


def test_derived_slices_preserve_the_attributes_of_their_own_source(tmp_path):
    code = Dataset()
    code.update({"CodeValue": "113100", "CodingSchemeDesignator": "DCM", "CodeMeaning": "Profil für Forschung"})
    deidentification = {"PatientIdentityRemoved": "YES", "DeidentificationMethod": "Réglage 1"}
    slices = make_ct_slices(LossyImageCompression="00", DeidentificationMethodCodeSequence=[code], **deidentification)
    for index, dataset in enumerate(slices):
        dataset.update({"XRayTubeCurrent": 100 + index, "TriggerTime": 10 * index, "AcquisitionNumber": index // 4})
    slices[3].LossyImageCompression = "01"
    for source_dataset, derived_dataset in zip(slices, derive_series(slices, tmp_path), strict=True):
        for keyword in ("XRayTubeCurrent", "TriggerTime", "AcquisitionNumber", *deidentification):
            assert derived_dataset[keyword].value == source_dataset[keyword].value
        assert derived_dataset.DeidentificationMethodCodeSequence[0].CodeMeaning == "Profil für Forschung"
        assert derived_dataset.LossyImageCompression == "01"


@pytest.mark.parametrize(
    "elements",
    [
        {"AcquisitionDateTime": "20140310083000.5+0100", "SeriesDate": "20260101", "StudyDate": ""},
        {"AcquisitionDate": "20140310", "AcquisitionTime": "083000", "StudyDate": "20140309"},
        {"SeriesDate": "20140310", "SeriesTime": "0830", "StudyDate": "20140309"},
        {"StudyDate": "20140310", "StudyTime": "083000"},
        {"StudyDate": "20140310", "StudyTime": "0830", "SeriesDate": "20260101", "ImageType": ["DERIVED", "SECONDARY"]},
    ],
)
def test_a_series_and_its_derivative_have_the_date_and_age_of_the_acquisition(tmp_path, elements):
    derive_series(make_ct_slices(PatientBirthDate="19500101", **elements), tmp_path)
    for name in ("in", "out"):
        (series,), _ = read_series(tmp_path / name)
        assert (series.exam.date, series.exam.second, int(series.patient.age)) == (date(2014, 3, 10), 30_600, 64)


def test_the_derivative_of_an_undated_series_is_undated(tmp_path):
    derive_series(make_ct_slices(StudyDate=""), tmp_path)
    assert read_series(tmp_path / "out")[0][0].exam.date is None


@pytest.mark.parametrize("peak", [1_000, 8_000, 30_000, 500_000])
def test_mr_with_spline_undershoot_is_not_classified_as_ct(peak):
    voxels = np.zeros((12, 32, 32), np.float32)
    voxels[3:9, 8:24, 8:24] = peak
    resampled_voxels = ndimage.shift(voxels, 0.4, order=3)
    resampled_voxels[0, 0, 0] = -1000
    assert not is_plausible_hounsfield(resampled_voxels)
    assert is_plausible_hounsfield(make_head_voxels())


@pytest.mark.filterwarnings("ignore:Incorrect value")
def test_concurrent_reads_emit_no_header_value(tmp_path):
    save_datasets(
        make_ct_slices(PatientBirthDate="1950-03-11", PatientID="Zorblat" * 20, SpecificCharacterSet="ISO IR 100"),
        tmp_path,
    )
    script = (
        "import sys, concurrent.futures as futures; from imaging.files import read_series\n"
        "sys.setswitchinterval(1e-5)\n"
        "with futures.ThreadPoolExecutor(4) as pool: list(pool.map(read_series, sys.argv[1:] * 20))"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
