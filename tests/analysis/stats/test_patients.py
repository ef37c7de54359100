"""The patient is the unit of every test and interval."""

import numpy as np
import pandas as pd
import pytest

from analysis.report.context import ReportContext
from analysis.report.outline import render_report
from analysis.stats import Plan, accuracy, analyze, pilot_variances, roc
from readerstudy.common.errors import InputError
from tests.analysis.studies import analyze_csv_text, build_long_ratings, generate_scores, get_paper_ratings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def build_study(missing_fraction):
    """Return ratings with sessions, reading times, repeats and a side-by-side item."""
    rng = np.random.default_rng(0)
    ratings = get_paper_ratings().query("item in ['motion_artifacts', 'diagnostic_confidence', 'iph', 'sdh']")
    repeats = ratings.sample(frac=0.2, random_state=0).assign(repeat=1)
    repeats["score"] = np.minimum(repeats["score"] + rng.integers(0, 2, len(repeats)), 5)
    preferences = ratings.query("item == 'iph' and arm == 'motion'").assign(item="liked", right_arm="corrected")
    preferences["score"] = rng.integers(-1, 2, len(preferences))
    ratings = pd.concat([ratings.sample(frac=1 - missing_fraction, random_state=0), repeats, preferences])
    return ratings.assign(**{name: rng.integers(1, 9, len(ratings)) for name in ("session", "position", "seconds")})


@pytest.mark.parametrize(
    ("settings", "missing_fraction"), [({}, 0), ({"unit": "read", "covariance": "delong", "margin": 0.05}, 0.05)]
)
def test_duplicating_each_case_under_its_patient_changes_no_p_value_or_interval(settings, missing_fraction):
    ratings, plan = build_study(missing_fraction), Plan(draws=100, **settings)
    doubled_ratings = pd.concat([ratings, ratings.assign(case=ratings["case"] + "b")])
    labels = doubled_ratings["case"].unique()
    cases = pd.DataFrame({"case": labels, "patient": [label.removesuffix("b") for label in labels]})
    expected, actual = analyze(ratings, plan), analyze(doubled_ratings, plan, cases=cases)

    inferential_rows = [
        row for row in expected.results if row.estimate.has_interval or row.statistic.startswith(("p_", "var_"))
    ]
    assert {"icc", "kappa", "repeat", "drift", "preference", "nri", "auc"} <= {row.table for row in inferential_rows}
    for row in inferential_rows:
        actual_row = actual.results.rows[row[:5]]
        assert actual_row.estimate[:3] == pytest.approx(row.estimate[:3], abs=1e-9, nan_ok=True), row
        assert actual_row.n <= 67, row
        assert not row.n or "n counts patients" in actual_row.note, row
    if not missing_fraction:
        assert vars(pilot_variances(actual)) == pytest.approx(vars(pilot_variances(expected)))
        assert "134 cases of 67 patients" in render_report(ReportContext(analysis=actual, title="")).decode()


def test_distinct_or_empty_patient_labels_change_nothing():
    ratings = build_long_ratings(*generate_scores())
    cases = pd.DataFrame({"case": range(30), "patient": [f"P{30 - case}" if case > 9 else "" for case in range(30)]})
    expected, actual = (analyze(ratings, Plan(draws=100), cases=table) for table in (None, cases))
    pd.testing.assert_frame_equal(actual.table, expected.table)
    assert actual.ratings_hash == expected.ratings_hash


def test_the_jackknife_omits_whole_patients_with_cases_of_both_classes():
    scores, truth = generate_scores(missing_fraction=0.1)
    patients = np.random.default_rng(0).permutation(np.arange(30) % 12)
    omitted_aucs = np.array(
        [
            roc.Placements(scores[:, :, None, patients != patient], truth[None, patients != patient]).auc
            for patient in range(12)
        ]
    )
    actual = accuracy.compute_auc(scores[:, :, None], truth[None], patients=patients).covariance
    assert actual.reshape(8, 8) == pytest.approx(11 * np.cov(omitted_aucs.T, bias=True))


def test_the_bootstrap_draws_whole_patients_with_cases_of_both_classes():
    rng = np.random.default_rng(0)
    patients, truth = np.arange(120) // 3, (rng.random(120) < 0.3).astype(float)
    scores = (truth + rng.normal(size=40)[patients] + rng.normal(0, 0.3, 120)).round(1)
    has_finding = truth.reshape(40, 3).any(axis=1)
    draws = np.hstack([rng.choice(np.flatnonzero(mask), (1500, mask.sum())) for mask in (has_finding, ~has_finding)])
    areas = [
        roc.Placements(*(values.reshape(40, 3)[draw].reshape(1, -1) for values in (scores, truth))).auc[0]
        for draw in draws
    ]
    curve = roc.compute_roc_curve(
        scores[None], truth[None], resample_cases=False, draw_count=4000, rng=rng, patients=patients
    )
    assert curve.auc[1:3] == pytest.approx(np.percentile(areas, [2.5, 97.5]), abs=0.012)


def test_a_finding_in_one_patient_gives_no_test_however_many_cases_they_have():
    scores, truth = generate_scores()
    ratings = build_long_ratings(scores, truth)
    results = analyze(ratings.assign(patient=np.where(ratings["truth"], "P", ratings["case"]))).results
    for table, statistic in [("mrmc", "p_or"), ("auc", "p_delong"), ("mrmc_sensitivity", "p_or")]:
        assert "needs 2 cases" in results.get(table, "score", "b-a", statistic).note


def test_a_case_cannot_have_two_patients():
    with pytest.raises(InputError, match="row 3: case 1 has another patient"):
        analyze_csv_text("reader,case,patient,score\nA,1,P1,1\nB,1,P2,2\n")
