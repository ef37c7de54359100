import csv
import json

import numpy as np
import pytest
from django.core.management import CommandError, call_command
from skimage.metrics import peak_signal_noise_ratio

from correction.engine.core.model_card import BUNDLED_MODEL_PATHS, read_card
from correction.engine.simulation.mri.simulate import simulate_motion
from imaging.files import read_volume, write_volume
from tests.mr_scans import make_abdomen_volume


@pytest.fixture(scope="module")
def pairs_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mri")
    write_volume(make_abdomen_volume(slice_count=2), directory / "scan")
    call_command("simulate_motion", directory / "scan", "--ssim-band", "0.7", "0.8", out=directory / "pairs")
    return directory / "pairs"


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_mr_dicom_requires_no_option_to_be_simulated_and_its_record_replays(pairs_directory, tmp_path):
    (record_path,) = pairs_directory.glob("*.json")
    assert all(0.7 < entry["ssim"] < 0.8 for entry in json.loads(record_path.read_text())["slices"])
    call_command("simulate_motion", next(pairs_directory.glob("*_still*")), replay=record_path, out=tmp_path)
    original_voxels, replayed_voxels = (
        read_volume(next(entry.glob("*_motion1.nii.gz"))).voxels for entry in (pairs_directory, tmp_path)
    )
    # NIfTI rounds the pixel size.
    assert abs(original_voxels - replayed_voxels).max() <= 1


def test_the_default_model_follows_the_dicom_modality_and_nifti_requires_the_model_option(tmp_path):
    motion_corrupted, _ = simulate_motion(make_abdomen_volume(), seed=0)
    for name in ("dicom", "scan.nii"):
        write_volume(motion_corrupted, tmp_path / name)
    call_command("correct", tmp_path / "dicom", tmp_path / "out")
    call_command("correct", tmp_path / "scan.nii", tmp_path / "out.nii", model="mri")
    result = read_volume(tmp_path / "out")
    assert result.modality == "MR"
    assert np.array_equal(result.voxels, read_volume(tmp_path / "out.nii").voxels)
    assert not np.array_equal(result.voxels, motion_corrupted.voxels)
    with pytest.raises(CommandError, match="If it is MR, give --model mri"):
        call_command("correct", tmp_path / "scan.nii", tmp_path / "refused.nii")


def test_evaluate_reports_ssim_mae_psnr_and_the_sweep_over_steps(pairs_directory, tmp_path):
    call_command("evaluate", pairs_directory, "--sweep=steps", model="mri", out=tmp_path)
    metrics = {row["figure"]: float(row["value"]) for row in read_csv_rows(tmp_path / "figures.csv")}
    motion_free, motion_corrupted = (
        read_volume(next(pairs_directory.glob(name))).voxels for name in ("*_still*", "*_motion1.nii.gz")
    )
    data_range = np.percentile(motion_free, 99.9)
    assert metrics["psnr_before"] == pytest.approx(
        peak_signal_noise_ratio(motion_free, motion_corrupted, data_range=data_range), abs=1e-3
    )
    assert metrics["mae_before"] == pytest.approx(abs(motion_corrupted - motion_free).mean() / data_range, rel=1e-4)
    assert 0.7 < metrics["ssim_before"] < metrics["ssim_after"]
    rows = read_csv_rows(tmp_path / "sweep-steps.csv")
    assert [row["steps"] for row in rows] == ["2", "5", "10", "20", "40"]
    assert float(rows[1]["ssim_after"]) == pytest.approx(metrics["ssim_after"])


def test_fine_tuning_preserves_the_lineage_and_its_scans_cannot_then_be_evaluated(pairs_directory, tmp_path):
    motion_free = next(pairs_directory.glob("*_still*"))
    call_command("train", motion_free, start_from="mri", steps=2, generated_share=0, out=tmp_path)
    card, parent = read_card(tmp_path / "model.safetensors"), read_card(BUNDLED_MODEL_PATHS["mri"])
    assert set(card.trained_on) == {*parent.trained_on, make_abdomen_volume(slice_count=2).compute_fingerprint()}
    with pytest.raises(CommandError, match="trained on this scan"):
        call_command("evaluate", pairs_directory, model=str(tmp_path / "model.safetensors"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--variant=bis"], "need --modality mri"),
        (["train", "--modality=mri", "--variant=bis"], "Only a new SANA-I2I model"),
        (["train", "--modality=mri", "--start-from=ct"], "not a model for mri"),
        (["evaluate", ".", "--model=mri", "--sweep=guidance"], "Only SANA-I2I models"),
        (["evaluate", ".", "--model=ct", "--sweep=steps"], "Sweeps are for MRI"),
    ],
)
def test_options_that_do_not_fit_the_model_are_rejected_and_nothing_is_written(tmp_path, arguments, message):
    with pytest.raises(CommandError, match=message):
        call_command(*arguments, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
