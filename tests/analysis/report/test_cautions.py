import numpy as np
import pytest

from analysis.report.cautions import collect_cautions
from analysis.report.context import ReportContext
from analysis.report.paper_tables import build_quality_tables
from analysis.stats import Plan, analyze
from tests.analysis.studies import analyze_paper_study, build_long_ratings, generate_scores

SCORES, TRUTH = generate_scores()


def replace_scores(index, value):
    scores = SCORES.copy()
    scores[index] = value
    return scores


def test_a_valid_study_has_no_caution():
    assert not list(collect_cautions(ReportContext(analysis=analyze_paper_study(), title="")))


@pytest.mark.parametrize(
    ("scores", "expected_text"),
    [
        (replace_scores((0, 0, 0), 99), "run from 1 to 99, and each was taken at face value"),
        (np.ceil(0.6 * SCORES), "run from 1 to 3, so none reaches 4"),
        (6 - SCORES, "An AUC is clearly below 0.5."),
        (replace_scores((1, 3), np.nan), "Left out for too few reads in some arm: R4."),
        (
            replace_scores((1, slice(None), 7), np.nan),
            "1 case had reads in arm a or arm b but not in both. The first is 7.",
        ),
    ],
    ids=["missing code", "short scale", "reversed", "reader left out", "unpaired case"],
)
def test_misleading_data_produces_a_caution(scores, expected_text):
    [caution] = collect_cautions(ReportContext(analysis=analyze(build_long_ratings(scores, TRUTH)), title=""))
    assert expected_text in caution


def test_a_mean_over_unpaired_cases_reports_its_sample_size():
    analysis = analyze(build_long_ratings(replace_scores((1, slice(None), 7), np.nan)), Plan(quality_items=["score"]))
    [table] = build_quality_tables(ReportContext(analysis=analysis, title=""))
    assert [cell.detail for cell in table.rows[0][1:4]] == ["1 left out", "n = 30", ""]
