import io
from pathlib import Path

import pandas as pd
import pytest
from django.core.management import CommandError, call_command

from analysis.report.context import ReportContext
from analysis.report.paper_tables import build_patient_tables
from analysis.report.truth import build_truth_tables, list_truth_cautions
from analysis.stats import analyze, read_cases, read_ratings
from tests.analysis.studies import get_paper_ratings

CASE_FILES = Path(__file__).with_name("ordinary_files") / "cases"
CLEAN_TEXT = (CASE_FILES / "clean.csv").read_text()


def analyze_cases(content, **options):
    cases = read_cases(io.BytesIO(content), name="c.csv", **options)
    return analyze(read_ratings(CASE_FILES / "ratings.csv"), cases=cases, tables=["patients", "mrmc"])


def run_command(tmp_path, text, *options):
    (tmp_path / "cases.csv").write_text(text)
    stdout = io.StringIO()
    arguments = [CASE_FILES / "ratings.csv", "--cases", tmp_path / "cases.csv", "--out", tmp_path / "out", *options]
    call_command("analyze", *arguments, stdout=stdout)
    return stdout.getvalue()


@pytest.fixture(scope="module")
def expected_table():
    table = analyze_cases(CLEAN_TEXT.encode()).table
    assert table.query("statistic == 'p_or'")["value"].notna().any()
    return table


@pytest.mark.parametrize("name", ["same_dicom_ages", "same_truth_heading", "same_or_refused_truth_by_label"])
def test_a_typical_case_table_produces_the_clean_result(expected_table, name):
    assert analyze_cases((CASE_FILES / f"{name}.csv").read_bytes()).table.equals(expected_table)


def test_a_windows_csv_with_site_headings_produces_the_clean_result(expected_table):
    rows = [f"{line};Müller".replace(",", ";") for line in CLEAN_TEXT.splitlines()[1:]]
    text = "\r\n".join(["Patient ID;Age (years);Subdural haematoma;Patient name", *rows])
    assert analyze_cases(text.encode("cp1252")).table.equals(expected_table)


def test_ones_and_blanks_are_rejected_unless_blank_truth_is_set(expected_table):
    content = (CASE_FILES / "same_or_refused_ones_and_blanks.csv").read_bytes()
    with pytest.raises(ValueError, match=r"no negatives.*--blank-truth absent"):
        analyze_cases(content)
    assert analyze_cases(content, blank_truth="absent").table.equals(expected_table)
    cautions = list_truth_cautions(ReportContext(analysis=analyze_cases(content, blank_truth="unknown"), title=""))
    assert "The truth for SDH has no negative case." in cautions


def test_the_column_option_assigns_unknown_headings(tmp_path):
    text = CLEAN_TEXT.replace("case,age,sdh", "Fall,Alter,Blutung")
    with pytest.raises(CommandError, match=r"“Fall”, “Alter”, “Blutung”.*--column case="):
        run_command(tmp_path, text)
    with pytest.raises(CommandError, match=r'looks like the truth of sdh.*--column sdh="Blutung"'):
        run_command(tmp_path, text, "--column", "case=Fall")
    stdout = run_command(tmp_path, text, "--column", "case=Fall", "--column", "age=Alter", "--column", "sdh=Blutung")
    positive_count = CLEAN_TEXT.count(",1\n")
    assert f"Column “Blutung”: truth for SDH ({positive_count} positive," in stdout
    assert "Column “Alter”: age" in stdout


def test_a_yes_no_column_unrelated_to_the_scores_remains_a_subgroup():
    case_ids = [line.split(",")[0] for line in CLEAN_TEXT.splitlines()[1:]]
    text = "case,contrast\n" + "".join(f"{case},{int(index < 12)}\n" for index, case in enumerate(case_ids))
    assert analyze_cases(text.encode()).plan.subgroups == ("contrast",)


def test_the_report_states_each_items_truth():
    cases = pd.DataFrame({"case": sorted(set(get_paper_ratings()["case"])), "IPH present": [1] * 7 + [0] * 59 + [None]})
    cases.attrs["headings"] = {"iph_present": "IPH present"}
    report_context = ReportContext(analysis=analyze(get_paper_ratings(), cases=cases, tables=[]), title="")
    rows = {row[0].text: [cell.text for cell in row[1:]] for row in next(build_truth_tables(report_context)).rows}
    assert rows["IPH"] == ["Case table, column “IPH present”", "7", "59", "1"]
    assert rows["SDH"] == ["Reference: median of 4 or more", "31", "36", "0"]
    assert next(list_truth_cautions(report_context)).startswith("The truth for IPH is unknown in 1 case.")


def test_infants_have_fractional_ages_in_table_1():
    case_ids = [line.split(",")[0] for line in CLEAN_TEXT.splitlines()[1:]]
    text = "case,age\n" + "".join(f"{case},00{3 + 6 * (index % 2)}M\n" for index, case in enumerate(case_ids))
    table = next(build_patient_tables(ReportContext(analysis=analyze_cases(text.encode()), title="")))
    assert table.rows[0][1].full_text == "0.50 ± 0.26 (0.25–0.75)"
