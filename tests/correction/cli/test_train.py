import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from django.core.management import CommandError, call_command

from correction.engine.core.model_card import read_card
from imaging.files import read_volume, write_volume

pytestmark = pytest.mark.slow

MINIMAL_OPTIONS = ["--width=8", "--batch-size=1", "--length-mm=10", "--steps=2"]
MANAGE = Path(__file__).parents[3] / "manage.py"


def test_training_holds_out_a_patient_and_writes_a_model_and_images(heads_directory, tmp_path, capsys):
    call_command("train", heads_directory, *MINIMAL_OPTIONS, out=tmp_path / "ours")
    card = read_card(tmp_path / "ours/model.safetensors")
    fingerprints_by_patient = [
        sorted(read_volume(path).compute_fingerprint() for path in case.iterdir())
        for case in heads_directory.glob("case*")
    ]
    assert card.name == "ours"
    assert card.trained_on in fingerprints_by_patient
    assert (tmp_path / "ours/validation/step-0000002.png").exists()
    stdout = capsys.readouterr().out
    assert "Step 2: loss" in stdout
    assert f"brain_error_cut {card.validation['brain_error_cut']:.3f}" in stdout


@pytest.mark.extended
def test_two_processes_train_one_model_on_the_pairs_of_both(tmp_path):
    # Use a single-stage model to reduce the run time: its examples require no reconstruction.
    arguments = [
        *MINIMAL_OPTIONS,
        "--start-from",
        Path(__file__).parents[1] / "engine/stored_models/ct-0.1.0.safetensors",
    ]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [
        *launcher,
        "--nproc-per-node=2",
        MANAGE,
        "train",
        *arguments,
        "--device=cpu",
        "--name=x",
        "--out",
        tmp_path / "two",
    ]
    assert subprocess.check_output(command, text=True, timeout=300).count("Step 2: loss") == 1
    call_command("train", *arguments, device="cpu", name="x", out=tmp_path / "one")
    single_process_card, two_process_card = (
        read_card(tmp_path / name / "model.safetensors") for name in ("one", "two")
    )
    assert single_process_card.history == two_process_card.history
    assert two_process_card.validation
    assert single_process_card.sha256 != two_process_card.sha256


def test_the_paper_preset_trains_and_validates_on_crops(tmp_path, monkeypatch):
    monkeypatch.setattr("correction.engine.ct.paper.model.PaperModel.default_steps", 1)
    call_command("train", *MINIMAL_OPTIONS, "--preset=paper", "--crop", "2", "16", out=tmp_path / "run")
    card = read_card(tmp_path / "run/model.safetensors")
    assert card.architecture == {"crop": [2, 16]}
    # An untrained network returns a flat image at the level of the brain.
    assert card.validation["bone_error_cut"] < 0
    (tmp_path / "ordinary").touch()
    assert (tmp_path / "run/model.safetensors").stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_scans_that_are_not_ct_are_reported_and_nothing_is_written(heads_directory, tmp_path):
    scan = read_volume(heads_directory / "case001/reference.nii")
    write_volume(scan.replace_voxels(scan.voxels + 1100), tmp_path / "mr.nii")
    with pytest.raises(CommandError, match=r"mr\.nii: The scan is not CT"):
        call_command("train", tmp_path / "mr.nii", *MINIMAL_OPTIONS, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.extended
def test_a_model_trained_on_uneven_dicom_records_the_nifti_fingerprint(heads_directory, tmp_path):
    volume = read_volume(min(heads_directory.rglob("reference.nii")))
    uneven_volume = replace(volume, slice_indices=np.arange(len(volume.voxels)) ** 1.1)
    write_volume(uneven_volume, tmp_path / "dicom")
    write_volume(read_volume(tmp_path / "dicom"), tmp_path / "scan.nii")
    call_command("train", tmp_path / "dicom", *MINIMAL_OPTIONS, out=tmp_path / "model")
    card = read_card(tmp_path / "model/model.safetensors")
    assert len(card.trained_on) == 1
    assert card.get_training_fingerprints() == {
        read_volume(tmp_path / name).compute_fingerprint() for name in ("dicom", "scan.nii")
    }
