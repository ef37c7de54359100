"""Compare the statistics with libraries that they do not call, and with direct computation."""

import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from statsmodels.stats import inter_rater

from analysis.stats import Plan, analyze, paired, read_ratings, reliability, roc
from analysis.stats.estimate import Estimate, adjust_holm
from tests.analysis.studies import build_long_ratings, generate_scores


@pytest.mark.parametrize("seed", range(3))
def test_the_wilcoxon_test_agrees_with_scipy(seed):
    first_scores, second_scores = generate_scores(seed)[0][:, 0]
    expected = stats.wilcoxon(second_scores, first_scores, alternative="greater", method="asymptotic")
    assert paired.compute_wilcoxon_p(paired.compute_signed_ranks(second_scores - first_scores)).value == pytest.approx(
        expected.pvalue
    )


@pytest.mark.parametrize(
    ("first_only_count", "second_only_count", "expected"),
    [(2, 8, 2 * (1 + 10 + 45) / 2**10), (5, 0, 2 / 2**5), (3, 3, 1), (0, 0, 1)],
)
def test_mcnemars_test_is_the_binomial_test_of_the_discordant_pairs(first_only_count, second_only_count, expected):
    pairs = np.repeat(
        [[True, False], [False, True], [True, True], [False, False]], [first_only_count, second_only_count, 7, 4], 0
    )
    assert paired.compute_mcnemar_p(*pairs.T).value == pytest.approx(expected)


@pytest.mark.parametrize(("count", "total"), [(81, 263), (1, 29), (0, 20), (7, 7)])
def test_the_limits_of_a_proportion_solve_the_score_equation(count, total):
    proportion, factor = count / total, stats.norm.ppf(0.95) ** 2 / total
    expected = sorted(np.roots([1 + factor, -2 * proportion - factor, proportion**2]))
    actual = paired.estimate_proportion(np.arange(total) < count, alpha=0.1)
    assert actual[:3] == pytest.approx([proportion, *expected])
    assert actual.low <= actual.value <= actual.high


def test_the_exact_wilcoxon_test_accounts_for_ties():
    differences = np.array([1, 1, 1, -1, 2, 2, 0.5, -2, 0, 1])
    ranks = stats.rankdata(np.abs(differences[differences != 0]))
    sums = np.array([ranks @ signs for signs in itertools.product([0, 1], repeat=9)])
    expected = (sums >= ranks[differences[differences != 0] > 0].sum()).mean()
    scores = np.stack([np.full(10, 3), 3 + differences])[:, None]
    results = analyze(build_long_ratings(scores), Plan(quality_items=["score"])).results
    assert results.get("quality", "score", "b-a", "p_wilcoxon_exact").value == pytest.approx(expected)


def test_decimal_differences_that_are_equal_count_as_ties():
    assert paired.compute_signed_ranks(np.array([0.3 - 0.1, -0.2, 0.1 + 0.2 - 0.3])).tolist() == [1.5, -1.5]


def test_the_interval_of_a_paired_difference_has_about_95_percent_coverage():
    rng = np.random.default_rng(0)
    cells = rng.choice(4, size=(1000, 60), p=[0.1, 0.05, 0.15, 0.7])
    intervals = [paired.estimate_proportion_difference(cell % 2 == 1, cell >= 2) for cell in cells]
    assert np.mean([interval.low <= 0.1 <= interval.high for interval in intervals]) == pytest.approx(0.955, abs=0.02)


def test_holms_adjustment_is_monotonic_and_skips_missing_tests():
    adjusted_p_values = adjust_holm(
        [*map(Estimate, [0.04, 0.001]), Estimate(note="none"), *map(Estimate, [0.035, 0.6, 0.7])]
    )
    assert [p.value for p in adjusted_p_values] == pytest.approx(
        [4 * 0.035, 5 * 0.001, math.nan, 4 * 0.035, 1, 1], nan_ok=True
    )
    assert adjusted_p_values[2].note == "none"


