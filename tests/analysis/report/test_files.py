import io
import re
import zipfile

import docx
import numpy as np
import openpyxl
import plotly.graph_objects as go
import pytest
from django.template.loader import render_to_string
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.report.context import ReportContext
from analysis.report.elements import Figure, collect_tables
from analysis.report.files import FILE_BUILDERS, MANUSCRIPT_FILE
from analysis.report.outline import build_body_context, build_sections
from analysis.stats import Plan, analyze
from tests.analysis.studies import (
    analyze_paper_study,
    build_long_ratings,
    generate_scores,
    get_paper_ratings,
    load_paper_json,
)

INJECTION_TEXT = '=HYPERLINK("x")</script><b>&%_\\'


def build_report_context(analysis, title="A study"):
    return ReportContext(analysis=analysis, title=title)


def get_table_rows(tab_name):
    [table] = [
        table
        for table in collect_tables(build_sections(build_report_context(analyze_paper_study())))
        if table.tab == tab_name
    ]
    return [[cell.text for cell in row] for row in table.rows]


def get_figures_by_title(report_context):
    return {
        block.title: block
        for section in build_sections(report_context)
        for block in section.blocks
        if isinstance(block, Figure)
    }


def test_the_agreement_table_matches_the_published_table():
    for row, published_rates in zip(
        get_table_rows("Table 3"), load_paper_json("printed")["table3"].values(), strict=True
    ):
        expected = [f"{rate:.3f}" for subgroup in published_rates.values() for rate in subgroup.values()]
        assert [row[column] for column in (1, 2, 4, 5, 7, 8)] == expected


def test_the_auc_table_tests_all_lesions_by_case():
    assert get_table_rows("Table 4")[-1][:6] == ["All lesions", "536", "0.926", "0.926", "+0.001", "0.924"]


def test_every_figure_is_valid_plotly_and_the_roc_curves_have_bands():
    figures = get_figures_by_title(build_report_context(analyze_paper_study(margin=0.05)))
    assert list(figures) == [
        "Difference in AUC",
        "Difference in mean score",
        "Quality scores",
        "Visual grading curves",
        "ROC curves",
        "Reader agreement",
    ]
    plotly_figures = {title: [go.Figure(panel) for panel in figure.panels] for title, figure in figures.items()}
    edh_figure, iph_figure = plotly_figures["ROC curves"][:2]
    assert [trace.fill for trace in edh_figure.data] == [None, None]
    assert [trace.fill for trace in iph_figure.data] == ["toself", "toself", None, None]
    assert np.trapezoid(iph_figure.data[2].y, iph_figure.data[2].x) == pytest.approx(0.9296, abs=2e-4)
    assert np.sum([bars.x for bars in plotly_figures["Quality scores"][0].data], axis=0) == pytest.approx(1)
    assert plotly_figures["Difference in AUC"][0].data[0].x[1] == pytest.approx(-0.0191622)


def test_user_text_is_escaped_in_every_file():
    ratings = build_long_ratings(*generate_scores(), item=INJECTION_TEXT).replace(
        {"arm": {"b": INJECTION_TEXT}, "reader": {"R1": INJECTION_TEXT}}
    )
    report_context = build_report_context(analyze(ratings), INJECTION_TEXT)
    page = render_to_string("analysis/report_body.html", build_body_context(report_context))
    assert "</script><b>" not in page
    assert "<b>" not in str([figure.panels for figure in get_figures_by_title(report_context).values()])
    workbook = openpyxl.load_workbook(io.BytesIO(FILE_BUILDERS["tables.xlsx"](report_context)))
    assert workbook["Conclusion"]["A1"].value == INJECTION_TEXT
    assert not [cell for sheet in workbook for row in sheet for cell in row if cell.data_type == "f"]
    assert not re.search(
        r'(^|,)"?=', FILE_BUILDERS["results.csv"](report_context).decode("utf-8-sig"), flags=re.MULTILINE
    )
    assert r"$<$b$>$\&\%\_\textbackslash{}" in FILE_BUILDERS["tables.tex"](report_context).decode()
    assert docx.Document(io.BytesIO(FILE_BUILDERS["tables.docx"](report_context))).paragraphs[0].text == INJECTION_TEXT
    assert all(
        "/" not in name for name in zipfile.ZipFile(io.BytesIO(FILE_BUILDERS["imrmc.zip"](report_context))).namelist()
    )


@pytest.mark.parametrize("name", [name for name in FILE_BUILDERS if name != MANUSCRIPT_FILE])
def test_simulated_scores_are_labelled_in_every_file(name):
    content = FILE_BUILDERS[name](
        build_report_context(analyze(build_long_ratings(*generate_scores()).assign(simulated="yes")))
    )
    if content.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        content = b"".join(map(archive.read, archive.namelist()))
    assert re.search(rb'The scores are simulated|"simulated": true', content)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.3, 1]), st.integers(1, 3), st.integers(1, 4), st.booleans())
def test_any_subset_of_a_study_produces_a_report_without_a_literal_nan(
    seed, fraction, arm_count, item_count, keep_unscored_rows
):
    rng, ratings = np.random.default_rng(seed), get_paper_ratings()
    for column, count in {"case": 6, "arm": arm_count, "item": item_count}.items():
        ratings = ratings[ratings[column].isin(rng.choice(ratings[column].unique(), count, replace=False))]
    sampled_ratings = ratings.sample(max(1, int(fraction * len(ratings))), random_state=seed)
    ratings = ratings.assign(score=sampled_ratings["score"]) if keep_unscored_rows else sampled_ratings
    report_context = build_report_context(
        analyze(ratings.assign(session=1, position=rng.integers(9, size=len(ratings))), Plan(draws=100))
    )
    page = render_to_string("analysis/report_body.html", build_body_context(report_context))
    assert not re.search(
        r"\b(nan|NaN|inf|Infinity|None)\b", page + FILE_BUILDERS["tables.tex"](report_context).decode()
    )
    assert FILE_BUILDERS["tables.xlsx"](report_context).startswith(b"PK")


@pytest.mark.parametrize("character", ["\uffff", "\ufffe", "\x0b"], ids=ascii)
def test_a_character_that_is_invalid_in_xml_corrupts_no_document(character):
    ratings = build_long_ratings(*generate_scores(), item=f"it{character}em").replace(
        {"reader": {"R1": f"Zo{character}ë"}}
    )
    report_context = build_report_context(analyze(ratings), f"A{character}study")
    assert docx.Document(io.BytesIO(FILE_BUILDERS["tables.docx"](report_context))).paragraphs[0].text == "A study"
    assert "Table 4" in openpyxl.load_workbook(io.BytesIO(FILE_BUILDERS["tables.xlsx"](report_context)))


def test_results_csv_has_no_byte_order_mark_for_ascii_ratings():
    # R would take a byte order mark as part of the first heading.
    assert FILE_BUILDERS["results.csv"](build_report_context(analyze_paper_study())).startswith(b"table,")
