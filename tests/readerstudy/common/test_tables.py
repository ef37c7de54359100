import csv
import io
import math
import tracemalloc

import openpyxl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from readerstudy.common import tables
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import CASE_ALIASES, ColumnError
from readerstudy.common.tables import encode_csv, read_table, split_column_options

CANONICAL_CSV = "case,mass effect\n007,3.5\nZoë,4\n"


def parse_table(data, **options):
    data = data.encode() if isinstance(data, str) else data
    return read_table(io.BytesIO(data), **{"required": ["case", "mass_effect"], "name": "t.csv", **options})


def build_workbook(*sheets, id_format="General"):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
        sheet["A2"].number_format = id_format
    workbook.save(output := io.BytesIO())
    return output.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CSV,
        CANONICAL_CSV.encode("utf-8-sig"),
        CANONICAL_CSV.replace(",", "\t").encode("utf-16"),
        CANONICAL_CSV.replace("\n", "\r"),
        CANONICAL_CSV.encode("cp1252"),
        CANONICAL_CSV.replace("\nZ", "\ncase,mass effect\nZ"),
        "Case #,Mass effect (1-5)\n007_x000D_,3.5\nZoë_x000D_,4",
        "sep=;\r\nCASE ; Mass_Effect;\r\n007;3,5;\r\n;;\r\nZoë ; 4;\r\n",
        'Scores, as of May\n\n"case", "mass effect"\n \n"007", "3,5"\nZoe\u0308,４',
        build_workbook(
            [["Notes"]], [["Title"], [], ["Case", "Mass effect"], ["007", 3.5, None, "aside"], ["Zoë", 4.0]]
        ),
        build_workbook([["case", "mass effect"], [7, 3.5], ["Zoë", 4]], id_format="000"),
    ],
    ids=range(11),
)
def test_a_table_parses_identically_in_every_file_format(content):
    table = parse_table(content)
    assert list(table.columns) == ["case", "mass_effect"]
    assert table.columns["case"] == ["007", "Zoë"]
    assert table.parse_numbers("mass_effect") == [3.5, 4]


def test_row_numbers_match_the_spreadsheet():
    assert list(parse_table("Title\ncase,mass effect\n\na\n").iterate_rows()) == [(4, {"case": "a", "mass_effect": ""})]


def test_an_alias_applies_only_if_the_canonical_name_is_absent():
    assert parse_table("id,mass effect\na,1", aliases={"id": "case"}).columns["case"] == ["a"]
    assert parse_table("id,case,mass effect\na,b,1", aliases={"id": "case"}).columns["case"] == ["b"]


