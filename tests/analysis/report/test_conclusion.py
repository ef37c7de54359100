import re

import numpy as np
import pandas as pd
import pytest

from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.elements import format_number, format_p_value, format_percent
from analysis.report.methods import describe_methods
from analysis.stats import Plan, analyze
from tests.analysis.studies import analyze_paper_study, build_long_ratings, generate_scores

CLAIMS_OF_NO_DIFFERENCE = (
    r"no loss|no difference|without (loss|compromis)|not compromis|comparable|equivalent|similar|is non-inferior"
)


def analyze_to_conclusion(analysis):
    return build_conclusion(ReportContext(analysis=analysis, title=""))


def test_a_difference_that_is_not_significant_is_not_worded_as_no_loss():
    summary = analyze_to_conclusion(analyze_paper_study())
    text = " ".join([summary.headline, *summary.paragraphs])
    assert "does not settle" in summary.headline
    assert "from a loss of 0.053 to a gain of 0.056" in text
    assert "could not be tested for EDH" in text
    assert "lost 4 true lesions and added 1 false one" in text
    assert not re.search(CLAIMS_OF_NO_DIFFERENCE, text)


@pytest.mark.parametrize(
    ("plan", "headline"),
    [
        ({"margin": 0.06}, "The corrected arm is non-inferior to the motion arm in AUC for all lesions, within a"),
        ({"margin": 0.05}, "The study did not show that the corrected arm is non-inferior"),
        ({"primary_item": "edh"}, "No conclusion can be drawn on AUC for EDH."),
        ({"primary_item": "motion_artifacts"}, "Mean score for motion artifacts is higher in the corrected arm"),
        ({"primary_item": "motion_artifacts", "baseline": "corrected"}, "is lower in the motion arm than in the corr"),
        ({"primary_item": "motion_artifacts", "baseline": "corrected", "margin": 3}, "by less than the margin"),
    ],
)
def test_the_headline_follows_the_interval_and_the_margin(plan, headline):
    assert headline in analyze_to_conclusion(analyze_paper_study(**plan)).headline


def test_a_loss_of_sensitivity_is_stated_though_the_auc_is_unchanged():
    scores, truth = generate_scores(case_count=100, reader_count=6)
    scores[1] = scores[0] - 0.5
    summary = analyze_to_conclusion(analyze(build_long_ratings(scores, truth), Plan(lesion_scale=(0, 5), cut=4)))
    assert "Sensitivity is lower in arm b." in summary.paragraphs


def test_the_largest_inconclusive_loss_is_not_reported_as_the_largest_overall():
    scores, truth = generate_scores(case_count=100, reader_count=6)
    erased_lesion_ratings = build_long_ratings(np.stack([scores[0], np.ones_like(scores[0])]), truth, "edh")
    summary = analyze_to_conclusion(
        analyze(pd.concat([erased_lesion_ratings, build_long_ratings(scores, 1 - truth, "sdh")]))
    )
    assert "AUC is lower in arm b for EDH" in summary.paragraphs[1]
    assert re.search(r"Where it is unsettled, the 95% CI reaches to a loss of 0\.\d+, for SDH", summary.paragraphs[1])


@pytest.mark.parametrize(
    ("margin", "expected_text"),
    [
        (0.0524, "A loss of up to 0.0525 remains possible, which is beyond the margin of 0.0524."),
        (0.053, "rules out a loss of 0.053, the margin; a loss of up to 0.0525 remains"),
    ],
)
def test_a_limit_near_the_margin_has_enough_digits_to_distinguish_them(margin, expected_text):
    assert expected_text in analyze_to_conclusion(analyze_paper_study(margin=margin)).paragraphs[0]


def test_a_loss_wholly_beyond_the_margin_is_not_reported_as_only_possible():
    summary = analyze_to_conclusion(
        analyze_paper_study(primary_item="motion_artifacts", baseline="corrected", margin=0.1)
    )
    assert summary.paragraphs[0].endswith("The whole interval is a loss beyond the margin of 0.1.")


def test_the_count_of_lost_lesions_states_the_reclassification_thresholds():
    assert (
        analyze_to_conclusion(analyze_paper_study())
        .paragraphs[-1]
        .endswith("Only moves between 2 or less and 4 or more count.")
    )


def test_an_item_without_a_role_is_reported():
    summary = analyze_to_conclusion(analyze(build_long_ratings(generate_scores()[0], item="fracture")))
    assert "Only the readers' agreement is given for fracture" in summary.cautions[0]


def test_the_methods_are_written_from_the_plan():
    plan = Plan(margin=0.07, covariance="delong", readers="fixed", cut=3, seed=9, alpha=0.1)
    text = " ".join(
        describe_methods(ReportContext(analysis=analyze(build_long_ratings(*generate_scores()), plan), title=""))
    )
    for phrase in ["90% CI to lie above −0.07", "DeLong covariances", "readers fixed", "took 3 or more", "seed 9"]:
        assert phrase in text
    assert "Wilcoxon" not in text


def test_the_methods_do_not_describe_a_split_plot_study_as_fully_crossed():
    scores, truth = generate_scores()
    scores[:, :2, :15] = scores[:, 2:, 15:] = np.nan
    assert (
        "120 of the 240 possible reads"
        in describe_methods(ReportContext(analysis=analyze(build_long_ratings(scores, truth)), title=""))[0]
    )


def test_rounding_never_crosses_its_threshold():
    assert [
        format_p_value(0.04996),
        format_p_value(0.05004),
        format_p_value(0.0004),
        format_p_value(0.0249, 0.025),
    ] == [
        "0.04996",
        "0.050",
        "< 0.001",
        "0.0249",
    ]
    assert format_number(-0.0002) == "−0.000"


def test_ties_round_away_from_zero_as_in_excel():
    assert [format_number(0.0625), format_number(-0.0625), format_number(2.675, 2), format_number(1234.5, 0)] == [
        "0.063",
        "−0.063",
        "2.68",
        "1,235",
    ]
    assert [format_p_value(0.0625), format_percent(0.0625)] == ["0.063", "6.3%"]
