import io
import json
import zipfile

import openpyxl
import pandas as pd
import pytest
from django.core.management import CommandError, call_command

from tests.analysis.studies import PAPER_LIKE, analyze_paper_study, build_long_ratings, generate_scores


def run_analyze_command(*arguments):
    call_command("analyze", *map(str, arguments), stdout=(stdout := io.StringIO()))
    return stdout.getvalue()


@pytest.fixture
def ratings_path(tmp_path):
    build_long_ratings(*generate_scores()).drop(columns="item").to_csv(tmp_path / "ratings.csv", index=False)
    return tmp_path / "ratings.csv"


def test_analyze_writes_the_library_results_at_full_precision_with_no_database(tmp_path):
    stdout = run_analyze_command(PAPER_LIKE / "ratings.csv", "--out", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"results.csv", "tables.xlsx", "report.html", "run.json"}
    actual = pd.read_csv(tmp_path / "results.csv").fillna({"note": "", "method": ""})
    pd.testing.assert_frame_equal(actual, analyze_paper_study().table, rtol=1e-12, atol=0)
    assert "does not settle whether AUC for all lesions" in stdout
    table = openpyxl.load_workbook(tmp_path / "tables.xlsx")["Table C"]
    assert [cell.value for cell in table[12]][:9] == ["All lesions", 536, 5, 4, 8, 1, 189, 328, 19]


def test_a_run_is_reproduced_byte_for_byte_from_its_record(tmp_path, ratings_path):
    run_analyze_command(
        ratings_path, "--out", tmp_path / "a", "--margin", 0.1, "--cut", 3, "--seed", 7, "--readers-are", "fixed"
    )
    run_analyze_command(ratings_path, "--out", tmp_path / "b", "--plan", tmp_path / "a/run.json")
    run_analyze_command(ratings_path, "--out", tmp_path / "c", "--plan", tmp_path / "a/run.json", "--seed", 8)
    first_csv, repeated_csv, other_seed_csv = ((tmp_path / name / "results.csv").read_bytes() for name in "abc")
    assert first_csv == repeated_csv != other_seed_csv
    assert json.loads((tmp_path / "c/run.json").read_text())["plan"]["margin"] == 0.1


def test_a_new_run_replaces_the_files_of_an_earlier_run(tmp_path, ratings_path):
    run_analyze_command(ratings_path, "--out", tmp_path / "out", "--also", "latex", "--title", "First")
    run_analyze_command(ratings_path, "--out", tmp_path / "out", "--title", "Second")
    assert "Second" in (tmp_path / "out/tables.tex").read_text()


def test_the_ratings_for_other_tools_contain_every_read_with_its_truth(tmp_path):
    run_analyze_command(PAPER_LIKE / "ratings.csv", "--out", tmp_path, "--also", "imrmc", "mrmcaov")
    imrmc = pd.read_csv(io.BytesIO(zipfile.ZipFile(tmp_path / "imrmc.zip").read("02_iph.csv")))
    assert list(imrmc) == ["readerID", "caseID", "modalityID", "score"]
    assert imrmc["modalityID"].value_counts().to_dict() == {"motion": 201, "corrected": 201, "truth": 67}
    assert imrmc.query("readerID == 'truth'")["score"].sum() == 34
    zipfile.ZipFile(tmp_path / "mrmcaov.zip").extract("02_iph.csv", tmp_path)
    run_analyze_command(tmp_path / "02_iph.csv", "--out", tmp_path / "again")
    repeated_results = pd.read_csv(tmp_path / "again/results.csv").query("table == 'mrmc' and statistic == 'p_or'")
    assert repeated_results["value"].item() == pytest.approx(0.319230407039229)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--baseline", "z"], "no arm named “z”. There are: a, b"),
        (["--margin", "5"], "is a fraction"),
        (["--margin", "-0.1"], "margin must be"),
        (["--readers-are", "fixed", "--cases-are", "fixed"], "cannot both be fixed"),
        (["--lesion-scale", "1", "4"], r"ratings.csv, row \d+: the score 5 is outside"),
        (["--cases", "nowhere.csv"], "nowhere.csv"),
    ],
)
def test_invalid_input_produces_one_message_and_no_output(tmp_path, ratings_path, options, message):
    with pytest.raises(CommandError, match=message):
        run_analyze_command(ratings_path, "--out", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("content", ["{", "[]", '{"margn": 0.1}', '{"seed": "one"}', '{"subgroups": "sex"}'])
def test_an_invalid_plan_file_is_reported(tmp_path, ratings_path, content):
    (tmp_path / "plan.json").write_text(content)
    with pytest.raises(CommandError, match=r"plan\.json: "):
        run_analyze_command(ratings_path, "--out", tmp_path / "out", "--plan", tmp_path / "plan.json")


def test_the_ratings_are_never_overwritten_by_the_results(tmp_path, ratings_path):
    source = ratings_path.rename(tmp_path / "results.csv")
    with pytest.raises(CommandError, match="would be overwritten"):
        run_analyze_command(source, "--out", tmp_path)


def test_columns_are_chosen_with_an_option(tmp_path, ratings_path):
    ratings_path.write_text(ratings_path.read_text().replace("reader,case", "Leser,Fall"))
    with pytest.raises(CommandError, match=r"“Leser”, “Fall”.*--column case="):
        run_analyze_command(ratings_path, "--out", tmp_path / "out")
    output = run_analyze_command(
        ratings_path, "--out", tmp_path / "out", "--column", "case=Fall", "--column", "reader=Leser"
    )
    assert "Read 30 cases, 4 readers (R1, R2, R3, R4), 2 arms (a, b) and 1 item (score)." in output
