"""Tests of `simulate_motion`, which writes image pairs, and `evaluate`, which measures a model on them."""

import csv
import shutil
from dataclasses import replace

import pytest
from django.core.management import CommandError, call_command

from correction.cli.pairs import read_motion_record
from correction.engine.core.model_card import BUNDLED_MODEL_PATHS
from correction.engine.loading.serialization import load_model, save_model
from imaging.files import read_volume, write_volume
from readerstudy.common.errors import InputError


@pytest.fixture(scope="module")
def pairs_directory(heads_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("pairs")
    call_command("simulate_motion", heads_directory / "case001/reference.nii", out=output_directory, severity="severe")
    return output_directory


def test_a_pair_has_a_record_that_replays_it(pairs_directory, heads_directory, tmp_path):
    call_command(
        "simulate_motion",
        heads_directory / "case001/reference.nii",
        out=tmp_path,
        replay=pairs_directory / "reference_motion1.json",
    )
    original_voxels, replayed_voxels = (
        read_volume(directory / "reference_motion1.nii.gz").voxels for directory in (pairs_directory, tmp_path)
    )
    assert (original_voxels == replayed_voxels).all()
    assert (original_voxels != read_volume(pairs_directory / "reference_still.nii.gz").voxels).any()


def test_one_invalid_scan_prevents_all_output(heads_directory, tmp_path):
    scan = read_volume(heads_directory / "case001/reference.nii")
    write_volume(scan.replace_voxels(scan.voxels[:2]), tmp_path / "in/a.nii")
    write_volume(scan.replace_voxels(scan.voxels + 1100), tmp_path / "in/b.nii")
    with pytest.raises(CommandError, match=r"b\.nii: The scan is not CT"):
        call_command("simulate_motion", tmp_path / "in", out=tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_evaluate_writes_metrics_and_images(pairs_directory, tmp_path, capsys):
    call_command("evaluate", pairs_directory, out=tmp_path, steps=1)
    rows = csv.DictReader((tmp_path / "figures.csv").read_text().splitlines())
    metrics = {row["figure"]: float(row["value"]) for row in rows}
    assert metrics["brain_error_cut"] > 0.2
    assert metrics["still_change_hu"] == 0
    assert {"faded", "invented_ml", "p10", "detail_match", "detail_kept", "false_ml"} <= metrics.keys()
    assert 0.2 < metrics["bright_before"] < 0.9
    assert (tmp_path / "reference_motion1.png").read_bytes().startswith(b"\x89PNG")
    assert "simulated motion" in capsys.readouterr().out


def test_a_model_is_not_evaluated_on_its_training_scans(pairs_directory, tmp_path):
    model, card = load_model(BUNDLED_MODEL_PATHS["ct"])
    fingerprint = read_volume(pairs_directory / "reference_still.nii.gz").compute_fingerprint()
    save_model(model, replace(card, trained_on=[fingerprint]), tmp_path / "model")
    with pytest.raises(CommandError, match="trained on this scan"):
        call_command("evaluate", pairs_directory, model=str(tmp_path / "model"))


def test_a_directory_without_pairs_is_rejected_with_a_reason(pairs_directory, tmp_path):
    with pytest.raises(CommandError, match="holds no usable series"):
        call_command("evaluate", tmp_path)
    shutil.copy(pairs_directory / "reference_motion1.nii.gz", tmp_path)
    with pytest.raises(CommandError, match=r"no reference_still\.nii\.gz beside it"):
        call_command("evaluate", tmp_path)


def test_a_deeply_nested_motion_record_is_rejected(tmp_path):
    (tmp_path / "record.json").write_text("[" * 990 + "]" * 990)
    with pytest.raises(InputError, match="not a record"):
        read_motion_record(tmp_path / "record.json")
