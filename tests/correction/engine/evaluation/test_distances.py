import csv
import sys

import numpy as np
import pytest
import torch
from django.core.management import CommandError, call_command
from scipy import linalg

from correction.engine.evaluation.distances import compute_fid_and_kid
from imaging.files import write_volume
from tests.mr_scans import make_abdomen_volume


def generate_features(seed, sample_count, shift=0.0):
    rng = np.random.default_rng(seed)
    return rng.normal(shift, 1, (sample_count, 8)) * np.linspace(0.5, 2, 8)


def test_fid_and_kid_match_their_definitions():
    clean_features, other_features = generate_features(0, 300), 1.3 * generate_features(1, 200, 0.5)
    actual = compute_fid_and_kid(torch.from_numpy(clean_features), torch.from_numpy(other_features))
    clean_covariance, other_covariance = np.cov(clean_features.T), np.cov(other_features.T)
    fid = np.square(clean_features.mean(0) - other_features.mean(0)).sum() + np.trace(
        clean_covariance + other_covariance - 2 * linalg.sqrtm(clean_covariance @ other_covariance)
    )
    assert actual["fid"] == pytest.approx(fid.real, rel=1e-5)
    within_set_means = [
        ((features @ features.T / 8 + 1) ** 3)[~np.eye(len(features), dtype=bool)].mean()
        for features in (clean_features, other_features)
    ]
    kid = sum(within_set_means) - 2 * ((clean_features @ other_features.T / 8 + 1) ** 3).mean()
    assert actual["kid"] == pytest.approx(kid, abs=actual["kid_sd"] / 2)
    assert actual == compute_fid_and_kid(torch.from_numpy(clean_features), torch.from_numpy(other_features))


@pytest.fixture
def unpaired_paths(tmp_path):
    for seed, name in enumerate(["moving", "clean"]):
        write_volume(make_abdomen_volume(seed, slice_count=20, size=64), tmp_path / f"{name}.nii")
    return tmp_path / "moving.nii", tmp_path / "clean.nii"


def test_unpaired_sets_are_measured_before_and_after_correction(unpaired_paths, tmp_path, monkeypatch):
    def compute_row_means(volume):
        return torch.from_numpy(volume.voxels.mean(2)[:, ::8] / 700)

    monkeypatch.setattr("correction.cli.unpaired.load_feature_extractor", lambda device: compute_row_means)
    call_command("evaluate", unpaired_paths[0], clean=unpaired_paths[1], out=tmp_path / "out")
    rows = {
        row["figure"]: row for row in csv.DictReader((tmp_path / "out/figures.csv").read_text("utf-8-sig").splitlines())
    }
    expected = compute_fid_and_kid(
        *(compute_row_means(make_abdomen_volume(seed, slice_count=20, size=64)) for seed in (1, 0))
    )
    assert float(rows["fid_before"]["value"]) == pytest.approx(expected["fid"])
    assert (rows["kid_after"]["n"], len(rows)) == ("20", 6)


def test_too_few_slices_raise_a_command_error(unpaired_paths, tmp_path):
    write_volume(make_abdomen_volume(), tmp_path / "few.nii")
    with pytest.raises(CommandError, match="at least 20 slices in each set, and the clean scans have 4"):
        call_command("evaluate", unpaired_paths[0], clean=tmp_path / "few.nii")


def test_a_missing_extra_is_reported(unpaired_paths, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(CommandError, match=r"Run: pip install huggingface_hub torchmetrics"):
        call_command("evaluate", unpaired_paths[0], clean=unpaired_paths[1])
