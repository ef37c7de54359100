"""Ambiguous ratings files resolve to the correct item roles or raise InputError."""

import numpy as np
import pandas as pd
import pytest

from analysis.stats import Plan, analyze
from readerstudy.common.errors import InputError
from tests.analysis.studies import analyze_csv_text, build_long_ratings, generate_scores

SCORES, TRUTH = generate_scores()
READS = build_long_ratings(SCORES, TRUTH).drop(columns="item")


def get_p_value(analysis, item):
    return analysis.results.get("mrmc", item, "b-a", "p_or").value


def format_csv(frame):
    return frame.to_csv(index=False)


@pytest.mark.parametrize("item", ["score", "fracture"])
def test_yes_and_no_are_one_and_zero(item):
    yes_no_ratings = READS.assign(score=np.where(READS["score"] > 3, "Yes", "no")).rename(columns={"score": item})
    assert get_p_value(analyze_csv_text(format_csv(yes_no_ratings)), item) == get_p_value(
        analyze(build_long_ratings(1.0 * (SCORES > 3), TRUTH)), "score"
    )


def test_a_word_among_graded_scores_is_rejected_but_another_item_may_have_words():
    rows = "reader,case,arm,item,score\nR1,1,a,noise,4\nR1,1,a,fracture,n\n"
    assert analyze_csv_text(rows).dataset.ratings.scores.ravel().tolist() == [0, 4]
    with pytest.raises(InputError, match="row 4: score “n” is a word"):
        analyze_csv_text(rows + "R1,2,a,Noise,n")


def test_case_level_truth_does_not_convert_a_quality_item_to_a_lesion_item():
    plan = analyze_csv_text(format_csv(READS.rename(columns={"score": "fracture"}).assign(sharpness=3))).plan
    assert (plan.quality_items, plan.lesion_items, plan.primary_item) == (("sharpness",), ("fracture",), "fracture")


def test_one_truth_for_several_unknown_items_requires_their_roles():
    text = format_csv(READS.rename(columns={"score": "fracture"}).assign(noise=3))
    with pytest.raises(InputError, match="the same truth for fracture, noise"):
        analyze_csv_text(text)
    assert analyze_csv_text(text, quality_items=["noise"]).plan.lesion_items == ("fracture",)


@pytest.mark.parametrize("heading", ["truth_fracture", "Fracture truth"])
def test_a_column_per_item_may_have_a_truth_column(heading):
    wide_ratings = READS.rename(columns={"score": "fracture", "truth": heading}).assign(noise=3)
    analysis = analyze_csv_text(format_csv(wide_ratings))
    assert analysis.dataset.ratings.items == ("fracture", "noise")
    assert get_p_value(analysis, "fracture") == get_p_value(analyze(READS), "score")
    with pytest.raises(InputError, match=f"“{heading}” is the truth of no item"):
        analyze_csv_text(format_csv(wide_ratings.drop(columns="fracture")))


@pytest.mark.parametrize(
    "first_repeat_index", [1, np.where(READS["case"] < 3, 1, 0)], ids=["every read", "repeated reads"]
)
def test_repeats_counted_from_one_are_rejected(first_repeat_index):
    with pytest.raises(InputError, match="this repeat has no first read"):
        analyze(pd.concat([READS.assign(repeat=first_repeat_index), READS[READS["case"] < 3].assign(repeat=2)]))


def test_a_margin_requires_a_candidate_when_arm_names_are_ambiguous():
    reads = READS.replace({"arm": {"a": "old", "b": "new"}})
    with pytest.raises(InputError, match="name the arm under test"):
        analyze(reads, Plan(margin=0.1))
    assert analyze(reads, Plan(margin=0.1, candidate="new")).dataset.pairs == (("old", "new"),)


def test_a_trailing_period_does_not_create_a_third_arm():
    with pytest.raises(InputError, match=r"row 3: the arm “motion\.” looks like a slip for “motion”"):
        analyze_csv_text("reader,case,arm,sdh\nR1,1,motion,3\nR1,2,motion.,3")


def test_arms_with_no_common_case_are_not_reported_as_equal():
    scores = SCORES.copy()
    scores[0, :, :15] = scores[1, :, 15:] = np.nan
    results = analyze(build_long_ratings(scores), Plan(quality_items=["score"])).results
    assert results.get("quality", "score", "b-a", "p_wilcoxon").estimate.note == "No case was read in both arms."
