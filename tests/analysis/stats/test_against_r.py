"""Compare results for the synthetic study in the paper's design with R's values and the published ones."""

import pandas as pd
import pytest

from analysis.stats.plan import PAPER_ARMS, PAPER_LESIONS, PAPER_QUALITY
from tests.analysis.studies import PAPER_LIKE, analyze_paper_study, load_paper_json

PAIR = "corrected-motion"


def test_every_default_result_agrees_with_r():
    results = analyze_paper_study().results
    expected_rows = pd.read_csv(PAPER_LIKE / "expected_results.csv")
    assert len(expected_rows) == 262
    for expected in expected_rows.itertuples():
        actual = results.get(expected.table, expected.item, expected.arm, expected.statistic, expected.subgroup)
        assert actual.value == pytest.approx(expected.value, abs=1e-6, nan_ok=True), expected
        assert actual.estimate.is_known or actual.note
        if not pd.isna(expected.ci_low):
            assert (actual.estimate.low, actual.estimate.high) == pytest.approx(
                (expected.ci_low, expected.ci_high), abs=expected.ci_tolerance
            ), expected


@pytest.mark.parametrize("item", PAPER_QUALITY + PAPER_LESIONS)
def test_all_six_icc_forms_agree_with_psych(item):
    names = {"ICC1": "1_1", "ICC2": "2_1", "ICC3": "3_1", "ICC1k": "1_k", "ICC2k": "2_k", "ICC3k": "3_k"}
    for arm, forms in load_paper_json("r_values")["icc"][item].items():
        for reference_name, suffix in names.items():
            actual = analyze_paper_study().results.get("icc", item, arm, f"icc{suffix}")
            assert actual.estimate[:3] == pytest.approx(
                [forms[reference_name]["icc"], *forms[reference_name]["ci"]], abs=1e-6
            )


@pytest.mark.parametrize("item", PAPER_LESIONS[1:])
def test_the_delong_difference_has_the_interval_of_proc(item):
    expected = load_paper_json("r_values")["lesions"][item]["auc"]["median"]["delong"]
    actual = analyze_paper_study().results.get("auc", item, PAIR, "auc_difference")
    assert actual.estimate[:3] == pytest.approx([expected["diff"], *expected["ci"]], abs=1e-9)


def test_the_nri_has_a_wald_interval():
    expected = load_paper_json("r_values")["all_lesions"]["nri"]["paper"]
    actual = analyze_paper_study().results.get("nri", "all_lesions", PAIR, "nri").estimate
    assert (actual.value - actual.low, actual.high - actual.value) == pytest.approx(
        [1.959964 * expected["se_wald"]] * 2
    )


def test_four_reclassifications_are_too_few_for_an_interval_that_excludes_zero():
    """All four reclassifications are correct: an unadjusted Wald interval excludes 0, but the sign test's p = 0.125."""
    actual = analyze_paper_study().results.get("nri", "sdh", PAIR, "nri").estimate
    variance = (3 / 33 - (1 / 33) ** 2) / 33 + (5 / 31 - (3 / 31) ** 2) / 31
    assert actual.value - actual.low == pytest.approx(1.959964 * variance**0.5)
    assert actual.low < 0


def test_the_reclassified_cases_match_the_18_published_cases():
    counts = analyze_paper_study().reclassified["change"].value_counts().to_dict()
    assert counts == {"up_event": 5, "down_event": 4, "down_nonevent": 8, "up_nonevent": 1}


def test_the_low_confidence_subgroup_is_the_papers_18_of_31():
    row = analyze_paper_study().results.get("quality", "diagnostic_confidence", PAIR, "improved", "low_confidence")
    assert (row.value, row.n) == (18, 31)


def test_the_lesion_counts_are_those_of_the_papers_first_table():
    counts = [analyze_paper_study().results.get("patients", item, "all", "count").value for item in PAPER_LESIONS]
    assert counts == [1, 34, 31, 27, 26, 17, 40, 13]


def test_single_reads_produce_the_published_quality_table_labelled_as_description():
    results = analyze_paper_study(unit="read").results
    for item, published_row in load_paper_json("printed")["table2"].items():
        for arm in PAPER_ARMS:
            for statistic, value in published_row[arm].items():
                assert round(results.get("quality", item, arm, statistic).value, 2) == value
        p = results.get("quality", item, PAIR, "p_wilcoxon")
        assert p.value == pytest.approx(load_paper_json("r_values")["quality"][item]["pooled"]["wilcoxon"]["p_normal"])
        assert "description, not inference" in p.note


def test_single_reads_produce_17_of_the_18_published_aucs_and_the_p_values_of_proc():
    results, match_count = analyze_paper_study(unit="read").results, 0
    for name, published_row in load_paper_json("printed")["table4"].items():
        item = "all_lesions" if name == "all" else name
        expected = (load_paper_json("r_values")["lesions"] | load_paper_json("r_values"))[item]["auc"]["pooled"]
        assert results.get("auc", item, PAIR, "p_delong").value == pytest.approx(expected["delong"]["p"])
        for arm in PAPER_ARMS[:2]:
            actual = results.get("auc", item, arm, "auc")
            match_count += round(actual.value, 3) == published_row[arm]["auc"]
            assert actual.estimate.has_interval == bool(published_row[arm]["ci"])
            if published_row[arm]["ci"]:
                assert (actual.estimate.low, actual.estimate.high) == pytest.approx(published_row[arm]["ci"], abs=0.03)
    assert match_count == 17
    assert results.get("auc", "all_lesions", PAIR, "p_clustered").value == pytest.approx(
        expected["clustered_by_case"]["p"]
    )
