import json
import re

import pytest
from django.core.management import CommandError, call_command

from imaging.files import write_volume
from tests.server import run_command


def test_a_dicom_series_and_its_correction_produce_one_json_and_one_offline_report(phantom_factory, tmp_path, capsys):
    scan_path, corrected_path, output_directory = tmp_path / "<b>scan", tmp_path / "corrected.nii", tmp_path / "out"
    write_volume(phantom_factory(), scan_path)
    write_volume(phantom_factory(ring_hu=10), corrected_path)

    call_command(
        "phantom", scan_path, "--out", output_directory, "--corrected", corrected_path, "--protocol", "chest-hr"
    )

    result = json.loads((output_directory / "phantom.json").read_text())
    assert result["ct_numbers"]["bone"] == pytest.approx(910, abs=1)
    assert (result["verdicts"]["bone"], result["verdicts"]["cnr"]) == ("pass", "not_applicable")
    assert (result["resolution_lp_per_cm"], result["verdicts"]["resolution"]) == (7, "fail")
    assert result["check"] == {"name": "<b>scan", "corrected_scan": "corrected.nii"}
    assert result["worsened"] == ["artifacts"]
    report = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "Worse after correction: Artifacts" in report
    assert "&lt;b&gt;scan" in report
    assert report.count("data:image/png") == 12
    assert not re.search(r"<script|https?://", report)
    assert re.search(r"Artifacts +none seen +none pass +major fail", capsys.readouterr().out)
    assert sorted(path.name for path in output_directory.iterdir()) == ["phantom.json", "report.html"]


def test_a_rejected_scan_is_reported_and_nothing_is_written(phantom_factory, tmp_path):
    write_volume(phantom_factory().replace_voxels(phantom_factory().voxels[:26]), tmp_path / "short.nii")

    with pytest.raises(CommandError, match=r"short\.nii: .*module 4"):
        call_command("phantom", tmp_path / "short.nii", "--out", tmp_path / "out")

    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("corrected_name", ["corrected", "corrected.nii"])
def test_the_model_is_read_from_the_description_of_the_corrected_scan(phantom_factory, tmp_path, corrected_name):
    description = "Motion corrected 0123456789ab steps 8 seed 0"
    write_volume(phantom_factory(), tmp_path / "scan.nii")
    write_volume(phantom_factory(), tmp_path / corrected_name, description=description)

    call_command("phantom", tmp_path / "scan.nii", "--out", tmp_path / "out", "--corrected", tmp_path / corrected_name)

    result = json.loads((tmp_path / "out/phantom.json").read_text())
    assert result["model"] == {"sha256_prefix": "0123456789ab", "description": description}
    assert description in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_the_command_runs_in_a_subprocess_without_a_home_directory(phantom_factory, tmp_path):
    write_volume(phantom_factory(), tmp_path / "scan.nii")

    process = run_command(tmp_path / "home", "phantom", tmp_path / "scan.nii", "--out", tmp_path / "out")

    assert process.returncode == 0, process.stderr
    assert (tmp_path / "out/report.html").read_text(encoding="utf-8").count("data:image/png") == 6
    assert not (tmp_path / "home").exists()
