import json

import pytest
from scipy import stats

from analysis.stats import Sizing, Variances, analyze, pilot_variances, read_ratings
from readerstudy.common.errors import InputError
from tests.analysis.studies import build_long_ratings, generate_scores

VARIANCE_COMPONENTS = {
    "cases": 100,
    "var_arm_by_reader": 2e-4,
    "var_error": 8e-4,
    "cov1": 3e-4,
    "cov2": 3e-4,
    "cov3": 2e-4,
}


@pytest.mark.parametrize("name", ["vandyke", "franken"])
def test_power_and_sample_size_agree_with_rjafroc(test_data, name):
    expected = json.loads((test_data / f"statistics/public/{name}.expected.json").read_text())
    variances = pilot_variances(analyze(read_ratings(test_data / f"statistics/public/{name}.csv")))
    for row in expected["power"]:
        random_effects = {"random_readers": row["option"][0] == "R", "random_cases": row["option"][2] == "R"}
        sizing = Sizing(variances=variances, effect=row["effect"], **random_effects)
        assert sizing.power(row["readers"], row["cases"]) == pytest.approx(row["power"], abs=1e-6)
    for row in expected["sample_size"]:
        sizing = Sizing(variances=variances, effect=row["effect"])
        assert sizing.cases_needed(row["readers"], row["target_power"]) == row["cases"]


def test_power_for_non_inferiority_is_one_tail_of_the_non_central_t():
    denominator, mean_square = 2e-4 + 5e-4 + 4 * 1e-4, 2e-4 + 5e-4 - 1e-4
    df = 4 * (denominator / mean_square) ** 2
    expected = stats.nct.sf(stats.t.ppf(0.975, df), df, 0.04 / (2 * denominator / 5) ** 0.5)
    assert Sizing(variances=Variances(**VARIANCE_COMPONENTS), effect=-0.01, margin=0.05).power(5, 100) == pytest.approx(
        expected
    )


def test_too_few_readers_reach_the_target_with_no_number_of_cases():
    assert Sizing(variances=Variances(**VARIANCE_COMPONENTS), effect=0.01).cases_needed(2) is None


def test_a_huge_effect_has_power_one():
    assert Sizing(variances=Variances(**VARIANCE_COMPONENTS), effect=0.9).power(50, 20_000) == pytest.approx(1)


@pytest.mark.parametrize("invalid_values", [{"cov1": 9e-4}, {"cov2": 9e-4}, {"var_error": float("nan")}, {"cases": 0}])
def test_impossible_variances_are_rejected(invalid_values):
    with pytest.raises(InputError):
        Variances(**VARIANCE_COMPONENTS | invalid_values)


def test_a_split_plot_pilot_is_rejected_because_its_variances_do_not_scale_by_cases():
    scores, truth = generate_scores()
    scores[:, :2, :15] = scores[:, 2:, 15:] = float("nan")
    with pytest.raises(InputError, match="every case in every arm"):
        pilot_variances(analyze(build_long_ratings(scores, truth)))