@pytest.mark.parametrize(("name", "power"), [("linear", 1), ("quadratic", 2)])
def test_weighted_kappa_weights_by_the_difference_in_score_and_has_the_error_of_statsmodels(name, power):
    scores = generate_scores(case_count=80)[0][:1]
    scores[scores == 5] = 7
    first_scores, second_scores = scores[0, 0], scores[0, 2]
    expected = 1 - np.mean(np.abs(first_scores - second_scores) ** power) / np.mean(
        np.abs(first_scores[:, None] - second_scores) ** power
    )
    table = pd.crosstab(first_scores, second_scores)
    half_width = 1.959964 * inter_rater.cohens_kappa(table.to_numpy(), table.index, wt=name).std_kappa
    actual = analyze(build_long_ratings(scores)).results.get("kappa", "score", "all", name, "readers=R1&R3")
    assert actual.estimate[:3] == pytest.approx([expected, expected - half_width, expected + half_width], abs=1e-6)


def test_fleiss_kappas_error_is_close_to_the_jackknifes():
    category_indicators = reliability.encode_one_hot(generate_scores(case_count=200)[0][0])[1]
    jackknife_values = [
        reliability.compute_fleiss_kappa(np.delete(category_indicators, case, axis=2))[0].value for case in range(200)
    ]
    assert reliability.compute_fleiss_kappa(category_indicators)[0].se == pytest.approx(
        np.std(jackknife_values) * 199**0.5, rel=0.02
    )


def test_kappas_of_three_radiologists_agree_with_the_libraries(test_data):
    path = test_data / "statistics/public/cq500_reads.csv"
    results, wide_ratings = analyze(read_ratings(path)).results, pd.read_csv(path)
    for item, heading in [("ICH", "ICH"), ("edh", "EDH"), ("MidlineShift", "MidlineShift")]:
        reads = wide_ratings[[f"R{number}:{heading}" for number in (1, 2, 3)]].to_numpy()
        expected = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(reads)[0])
        assert results.get("kappa", item, "all", "fleiss").value == pytest.approx(expected)
        pair = results.get("kappa", item, "all", "linear", "readers=R1&R2")
        assert (pair.value, pair.n) == (pytest.approx(cohen_kappa_score(reads[:, 0], reads[:, 1])), 491)


def test_shrout_and_fleiss_example_produces_all_six_forms(test_data):
    directory = test_data / "statistics/public"
    results = analyze(read_ratings(directory / "shrout_fleiss.csv")).results
    reference = json.loads((directory / "shrout_fleiss.expected.json").read_text())["psych"]
    for statistic, reference_name in zip(
        reliability.ICC_NAMES, ["ICC1", "ICC2", "ICC3", "ICC1k", "ICC2k", "ICC3k"], strict=True
    ):
        expected = [reference[reference_name]["icc"], *reference[reference_name]["ci"]]
        assert results.get("icc", "score", "all", statistic).estimate[:3] == pytest.approx(expected, abs=1e-9)


def test_all_six_icc_forms_agree_with_pingouin():
    import pingouin  # Slow to import, and every xdist worker collects this file.

    ratings = build_long_ratings(generate_scores(arm_count=1)[0])
    results = analyze(ratings, tables=["icc"]).results
    reference = pingouin.intraclass_corr(ratings, targets="case", raters="reader", ratings="score")
    for statistic, expected in zip(reliability.ICC_NAMES, reference.itertuples(), strict=True):
        actual = results.get("icc", "score", "all", statistic).estimate
        assert actual.value == pytest.approx(expected.ICC)
        assert actual[1:3] == pytest.approx(expected.CI95, abs=0.005)  # pingouin rounds the limits to 2 decimals.


def test_the_roc_curve_has_a_point_for_every_score():
    scores, truth = np.array([[5, 4, 3, 3, 3, 2, 1, np.nan, 5]]), np.array([[1, 1, 1, 0, 0, 0, 0, 1, np.nan]])
    curve = roc.compute_roc_curve(scores, truth, resample_cases=False, draw_count=100, rng=np.random.default_rng(0))
    assert curve.false_positive_rate == pytest.approx(np.array([0, 0, 0, 2, 3, 4]) / 4)
    assert curve.sensitivity == pytest.approx(np.array([0, 1, 2, 3, 3, 3]) / 3)
    assert curve.auc.value == pytest.approx(11 / 12)


