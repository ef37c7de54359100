from dataclasses import replace

import numpy as np
import pytest

from imaging.files import read_series, read_volume
from imaging.survey import compute_survey
from tests.burned_in_text import burn_in_text
from tests.factories import make_head_volume


@pytest.mark.parametrize("position", [(2, 2), (70, 120)], ids=["in a corner", "over the brain"])
@pytest.mark.parametrize(("text", "size"), [("DOE^JANE", 11), ("Smith, John", 20), ("0047112", 14)])
def test_text_is_detected_on_its_slice_in_any_orientation(text, size, position):
    volume = burn_in_text(make_head_volume(shape=(6, 256, 256), spacing=(5, 1, 1)), 4, text, position, size=size)
    transposed_volume = replace(volume, voxels=volume.voxels.swapaxes(1, 2), affine=volume.affine[:, [1, 0, 2, 3]])
    assert compute_survey(volume)["lettered_slices"] == compute_survey(transposed_volume)["lettered_slices"] == [4]


@pytest.mark.parametrize(
    "options",
    [
        {"position": (2, 250), "degrees": 90},
        {"position": (250, 2), "degrees": -90},
        {"position": (70, 150), "degrees": 45},
        {"position": (70, 100), "degrees": -13},
        {"position": (70, 90), "value": 200},
        {"position": (70, 90), "value": -1000},
        {"position": (100, 170), "value": 200, "degrees": 90},
    ],
    ids=str,
)
def test_rotated_dim_and_black_text_is_detected(options):
    volume = burn_in_text(make_head_volume(shape=(3, 256, 256), spacing=(5, 1, 1)), 1, "DOE^JANE", size=14, **options)
    assert compute_survey(volume)["lettered_slices"] == [1]


@pytest.mark.extended
def test_real_heads_produce_no_detection_until_text_is_drawn_on_them(test_data):
    volumes = [replace(read_volume(path), modality="CT") for path in sorted(test_data.glob("head_ct/*/*.nii.gz"))]
    volumes += [series.volume for series in read_series(test_data / "dicom/ct_philips_tilt_localizer_study.tar.xz")[0]]
    assert len(volumes) == 15
    assert [compute_survey(volume)["lettered_slices"] for volume in volumes] == [[]] * 15
    assert len(compute_survey(burn_in_text(volumes[-1], 20, "DOE^JANE", (5, 5)))["lettered_slices"]) == 1


def test_geometry_is_that_of_the_patient_and_not_of_the_table():
    volume = make_head_volume(shape=(21, 200, 250), spacing=(5, 1, 1))
    volume.voxels[:4] = -1000
    volume.voxels[:, -4:] = 200
    angle = np.radians(15)
    rotation = np.eye(4)
    rotation[1:3, 1:3] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    summary = compute_survey(replace(volume, affine=rotation @ volume.affine, fields={"SliceThickness": 6}))
    assert summary["anatomy"] == pytest.approx([80, 170, 212], abs=6)
    assert (summary["field_of_view"], summary["thickness"], summary["tilt"]) == (200, 6, 15)
