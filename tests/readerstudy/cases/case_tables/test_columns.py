import io

import pytest

from readerstudy.cases.case_tables.cells import parse_age
from readerstudy.cases.case_tables.columns import ColumnChoices, parse_columns
from readerstudy.common.tables import read_table

ITEM_LABELS = {"sdh": "Subdural hematoma", "mass_effect": "Mass effect", "midline": "Midline shift (> 5 mm)"}


def parse_text(text, item_labels=ITEM_LABELS, **choices):
    """Parse CSV `text` and return its columns, except the first (`case`)."""
    table = read_table(io.BytesIO(text.encode()), required=["case"], name="t.csv")
    return parse_columns(table, table.columns["case"], item_labels, ColumnChoices(**choices))[1:]


@pytest.mark.parametrize(
    ("heading", "expected_use"),
    [
        *[
            (heading, "truth:sdh")
            for heading in (
                *("SDH", "truth_sdh", "sdh_truth", "SDH present", "SDH present?", "SDH (Y/N)", "Has SDH", "gt.sdh"),
                *("Subdural hematoma", "SubduralHaematoma", "Subdural hematoma (SDH)", "SDH (1=yes / 0=no)"),
                "Ground truth: SDH",
            )
        ],
        ("MassEffect", "truth:mass_effect"),
        ("masseffect", "truth:mass_effect"),
        ("Midline shift (> 5 mm)", "truth:midline"),
        *[(heading, "") for heading in ("No SDH", "SDH absent", "SDH (0=yes)", "SDH on follow-up", "Ground truth")],
        *[(heading, "age") for heading in ("Age", "PatientAge", "Age (years)", "Patient's age", "Age at scan")],
        *[(heading, "sex") for heading in ("Gender", "PatientSex", "Sex (M/F)")],
        *[(heading, "ignore") for heading in ("Age group", "Gestational age", "Contrast", "Patient name")],
    ],
)
def test_a_heading_determines_the_default_use(heading, expected_use):
    (column,) = parse_text(f"case,{heading}\na,1\nb,0")
    assert column.use == expected_use
    assert bool(column.error) == (expected_use == "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(text, 67) for text in ("67", "067Y", "67 years", "67,0", "67 yrs old", "67y", "6.7E+01")],
        *[(text, 0.5) for text in ("0.5", "0,5", "006M", "6 months")],
        *[(text, 90) for text in ("90+", ">89", "≥ 90")],
        ("2 y 6 mo", 2.5),
        ("003W", 0.0575),
        ("010D", 0.0274),
        ("NA", None),
    ],
)
def test_an_age_is_parsed_to_fractional_years(text, expected):
    assert parse_age(text) == expected


@pytest.mark.parametrize("text", ["1957", "-3", "adult", "60-69", "3 4", "5 kg", "1" * 10_000])
def test_an_invalid_age_is_rejected(text):
    with pytest.raises(ValueError, match="not a number of years"):
        parse_age(text)


def test_the_heading_determines_the_unit_of_age():
    (column,) = parse_text("case,Age (months)\na,6\nb,2 y")
    assert column.values == {"a": 0.5, "b": 2}


@pytest.mark.parametrize(("blank_truth", "expected"), [("absent", 0), ("unknown", None)])
def test_ones_and_blanks_require_a_choice(blank_truth, expected):
    text = "case,sdh\na,1\nb,\nc,?"
    assert "has positives and empty cells, but no negatives" in parse_text(text)[0].error
    assert parse_text(text, blank_truth=blank_truth)[0].values == {"a": 1, "b": expected, "c": None}


def test_a_blank_in_a_column_with_negatives_is_unknown():
    assert parse_text("case,sdh\na,1\nb,\nc,no")[0].values == {"a": 1, "b": None, "c": 0}


def test_rows_of_one_case_are_merged_and_must_agree():
    assert parse_text("case,sdh\na,\na,1\nb,0\nb,no")[0].values == {"a": 1, "b": 0}
    assert "row 3: the case is also in row 2" in parse_text("case,sdh\na,0\na,1")[0].error


def test_subgroup_levels_ignore_letter_case_and_spacing():
    (column,) = parse_text("case,Site\na,St Anna\nb,ST  ANNA\nc,NA", uses={"Site": "subgroup"})
    assert column.values == {"a": "St Anna", "b": "St Anna", "c": None}


def test_a_choice_resolves_two_truth_columns_for_one_item():
    text = "case,sdh,SDH present\na,1,0\nb,0,1"
    assert "two truth columns for sdh" in parse_text(text)[1].error
    first_column, second_column = parse_text(text, uses={"SDH present": "truth:sdh"})
    assert (first_column.use, second_column.values) == ("ignore", {"a": 0, "b": 1})


def test_an_unnamed_truth_belongs_to_the_only_item():
    assert parse_text("case,Gold standard\na,1\nb,0", {"sdh": "SDH"})[0].use == "truth:sdh"