@pytest.mark.parametrize("resample_cases", [False, True])
def test_resampling_counts_produces_the_interval_of_resampling_cases(resample_cases):
    scores, truth = generate_scores(case_count=60)
    scores, truth = scores[0, : 1 + 2 * resample_cases], np.tile(truth, (1 + 2 * resample_cases, 1)).astype(float)
    rng = np.random.default_rng(0)
    classes = [np.arange(60)] if resample_cases else [np.flatnonzero(truth[0] == state) for state in (0, 1)]
    draws = [np.concatenate([rng.choice(cases, len(cases)) for cases in classes]) for _ in range(2000)]
    expected = np.percentile(
        [roc.Placements(scores[:, case_indices], truth[:, case_indices]).auc[0] for case_indices in draws], [2.5, 97.5]
    )
    curve = roc.compute_roc_curve(scores, truth, resample_cases=resample_cases, draw_count=4000, rng=rng)
    assert curve.auc.value == pytest.approx(roc_auc_score(truth.ravel(), scores.ravel()))
    assert curve.auc[1:3] == pytest.approx(expected, abs=0.012)
    interpolated_sensitivity = np.interp(roc.BAND_GRID + 1e-9, curve.false_positive_rate, curve.sensitivity)
    assert (curve.band[0] <= interpolated_sensitivity + 1e-6).all()
    assert (interpolated_sensitivity <= curve.band[1] + 1e-6).all()


def test_drift_is_the_slope_of_least_squares_with_case_and_reader_effects():
    ratings = build_long_ratings(generate_scores(missing_fraction=0.2, case_count=40)[0])
    reader = ratings["reader"].str[1].astype(int)
    ratings["session"] = 1 + (ratings["case"] + reader + (ratings["arm"] == "b")) % 2
    ratings["position"] = 1 + (7 * ratings["case"] + 11 * reader * ratings["session"]) % 40
    ratings["score"] += 0.5 * ratings["session"]
    results = analyze(ratings).results
    fixed_effects = pd.get_dummies(
        ratings.assign(series=ratings["reader"] + ratings["arm"])[["case", "series"]].astype(str)
    )
    for name, slope_scale in [("session", 1), ("position", 39)]:
        design = np.column_stack([ratings[name], fixed_effects]).astype(float)
        pseudoinverse = np.linalg.pinv(design, rcond=1e-10)
        coefficients = pseudoinverse @ ratings["score"].to_numpy()
        case_influences = (pseudoinverse[0] * (ratings["score"] - design @ coefficients)).groupby(ratings["case"]).sum()
        half_width = stats.t.ppf(0.975, 39) * math.sqrt((case_influences**2).sum() * 40 / 39)
        expected = slope_scale * (coefficients[0] + np.array([0, -half_width, half_width]))
        assert results.get("drift", "score", "all", f"{name}_slope").estimate[:3] == pytest.approx(expected, abs=1e-6)
    assert results.get("drift", "score", "all", "p_session_holm").value < 0.001


def test_repeats_measure_intra_reader_agreement_and_change_nothing_else():
    scores, truth = generate_scores()
    repeat_scores = np.where(np.arange(30) < 20, generate_scores(1)[0], np.nan)
    first_ratings = build_long_ratings(scores, truth)
    results = analyze(
        pd.concat([first_ratings.assign(repeat=0), build_long_ratings(repeat_scores, truth).assign(repeat=1)])
    ).results
    reader_scores = scores[:, 1, :20].ravel(), repeat_scores[:, 1, :20].ravel()
    expected = cohen_kappa_score(*reader_scores, weights="quadratic", labels=[1, 2, 3, 4, 5])
    assert results.get("repeat", "score", "all", "quadratic", "reader=R2").value == pytest.approx(expected)
    assert results.get("repeat", "score", "all", "same_rate", "reader=R2").value == pytest.approx(
        np.mean(reader_scores[0] == reader_scores[1])
    )
    assert (
        results.get("mrmc", "score", "b-a", "p_or").value
        == analyze(first_ratings).results.get("mrmc", "score", "b-a", "p_or").value
    )
