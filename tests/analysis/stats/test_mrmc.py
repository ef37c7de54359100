import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from analysis.stats import Plan, accuracy, analyze, read_ratings
from analysis.stats.endpoints.registry import get_endpoint
from analysis.stats.plan import PAPER_LESIONS
from tests.analysis.studies import analyze_paper_study, build_long_ratings, generate_scores, load_paper_json

DESIGNS = {"rrrc": {}, "frrc": {"readers": "fixed"}, "rrfc": {"cases": "fixed"}}
ENDPOINTS = {"auc": "or_hillis", "sensitivity": "sensitivity_score_ge3", "specificity": "specificity_score_ge3"}
COMPONENTS = {"reader": "var_reader", "arm_x_reader": "var_arm_by_reader", "error": "var_error"}


def assert_matches_mrmcaov(results, item, endpoint, reference, design, covariance):
    expected = reference["rrfc"] if design == "rrfc" else reference[covariance][design]

    def get_result(arm, statistic, subgroup="all"):
        return results.get(get_endpoint(endpoint).table, item, arm, statistic, subgroup)

    clamped_reference = expected.get("clamped", {})
    assert get_result("all", "p_all_arms").value == pytest.approx(clamped_reference.get("p", expected["p"]), abs=1e-9)
    for difference in expected["diffs"]:
        first_arm, second_arm = difference["comparison"].split(" - ")
        sign, arm = (
            (1, f"{first_arm}-{second_arm}")
            if get_result(f"{first_arm}-{second_arm}", "p_or")
            else (-1, f"{second_arm}-{first_arm}")
        )
        actual = get_result(arm, f"{endpoint}_difference")
        assert sign * actual.value == pytest.approx(difference["estimate"], abs=1e-9)
        assert get_result(arm, "se").value == pytest.approx(clamped_reference.get("se", difference["se"]), abs=1e-9)
        if clamped_reference.get("se", difference["se"]) == pytest.approx(difference["se"]):
            assert get_result(arm, "p_or").value == pytest.approx(difference["p"], abs=1e-9)
            assert sorted([sign * actual.estimate.low, sign * actual.estimate.high]) == pytest.approx(
                difference["ci"], abs=1e-9
            )
    for arm, arm_reference in expected["arms"].items():
        assert get_result(arm, endpoint).estimate[:3] == pytest.approx(
            [arm_reference["estimate"], *arm_reference["ci"]], abs=1e-9
        )
        for reader, value in reference["per_reader"][arm].items():
            assert get_result(arm, endpoint, f"reader={reader}").value == pytest.approx(value, abs=1e-9)
    for name, value in expected.get("variance_components", {}).items():
        assert get_result("all", COMPONENTS.get(name, name)).value == pytest.approx(value, abs=1e-12)


@pytest.mark.parametrize("covariance", ["jackknife", "delong"])
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("name", ["vandyke", "franken", "kundel"])
def test_published_studies_agree_with_mrmcaov(test_data, name, design, covariance):
    directory = test_data / "statistics/public"
    expected = json.loads((directory / f"{name}.expected.json").read_text())
    plan = Plan(cut=3, covariance=covariance, **DESIGNS[design])
    results = analyze(read_ratings(directory / f"{name}.csv"), plan, tables=["mrmc"]).results
    if (name, covariance) == ("kundel", "delong"):
        # MRMCaov rejects DeLong for a partly paired design; the result should be close to the jackknife's.
        jackknife = expected["or_hillis"]["rrfc"] if design == "rrfc" else expected["or_hillis"]["jackknife"][design]
        assert results.get("mrmc", "score", "2-1", "se").value == pytest.approx(jackknife["diffs"][0]["se"], rel=0.02)
        return
    for endpoint in ENDPOINTS if covariance == "jackknife" else ["auc"]:
        assert_matches_mrmcaov(results, "score", endpoint, expected[ENDPOINTS[endpoint]], design, covariance)


@pytest.mark.parametrize("covariance", ["jackknife", "delong"])
@pytest.mark.parametrize("design", DESIGNS)
def test_the_papers_design_agrees_with_mrmcaov(design, covariance):
    results = analyze_paper_study(covariance=covariance, **DESIGNS[design]).results
    for item in PAPER_LESIONS if design == "rrfc" else PAPER_LESIONS[1:]:
        assert_matches_mrmcaov(
            results, item, "auc", load_paper_json("r_values")["lesions"][item]["or_hillis"], design, covariance
        )


