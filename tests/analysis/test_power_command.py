import io

import pytest
from django.core.management import CommandError, call_command

from tests.analysis.studies import PAPER_LIKE

# Van Dyke's variances, for which Hillis reports 170 cases with 6 readers.
VARIANCE_OPTIONS = (
    "--pilot-cases 114 --var-arm-by-reader 0.0002004 --var-error 0.00080229 --cov1 0.00034661 --cov2 0.00034407"
)


def run_power_command(arguments):
    call_command("power", *arguments.split(), stdout=(stdout := io.StringIO()))
    return stdout.getvalue()


def test_stated_variances_produce_power_and_sample_size():
    stdout = run_power_command(f"{VARIANCE_OPTIONS} --cov3 0.00023903 --effect 0.05 --readers 6 --cases 251")
    assert "the power to find a difference of 0.05 is 89.2%" in stdout
    assert "With 6 readers, 80% power needs 170 cases." in stdout


def test_a_pilot_without_reader_variance_produces_a_warning(test_data):
    stdout = run_power_command(f"{test_data}/statistics/public/franken.csv --effect 0.05 --readers 5")
    assert "needs 167 cases" in stdout
    assert "taken as zero" in stdout


def test_a_missing_variance_is_reported():
    with pytest.raises(CommandError, match="state the variances: --cov3"):
        run_power_command(f"{VARIANCE_OPTIONS} --effect 0.05")


def test_an_effect_in_percentage_points_is_rejected_for_an_auc():
    with pytest.raises(CommandError, match="AUC for all lesions is a fraction"):
        run_power_command(f"{PAPER_LIKE}/ratings.csv --effect 5 --readers 6")


def test_the_output_states_the_hypothesis_test():
    stdout = run_power_command(f"{VARIANCE_OPTIONS} --cov3 0.00023903 --effect 0 --margin 0.05 --readers-are fixed")
    assert "fixed readers, random cases, one-sided alpha 0.025" in stdout


def test_a_stated_effect_of_five_is_rejected_unless_the_endpoint_is_a_score():
    with pytest.raises(CommandError, match="AUC is a fraction"):
        run_power_command(f"{VARIANCE_OPTIONS} --cov3 0.00023903 --effect 5")
    assert "for mean score" in run_power_command(
        f"{VARIANCE_OPTIONS} --cov3 0.00023903 --effect 5 --endpoint mean_score"
    )


def test_a_case_table_without_truth_does_not_fall_back_on_the_reference_arm(tmp_path):
    case_files = PAPER_LIKE.with_name("ordinary_files") / "cases"
    case_text, case_path = (case_files / "clean.csv").read_text(), tmp_path / "cases.csv"
    arguments = f"{case_files}/ratings.csv --case-table {case_path} --effect 0.05 --readers 6"
    expected = run_power_command(arguments.replace(str(case_path), f"{case_files}/clean.csv"))
    case_path.write_text(case_text.replace(",0\n", ",０\n"), encoding="utf-8")
    assert run_power_command(arguments) == expected
    case_path.write_text("\n".join(line.rpartition(",")[0] for line in case_text.splitlines()))
    with pytest.raises(CommandError, match=r"cases\.csv has no truth"):
        run_power_command(arguments)
