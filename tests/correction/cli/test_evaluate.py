"""Tests of `evaluate` on clean scans, with each kind of model."""

import csv
import json
import shutil

import pytest
from django.core.management import CommandError, call_command

from imaging.files import read_volume, write_volume
from tests.mr_scans import make_abdomen_volume


@pytest.fixture(scope="module")
def scans_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans")
    for seed in (0, 1):
        write_volume(make_abdomen_volume(seed, slice_count=3, size=96), directory / f"scan{seed}.nii")
    return directory


def read_verdicts(directory):
    return json.loads((directory / "verdicts.json").read_text())


def test_a_program_is_screened_beside_the_bundled_model(scans_directory, tmp_path):
    name = "=<b>copy"
    call_command("evaluate", scans_directory, run="cp {input} {output}", name=name, beside=["mri"], out=tmp_path)
    verdicts = read_verdicts(tmp_path)
    assert (len(verdicts), verdicts[name]) == (2, "no_effect")
    rows = list(csv.DictReader((tmp_path / "figures.csv").read_text("utf-8-sig").splitlines()))
    figures = {row["figure"]: row for row in rows if row["model"] == f"'{name}"}
    assert float(figures["error_cut"]["value"]) == float(figures["faded"]["value"]) == 0
    assert float(figures["ssim_after"]["ci_low"]) < float(figures["ssim_after"]["value"]) < 1
    assert "=&lt;b&gt;copy" in (tmp_path / "report.html").read_text()


def test_finished_images_are_written_out_and_read_back(scans_directory, tmp_path):
    inputs, results, options = tmp_path / "inputs", tmp_path / "ours", {"degradation": "noise"}
    call_command("evaluate", scans_directory, write_inputs=inputs, **options)
    results.mkdir()
    for path in inputs.iterdir():
        shutil.copy(inputs / path.name.replace("degraded", "clean"), results / f"out_{path.name}")
    call_command("evaluate", scans_directory, results=results, out=tmp_path / "out", **options)
    assert read_verdicts(tmp_path / "out") == {"ours": "helps"}

    with pytest.raises(CommandError, match=r"no result of scan0_clean.*seed must be those"):
        call_command("evaluate", scans_directory, results=results, seed=1, out=tmp_path / "refused", **options)
    path = min(results.iterdir())
    volume = read_volume(path)
    write_volume(volume.replace_voxels(volume.voxels[1:]), path)
    with pytest.raises(CommandError, match=r"result of scan0_clean-findings_\w+: The output is on another grid"):
        call_command("evaluate", scans_directory, results=results, out=tmp_path / "refused", **options)
    assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model=ct"], "not CT in Hounsfield units"),
        (["--model=mri", "--beside=ct"], "is for CT"),
        (["--model=mri", "--results=."], "--results cannot be combined with --model"),
        (["--degradation=noise", "--severity=double-skull"], "the severity is one of"),
        (["--run=false {input} {output}"], "scan0_clean"),
    ],
)
def test_invalid_requests_are_refused_and_write_nothing(scans_directory, tmp_path, arguments, message):
    with pytest.raises(CommandError, match=message):
        call_command("evaluate", scans_directory, *arguments, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
