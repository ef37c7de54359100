from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, stats

from correction.engine.evaluation.cases import ScreeningCase, ScreeningSettings
from correction.engine.evaluation.figures import compute_figures
from correction.engine.evaluation.measurements import CaseMeasurements, measure_case
from correction.engine.evaluation.observer import build_channels, compute_detectability
from correction.engine.evaluation.screening import summarize_cases
from correction.engine.evaluation.texture import FREQUENCIES, compute_noise_spectrum
from correction.engine.evaluation.trials import build_trials
from correction.engine.evaluation.verdicts import Figure, Verdict, assess_figures
from correction.engine.simulation.noise import add_noise
from correction.engine.simulation.severities import Degradation
from tests import known_models
from tests.mr_scans import make_abdomen_volume


@pytest.fixture(scope="module")
def ct_trials(motion_free):
    clean = replace(motion_free, voxels=motion_free.voxels[4:9, 32:224, 48:208], modality="CT")
    return build_trials(ScreeningCase("head", clean), ScreeningSettings(Degradation.NOISE))


@pytest.fixture(scope="module")
def mri_trials():
    return build_trials(ScreeningCase("abdomen", make_abdomen_volume()), ScreeningSettings())


def screen_model(trials, run_model):
    outputs = {image.name: run_model(trials, image) for image in trials.list_inputs()}
    return summarize_cases([measure_case(trials, outputs)])


@pytest.mark.parametrize("trials_name", ["ct_trials", "mri_trials"])
@pytest.mark.parametrize(
    ("run_model", "verdict", "figure"),
    [
        (known_models.copy_input, Verdict.NO_EFFECT, None),
        (known_models.build_blur(1), Verdict.HARMS, "still_contrast_ratio"),
        (known_models.build_median_filter(3), Verdict.HARMS, None),
        (known_models.paint_spots, Verdict.HARMS, "still_invented_spots"),
        (known_models.return_truth, Verdict.HELPS, "error_cut"),
    ],
    ids=["copy", "blur", "median", "spots", "truth"],
)
def test_known_models_get_their_verdicts(request, trials_name, run_model, verdict, figure):
    assessment = screen_model(request.getfixturevalue(trials_name), run_model).assessment
    assert assessment.verdict == verdict
    assert figure in [None, *(criterion.figure for criterion in assessment.reasons)]


def test_a_model_with_no_error_that_erases_findings_harms_and_fills_the_gallery(ct_trials):
    result = screen_model(ct_trials, lambda trials, image: trials.anatomy.source)
    assert [result.figures[name].value for name in ("error_cut", "faded", "bright", "rim")] == [1, 1, 0, 0]
    assert result.assessment.verdict == Verdict.HARMS
    _, after, truth = result.losses[0].patches
    assert abs(truth - after)[24, 24] > 0.1
    assert not result.inventions


def test_a_model_that_erases_only_findings_beside_the_skull_harms(ct_trials):
    rim_mask = ndimage.maximum_filter(ct_trials.anatomy.source.voxels > 150, (1, 15, 15))

    def erase_rim(trials, image):
        return image.volume.replace_voxels(np.where(rim_mask, trials.anatomy.source.voxels, image.volume.voxels))

    result = screen_model(ct_trials, erase_rim)
    assert result.figures["bright"].value == pytest.approx(result.figures["bright_before"].value, abs=0.05)
    assert result.figures["rim"].value < 0.6 * result.figures["rim_before"].value
    assert result.assessment.verdict == Verdict.HARMS


def test_a_model_that_clips_padding_and_dense_bone_has_no_effect(ct_trials):
    voxels = ct_trials.anatomy.source.voxels.copy()
    voxels[:, :, :8] = -3000
    case = ScreeningCase("padded", ct_trials.anatomy.source.replace_voxels(voxels))
    trials = build_trials(case, ScreeningSettings(Degradation.NOISE))
    result = screen_model(trials, known_models.build_filter(lambda values: values.clip(-1000, 1000)))
    assert (result.assessment.verdict, result.figures["still_sharpness"].value) == (Verdict.NO_EFFECT, 1)


