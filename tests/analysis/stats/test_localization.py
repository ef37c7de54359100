import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from django.core.management import CommandError, call_command

from analysis import pilots
from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.files import FILE_BUILDERS
from analysis.stats import Plan, analyze, pilot_variances, read_lesions, read_marks
from analysis.stats.localization import compute_afroc_curve, compute_froc_curve
from readerstudy.common.errors import InputError
from tests.analysis.studies import build_long_ratings, generate_scores

LESIONS = pd.DataFrame(
    [(case, lesion, lesion) for case in range(1, 16, 2) for lesion in range(1, 2 + case % 3)],
    columns=["case", "lesion", "weight"],
)


def generate_marks(missing_fraction=0.0):
    rng, rows = np.random.default_rng(1), []
    for arm, reader, case in np.argwhere(rng.random((2, 3, 16)) >= missing_fraction).tolist():
        lesions = LESIONS.query("case == @case")["lesion"].tolist()
        marks = [(lesion, rng.integers(2, 6)) for lesion in lesions * 2 if rng.random() < 0.4 + 0.2 * arm]
        marks += [("", rng.integers(1, 5)) for _ in range(rng.poisson(0.8))]
        rows += [(f"R{reader + 1}", case, "ab"[arm], *mark) for mark in marks or [("", np.nan)]]
    return pd.DataFrame(rows, columns=["reader", "case", "arm", "lesion", "rating"])


MARKS = generate_marks()


def analyze_marks(marks=MARKS, lesions=LESIONS, cases=None, **plan):
    return analyze(plan=Plan(**plan), marks=marks, lesions=lesions, cases=cases)


def compute_wafroc_by_pairs(rows):
    cases, lesions = {row.case for row in rows}, list(LESIONS.itertuples())

    def find_highest(case, lesion):
        return max([row.rating for row in rows if (row.case, row.lesion) == (case, lesion) and row.rating > 0] + [-1])

    false_ratings = [find_highest(case, "") for case in cases - set(LESIONS["case"])]
    scores, weights = [], []
    for lesion in (lesion for lesion in lesions if lesion.case in cases):
        scores.append((np.sign(find_highest(lesion.case, lesion.lesion) - np.array(false_ratings)).mean() + 1) / 2)
        weights.append(lesion.weight / sum(other.weight for other in lesions if other.case == lesion.case))
    return np.average(scores, weights=weights)


@pytest.mark.skipif("READERSTUDY_TEST_DATA" not in os.environ, reason="needs READERSTUDY_TEST_DATA")
@pytest.mark.parametrize("name", ["thompson", "zanca"])
def test_results_equal_rjafroc(name):
    directory = Path(os.environ["READERSTUDY_TEST_DATA"], "statistics", "froc", name)
    marks, lesions = read_marks(directory / "marks.csv"), read_lesions(directory / "lesions.csv")
    results = analyze(marks=marks, lesions=lesions, tables=["mrmc"]).results
    for row in pd.read_csv(directory / "expected_results.csv").itertuples():
        estimate = results.get(row.table, row.item, row.arm, row.statistic, row.subgroup).estimate
        assert estimate.value == pytest.approx(row.value, abs=1e-9)
        if not np.isnan(row.ci_low):
            assert estimate[1:3] == pytest.approx((row.ci_low, row.ci_high), abs=1e-9)


