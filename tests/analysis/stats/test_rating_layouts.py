"""Each layout of a ratings file produces the result of clean.csv, or an error that names the cause."""

import io
import tracemalloc
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from analysis.report.cautions import collect_cautions
from analysis.report.context import ReportContext
from analysis.report.files import FILE_BUILDERS
from analysis.stats import Plan, analyze, read_ratings
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import ColumnError

SAMPLES = Path(__file__).parents[1] / "ordinary_files"
CLEAN = pd.read_csv(SAMPLES / "clean.csv", dtype={"case": str})
NUMBERED = CLEAN.replace({"reader": {"Müller": "R1", "Peña": "R2", "Åberg": "R3"}})


def serialize_table(content):
    """Return an in-memory file: CSV for a data frame, or an Excel workbook for a dict of data frames."""
    if isinstance(content, pd.DataFrame):
        return io.BytesIO(content.to_csv(index=False).encode())
    with pd.ExcelWriter(output := io.BytesIO(), engine="xlsxwriter") as writer:
        for title, frame in content.items():
            frame.to_excel(writer, sheet_name=title, index=False)
    return io.BytesIO(output.getvalue())


def compute_result(source, **options):
    analysis = analyze(read_ratings(source, name="r", **options), tables=["mrmc"])
    [item] = analysis.dataset.lesion_items
    rows = [analysis.results.get("mrmc", item, "IR-FBP", name) for name in ("auc_difference", "p_or")]
    return rows[0].value, rows[1].value, rows[0].n, len(analysis.dataset.ratings.readers)


EXPECTED = pytest.approx(compute_result(SAMPLES / "clean.csv"))


def pivot_ratings(frame, *roles, join=" ".join):
    wide_ratings = frame.pivot(
        index=[column for column in frame if column not in (*roles, "score")], columns=list(roles), values="score"
    )
    return (wide_ratings.set_axis(map(join, wide_ratings.columns), axis=1) if roles[1:] else wide_ratings).reset_index()


def split_into_sheets(frame, role, convert=lambda part: part):
    return {title: convert(part.drop(columns=role)) for title, part in frame.groupby(role)}


def edit_first_reader(column, convert):
    return CLEAN.assign(**{column: CLEAN[column].where(CLEAN["reader"] != "Müller", CLEAN[column].map(convert))})


@pytest.mark.parametrize(
    "path",
    [*sorted((SAMPLES / "same").iterdir()), SAMPLES / "same_or_refused/one_reader_lost_leading_zeros.csv"],
    ids=lambda path: path.name,
)
def test_a_typical_file_produces_the_clean_result(path):
    assert compute_result(path) == EXPECTED


LAYOUTS = {
    "named reader columns": pivot_ratings(CLEAN, "reader").assign(Age=60, Mean=2.5, Notes="none"),
    "reader and arm columns": pivot_ratings(NUMBERED, "reader", "arm"),
    "arm and reader columns": pivot_ratings(NUMBERED, "arm", "reader", join="_".join),
    "sheet per arm": split_into_sheets(CLEAN, "arm"),
    "sheet per arm, column per reader": split_into_sheets(NUMBERED, "arm", lambda part: pivot_ratings(part, "reader")),
    "sheet per reader, column per arm": split_into_sheets(NUMBERED, "reader", lambda part: pivot_ratings(part, "arm")),
    "sheet per reader with a reader column": dict(list(CLEAN.groupby("reader"))),
    "truth sheet": split_into_sheets(CLEAN.drop(columns="truth"), "reader")
    | {"Key": CLEAN[["case", "truth"]].drop_duplicates()},
    "other headings": CLEAN.set_axis(["Radiologist", "Subject #", "Algorithm", "Disease", "Confidence (1-5)"], axis=1),
    "constant modality": CLEAN.rename(columns={"arm": "Protocol"}).assign(Modality="CT"),
    "labels after a colon": CLEAN.assign(score=CLEAN["score"].map("{}: some words".format)),
    "labels before the score": CLEAN.assign(score=CLEAN["score"].map("Some words ({})".format)),
    "ids as floats": edit_first_reader("case", lambda case: f"{int(case)}.0"),
    "ids with line ends": edit_first_reader("case", "{}_x000D_".format),
    "one full-width arm": CLEAN.assign(arm=["ＦＢＰ", *CLEAN["arm"][1:]]),
    "padded reader": NUMBERED.assign(reader=NUMBERED["reader"].where(NUMBERED.index != 0, "R01")),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_another_layout_produces_the_clean_result(name):
    assert compute_result(serialize_table(LAYOUTS[name])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "column_map"),
    [
        (CLEAN.rename(columns={"case": "Fall"}), {"case": "Fall"}),
        (CLEAN.rename(columns={"reader": "Leser"}), {"reader": "Leser"}),
        (CLEAN.rename(columns={"arm": "Verfahren"}), {"arm": "Verfahren"}),
        (pivot_ratings(CLEAN, "arm").assign(mAs=300), {"arms": "FBP, IR"}),
        (pivot_ratings(NUMBERED, "reader").assign(Slices=3), {"readers": "R1,R2,R3"}),
        (split_into_sheets(CLEAN, "reader", lambda part: pivot_ratings(part, "arm")), {"arms": "FBP,IR"}),
    ],
    ids=range(6),
)
def test_an_ambiguous_table_is_rejected_with_the_option_that_resolves_it(content, column_map):
    with pytest.raises(ColumnError, match=f"Its headings are: .*“truth”.* --column {min(column_map)}="):
        compute_result(serialize_table(content))
    assert compute_result(serialize_table(content), column_map=column_map) == EXPECTED