def compute_jackknife_covariance(metric, scores, truth):
    """Return the covariance of `metric(scores, truth)` across series, by explicitly leaving out each case."""
    case_count = scores.shape[-1]
    series = scores.reshape(-1, *truth.shape)
    jackknife_values = [
        [metric(np.delete(series_scores, k, -1), np.delete(truth, k, -1)) for k in range(case_count)]
        for series_scores in series
    ]
    return np.cov(jackknife_values, bias=True) * (case_count - 1)


def compute_reference_auc(scores, truth):
    return roc_auc_score(truth[~np.isnan(scores)], scores[~np.isnan(scores)])


@pytest.mark.parametrize("unit_count", [1, 3])
def test_the_closed_form_jackknife_of_an_auc_is_the_brute_force_one(unit_count):
    rng = np.random.default_rng(unit_count)
    truth = rng.integers(2, size=(unit_count, 14)).astype(float)
    scores = (truth + rng.normal(size=(2, 2, unit_count, 14))).round()
    scores[rng.random(scores.shape) < 0.15] = np.nan
    figures_of_merit = accuracy.compute_auc(scores, truth)
    assert figures_of_merit.values[1, 0] == pytest.approx(compute_reference_auc(scores[1, 0], truth))
    assert figures_of_merit.covariance.reshape(4, 4) == pytest.approx(
        compute_jackknife_covariance(compute_reference_auc, scores, truth)
    )


@pytest.mark.parametrize("design", ["crossed", "missing reads", "split-plot"])
def test_mean_score_agrees_with_a_brute_force_jackknife(design):
    scores, truth = generate_scores(3, missing_fraction=0.2 if design == "missing reads" else 0.0)
    if design == "split-plot":
        scores[:, :2, :15] = scores[:, 2:, 15:] = np.nan
    cov = compute_jackknife_covariance(lambda values, _: np.nanmean(values), scores, truth).reshape(2, 4, 2, 4)
    reader_pairs = [(r, s) for r in range(4) for s in range(4) if r != s]
    covariance_term = np.mean([cov[a, r, a, s] - cov[a, r, 1 - a, s] for a in (0, 1) for r, s in reader_pairs])
    differences = np.nanmean(scores[1], axis=1) - np.nanmean(scores[0], axis=1)
    variance = differences.var(ddof=1) / 4 + 2 * covariance_term
    df = 3 * (variance / (differences.var(ddof=1) / 4)) ** 2
    assert covariance_term > 0

    results = analyze(build_long_ratings(scores), Plan(quality_items=["score"], margin=0.3)).results
    assert results.get("mrmc_mean_score", "score", "b-a", "mean_score_difference").estimate[:3] == pytest.approx(
        [differences.mean(), *stats.t.interval(0.95, df, differences.mean(), variance**0.5)]
    )
    p = results.get("mrmc_mean_score", "score", "b-a", "p_noninferiority").value
    assert p == pytest.approx(stats.t.sf((differences.mean() + 0.3) / variance**0.5, df))


def test_non_inferiority_is_shown_exactly_when_the_interval_excludes_the_margin():
    lower_limit = analyze_paper_study().results.get("mrmc", "iph", "corrected-motion", "auc_difference").estimate.low
    boundary_results = analyze_paper_study(margin=-lower_limit).results
    assert boundary_results.get("mrmc", "iph", "corrected-motion", "p_noninferiority").value == pytest.approx(0.025)


def test_a_reader_without_reads_in_an_arm_is_excluded_and_named():
    scores, truth = generate_scores()
    expected = analyze(build_long_ratings(scores[:, :3], truth)).results.get("mrmc", "score", "b-a", "p_or")
    scores[1, 3] = np.nan
    row = analyze(build_long_ratings(scores, truth)).results.get("mrmc", "score", "b-a", "p_or")
    assert row.value == pytest.approx(expected.value)
    assert "R4" in row.note


def test_one_fixed_reader_with_delong_covariances_produces_the_test_of_proc(test_data):
    wide_ratings = pd.read_csv(test_data / "statistics/public/asah.csv")
    ratings = wide_ratings.melt(["case", "truth"], var_name="arm", value_name="score").assign(reader="assay")
    expected = json.loads((test_data / "statistics/public/asah.expected.json").read_text())
    for pair in expected["paired"]:
        second_arm, first_arm = pair["comparison"].split(" - ")
        plan = Plan(baseline=first_arm, candidate=second_arm, readers="fixed", covariance="delong")
        results = analyze(ratings[ratings["arm"].isin([first_arm, second_arm])], plan).results
        assert results.get("auc", "score", f"{second_arm}-{first_arm}", "p_delong").value == pytest.approx(pair["p"])
        assert results.get("mrmc", "score", f"{second_arm}-{first_arm}", "p_or").value == pytest.approx(pair["p"])
