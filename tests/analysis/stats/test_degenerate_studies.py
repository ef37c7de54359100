"""Degenerate studies produce the correct value or an explanatory note. Several cases are bugs in other tools."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.stats import Plan, analyze
from analysis.stats.reliability import compute_iccs
from tests.analysis.studies import analyze_paper_study, build_long_ratings, generate_scores, get_paper_ratings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PAIR = "corrected-motion"


@pytest.mark.parametrize("plan", [{}, {"covariance": "delong"}, {"readers": "fixed"}, {"cases": "fixed"}])
def test_identical_arms_produce_no_p_value_from_rounding_error(plan):
    ratings = get_paper_ratings()
    motion_ratings = ratings[ratings["arm"] == "motion"]
    ratings.loc[ratings["arm"] == "corrected", "score"] = motion_ratings["score"].to_numpy()
    p_values = [row for row in analyze(ratings, Plan(margin=0.05, **plan)).results if row.statistic.startswith("p_")]
    assert {row.value for row in p_values if row.table == "agreement"} == {1}
    assert all(row.note and not row.estimate.is_known for row in p_values if row.table != "agreement")


def test_the_same_gain_in_every_read_has_zero_variance():
    scores = generate_scores()[0] / 10
    scores[1] = scores[0] + 0.1
    results = analyze(build_long_ratings(scores), Plan(quality_items=["score"])).results
    assert results.get("mrmc_mean_score", "score", "b-a", "mean_score_difference").value == pytest.approx(0.1)
    assert results.get("mrmc_mean_score", "score", "b-a", "p_or").note == "The difference has zero variance."
    assert not results.get("quality", "score", "b-a", "mean_difference").estimate.has_interval


def test_one_positive_case_produces_the_estimate_and_explains_why_there_is_no_test():
    row = analyze_paper_study().results.get("mrmc", "edh", PAIR, "auc_difference")
    assert row.value == pytest.approx(0.141414, abs=1e-6)
    assert not row.estimate.has_interval
    assert "needs 2 cases with the finding" in row.note


def test_no_positive_case_produces_a_reason():
    results = analyze(build_long_ratings(generate_scores()[0], np.zeros(30))).results
    assert "needs a case with the finding" in results.get("auc", "score", "a", "auc").note
    assert results.get("nri", "score", "b-a", "nri").note == "No case has the finding present."
    assert results.get("mrmc_specificity", "score", "b-a", "p_or").estimate.is_known


def test_an_auc_below_a_half_is_not_inverted():
    scores, truth = generate_scores()
    original_results, reversed_results = (
        analyze(build_long_ratings(values, truth)).results for values in (scores, 6 - scores)
    )
    for table in ("auc", "mrmc"):
        assert reversed_results.get(table, "score", "a", "auc").value == pytest.approx(
            1 - original_results.get(table, "score", "a", "auc").value
        )
        assert reversed_results.get(table, "score", "a", "auc").estimate.high < 0.5


def test_a_difference_is_the_second_named_arm_minus_the_first():
    results = analyze_paper_study(baseline="corrected", candidate="motion").results
    assert results.get("mrmc", "iph", "motion-corrected", "auc_difference").value == pytest.approx(0.0191622, abs=1e-6)
    assert "motion > corrected" in results.get("quality", "sharpness", "motion-corrected", "p_wilcoxon").method


def test_a_negative_variance_is_shown_and_flagged():
    row = analyze_paper_study().results.get("mrmc", "iph", "all", "var_arm_by_reader")
    assert row.value == pytest.approx(-0.0003886, abs=1e-7)
    assert "negative" in row.note


def test_an_even_number_of_readers_preserves_half_points():
    scores = np.array([[[1, 2], [2, 5]]], dtype=float)
    assert (
        analyze(build_long_ratings(scores), Plan(quality_items=["score"]))
        .results.get("quality", "score", "a", "mean")
        .value
        == 2.5
    )


def test_constant_scores_have_no_icc_or_kappa():
    results = analyze(build_long_ratings(np.full((2, 3, 10), 0.1))).results
    assert results.get("icc", "score", "all", "icc2_1").note == "The scores do not vary."
    assert results.get("kappa", "score", "all", "fleiss").note == "The scores do not vary."


def test_incomplete_cases_are_excluded_and_missing_reads_are_counted():
    ratings = get_paper_ratings()
    is_removed = (ratings["case"] == "C001") & (ratings["arm"] == "corrected")
    results = analyze(ratings[~is_removed]).results
    expected = analyze(ratings[ratings["case"] != "C001"]).results
    for key in [
        ("quality", "sharpness", PAIR, "p_wilcoxon"),
        ("agreement", "iph", "motion", "rate"),
        ("auc", "iph", "motion", "auc"),
        ("nri", "iph", PAIR, "nri"),
    ]:
        assert (results.get(*key).value, results.get(*key).n) == (pytest.approx(expected.get(*key).value), 66)
        assert "Left out as incomplete: 1." in results.get(*key).note
    assert results.get("mrmc", "iph", PAIR, "p_or").n == 67
    assert results.get("design", "all", "all", "reads_missing").value == 3


def test_without_a_reference_arm_quality_is_compared_and_lesion_results_produce_a_reason():
    results = analyze(get_paper_ratings().query("arm != 'reference'")).results
    assert results.get("quality", "sharpness", PAIR, "p_wilcoxon").value == pytest.approx(0.33994, abs=1e-5)
    assert "no truth" in results.get("mrmc", "iph", PAIR, "p_or").note


@given(
    st.integers(0, 10**6), st.sampled_from([0.02, 0.3, 0.8, 1]), st.integers(1, 8), st.sampled_from(["case", "read"])
)
def test_any_subset_of_a_study_produces_values_in_range_or_reasons(seed, share, cases, unit):
    rng = np.random.default_rng(seed)
    ratings = get_paper_ratings().query("item in ['motion_artifacts', 'diagnostic_confidence', 'iph', 'edh']")
    ratings = ratings[ratings["case"].isin(rng.choice(ratings["case"].unique(), cases))]
    ratings = ratings.sample(max(1, int(share * len(ratings))), random_state=seed)
    ratings = ratings.assign(**{name: rng.integers(1, 4, len(ratings)) for name in ("session", "position")})
    plan = Plan(unit=unit, draws=100, readers=str(rng.choice(["random", "fixed"])))
    for row in analyze(ratings, plan).results:
        assert np.isfinite(row.value) or (np.isnan(row.value) and row.note), row
        assert np.isnan(row.estimate.low) == np.isnan(row.estimate.high), row
        limits = [number for number in row.estimate[:3] if not np.isnan(number)]
        if row.statistic in ("auc", "rate", "sensitivity", "specificity") or row.statistic.startswith("p_"):
            assert all(0 <= number <= 1 for number in limits), row
        if row.table in ("icc", "kappa"):
            assert all(number <= 1 + 1e-12 for number in limits), row


def test_an_icc_of_sparse_reads_never_exceeds_one():
    rng = np.random.default_rng(0)
    for _ in range(1500):
        scores = np.where(rng.random((4, 3)) < 0.3, np.nan, rng.integers(1, 4, (4, 3)))
        scores = scores[:, (~np.isnan(scores)).sum(axis=0) > 1]
        for estimate in compute_iccs(scores).values():
            assert not any(number > 1 + 1e-12 for number in estimate[:3]), scores


@pytest.mark.parametrize(
    ("imports", "forbidden_modules"),
    [
        ("import analysis.stats", {"django"}),
        ("import readerstudy.site.wsgi, readerstudy.site.urls", {"sklearn", "statsmodels", "scipy.stats"}),
    ],
    ids=["library", "web process"],
)
def test_start_up_avoids_unneeded_imports(imports, forbidden_modules, tmp_path):
    environment = os.environ | {"READERSTUDY_HOME": str(tmp_path)}
    command = [sys.executable, "-c", f"{imports}, sys; print(*sys.modules)"]
    modules = subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout.split()
    assert "analysis.stats" in modules
    assert not forbidden_modules.intersection(modules)
