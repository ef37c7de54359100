import numpy as np
import pytest
from scipy import ndimage

from correction.engine.evaluation.findings import FINDING_KINDS, measure_contrast, sample_findings
from correction.engine.evaluation.metrics import PairComparison
from readerstudy.common.errors import InputError


@pytest.fixture(scope="module")
def comparison(motion_free, motion_corrupted):
    return PairComparison(motion_free, motion_corrupted)


def test_the_mae_reduction_is_zero_for_no_change_and_one_for_the_ground_truth(comparison):
    assert set(comparison.compute_mae_reductions(comparison.motion_corrupted).values()) == {0}
    assert set(comparison.compute_mae_reductions(comparison.motion_free).values()) == {1}


def test_blur_is_measured_as_lost_sharpness_and_coarser_weaker_noise(comparison):
    assert set(comparison.compute_texture_ratios(comparison.motion_free).values()) == {1}
    assert (
        max(comparison.compute_texture_ratios(ndimage.gaussian_filter(comparison.motion_free, (0, 1.2, 1.2))).values())
        < 0.9
    )


def test_an_inserted_bleed_is_counted_as_added(comparison):
    modified_voxels = comparison.motion_free.copy()
    assert comparison.count_false_bleeds(modified_voxels)["false_bleeds_added"] == 0
    modified_voxels[5:7, 90:96, 140:146] = 75
    counts = comparison.count_false_bleeds(modified_voxels)
    assert (counts["false_bleeds_after"], counts["false_bleeds_added"]) == (1, 1)


def test_an_inserted_collection_is_false_and_hallucinated_but_a_streak_is_only_false(comparison):
    modified_voxels = comparison.motion_free.copy()
    modified_voxels[5:7, 90:100, 140:150] = 90
    volumes = comparison.measure_false_volumes(modified_voxels)
    assert volumes["invented_ml"] == pytest.approx(0.5, abs=0.25)
    assert volumes["false_ml"] >= volumes["invented_ml"]
    assert comparison.measure_false_volumes(comparison.motion_free) == {"invented_ml": 0, "false_ml": 0}
    uncorrected_volumes = comparison.measure_false_volumes(comparison.motion_corrupted)
    assert uncorrected_volumes["false_ml"] > 5
    assert uncorrected_volumes["invented_ml"] == 0


def test_halved_detail_has_full_correlation_and_half_the_amplitude(comparison):
    halved_voxels = comparison.motion_free.clip(-20, 120) / 2
    assert comparison.measure_detail(halved_voxels) == pytest.approx({"detail_match": 1, "detail_kept": 0.5}, abs=1e-3)


def test_lesion_contrast_is_invariant_to_shift_but_not_to_attenuation(comparison):
    lesion_values, findings = sample_findings(comparison.anatomy, comparison.motion_corrupted, np.random.default_rng(0))
    assert {finding.kind for finding in findings} == set(FINDING_KINDS)
    assert not lesion_values[comparison.motion_free > 150].any()
    for response, expected in ((np.roll(lesion_values, 2, axis=2), 1), (lesion_values / 2, 0.5)):
        contrasts = [measure_contrast(response, lesion_values, finding) for finding in findings]
        assert contrasts == pytest.approx([expected] * len(findings), abs=1e-4)


def test_identical_or_mismatched_scans_are_rejected(motion_free):
    with pytest.raises(InputError, match="the same"):
        PairComparison(motion_free, motion_free)
    with pytest.raises(InputError, match="one grid"):
        PairComparison(motion_free, motion_free.replace_voxels(motion_free.voxels[1:]))
