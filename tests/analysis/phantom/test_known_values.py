import math

import numpy as np
import pytest

from analysis.phantom.checks import check_phantom
from analysis.phantom.digital import CT_NUMBERS, DigitalScan
from analysis.phantom.limits import Limit


def get_failed_checks(result):
    return {check: verdict for check, verdict in result["verdicts"].items() if verdict in ("minor", "fail")}


def test_a_defect_free_scan_produces_the_simulated_values(phantom_factory):
    result = check_phantom(phantom_factory()).result

    assert result["ct_numbers"] == pytest.approx(CT_NUMBERS, abs=1)
    assert result["cnr"] == pytest.approx(6 / 4, abs=0.2)
    assert result["noise_hu"] == pytest.approx(4, abs=0.4)
    assert result["uniformity_hu"] < 1.5
    assert result["bead_distance_mm"] == pytest.approx(100, abs=0.2)
    assert result["slice_thickness_mm"] == pytest.approx(5, abs=0.25)
    assert (result["artifacts"], result["overall"]) == ("none", "pass")


@pytest.mark.parametrize(("blur", "expected_lp_per_cm"), [(0.3, 12), (0.51, 8), (0.58, 7), (0.8, 5), (1.3, 0)])
def test_the_modulation_curve_is_the_scanners_mtf(phantom_factory, blur, expected_lp_per_cm):
    result = check_phantom(phantom_factory(blur=blur, pixel=0.4)).result

    mtf = {key: math.exp(-2 * (math.pi * blur * int(key) / 10) ** 2) for key in result["modulation"]}
    assert result["modulation"] == pytest.approx(mtf, abs=0.01)
    assert result["resolution_lp_per_cm"] == expected_lp_per_cm


def test_aliased_bars_on_a_coarse_grid_do_not_count_as_resolved(phantom_factory):
    result = check_phantom(phantom_factory(pixel=1.0, thickness=2.5, blur=0.4, field_of_view=256)).result

    assert result["resolution_lp_per_cm"] == 5
    assert result["modulation"]["6"] is None


@pytest.mark.parametrize(
    ("defect", "expected"),
    [
        ({"offset_hu": 9}, {"water": "fail"}),
        ({"offset_hu": -20}, dict.fromkeys(["water", "air", "polyethylene", "acrylic"], "fail")),
        ({"cupping_hu": 5.5}, {"uniformity": "minor"}),
        ({"cupping_hu": 15}, {"uniformity": "fail"}),
        ({"cupping_hu": -15}, {"uniformity": "fail"}),
        ({"ring_hu": 4}, {"artifacts": "minor"}),
        ({"ring_hu": -10, "centre": 12 + 9j}, {"artifacts": "fail"}),
        ({"streak_hu": 12}, {"artifacts": "fail"}),
        ({"blur": 0.85}, {"resolution": "fail"}),
        ({"noise_hu": 12}, {"cnr": "fail"}),
    ],
    ids=str,
)
def test_an_injected_defect_fails_only_its_own_check(phantom_factory, defect, expected):
    result = check_phantom(phantom_factory(**defect), protocol="adult-abdomen").result

    assert get_failed_checks(result) == expected
    assert result["slice_thickness_mm"] == pytest.approx(5, abs=0.5)


def test_a_ring_is_detected_about_an_axis_that_no_header_specifies(phantom_factory):
    volume = phantom_factory(ring_hu=8, centre=-9 + 4j)
    shifted_volume = volume.replace_voxels(np.pad(volume.voxels, ((0, 0), (40, 0), (0, 60)), constant_values=-1000))

    result = check_phantom(shifted_volume).result

    assert result["ring"]["centre_mm"] == pytest.approx([9, -4], abs=1)
    assert result["ring"]["radius_mm"] == pytest.approx(35, abs=1)
    assert (result["ring"]["seen"], result["streak"]["seen"]) == (True, False)


def test_a_streak_is_not_classified_as_a_ring(phantom_factory):
    result = check_phantom(phantom_factory(streak_hu=12)).result

    assert (result["ring"]["seen"], result["streak"]["seen"]) == (False, True)


def test_a_ring_in_one_slice_is_reported_with_that_slice(phantom_factory):
    voxels = phantom_factory().voxels.copy()
    voxels[20] = phantom_factory(ring_hu=8).voxels[20]

    ring = check_phantom(phantom_factory().replace_voxels(voxels)).result["ring"]

    assert (ring["seen"], ring["slice"]) == (True, 21)


@pytest.mark.parametrize("seed", range(4))
def test_heavy_noise_suggests_no_artifact(seed):
    result = check_phantom(DigitalScan(pixel=0.9, noise_hu=30, seed=seed).volume()).result

    assert result["artifacts"] == "none"


def test_a_scan_with_no_noise_has_a_finite_cnr_and_passes(phantom_factory):
    result = check_phantom(phantom_factory(noise_hu=0)).result

    assert math.isfinite(result["cnr"])
    assert get_failed_checks(result) == {}


def test_wrong_pixel_size_changes_the_bead_distance(phantom_factory):
    volume = phantom_factory()
    stretched_volume = type(volume)(volume.voxels, volume.affine @ np.diag([1.03, 1.03, 1, 1]))

    assert check_phantom(stretched_volume).result["bead_distance_mm"] == pytest.approx(103, abs=0.3)


def test_missing_beads_and_wires_measure_as_none_and_fail_a_site_limit(phantom_factory):
    voxels = phantom_factory().voxels.copy()
    voxels[4:9], voxels[22] = voxels[3], voxels[21]

    result = check_phantom(
        phantom_factory().replace_voxels(voxels), limits=(Limit("slice_thickness", min=4, max=6),)
    ).result

    assert (result["bead_distance_mm"], result["slice_thickness_mm"]) == (None, None)
    assert get_failed_checks(result) == {"slice_thickness": "fail"}