def test_wafroc_and_its_jackknife_over_patients_equal_direct_computation():
    marks = generate_marks(missing_fraction=0.15)
    cases = pd.DataFrame({"case": range(16), "patient": np.arange(16) // 3})
    results = analyze_marks(marks, cases=cases).results
    variances = []
    for (arm, reader), frame in marks.groupby(["arm", "reader"]):
        rows = list(frame.itertuples())
        actual = results.get("mrmc_wafroc", "marks", arm, "auc", f"reader={reader}").value
        assert actual == pytest.approx(compute_wafroc_by_pairs(rows))
        values = [compute_wafroc_by_pairs([row for row in rows if row.case // 3 != patient]) for patient in range(6)]
        variances.append(5 * np.var(values))
    row = results.get("mrmc_wafroc", "marks", "all", "var_error")
    assert (row.value, row.n) == (pytest.approx(np.mean(variances)), 6)


def test_rates_and_curves_agree_with_the_counts():
    analysis, rows = analyze_marks(), MARKS.query("arm == 'b'").dropna(subset="rating")
    false_rate = (rows["lesion"] == "").sum() / (3 * 16)
    sensitivity = len(rows.query("lesion != ''").drop_duplicates(["reader", "case", "lesion"])) / (3 * len(LESIONS))
    results, marks, reader_mask = analysis.results, analysis.dataset.ratings.marks["marks"], np.ones(3, bool)
    assert results.get("mrmc_false_marks", "marks", "b", "false_marks").value == pytest.approx(false_rate)
    assert results.get("mrmc_lesion_sensitivity", "marks", "b", "lesion_sensitivity").value == pytest.approx(
        sensitivity
    )
    froc, wafroc = compute_froc_curve(marks, 1, reader_mask), compute_afroc_curve(marks, 1, reader_mask, weighted=True)
    assert (froc.x[-1], froc.y[-1]) == pytest.approx((false_rate, sensitivity))
    area = np.diff(wafroc.x) @ (wafroc.y[1:] + wafroc.y[:-1]) / 2
    assert area == pytest.approx(results.get("mrmc_wafroc", "marks", "b", "auc").value, abs=0.003)


def test_marks_beside_ratings_change_the_results_of_neither():
    ratings = build_long_ratings(generate_scores(reader_count=4, case_count=20)[0], item="sharpness")
    both = analyze(ratings, marks=MARKS, lesions=LESIONS)
    for alone, table, item in (
        (analyze(ratings), "mrmc_mean_score", "sharpness"),
        (analyze_marks(), "mrmc_wafroc", "marks"),
    ):
        assert both.results.get(table, item, "b-a", "p_or").value == alone.results.get(table, item, "b-a", "p_or").value
    assert both.plan.endpoint == "wafroc"
    assert b"Localisation curves" in FILE_BUILDERS["report.html"](ReportContext(analysis=both, title=""))


def test_more_false_marks_are_a_loss():
    extra_marks = MARKS.query("arm == 'b'").assign(lesion="", rating=1)
    analysis = analyze_marks(pd.concat([MARKS, extra_marks]), endpoint="false_marks", candidate="b", margin=0.1)
    assert "worse (higher) in arm b" in build_conclusion(ReportContext(analysis=analysis, title="")).headline
    assert analysis.results.get("mrmc_false_marks", "marks", "b-a", "p_noninferiority").value > 0.5


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"marks": MARKS[MARKS["case"] % 2 == 1], "lesions": LESIONS}, "one without"),
        ({"marks": MARKS.assign(lesion=""), "lesions": LESIONS.iloc[:0]}, "with the finding"),
        ({"marks": MARKS.assign(lesion="", rating=np.nan), "lesions": LESIONS}, "zero variance"),
        ({"ratings": build_long_ratings(generate_scores()[0]), "plan": Plan(mark_items=("marks",))}, "no marks"),
    ],
)
def test_an_undefined_result_has_a_reason(inputs, reason):
    context = ReportContext(analysis=analyze(**inputs), title="")
    assert reason in context.results.get("mrmc_wafroc", "marks", "b-a", "p_or").note
    assert b"No conclusion can be drawn" in FILE_BUILDERS["report.html"](context)
    assert FILE_BUILDERS["rjafroc.xlsx"](context)


@pytest.mark.parametrize(
    ("marks", "lesions", "message"),
    [
        (MARKS, LESIONS.iloc[1:], "no lesion 1 in case 1"),
        (MARKS.query("case != 3"), LESIONS, "case 3 is not in the marks"),
        (MARKS, pd.concat([LESIONS, LESIONS]), "already listed"),
        (MARKS, LESIONS.assign(weight=[np.nan, *LESIONS["weight"][1:]]), "weight is empty"),
        (MARKS, LESIONS.assign(weight=-1), "negative"),
        (MARKS.assign(rating=np.nan), LESIONS, "has no rating"),
        (MARKS, None, "together"),
    ],
)
def test_inconsistent_input_is_rejected(marks, lesions, message):
    with pytest.raises(InputError, match=message):
        analyze_marks(marks, lesions)


def test_omitted_reads_without_marks_are_a_caution():
    context = ReportContext(analysis=analyze_marks(MARKS.dropna(subset="rating")), title="")
    assert any("needs a row with an empty rating" in caution for caution in build_conclusion(context).cautions)


@pytest.mark.parametrize("marks", [MARKS, MARKS.assign(rating=MARKS["rating"].where(MARKS["lesion"] != ""))])
def test_the_command_reads_the_workbook_that_it_writes(tmp_path, marks):
    marks.to_csv(marks_path := tmp_path / "marks.csv", index=False)
    LESIONS.to_csv(lesions_path := tmp_path / "lesions.csv", index=False)
    with pytest.raises(CommandError, match="--lesion-list"):
        call_command("analyze", marks_path, out=tmp_path / "a")
    call_command("analyze", marks_path, lesion_list=lesions_path, out=tmp_path / "a", also=["rjafroc"])
    call_command("analyze", tmp_path / "a/rjafroc.xlsx", out=tmp_path / "b")
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / name / "results.csv") for name in "ab"))


def test_uploaded_marks_are_a_pilot():
    uploads = [pilots.Upload("file.csv", frame.to_csv(index=False).encode()) for frame in (MARKS, LESIONS)]
    choices = pilots.PilotChoices(
        item="", endpoint="afroc", reference="", rating_columns={}, case_columns={}, blank_truth=""
    )
    variances = pilot_variances(pilots.load_file_pilot(*uploads, choices, pilots.PilotOptions()).analysis)
    expected = analyze_marks().results.get("mrmc_afroc", "marks", "all", "var_error").value
    assert (variances.cases, variances.var_error) == (16, pytest.approx(expected))


def test_a_workbook_lists_the_reads_of_a_split_plot():
    output = io.BytesIO()
    with pd.ExcelWriter(output) as workbook:
        for title, text in {
            "TP": "ReaderID;ModalityID;CaseID;LesionID;TP_Rating\n1;a;2;1;4",
            "FP": "ReaderID;ModalityID;CaseID;FP_Rating\n2;b;3;2",
            "TRUTH": "CaseID;LesionID;Weight;ReaderID;ModalityID;Paradigm\n2;1;1;1;a,b;FROC\n3;0;0;2;a,b;split-plot-c",
        }.items():
            pd.read_csv(io.StringIO(text), sep=";").to_excel(workbook, sheet_name=title, index=False)
    marks = read_marks(io.BytesIO(output.getvalue()))
    assert set(marks["reader"].astype(str) + marks["case"].astype(str) + marks["arm"].astype(str)) == {
        "12a",
        "12b",
        "23a",
        "23b",
    }


@pytest.mark.parametrize("endpoint", ["wafroc", "afroc", "highest_rating", "lesion_sensitivity", "false_marks"])
def test_each_mark_endpoint_can_be_primary(endpoint):
    context = ReportContext(analysis=analyze_marks(MARKS, endpoint=endpoint, candidate="b"), title="")
    assert context.primary_endpoint_label.casefold() in build_conclusion(context).headline.casefold()
