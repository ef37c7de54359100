"""Ablation study of the default CT model: the metrics of `evaluate` with individual stages disabled.

python benchmarks/correction_stages.py PAIRS

PAIRS is a directory from `simulate_motion`. Each scan is corrected once, and its intermediate results are scored.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from correction.engine.core.axial import AxialView
from correction.engine.core.model_card import BUNDLED_MODEL_PATHS
from correction.engine.core.working import CorrectedSlices, WorkingStack
from correction.engine.ct.physics.correction import combine_stages
from correction.engine.ct.physics.reconstruction import Reconstruction
from correction.engine.evaluation.cases import ScreeningSettings
from correction.engine.evaluation.screening import screen_models
from correction.engine.evaluation.trials import build_trials
from correction.engine.loading.corrector import Corrector, load_corrector
from correction.screening.scans import CaseReader, extract_files
from imaging.volume import Volume

METRIC_NAMES = "faded invented_ml bright dark rim p10 detail_match detail_kept false_ml brain_error_cut bone_error_cut"
STAGES = ("No correction", "First estimate only", "No refiner", "One iteration", "Refiner last", "All stages")


def run_stages(corrector: Corrector, scan: Volume) -> dict[str, Volume]:
    iterations, update_estimate = [], Reconstruction.update_estimate

    def record_iteration(state: Reconstruction, solution: torch.Tensor, *arguments: Any) -> None:
        prior = state.estimate.clone()
        update_estimate(state, solution, *arguments)
        iterations.append((prior, solution, state.estimate.clone()))

    with patch.object(Reconstruction, "update_estimate", record_iteration):
        correction = corrector.run_correction(scan)
    print(scan.voxels.shape, [(slab.format_slices(), slab.status.value) for slab in correction.slabs], flush=True)
    indices = np.flatnonzero((correction.volume.voxels != scan.voxels).any(axis=(1, 2)))
    if not len(indices):
        return dict.fromkeys(STAGES, scan)
    stack = WorkingStack(scan, corrector.device)

    def build_volume(working_voxels: torch.Tensor) -> Volume:
        voxels = scan.voxels.copy()
        voxels[indices] = stack.to_native(
            CorrectedSlices(indices, stack.read_slices(indices), working_voxels[indices])
        ).round()
        return scan.replace_voxels(voxels)

    first_estimate, solution, refined_estimate = iterations[0]
    working_scan = stack.read_slices(np.arange(len(stack)))
    partial_results = (
        first_estimate,
        solution,
        combine_stages(solution, refined_estimate, working_scan),
        iterations[-1][-1],
    )
    return dict(zip(STAGES, [scan, *map(build_volume, partial_results), correction.volume], strict=True))


def cache_by_voxels(function: Callable[..., Any]) -> Callable[..., Any]:
    results = {}

    def cached_function(volume: Volume, *arguments: Any) -> Any:
        key = hash((volume.voxels.tobytes(), repr(arguments)))
        if key not in results:
            results[key] = function(volume, *arguments)
        return results[key]

    return cached_function


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs", type=Path)
    directory = parser.parse_args().pairs
    get_stages = cache_by_voxels(partial(run_stages, load_corrector(BUNDLED_MODEL_PATHS["ct"])))
    models = {name: lambda image, name=name: get_stages(AxialView(image.volume).volume)[name] for name in STAGES}
    with extract_files(directory) as files:
        cases = CaseReader(files, str(directory), "CT", print)
        results = screen_models((build_trials(case, ScreeningSettings()) for case in cases), models)
    print(f"{'':<20}", METRIC_NAMES)
    for name, result in results.items():
        print(f"{name:<20}", *(f"{result.figures[metric].value:{len(metric)}.2f}" for metric in METRIC_NAMES.split()))


if __name__ == "__main__":
    with torch.inference_mode():
        main()