def build_rjafroc_sheets(extra_mark_count):
    sheets = pd.read_excel(SAMPLES / "same/rjafroc_roc.xlsx", sheet_name=None)
    return sheets | {"FP": pd.concat([sheets["FP"], sheets["FP"].head(extra_mark_count)])}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.assign(score=["4-May", *CLEAN["score"][1:]]), "row 2: score “4-May” is not a number"),
        (CLEAN.assign(score=["3 or 4", *CLEAN["score"][1:]]), "row 2: score “3 or 4” is not a number"),
        (pd.concat([CLEAN, CLEAN.head(1).assign(case="1")]), "row 146: the case “1” is scored as well as “001”"),
        (CLEAN.assign(case=["1.23457E+12", *("1234567890" + CLEAN["case"][1:])]), "Excel has rounded"),
        (build_rjafroc_sheets(1), "free-response marks"),
        (
            split_into_sheets(CLEAN, "reader") | {"Kim": CLEAN.drop(columns="reader").rename(columns={"case": "Fall"})},
            "sheet “Kim” has no column named “case”",
        ),
        (split_into_sheets(CLEAN.assign(truth=["x", *CLEAN["truth"][1:]]), "reader"), "row 2 of “Müller”: truth “x”"),
    ],
    ids=range(7),
)
def test_a_corrupt_table_is_rejected_with_a_reason(content, message):
    with pytest.raises(InputError, match=message):
        compute_result(serialize_table(content))


def test_formulas_that_were_never_calculated_are_rejected():
    with pytest.raises(InputError, match="formula with no stored value"):
        read_ratings(SAMPLES / "same_or_refused/formulas_never_calculated.xlsx")


def test_a_reader_with_unshared_case_ids_is_reported():
    analysis = analyze(edit_first_reader("case", "case {}".format), Plan(candidate="IR"), tables=())
    [caution] = collect_cautions(ReportContext(analysis=analysis, title=""))
    assert "No other reader has read any case of Müller" in caution


def test_the_plan_decides_whether_columns_with_one_truth_are_items():
    plan = Plan(lesion_items=["FBP"], quality_items=["IR"])
    assert analyze(
        read_ratings(serialize_table(pivot_ratings(CLEAN, "arm")), plan=plan), plan, tables=()
    ).dataset.ratings.arms == ("1",)


@pytest.mark.parametrize("name", ["imrmc.zip", "mrmcaov.zip"])
def test_an_export_to_r_has_no_byte_order_mark_and_reads_back(name):
    archive = FILE_BUILDERS[name](ReportContext(analysis=analyze(CLEAN, tables=()), title=""))
    member = zipfile.ZipFile(io.BytesIO(archive)).read("01_score.csv")
    assert member.startswith(b"reader")
    assert compute_result(io.BytesIO(archive)) == EXPECTED
    assert compute_result(io.BytesIO(member)) == EXPECTED


@pytest.mark.parametrize("name", ["imrmc.zip", "mrmcaov.zip"])
def test_an_export_to_r_omits_an_item_with_one_positive_case(name):
    analysis = analyze(CLEAN.assign(truth=(CLEAN["case"] == "002").astype(int)), tables=())
    archive = zipfile.ZipFile(io.BytesIO(FILE_BUILDERS[name](ReportContext(analysis=analysis, title=""))))
    assert archive.namelist() == ["README.txt"]
    assert b"Positive cases: 1;" in archive.read("README.txt")


def test_too_many_item_columns_are_rejected_from_the_header():
    header = "reader,case," + ",".join(f"item{index}" for index in range(1_998))
    content = f"{header}\n" + ("R1,1" + ",3" * 1_998 + "\n") * 500
    source = io.BytesIO(content.encode())
    tracemalloc.start()
    with pytest.raises(InputError, match="1,998 items; the limit is 200"):
        read_ratings(source)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 6 * len(content)


def test_a_truth_of_ones_and_blanks_requires_the_blank_truth_option():
    ratings = CLEAN.assign(truth=CLEAN["truth"].map({1: "1", 0: ""}))
    with pytest.raises(InputError, match="only positive and empty cells"):
        compute_result(serialize_table(ratings))
    assert compute_result(serialize_table(ratings), blank_truth="absent") == EXPECTED


def test_an_rjafroc_rating_is_found_by_its_position():
    sheets = build_rjafroc_sheets(0)
    renamed_sheets = {
        "LL": sheets["TP"].rename(columns={"LL_Rating": "Rating"}),
        "NL": sheets["FP"].rename(columns={"NL_Rating": "Confidence"}),
        "TRUTH": sheets["Truth"],
    }
    assert compute_result(serialize_table(renamed_sheets)) == EXPECTED


@pytest.mark.parametrize("name", ["imrmc.zip", "mrmcaov.zip"])
def test_an_export_to_r_omits_a_reader_who_lacks_an_arm(name):
    withdrawn_reader = CLEAN.query("reader == 'Müller' and arm == 'FBP'").assign(reader="Withdrawn")
    analysis = analyze(pd.concat([CLEAN, withdrawn_reader], ignore_index=True), tables=())
    archive = zipfile.ZipFile(io.BytesIO(FILE_BUILDERS[name](ReportContext(analysis=analysis, title=""))))
    assert b"too few reads in some arm: Withdrawn." in archive.read("README.txt")
    assert b"Withdrawn" not in archive.read("01_score.csv")
    assert compute_result(io.BytesIO(archive.read("01_score.csv"))) == EXPECTED
