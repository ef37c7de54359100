"""Ratings of several studies are joined only where their labels mean the same."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from django.core.management import CommandError, call_command

from analysis.stats import Plan, analyze, join_ratings
from analysis.stats.joined_marks import MarkSource, join_marks
from readerstudy.common.errors import InputError
from tests.analysis.studies import analyze_csv_text, build_long_ratings, generate_scores

SCORES, TRUTH = generate_scores(arm_count=3)


def build_export(arm_indices, uid_prefix="u"):
    ratings = build_long_ratings(SCORES[arm_indices])
    return ratings.assign(case_uid=uid_prefix + ratings["case"].astype(str), reader_uid="r" + ratings["reader"])


def test_a_follow_up_is_joined_by_uid_and_gives_the_results_of_one_study(tmp_path):
    first, second = build_export([0, 1]), build_export([0, 2])
    second["reader"] = second["reader"].replace({"R1": "R2", "R2": "R1"})
    for name, table in {"a": first, "b": second, "cases": pd.DataFrame({"case": range(30), "score": TRUTH})}.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    arguments = [
        "analyze",
        tmp_path / "a.csv",
        tmp_path / "b.csv",
        "--out",
        tmp_path,
        "--cases",
        tmp_path / "cases.csv",
    ]
    with pytest.raises(CommandError, match="same cases in an arm named a or b"):
        call_command(*arguments)
    call_command(*arguments, "--same-arms", "a", "--baseline", "b_1", "--candidate", "b_2")

    results = pd.read_csv(tmp_path / "results.csv").set_index(["table", "arm", "subgroup", "statistic"])["value"]
    expected = analyze(build_long_ratings(SCORES, TRUTH), tables=["mrmc"]).results.get("mrmc", "score", "c-b", "p_or")
    assert results.sort_index()["mrmc", "b_2-b_1", "all", "p_or"] == pytest.approx(expected.value)
    assert "120 scores repeated an earlier file" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("rule", [None, "same"])
def test_one_label_for_two_cases_is_refused(rule):
    with pytest.raises(InputError, match="Case 0 of Table 2 is not case 0 of Table 1"):
        join_ratings([build_export([0]), build_export([1], "v")], case_labels=rule, arm_labels="distinct")


def test_exports_pasted_into_one_file_are_refused_if_a_label_has_two_uids():
    with pytest.raises(InputError, match="row 3: case C1 has another case_uid"):
        analyze_csv_text("reader,case,arm,score,case_uid\nR1,C1,old,1,u1\nR1,C1,new,2,u2\n")


def test_without_uids_the_meaning_of_shared_labels_must_be_stated():
    tables = [build_long_ratings(SCORES[:2]), build_long_ratings(SCORES[1:])]
    with pytest.raises(InputError, match=r"--case-labels same.*--reader-labels same"):
        join_ratings(tables)
    joined = join_ratings(tables, case_labels="distinct", reader_labels="distinct")
    ratings = analyze(joined.ratings, tables=()).dataset.ratings
    assert (len(ratings.cases), len(ratings.readers), ratings.arms) == (60, 8, ("a", "b"))


def test_patients_are_linked_through_shared_cases_and_case_tables_must_agree():
    exports = [build_export([0]), build_export([1])]
    cases = [
        pd.DataFrame({"case": range(30), "score": TRUTH, "patient": [label] * 2 + [""] * 28}).assign(
            patient=lambda table, shift=shift: np.roll(table["patient"], shift)
        )
        for shift, label in enumerate("pq")
    ]
    joined = join_ratings(exports, cases, arm_labels="distinct")
    assert list(analyze(joined.ratings, cases=joined.cases, tables=()).dataset.patients[:4]) == [0, 0, 0, 1]
    cases[1].loc[5, "score"] = 0
    joined = join_ratings(exports, cases, arm_labels="distinct")
    with pytest.raises(InputError, match="row 5 of Case table 2: the case is also in row 5 of Case table 1"):
        analyze(joined.ratings, Plan(), cases=joined.cases, tables=())


def test_equal_labels_without_uids_are_refused_if_the_scores_show_other_cases():
    scores, _ = generate_scores(reader_count=8, case_count=60)
    first, options = build_long_ratings(scores[:, :4]), dict.fromkeys(["case_labels", "reader_labels"], "same")
    joined = join_ratings([first, build_long_ratings(scores[:, 4:])], arm_labels="distinct", **options)
    assert "Equal case labels were taken as one case without a case_uid to confirm it." in joined.notes
    shuffled = build_long_ratings(np.random.default_rng(0).permutation(scores[:, 4:], axis=2))
    with pytest.raises(InputError, match="do not seem to be the same cases"):
        join_ratings([first, shuffled], arm_labels="distinct", **options)


def test_two_accounts_of_one_server_are_never_one_reader():
    first, second = build_export([0]), build_export([1])
    second["reader_uid"] = second["reader_uid"].replace({"rR1": "rR2", "rR2": "new"})
    joined = join_ratings([first, second], reader_labels="same", arm_labels="distinct")
    assert joined.new_labels[1]["reader"] == {"R1": "R2", "R2": "R2 (2)", "R3": "R3", "R4": "R4"}


def test_a_reader_may_gain_experience_between_studies():
    exports = [build_export([index]).assign(reader_experience_years=4 + 2 * index) for index in (0, 1)]
    joined = join_ratings(exports, arm_labels="distinct")
    assert analyze(joined.ratings, tables=()).dataset.ratings.reader_attributes["reader_experience_years"] == ["4"] * 4
    assert "differ in the reader_experience_years of R1, R2" in joined.notes[-1]


@pytest.mark.parametrize("is_ranking", [True, False])
def test_comparisons_among_different_arms_are_different_items(is_ranking):
    export = build_export([0, 1])
    if is_ranking:
        export["score"] = np.where(export["arm"] == "a", 1, 2)
    else:
        export = export[export["arm"] == "a"].assign(right_arm="b", score=1)
        export = pd.concat([export, build_export([0, 1]).assign(item="noise")], ignore_index=True)
    joined = join_ratings([export, export], same_arms=["a"], rank_items=["score"] if is_ranking else [])
    dataset = analyze(joined.ratings, tables=()).dataset
    arms = {item: dataset.get_compared_arms(item) for item in dataset.rank_items} | dataset.preference_pairs
    assert arms == {"score": ("a", "b_1"), "score_2": ("a", "b_2")}


def test_the_marks_of_a_follow_up_give_the_results_of_one_study():
    ratings = build_long_ratings(SCORES)
    is_hit = (TRUTH[ratings["case"]] == 1) & (ratings["score"] > 2)
    marks = ratings.assign(item="marks", lesion=np.where(is_hit, "1", ""), rating=ratings["score"])
    lesions = pd.DataFrame({"case": np.flatnonzero(TRUTH), "lesion": 1, "weight": 1.0, "item": "marks"})
    joined = join_ratings([build_export([0, 1]), build_export([0, 2])], same_arms=["a"])
    second_marks = marks[marks["arm"] != "b"].replace({"arm": {"c": "b"}})
    second_marks.loc[second_marks["arm"] == "a", "rating"] = 5
    sources = [
        MarkSource(name=name, marks=table, lesions=lesions, new_labels=labels)
        for name, table, labels in zip("xy", (marks[marks["arm"] != "c"], second_marks), joined.new_labels, strict=True)
    ]
    actual = analyze(joined.ratings, tables=["mrmc"], **join_marks(sources)).results
    expected = analyze(marks=marks, lesions=lesions, tables=["mrmc"]).results
    assert actual.get("mrmc_wafroc", "marks", "b_2-a", "p_or").value == pytest.approx(
        expected.get("mrmc_wafroc", "marks", "c-a", "p_or").value
    )
    with pytest.raises(InputError, match="lesions of case 1 in y differ"):
        join_marks([sources[0], replace(sources[1], lesions=lesions[1:])])
