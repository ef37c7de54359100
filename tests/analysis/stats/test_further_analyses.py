"""Analyses without truth, of ranks, decisions, time and reader groups, of several candidates, and incomplete ICCs."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score, confusion_matrix, roc_auc_score

from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.outline import render_report
from analysis.stats import Plan, analyze, arm_agreement, pilot_variances
from analysis.stats.endpoints.base import ItemRole
from analysis.stats.endpoints.registry import AGREEMENT_ENDPOINTS, ENDPOINTS
from analysis.truth_history import format_primary_difference
from readerstudy.common.errors import InputError
from tests.analysis.studies import build_long_ratings, generate_scores

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def generate_measurements(reader_count=4, case_count=30):
    rng = np.random.default_rng(0)
    effects = [rng.normal(0, 1, shape) for shape in [(2, 1, case_count), (2, reader_count, 1)]]
    return rng.normal(20, 5, case_count) + sum(effects) + rng.normal(0, 1, (2, reader_count, case_count))


def generate_ranks():
    """Return ranks in which arm c is always last."""
    is_first = np.random.default_rng(0).random((4, 30)) < 0.8
    return np.stack([1 + is_first, 2 - is_first, np.full(is_first.shape, 3)]).astype(float)


def analyze_scores(scores, truth=None, **settings):
    return analyze(build_long_ratings(scores, truth), Plan(draws=200, **settings))


def get_conclusion(analysis):
    return build_conclusion(ReportContext(analysis=analysis, title=""))


def test_interchangeability_and_kappa_of_decisions_need_no_truth():
    scores = generate_scores()[0]
    analysis = analyze_scores(scores, lesion_items=["score"])
    decisions, reader_pairs = scores >= 4, list(permutations(range(4), 2))
    within, between = (np.mean([decisions[0, i] == decisions[arm, j] for i, j in reader_pairs]) for arm in (0, 1))
    assert analysis.results.get("interchangeability", "score", "b-a", "interchangeability").value == pytest.approx(
        within - between
    )
    expected_kappa = np.mean([cohen_kappa_score(*decisions[:, reader]) for reader in range(4)])
    assert analysis.results.get("arm_kappa", "score", "b-a", "kappa").value == pytest.approx(expected_kappa)
    assert "no truth" in analysis.results.get("decision_changes", "score", "b-a", "net_gain").note
    assert "interchangeability" in get_conclusion(analysis).paragraphs[1]


def test_kappa_between_arms_has_the_jackknife_variance_of_quadratic_kappa():
    scores = generate_scores(reader_count=1, case_count=12)[0]
    kappas = [
        cohen_kappa_score(*np.delete(scores[:, 0], case, axis=1), labels=range(1, 6), weights="quadratic")
        for case in range(12)
    ]
    actual = arm_agreement.compute_arm_kappas(*scores, np.arange(12))
    assert actual.covariance.item() == pytest.approx(11 * np.var(kappas))


def test_the_limits_of_agreement_sum_the_case_reader_and_error_variances():
    scores = generate_measurements()
    differences = scores[1] - scores[0]
    residuals = differences - differences.mean(0) - differences.mean(1, keepdims=True) + differences.mean()
    error = (residuals**2).sum() / (3 * 29)
    variance = differences.mean(0).var(ddof=1) + differences.mean(1).var(ddof=1) + error * (1 - 1 / 4 - 1 / 30)
    analysis = analyze_scores(scores, measurement_items=["score"], margin=50)
    limit = analysis.results.get("bland_altman", "score", "b-a", "upper_limit")
    assert limit.value == pytest.approx(differences.mean() + 1.959964 * variance**0.5)
    assert get_conclusion(analysis).headline == "The limits of agreement are within ±50, the margin."
    assert (
        "did not show"
        in get_conclusion(analyze_scores(scores, measurement_items=["score"], margin=limit.value + 0.1)).headline
    )


def test_one_fixed_reader_has_the_classic_limits_of_agreement():
    scores = generate_measurements(reader_count=1)
    differences = (scores[1] - scores[0]).ravel()
    sd = analyze_scores(scores, readers="fixed").results.get("bland_altman", "score", "b-a", "sd").estimate
    expected = differences.std(ddof=1) * np.sqrt(29 / np.array([29, *stats.chi2.ppf([0.975, 0.025], 29)]))
    assert sd[:3] == pytest.approx(expected)


def test_ranks_are_recognised_and_each_pair_has_its_own_error():
    ranks = generate_ranks()
    analysis = analyze_scores(ranks, baseline="a", candidate="b")
    two_arm_results = analyze_scores(ranks[:2]).results
    assert analysis.plan.endpoint == "mean_rank"
    key = "mrmc_mean_rank", "score", "b-a", "p_or"
    assert analysis.results.get(*key).value == pytest.approx(two_arm_results.get(*key).value)
    assert analysis.results.get("ranks", "score", "b", "share_first").value == pytest.approx((ranks[1] == 1).mean())
    assert get_conclusion(analysis).headline == "Mean rank is better (lower) in arm b than in arm a."


@pytest.mark.parametrize("ranking", [(0, 1, 2), (2, 3, 3), (1, 2, 4)])
def test_scores_that_are_no_ranking_are_refused(ranking):
    ranks = generate_ranks()
    ranks[:, 1, 7] = ranking
    with pytest.raises(InputError, match=r"reader R2 and case 7 .* from 1, the best, to 3"):
        analyze_scores(ranks, rank_items=["score"])


def test_each_readers_counts_rates_and_changes_of_decision():
    scores, truth = generate_scores()
    results, decisions = analyze_scores(scores, truth).results, scores >= 4
    tn, fp, fn, tp = confusion_matrix(truth, decisions[1, 2]).ravel()
    expected = {"true_positives": tp, "false_positives": fp, "true_negatives": tn, "false_negatives": fn}
    expected |= {
        "sensitivity": tp / (tp + fn),
        "specificity": tn / (tn + fp),
        "ppv": tp / (tp + fp),
        "npv": tn / (tn + fn),
    }
    assert {
        name: results.get("decisions", "score", "b", name, "reader=R3").value for name in expected
    } == pytest.approx(expected)
    is_correct = decisions == truth
    assert results.get("decision_changes", "score", "b-a", "better").value == (is_correct[1] > is_correct[0]).sum()
    assert (
        results.get("decision_changes", "score", "b-a", "to_false_negative").value
        == ((decisions[0] > decisions[1]) & (truth == 1)).sum()
    )
    assert results.get("decision_changes", "score", "b-a", "net_gain").value == pytest.approx(
        results.get("mrmc_accuracy", "score", "b-a", "accuracy_difference").value
    )


def test_reading_time_with_fixed_cases_is_the_paired_t_test_of_readers():
    seconds = generate_measurements()
    ratings = build_long_ratings(*generate_scores()).assign(seconds=seconds.ravel())
    results = analyze(ratings, Plan(cases="fixed"), tables=["mrmc"]).results
    assert results.get("mrmc_seconds", "all_reads", "b-a", "p_or").value == pytest.approx(
        stats.ttest_rel(*seconds.mean(axis=2)).pvalue
    )


def test_a_group_of_readers_has_the_results_of_those_readers_alone():
    scores, truth = generate_scores()
    ratings = build_long_ratings(scores, truth)
    ratings["reader_experience_years"] = ratings["reader"].map({"R1": 2, "R2": 4.5, "R3": 5, "R4": 20})
    ratings["reader_site"] = ratings["reader"].map({"R1": "North", "R2": "north", "R3": "South", "R4": ""})
    results = analyze(ratings, tables=["mrmc"]).results
    expected = analyze_scores(scores[:, :2], truth).results.get("mrmc", "score", "b-a", "auc_difference")
    for subgroup in ("reader_site=North", "reader_experience_years=under 5"):
        actual = results.get("mrmc", "score", "b-a", "auc_difference", subgroup)
        assert (actual.estimate[:3], actual.note) == (pytest.approx(expected.estimate[:3]), "")
    assert "One reader" in results.get("mrmc", "score", "b-a", "p_or", "reader_site=South").note


def test_several_candidates_are_adjusted_for_their_number():
    scores, truth = generate_scores(arm_count=4, case_count=100)
    scores[3] = 1 + 3 * truth + (scores[3] > 3)
    analysis = analyze_scores(scores, truth, baseline="a", comparison="each_with_baseline")
    p, adjusted_p = (analysis.results.get("candidates", "score", "d-a", name).value for name in ("p_or", "p_or_holm"))
    assert adjusted_p == pytest.approx(3 * p)
    assert get_conclusion(analysis).headline == (
        "Against arm a, AUC is not shown to be either higher or lower in arm b and arm c. It is higher in arm d."
    )
    assert format_primary_difference(analysis, ("a", "d")) in get_conclusion(analysis).paragraphs[0]
    with pytest.raises(InputError, match="--baseline"):
        analyze_scores(scores, truth, comparison="each_with_baseline")


def test_a_split_plot_icc_pools_the_mean_squares_of_its_groups():
    scores = generate_measurements(reader_count=6)[:1]
    blocks = np.stack([scores[0, :3, :15], scores[0, 3:, 15:]])
    scores[0, :3, 15:] = scores[0, 3:, :15] = np.nan
    targets, readers = 3 * blocks.mean(1).var(1, ddof=1).mean(), 15 * blocks.mean(2).var(1, ddof=1).mean()
    error = (44 * blocks.var((1, 2), ddof=1).mean() - 14 * targets - 2 * readers) / 28
    actual = analyze_scores(scores).results.get("icc", "score", "a", "icc2_1")
    assert actual.value == pytest.approx((targets - error) / (targets + 2 * error + 3 * (readers - error) / 15))
    assert (actual.n, actual.estimate.has_interval) == (30, True)


def test_the_interval_of_a_mean_score_stays_within_its_own_scale():
    scores = np.full((2, 2, 4), 3.0)
    scores[0, 0, 0] = 1
    results = analyze_scores(scores, quality_items=["score"], item_scales={"score": [1, 3]}).results
    assert results.get("mrmc_mean_score", "score", "a", "mean_score").estimate[1:3] == (1, 3)
    assert results.get("quality", "score", "a", "mean").estimate.high == 3


def test_a_lesion_with_its_own_scale_has_the_results_that_it_would_have_alone():
    scores = generate_scores(arm_count=3)[0]
    narrow_ratings = build_long_ratings(np.minimum(scores, 4), item="narrow")
    ratings = pd.concat([build_long_ratings(scores, item="wide"), narrow_ratings])
    settings = {"reference": "c", "draws": 100}
    actual = analyze(ratings, Plan(lesion_items=["wide", "narrow"], item_scales={"narrow": (1, 4)}, **settings)).results
    for row in analyze(narrow_ratings, Plan(lesion_items=["narrow"], lesion_scale=(1, 4), **settings)).results:
        if row.item == "narrow" and not row.statistic.endswith("_holm"):
            assert actual.rows[row[:5]].estimate[:3] == pytest.approx(row.estimate[:3], nan_ok=True), row


def test_the_reported_interval_of_an_auc_is_symmetric_in_the_logit():
    scores, truth = generate_scores()
    estimate = analyze_scores(scores, truth).results.get("mrmc", "score", "a", "auc_logit_ci").estimate
    assert estimate.value == pytest.approx(np.mean([roc_auc_score(truth, reads) for reads in scores[0]]))
    value, low, high = stats.logistic.ppf(estimate[:3])
    assert value - low == pytest.approx(high - value)


# test_localization.py has the endpoints that need marks.
SCORE_ENDPOINTS = [key for key, endpoint in ENDPOINTS.items() if endpoint.item_role is not ItemRole.MARK]


@pytest.mark.parametrize("endpoint", [*SCORE_ENDPOINTS[3:], *AGREEMENT_ENDPOINTS])
def test_each_endpoint_can_be_primary(endpoint):
    scores, truth = generate_scores(reader_count=2)
    ratings = pd.concat(
        [
            build_long_ratings(scores, truth, item="bleed"),
            build_long_ratings(scores[::-1], item="noise"),
            build_long_ratings(generate_measurements(reader_count=2), item="size"),
            build_long_ratings(generate_ranks()[:2, :2], item="order"),
        ]
    )
    ratings["seconds"] = np.random.default_rng(0).uniform(10, 60, len(ratings))
    plan = Plan(endpoint=endpoint, quality_items=["noise"], measurement_items=["size"], margin=0.3, draws=100)
    context = ReportContext(analysis=analyze(ratings, plan), title="")
    assert context.primary_endpoint_label.casefold() in build_conclusion(context).headline.casefold()
    assert "The primary endpoint is" in render_report(context).decode()
    if endpoint in ENDPOINTS:
        assert pilot_variances(context.analysis).cases == 30
    else:
        with pytest.raises(InputError, match="no sample size method"):
            pilot_variances(context.analysis)


def test_candidates_that_are_slower_are_worse_even_within_the_margin():
    ratings = build_long_ratings(generate_scores(arm_count=3)[0], item="sharpness")
    ratings["seconds"] = 30 + ratings["score"] + ratings["arm"].map({"a": 0, "b": -5, "c": 5})
    plan = Plan(endpoint="seconds", baseline="a", comparison="each_with_baseline", margin=10)
    analysis = analyze(ratings, plan)
    assert get_conclusion(analysis).headline == (
        "Against arm a, reading time is better (lower) in arm b. It is worse (higher) by less than the margin in arm c."
    )
    pair_plan = Plan(endpoint="seconds", baseline="a", candidate="b")
    assert pilot_variances(analysis) == pilot_variances(analyze(ratings[ratings["arm"] != "c"], pair_plan, tables=()))
    report = render_report(ReportContext(analysis=analysis, title="Time")).decode()
    assert "against its own error" in report
    assert "limit of the simultaneous 95% CI to lie below +10 (one-sided at 0.0125)" in report


def test_reads_in_which_an_item_was_not_asked_are_a_caution():
    ratings = build_long_ratings(generate_scores()[0], item="sharpness")
    is_hidden = (ratings["arm"] == "b") & (ratings["case"] < 3)
    ratings = ratings.assign(score=ratings["score"].mask(is_hidden), not_applicable=is_hidden.astype(int))
    cautions = get_conclusion(analyze(ratings)).cautions
    assert any(text.startswith("Sharpness was not asked, or had nothing to measure, in 12 reads") for text in cautions)
