"""Tests of scale direction (`lower_is_better`) and of the choice of the candidate arm."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from analysis.report import figures, paper_tables
from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.outline import build_sections
from analysis.stats import Plan, analyze
from readerstudy.common.errors import InputError
from tests.analysis.studies import analyze_paper_study, build_long_ratings, generate_scores, get_paper_ratings


def build_report_context(ratings, tables=("quality", "mrmc"), **plan):
    return ReportContext(analysis=analyze(ratings, Plan(**plan), tables=tables), title="")


def build_quality_ratings(arm_names, best_arm):
    scores = np.clip(generate_scores(arm_count=len(arm_names))[0], 1, 4)
    scores[arm_names.index(best_arm)] += 1
    return pd.concat(
        build_long_ratings(scores[[index]], item="noise").assign(arm=name) for index, name in enumerate(arm_names)
    )


def test_reversing_scales_and_their_direction_changes_no_test():
    items = ["sdh", "motion_artifacts", "diagnostic_confidence"]
    ratings = get_paper_ratings()
    ratings["score"] = ratings["score"].where(~ratings["item"].isin(items), 6 - ratings["score"])
    plan = {"primary_item": "motion_artifacts", "margin": 0.5}
    actual, expected = analyze(ratings, Plan(lower_is_better=items, **plan)), analyze_paper_study(**plan)
    invariant_rows_query = (
        "not item.isin(@items[1:]) or statistic.str.startswith('p_') or statistic.str.startswith('improved')"
    )
    pd.testing.assert_frame_equal(
        *(
            analysis.table.query(invariant_rows_query, local_dict={"items": items}).drop(columns="method")
            for analysis in (actual, expected)
        )
    )
    means = [
        analysis.results.get("quality", "motion_artifacts", "motion", "mean").value for analysis in (actual, expected)
    ]
    assert sum(means) == pytest.approx(6)
    changes = [analysis.reclassified.query("item == 'sdh'")["before"].to_numpy() for analysis in (actual, expected)]
    assert set(changes[0] + changes[1]) == {6}


def test_a_higher_score_is_a_loss_where_lower_is_better():
    ratings = build_quality_ratings(["new", "old"], best_arm="new")
    report_context = build_report_context(ratings, lower_is_better=["noise"], candidate="new", margin=0.2)
    summary = build_conclusion(report_context)
    assert summary.headline == "Mean score for noise is worse (higher) in the new arm than in the old arm."
    assert "loss beyond the margin" in summary.paragraphs[0]
    assert report_context.results.get("mrmc_mean_score", "noise", "new-old", "p_noninferiority").value > 0.9
    [figure] = figures.build_forest_plots(report_context)
    assert figure.panels[0]["data"][0]["x"][0] < 0


FIVE_ARMS = ["alpha", "beta", "delta", "gamma", "omega"]
ROLE_ORDERS = [(FIVE_ARMS[:count], *roles) for count in (2, 3, 5) for roles in permutations(FIVE_ARMS[:count], 2)]


@pytest.mark.parametrize(("arm_names", "baseline", "candidate"), ROLE_ORDERS)
def test_a_clearly_superior_candidate_is_superior_in_every_comparison(arm_names, baseline, candidate):
    ratings = build_quality_ratings(arm_names, best_arm=candidate)
    report_context = build_report_context(
        ratings, quality_items=["noise"], baseline=baseline, candidate=candidate, margin=0.3
    )
    for other_arm in set(arm_names) - {candidate}:
        assert report_context.results.get("quality", "noise", f"{candidate}-{other_arm}", "p_wilcoxon").value < 0.001
        assert (
            report_context.results.get("mrmc_mean_score", "noise", f"{candidate}-{other_arm}", "p_noninferiority").value
            < 0.001
        )
    assert f"higher in the {candidate} arm than in the {baseline} arm" in build_conclusion(report_context).headline
    [figure] = figures.build_forest_plots(report_context)
    pair_count = len(arm_names) * (len(arm_names) - 1) // 2
    assert len(figure.panels) == len(list(paper_tables.build_quality_tables(report_context))) == pair_count


@pytest.mark.parametrize("best_arm", FIVE_ARMS[:3])
def test_three_arms_without_a_candidate_get_two_sided_tests_and_a_caution(best_arm):
    ratings = build_quality_ratings(FIVE_ARMS[:3], best_arm)
    report_context = build_report_context(ratings, quality_items=["noise"])
    rows = [row for row in report_context.results if row.statistic == "p_wilcoxon" and best_arm in row.arm]
    assert [row.value < 0.001 and "two-sided" in row.method for row in rows] == [True, True]
    assert "No candidate was named" in build_conclusion(report_context).cautions[0]
    repeated_analysis = analyze(ratings, report_context.plan, tables=("quality", "mrmc"))
    pd.testing.assert_frame_equal(repeated_analysis.table, report_context.analysis.table)


def test_an_assumed_candidate_is_reported():
    report_context = build_report_context(build_quality_ratings(["new", "old"], "new"), quality_items=["noise"])
    assert (
        "takes the old arm as the candidate and the new arm as the baseline"
        in build_conclusion(report_context).cautions[0]
    )


def test_a_margin_as_wide_as_the_scale_is_rejected():
    with pytest.raises(InputError, match="The margin, 50, spans the whole scale of 1 to 5"):
        build_report_context(build_quality_ratings(["a", "b"], "b"), quality_items=["noise"], margin=50)


@pytest.mark.parametrize("name", ["margin", "alpha", "present", "tolerance", "seed", "draws", "quality_scale"])
def test_a_401_digit_number_in_a_plan_is_rejected(name):
    with pytest.raises(InputError, match=f"^The plan's {name} must be .{{,150}}$"):
        Plan.from_dict({name: [1, 10**400] if name.endswith("scale") else 10**400})


def test_the_report_uses_labels_and_never_keys():
    scores, truth = generate_scores(arm_count=3)
    ratings = pd.concat(
        [build_long_ratings(scores, truth, "key_lesion"), build_long_ratings(scores, item="key_quality")]
    )
    plan = Plan(
        quality_items=["key_quality"], candidate="key_b", reference="key_c", primary_item="key_quality", draws=100
    )
    report_context = ReportContext(
        analysis=analyze(ratings.assign(arm="key_" + ratings["arm"]), plan),
        title="",
        item_labels={"key_lesion": "Fracture", "key_quality": "Noise"},
        arm_labels={"key_a": "Low dose", "key_b": "DL denoised", "key_c": "Full dose"},
    )
    text = repr([build_conclusion(report_context), build_sections(report_context)])
    assert "the candidate is the DL denoised arm" in text
    assert "key_" not in text
    assert "mean_score" not in text
