"""FID and KID between scans with real motion and unpaired motion-free scans."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from correction.cli.common import Report, iterate_usable_series
from correction.engine.core.mr_stack import MriStack
from correction.engine.evaluation.distances import compute_fid_and_kid, load_feature_extractor, validate_slice_count
from imaging.modalities import MR
from imaging.volume import Volume
from readerstudy.common.errors import prefix_errors


class UnpairedDataset:
    def __init__(self, motion_corrupted: Path, clean: Path, device: torch.device, seed: int, report: Report) -> None:
        self.motion_corrupted, self.clean, self.seed = (
            _read_scans(motion_corrupted, "moving", report),
            _read_scans(clean, "clean", report),
            seed,
        )
        self.extract_features = load_feature_extractor(device)
        self.clean_features = torch.cat([self.extract_features(scan) for scan in self.clean])
        self.input_metrics = self._compute_distances(lambda scan: scan, "before")

    def compute_metrics(self, correct: Callable[[Volume], Volume]) -> list[tuple[str, float, int]]:
        """Return (name, value, motion-corrupted slice count) rows, before and after applying `correct`."""
        return self.input_metrics + self._compute_distances(correct, "after")

    def _compute_distances(self, correct: Callable[[Volume], Volume], stage: str) -> list[tuple[str, float, int]]:
        features = torch.cat([self.extract_features(correct(scan)) for scan in self.motion_corrupted])
        metrics = compute_fid_and_kid(self.clean_features, features, self.seed)
        return [(f"{name}_{stage}", value, len(features)) for name, value in metrics.items()]


def _read_scans(directory: Path, set_name: str, report: Report) -> list[Volume]:
    scans, slice_count = [], 0
    for series in iterate_usable_series(directory, report):
        with prefix_errors(series.title):
            slice_count += len(MriStack(series.volume).voxels)
        scans.append(replace(series.volume, modality=MR.code))
    validate_slice_count(slice_count, set_name)
    return scans