def test_an_empty_or_na_cell_is_nan():
    assert all(map(math.isnan, parse_table("case,mass effect\na,\nb,NA").parse_numbers("mass_effect")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("case,mass effect\n", "no rows"),
        ("case,score\na,1", "no column named “mass_effect”"),
        ("case,mass effect,Case\na,1,b", "two columns are named “Case”"),
        ("case,mass effect\na,3,5", "row 2: there are more cells than headings"),
        ("case,mass effect\na,1\nb,high", "row 3: mass effect “high” is not a number"),
        ("case,mass effect\na,1e999", "is not a number"),
        ('case,mass effect\na,"1,234"', "decimal or thousands"),
        ('case,mass effect\n"a,1\nb,2\nc,3\n', "row 2: a quote is opened"),
        (b"PK\x03\x04 broken", "damaged"),
        (bytes(range(256)), "not Unicode or Windows-1252"),
        (build_workbook(*[[["case", "mass effect"], ["a", 1]]] * 2), "several sheets"),
    ],
    ids=range(12),
)
def test_an_invalid_or_ambiguous_table_is_rejected_with_its_cause(content, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        parse_table(content).parse_numbers("mass_effect")


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_CELLS", "MAX_BYTES", "MAX_UNPACKED_BYTES"])
def test_a_file_over_a_limit_is_rejected(monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 1)
    with pytest.raises(InputError, match=r"(more|larger) than"):
        parse_table(build_workbook([["case", "mass effect"], ["a", 1], ["b", 2]]))


def test_an_oversized_line_is_rejected_before_it_is_split():
    content = b"ab," * 30_000_000
    tracemalloc.start()
    with pytest.raises(InputError, match="a line of more than 1 MB"):
        parse_table(content)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.5 * len(content)


def test_a_sheet_with_cells_in_the_last_column_is_rejected_at_the_cell_limit():
    workbook = openpyxl.Workbook()
    workbook.active.append(["case", "mass effect"])
    for row in range(2, 2_000):
        workbook.active.cell(row, 16_384).number_format = "0"
    workbook.save(content := io.BytesIO())
    with pytest.raises(InputError, match="more than 30,000,000 cells"):
        parse_table(content.getvalue())


def test_written_text_is_formula_escaped_and_round_trips():
    csv_content = encode_csv(["case", "mass effect"], [["=1+1", -0.5], ["@é", math.nan]])
    assert csv_content.decode("utf-8-sig").splitlines()[1:] == ["'=1+1,-0.5", "'@é,"]
    assert parse_table(csv_content).columns["case"] == ["=1+1", "@é"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("name", ["Peña", "Müller", "Søren – François", "Åberg ±5 µm", "€"])
def test_accents_are_preserved_in_each_encoding(name, encoding):
    assert parse_table(f"case;mass effect\r\n{name};1\r\n".encode(encoding)).columns["case"] == [name]


@pytest.mark.parametrize("heading", ["Patient ID", "PatientID", "patient.id", "Case No.", "Subject", "ID"])
def test_an_alias_matches_regardless_of_punctuation(heading):
    assert parse_table(f"{heading},mass effect\na,1", aliases=CASE_ALIASES).columns["case"] == ["a"]


def test_a_chosen_column_overrides_names_and_aliases():
    table = parse_table("case,Hospital no,mass effect\na,b,1", column_map={"case": "hospital NO"})
    assert table.columns == {"case": ["b"], "mass_effect": ["1"]}
    table = parse_table("case,Series,mass effect\na,b,1", aliases={"series": "arm"}, column_map={"arm": ""})
    assert list(table.columns) == ["case", "series", "mass_effect"]


@pytest.mark.parametrize("column_map", [{}, {"case": "Fal"}])
def test_a_missing_column_is_reported_with_the_headings_and_the_option(column_map):
    with pytest.raises(ColumnError, match=r"“Fall”, “Befund”, “Leser”.*--column case=") as raised:
        parse_table("Title\nFall;Befund;Leser\na;1,5;b", column_map=column_map)
    assert raised.value.headings == ["Fall", "Befund", "Leser"]


def test_a_column_option_applies_to_each_file_that_has_its_heading(tmp_path):
    (first_path := tmp_path / "a.csv").write_text("Fall,Note\n1,2")
    (second_path := tmp_path / "b.csv").write_text("Nr,Blutung\n1,0")
    assert split_column_options(
        ["case=Fall", "case=Nr", "SDH=Blutung", "arm=Typo"], [first_path, second_path, None]
    ) == [
        {"case": "Fall", "arm": "Typo"},
        {"case": "Nr", "sdh": "Blutung"},
        {},
    ]
    with pytest.raises(InputError, match="expected ROLE="):
        split_column_options(["case"], [first_path])


def write_workbook(fill_sheet):
    with xlsxwriter.Workbook(output := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["case", "mass effect"])
        sheet.write_column(1, 1, [1, 2, 3])
        fill_sheet(sheet)
    return output.getvalue()


def test_a_merged_value_applies_to_its_range_only():
    content = write_workbook(lambda sheet: sheet.merge_range("A2:A3", "a"))
    assert parse_table(content).columns["case"] == ["a", "a", ""]


def test_a_formula_is_read_from_its_stored_value_and_rejected_without_one():
    assert (
        parse_table(write_workbook(lambda sheet: sheet.write_formula("B2", "=2+2", None, 4))).parse_numbers(
            "mass_effect"
        )[0]
        == 4
    )
    placeholder_workbook = write_workbook(lambda sheet: sheet.write_formula("B2", "=2+2"))
    for content in (placeholder_workbook, build_workbook([["case", "mass effect"], ["a", "=2+2"]])):
        with pytest.raises(InputError, match=r"row 2: .* formula with no stored value"):
            parse_table(content)


def test_the_cell_limit_is_checked_before_rows_are_stored():
    content = "case,mass effect," + ",".join(f"c{index}" for index in range(1_996)) + "\n" + "a\n" * 20_000
    tracemalloc.start()
    with pytest.raises(InputError, match="more than 15,015 rows"):
        parse_table(content)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text('a;=+-@" ,\t\n', max_size=8).map(lambda text: f"ok{text}1"))
def test_no_separator_exposes_a_formula_in_written_text(comment):
    csv_content = encode_csv(["case", "mass effect", "comment"], [["a", 1, comment]])
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(csv_content.decode(), newline=""), delimiter=separator):
            assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)
    if comment.count(",") < 3:
        assert parse_table(csv_content).columns["comment"] == [comment]
