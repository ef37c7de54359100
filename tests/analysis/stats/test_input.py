import io

import numpy as np
import pandas as pd
import pytest

from analysis.stats import Plan, analyze, read_ratings
from readerstudy.common.errors import InputError
from tests.analysis.studies import (
    PAPER_LIKE,
    analyze_csv_text,
    analyze_paper_study,
    build_long_ratings,
    generate_scores,
    get_paper_ratings,
)

HEADER = "reader,case,arm,item,score\n"


def pivot_items_to_columns(ratings):
    wide_ratings = ratings.pivot(index=["reader", "case", "arm"], columns="item", values="score").reset_index()
    return wide_ratings.rename(columns=lambda name: name.replace("_", " ").title()).assign(Comment="looks fine")


def vary_case_and_whitespace(ratings):
    arms = ratings["arm"].where(ratings.index % 2 == 0, ratings["arm"].str.upper())
    return ratings.assign(arm=arms + " ", item=ratings["item"].str.replace("_", " ").str.capitalize())


@pytest.mark.parametrize(
    "transform", [pivot_items_to_columns, vary_case_and_whitespace, lambda rows: rows.sample(frac=1, random_state=0)]
)
def test_the_same_scores_in_another_form_produce_the_same_results_and_hash(transform):
    analysis = analyze_csv_text("Scores\n\n" + transform(get_paper_ratings()).to_csv(index=False, sep=";", decimal=","))
    pd.testing.assert_frame_equal(analysis.table, analyze_paper_study().table)
    assert analysis.ratings_hash == analyze_paper_study().ratings_hash


def test_an_excel_file_produces_the_same_hash_and_one_changed_score_another():
    wide_ratings = pivot_items_to_columns(get_paper_ratings())
    wide_ratings.to_excel(buffer := io.BytesIO(), index=False)
    assert (
        analyze(read_ratings(io.BytesIO(buffer.getvalue())), tables=()).ratings_hash
        == analyze_paper_study().ratings_hash
    )
    wide_ratings.loc[0, "Sdh"] = wide_ratings.loc[0, "Sdh"] % 5 + 1
    assert analyze_csv_text(wide_ratings.to_csv(index=False)).ratings_hash != analyze_paper_study().ratings_hash


def test_a_misspelt_reader_is_a_typo_but_a_reader_with_few_reads_is_not():
    rows = HEADER + "".join(f"reader 1,{case},x,q,3\n" for case in range(30))
    assert analyze_csv_text(rows + "reader 12,0,x,q,3\nReader  1,30,x,q,3").dataset.ratings.readers == (
        "reader 1",
        "reader 12",
    )
    with pytest.raises(InputError, match="row 32: the reader “raeder 1” looks like a slip"):
        analyze_csv_text(rows + "raeder 1,30,x,q,3")


def test_case_ids_are_preserved_verbatim():
    assert analyze_csv_text(HEADER + "a,007,x,q,1\na,7,x,q,2\n").dataset.ratings.cases == ("007", "7")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("R1,1,motion,sdh,3\nr1,1,Motion,SDH,4", "row 3: reader R1 has already scored sdh for case 1 .* in row 2"),
        ("R1,1,motion,sdh,3\nR1,1,corrected,sdh,9", "row 3: the score 9 is outside the scale, 1 to 5"),
        ("R1,1,motion,sdh,3\n,1,corrected,sdh,4", "row 3: the reader is empty"),
        ("R1,#REF!,motion,sdh,3", "row 2: the case is “#REF!”"),
        ("R1,1,motion,sdh,3?", "row 2: score “3\\?” is not a number"),
        ("R1,1,motion,all_lesions,3", "row 2: “all_lesions” names a total"),
        ("".join(f"R1,{n},corrected,sdh,3\n" for n in range(30)) + "R1,30,corected,sdh,3", "row 32: .* slip for"),
    ],
    ids=range(7),
)
def test_an_error_in_the_ratings_is_reported_with_its_row(rows, message):
    with pytest.raises(InputError, match=f"r.csv, {message}"):
        analyze_csv_text(HEADER + rows)


def test_a_case_cannot_have_two_truths():
    with pytest.raises(InputError, match="row 3: the truth of case 1 differs"):
        analyze_csv_text("reader,case,arm,truth,score\n1,1,1,0,3\n1,1,2,1,3")


def test_an_unknown_scale_is_never_inferred():
    scores, truth = generate_scores(arm_count=3)
    with pytest.raises(InputError, match="State the scale"):
        analyze(build_long_ratings(20 * scores), Plan(lesion_items=["score"], reference="c"))
    results = analyze(build_long_ratings(20 * scores, truth)).results
    assert results.get("mrmc", "score", "b-a", "p_or").estimate.is_known
    assert "scale is not known" in results.get("mrmc_sensitivity", "score", "b-a", "p_or").note


