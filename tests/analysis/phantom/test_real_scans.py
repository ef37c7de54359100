import json
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from analysis.phantom.checks import check_phantom
from imaging.files import read_volume
from imaging.volume import Volume
from readerstudy.common.errors import InputError

GE, OFF_CENTRE, SIEMENS = "acr_ge_120kvp_2p5mm", "acr_ge_120kvp_offcentre", "acr_siemens_100kvp_5mm"


@pytest.fixture(scope="module")
def scan_loader(test_data):
    return cache(lambda name: read_volume(test_data / "acr" / f"{name}.tar.xz"))


@pytest.mark.parametrize("name", [GE, SIEMENS])
def test_ct_numbers_agree_with_pylinac(scan_loader, test_data, name):
    pylinac_values = json.loads((test_data / "acr" / f"{name}.pylinac.json").read_text())["results"]["ct_module"][
        "rois"
    ]

    ct_numbers = check_phantom(scan_loader(name)).result["ct_numbers"]

    for material, hu in ct_numbers.items():
        expected = pylinac_values[material.replace("polyethylene", "poly").title()]
        assert hu == pytest.approx(expected, abs=10 if material in ("air", "bone") else 3)


@pytest.mark.parametrize(
    ("name", "thickness", "expected_lp_per_cm"), [(GE, 2.5, 7), (OFF_CENTRE, 2.5, 7), (SIEMENS, 5, 6)]
)
def test_lengths_are_nominal_and_the_suggestions_match_the_images(scan_loader, name, thickness, expected_lp_per_cm):
    result = check_phantom(scan_loader(name)).result

    assert result["bead_distance_mm"] == pytest.approx(100, abs=0.6)
    assert result["slice_thickness_mm"] == pytest.approx(thickness, abs=0.5)
    assert (result["resolution_lp_per_cm"], result["artifacts"]) == (expected_lp_per_cm, "none")


def test_the_off_centre_scan_agrees_with_the_centred_one_of_the_same_scanner(scan_loader):
    centred_result, off_centre_result = (check_phantom(scan_loader(name)).result for name in (GE, OFF_CENTRE))

    assert off_centre_result["ct_numbers"] == pytest.approx(centred_result["ct_numbers"], abs=5)
    assert off_centre_result["cnr"] == pytest.approx(centred_result["cnr"], abs=0.1)


@pytest.mark.parametrize("name", [OFF_CENTRE, SIEMENS])
def test_a_rotated_shifted_and_reversed_scan_on_the_papers_grid_produces_the_same_ct_numbers(scan_loader, name):
    volume = scan_loader(name)
    cos, sin = np.cos(0.3), np.sin(0.3)
    matrix = np.diag([2.5, 1, 1] / np.array(volume.spacing)) @ [[-1, 0, 0], [0, cos, -sin], [0, sin, cos]]
    offset = (np.array(volume.voxels.shape) - 1) / 2 - matrix @ [40, 115, 140]
    voxels = ndimage.affine_transform(volume.voxels, matrix, offset, (80, 256, 256), order=1, cval=-1000)

    result, expected = check_phantom(Volume(voxels, np.diag([1, 1, 2.5, 1]))).result, check_phantom(volume).result

    assert result["ct_numbers"] == pytest.approx(expected["ct_numbers"], abs=2)
    assert result["uniformity_hu"] == pytest.approx(expected["uniformity_hu"], abs=1)
    assert (result["resolution_lp_per_cm"], result["artifacts"]) == (5, "none")


def test_a_head_is_rejected(test_data):
    with pytest.raises(InputError, match="not a scan of the ACR CT phantom"):
        check_phantom(read_volume(test_data / "head_ct" / "native" / "cq500_043.nii.gz"))