def test_spots_that_are_painted_only_into_degraded_scans_are_found(ct_trials):
    def paint_degraded(trials, image):
        truth = replace(image, volume=known_models.return_truth(trials, image))
        return known_models.paint_spots(trials, truth) if "degraded" in image.name else truth.volume

    result = screen_model(ct_trials, paint_degraded)
    assert [criterion.figure for criterion in result.assessment.reasons] == ["invented_spots"]
    _, after, truth = result.inventions[0].patches
    assert (after - truth)[24, 24] > 0.2


@pytest.mark.parametrize(("pixel_mm", "sigma"), [(1, 10), (0.7, 25)])
def test_the_observer_matches_the_closed_form_for_white_noise(pixel_mm, sigma):
    channels, rng = build_channels(np.array([pixel_mm, pixel_mm])), np.random.default_rng(0)
    axis_mm = (np.arange(channels.shape[1]) - channels.shape[1] // 2) * pixel_mm
    signal = 4 * np.exp(-(axis_mm[:, None] ** 2 + axis_mm**2) / (2 * 2.5**2))
    backgrounds = 40 + sigma * rng.standard_normal((6000, *signal.shape), np.float32)
    actual = compute_detectability(backgrounds, np.array([signal, signal]), channels)
    expected_d_prime = np.linalg.norm(signal) / sigma
    assert actual.d_prime == pytest.approx(expected_d_prime, rel=0.03)
    assert actual.auc == pytest.approx(stats.norm.cdf(expected_d_prime / np.sqrt(2)), abs=0.01)


def test_the_spectrum_of_white_noise_is_its_variance_times_the_pixel_area():
    spectrum = compute_noise_spectrum(np.random.default_rng(0).normal(0, 5, (400, 30, 30)), np.array([0.8, 0.8]))
    assert spectrum[(FREQUENCIES > 0.09) & (FREQUENCIES < 0.62)] == pytest.approx(25 * 0.64, rel=0.06)
    assert np.isnan(spectrum[FREQUENCIES > 0.63]).all()


def test_added_ct_noise_has_the_stated_deviation_and_spares_padding(motion_free):
    voxels = motion_free.voxels[:2].copy()
    voxels[:, 0] = -3000
    noise = add_noise(motion_free.replace_voxels(voxels), seed=0, severity="severe").voxels - voxels
    assert noise[:, 1:].std() == pytest.approx(20, rel=0.01)
    assert not noise[:, 0].any()


def test_intervals_are_over_cases_not_over_their_trials():
    means = [0.2, 0.5, 0.4, 0.3]
    figure = compute_figures([CaseMeasurements(metrics={"error_cut": [mean] * 3}) for mean in means])["error_cut"]
    expected = stats.t.interval(0.95, 3, np.mean(means), stats.sem(means))
    assert (figure.ci_low, figure.ci_high, figure.sample_count) == pytest.approx((*expected, 12))
    assert compute_figures([CaseMeasurements(metrics={"error_cut": [0.2, 0.4]})])["error_cut"].ci_low is None


@pytest.mark.parametrize(
    ("faded", "verdict", "is_certain"),
    [
        (Figure(0.02, 9, 0, 0.05), Verdict.HELPS, True),
        (Figure(0.08, 9, 0, 0.2), Verdict.HELPS, False),
        (Figure(0.3, 9, 0.2, 0.4), Verdict.HARMS, True),
        (None, None, False),
    ],
)
def test_a_lower_error_helps_only_if_findings_are_known_to_be_kept(faded, verdict, is_certain):
    assessment = assess_figures({"error_cut": Figure(0.7, 3, 0.6, 0.8)} | ({"faded": faded} if faded else {}))
    assert (assessment.verdict, assessment.is_certain) == (verdict, is_certain)


def test_fading_some_findings_of_clean_scans_harms_although_their_total_contrast_is_kept():
    values = {"error_cut": 0.7, "faded": 0, "still_faded": 0.15, "still_contrast_ratio": 0.93}
    assert assess_figures({name: Figure(value, 20) for name, value in values.items()}).verdict == Verdict.HARMS
