import numpy as np
import pytest

from analysis.phantom.checks import check_phantom
from analysis.phantom.figures import build_figures
from analysis.phantom.verdicts import apply_verdicts
from readerstudy.common.errors import InputError


def test_an_offset_is_measured_exactly_because_the_regions_are_identical(phantom_factory):
    phantom_check = check_phantom(phantom_factory()).measure_corrected(
        phantom_factory().replace_voxels(phantom_factory().voxels + 9)
    )
    acquired_result, corrected_result = phantom_check.result, phantom_check.result["corrected"]

    assert corrected_result["ct_numbers"] == pytest.approx(
        {name: hu + 9 for name, hu in acquired_result["ct_numbers"].items()}
    )
    assert corrected_result["cnr"] == pytest.approx(acquired_result["cnr"])
    assert (acquired_result["worsened"], corrected_result["unchanged"]) == (["water"], False)
    images = build_figures(phantom_check)[0]["pictures"]
    assert images["acquired"]["circles"] == images["corrected"]["circles"]


def test_a_correction_on_the_papers_grid_is_measured_in_the_same_regions(phantom_factory):
    coarse_volume = phantom_factory(pixel=1.0, thickness=2.5, blur=0.4, field_of_view=256)

    result = check_phantom(phantom_factory()).measure_corrected(coarse_volume).result

    assert result["corrected"]["ct_numbers"] == pytest.approx(result["ct_numbers"], abs=1.5)
    assert result["corrected"]["resolution_lp_per_cm"] == 5
    assert result["worsened"] == []


@pytest.mark.parametrize(
    "transform", [lambda v: v[::-1], lambda v: np.roll(v, 10, axis=2), lambda v: v[:, :, ::-1], lambda v: v[3:]]
)
def test_a_second_scan_with_a_displaced_phantom_is_rejected(phantom_factory, transform):
    with pytest.raises(InputError, match=r"^other: .* the same regions do not fit both"):
        check_phantom(phantom_factory()).measure_corrected(
            phantom_factory().replace_voxels(transform(phantom_factory().voxels)), name="other"
        )


def test_a_physicists_override_changes_the_verdict_and_preserves_the_suggestion(phantom_factory):
    result = check_phantom(phantom_factory(), protocol="adult-abdomen").measure_corrected(phantom_factory()).result

    overridden_result = apply_verdicts(result, {("corrected", "resolution"): 5, ("acquired", "artifacts"): "minor"})

    assert (overridden_result["verdicts"]["artifacts"], overridden_result["corrected"]["verdicts"]["resolution"]) == (
        "minor",
        "fail",
    )
    assert (overridden_result["worsened"], overridden_result["corrected"]["unchanged"]) == (["resolution"], True)
    assert (result["artifacts"], result["corrected"]["resolution_lp_per_cm"]) == ("none", 7)
