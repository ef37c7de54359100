import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.files import FILE_BUILDERS
from analysis.stats import Plan, analyze
from readerstudy.common.errors import InputError
from tests.analysis.studies import build_long_ratings, generate_scores


def build_side_by_side_ratings(preference_scores):
    """Return ratings for `preference_scores` (reader, case), where positive favours arm b. The sides alternate."""
    reader, case = np.indices(preference_scores.shape).reshape(2, -1)
    is_b_left = (reader + case) % 2 == 0
    sides = {"arm": np.where(is_b_left, "b", "a"), "right_arm": np.where(is_b_left, "a", "b")}
    scores = np.where(is_b_left, 1, -1) * preference_scores.ravel()
    return pd.DataFrame(
        {"reader": [f"R{n + 1}" for n in reader], "case": case, "item": "better", "score": scores, **sides}
    )


PREFERENCE_SCORES = generate_scores(case_count=40)[0][0] - 2


def test_the_net_preference_is_tested_over_readers_and_cases_regardless_of_side():
    results, signs = analyze(build_side_by_side_ratings(PREFERENCE_SCORES)).results, np.sign(PREFERENCE_SCORES)
    assert results.get("preference", "better", "b", "share").value == pytest.approx((PREFERENCE_SCORES > 0).mean())
    assert results.get("preference", "better", "a", "share", "reader=R2").value == pytest.approx(
        (PREFERENCE_SCORES[1] < 0).mean()
    )
    assert results.get("preference", "better", "b-a", "mean_steps").value == pytest.approx(PREFERENCE_SCORES.mean())
    between_reader_variance, covariance_term = (
        signs.mean(axis=1).var(ddof=1) / 4,
        np.cov(signs)[np.triu_indices(4, 1)].mean() / 40,
    )
    expected = 2 * stats.t.sf(
        signs.mean() / (between_reader_variance + covariance_term) ** 0.5,
        3 * (1 + covariance_term / between_reader_variance) ** 2,
    )
    assert results.get("preference", "better", "b-a", "p_or").value == pytest.approx(expected)
    case_totals = signs.sum(axis=0)
    sign_test_p = stats.binomtest((case_totals > 0).sum(), (case_totals != 0).sum()).pvalue
    assert results.get("preference", "better", "b-a", "p_sign").value == pytest.approx(sign_test_p)


def test_always_choosing_the_left_image_produces_a_side_bias_and_no_preference():
    results = analyze(build_side_by_side_ratings(PREFERENCE_SCORES).assign(score=1)).results
    assert results.get("preference", "better", "b-a", "net_share").value == 0
    assert results.get("preference", "better", "all", "net_share_left").value == 1


@pytest.mark.parametrize(
    ("preference_scores", "headline"),
    [
        (PREFERENCE_SCORES, "Readers prefer arm b to arm a."),
        (-PREFERENCE_SCORES, "Readers prefer arm a to arm b."),
        (np.hstack([PREFERENCE_SCORES, -PREFERENCE_SCORES]), "The study does not settle which arm readers prefer."),
        (np.ones((3, 9)), "Every answer preferred arm b to arm a."),
        (np.zeros((3, 9)), "No conclusion can be drawn on preference."),
    ],
)
def test_a_study_of_preference_alone_has_a_conclusion_and_every_file(preference_scores, headline):
    report_context = ReportContext(analysis=analyze(build_side_by_side_ratings(preference_scores)), title="A study")
    assert build_conclusion(report_context).headline == headline
    assert all(render(report_context) for render in FILE_BUILDERS.values())


def test_side_by_side_rows_do_not_change_single_read_results():
    single_read_ratings, plan = build_long_ratings(generate_scores(case_count=40)[0]), Plan(quality_items=["score"])
    combined_table = analyze(
        pd.concat([single_read_ratings, build_side_by_side_ratings(PREFERENCE_SCORES)]), plan
    ).table
    pd.testing.assert_frame_equal(
        combined_table[combined_table["table"] != "preference"], analyze(single_read_ratings, plan).table
    )


def test_an_unknown_right_arm_is_rejected():
    with pytest.raises(InputError, match="row 0: right_arm must be another of the arms: a, b"):
        analyze(build_side_by_side_ratings(PREFERENCE_SCORES).assign(right_arm="c"))
