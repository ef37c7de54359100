import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.outline import render_report
from analysis.stats import Plan, analyze, pilot_variances
from analysis.stats.ordinal import fit_ordinal_model
from analysis.stats.visual_grading import compute_grading_curve
from readerstudy.common.errors import InputError
from tests.analysis.studies import analyze_paper_study, build_long_ratings, generate_scores

SCORES = generate_scores(missing_fraction=0.1)[0]


def analyze_scores(scores, tables=("ordinal", "visual_grading"), **plan):
    return analyze(build_long_ratings(scores, item="sharpness"), Plan(**plan), tables=tables)


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ("overall_quality", [0.82905, 0.18813, 0.16662, 0.77999, -824.00731]),
        ("sharpness", [0.06224, 0.18429, 0.47606, 0.78597, -776.58823]),
        ("motion_artifacts", [1.71345, 0.20290, 0, 0.65574, -757.08074]),
        ("diagnostic_confidence", [0.68562, 0.18526, 0.20398, 0.78054, -798.49036]),
    ],
)
def test_the_model_equals_clmm_of_r(item, expected):
    results, statistics = (
        analyze_paper_study().results,
        ["log_odds_ratio", "se", "sd_reader", "sd_case", "log_likelihood"],
    )
    actual = [results.get("ordinal", item, "corrected-motion", statistic).value for statistic in statistics]
    assert actual == pytest.approx(expected, abs=1e-4)


def test_duplicating_each_case_under_its_patient_changes_nothing():
    ratings = build_long_ratings(SCORES, item="sharpness").assign(patient=lambda frame: frame["case"])
    doubled = pd.concat([ratings, ratings.assign(case=ratings["case"] + 100)])
    tables = [analyze(frame, tables=["ordinal", "visual_grading"]).table for frame in (ratings, doubled)]
    pd.testing.assert_frame_equal(*(table.drop(columns="note") for table in tables), atol=1e-6)


def test_reversing_the_scale_reverses_the_log_odds_ratio():
    for scores in (SCORES, np.where(np.isnan(SCORES), np.nan, SCORES > 3)):
        effect, reversed_effect = (
            fit_ordinal_model(sign * scores, np.arange(30)).estimate_log_odds_ratio(0, 1) for sign in (1, -1)
        )
        assert (effect.value, effect.se) == pytest.approx((-reversed_effect.value, reversed_effect.se), abs=1e-4)


def test_an_arm_with_only_the_top_score_leaves_the_others_unchanged():
    results = analyze_scores(np.r_[SCORES, np.full((1, 4, 30), 5)]).results
    expected = analyze_scores(SCORES).results.get("ordinal", "sharpness", "b-a", "log_odds_ratio").value
    assert results.get("ordinal", "sharpness", "b-a", "log_odds_ratio").value == pytest.approx(expected)
    assert "only the highest" in results.get("ordinal", "sharpness", "c-a", "p").note


@pytest.mark.parametrize(
    ("scores", "reason"),
    [
        (np.full((2, 4, 30), 3.0), "two arms"),
        (np.stack([SCORES[0].clip(1, 3), SCORES[1].clip(3, 5)]), "infinite"),
        (np.tile(np.arange(30) % 5 + 1.0, (2, 4, 1)), "never disagree"),
        (SCORES + np.arange(30) / 100, "different scores"),
    ],
)
def test_a_model_that_cannot_be_fitted_has_a_reason(scores, reason):
    row = analyze_scores(scores).results.get("ordinal", "sharpness", "b-a", "odds_ratio")
    assert not row.estimate.is_known
    assert reason in row.note


def test_the_area_is_the_readers_mean_auc_and_the_area_under_the_curve():
    areas = [
        roc_auc_score(np.nonzero(~np.isnan(scores))[0], scores[~np.isnan(scores)])
        for scores in SCORES.transpose(1, 0, 2)
    ]
    row = analyze_scores(SCORES).results.get("visual_grading", "sharpness", "b-a", "area")
    curve = compute_grading_curve(*SCORES)
    assert row.value == pytest.approx(np.mean(areas))
    assert np.diff(curve.x) @ (curve.y[1:] + curve.y[:-1]) / 2 == pytest.approx(row.value, abs=0.003)


def test_visual_grading_can_be_the_primary_endpoint():
    scores = np.stack([SCORES[0], (SCORES[1] - 1).clip(1, 5)])
    plan = {"endpoint": "visual_grading", "candidate": "b", "lower_is_better": ("sharpness",)}
    analysis = analyze(build_long_ratings(scores, item="sharpness"), Plan(margin=0.05, **plan))
    area, difference = (
        analysis.results.get(table, "sharpness", "b-a", statistic).estimate
        for table, statistic in (("visual_grading", "area"), ("mrmc_visual_grading", "visual_grading_difference"))
    )
    context = ReportContext(analysis=analysis, title="")
    assert np.array(area[:3]) - 0.5 == pytest.approx(difference[:3])
    assert "is better (lower) in arm b" in build_conclusion(context).headline
    assert b"Visual grading curves" in render_report(context)
    assert pilot_variances(analysis).cases == 30
    with pytest.raises(InputError, match=r"loss from 0\.5"):
        analyze_scores(scores, margin=0.5, **plan)