@pytest.mark.parametrize(
    ("scale", "present", "absent", "tolerance"),
    [((1, 5), 4, 2, 1), ((1, 4), 3, 2, 1), ((1, 7), 5, 3, 1), ((0, 1), 0.75, 0.25, 0.25), ((0, 100), 75, 25, 25)],
)
def test_thresholds_follow_the_lesions_own_scale(scale, present, absent, tolerance):
    plan = analyze_csv_text(HEADER + f"a,1,motion,sdh,{scale[1]}\na,1,corrected,sharpness,5", lesion_scale=scale).plan
    assert (plan.present, plan.cut, plan.absent, plan.tolerance) == (present, present, absent, tolerance)
    assert (plan.severe, plan.low_confidence) == (1, 3)


def test_too_many_readers_are_rejected_before_any_work():
    with pytest.raises(InputError, match="201 readers; the limit is 200"):
        analyze(build_long_ratings(np.ones((1, 201, 2))))


def test_a_case_table_provides_truth_patients_and_subgroups():
    scores, truth = generate_scores()
    rows = [
        f"{case};{20 + case};{'Mf'[case % 3 == 0]};{'AB'[case < 10]};{['no', 'YES'][truth[case]]}" for case in range(30)
    ]
    results = analyze_csv_text(
        build_long_ratings(scores).to_csv(index=False), "\n".join(["Case;Age;Sex;Site;Truth", *rows])
    ).results
    inline_truth_results = analyze(build_long_ratings(scores, truth)).results
    assert (
        results.get("mrmc", "score", "b-a", "p_or").value
        == inline_truth_results.get("mrmc", "score", "b-a", "p_or").value
    )
    assert results.get("patients", "age", "all", "mean").value == 34.5
    assert results.get("patients", "sex", "all", "count", "sex=female").value == 10
    expected = analyze(build_long_ratings(scores[..., :10], truth[:10])).results.get(
        "mrmc", "score", "b-a", "auc_difference"
    )
    assert results.get("mrmc", "score", "b-a", "auc_difference", "site=B").estimate == expected.estimate


def test_external_truth_replaces_the_reference_arm_only_for_its_item():
    cases = pd.DataFrame({"case": sorted(set(get_paper_ratings()["case"])), "IPH": [1] * 7 + [0] * 59 + [None]})
    for truth, positive_count in [("table", 7), ("reference", 34)]:
        results = analyze(get_paper_ratings(), Plan(truth=truth), cases=cases, tables=["patients"]).results
        assert [results.get("patients", item, "all", "count").value for item in ("iph", "sdh")] == [positive_count, 31]


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ("case,q\n70,1", "c.csv has no row for case 007"),
        ("case,q\n7,1\n07,0", "c.csv has no row for case 007. The match with .* is ambiguous"),
        ("case,q\n007,1\n007,0", "c.csv, row 3: the case is also in row 2"),
        ("case,q\n007,2", "c.csv, row 2: q “2” must be 1 or 0"),
        ("case,age\n007,999", "c.csv, row 2: age “999” is not a number of years"),
    ],
)
def test_an_error_in_the_case_table_is_reported(cases, message):
    with pytest.raises(InputError, match=message):
        analyze_csv_text(HEADER + "a,007,x,q,1", cases)


def test_the_manuals_example_runs(monkeypatch, capsys):
    manual = (PAPER_LIKE.parents[2] / "docs/statisticians.md").read_text()
    monkeypatch.chdir(PAPER_LIKE)
    exec(manual.split("```python")[1].split("```")[0], {})
    assert "Estimate(value=-0.00657108" in capsys.readouterr().out


@pytest.mark.parametrize(("case_id", "row_id"), [("007", "7"), ("7", "007"), ("007", "7.0"), ("C007", "c-7")])
def test_a_case_table_row_matches_the_only_variant_of_its_id(case_id, row_id):
    analysis = analyze_csv_text(HEADER + f"a,{case_id},x,q,1", f"case,age\n70,50\n{row_id},64")
    assert analysis.dataset.ratings.case_attributes.age.tolist() == [64]


def test_a_case_table_row_never_matches_two_cases():
    ratings = HEADER + "a,007,x,q,1\na,7,x,q,2\n"
    assert analyze_csv_text(ratings, "case,age\n7,50\n007,64").dataset.ratings.case_attributes.age.tolist() == [64, 50]
    with pytest.raises(InputError, match=r"no row for case 007\. The match with 7 is ambiguous"):
        analyze_csv_text(ratings, "case,age\n7,50")
