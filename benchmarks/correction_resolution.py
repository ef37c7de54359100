"""Compare correction of a 512×512 scan at its native resolution with correction at 1 mm.

python benchmarks/correction_resolution.py SCAN [--model FILE]

Motion is simulated at full resolution. The same pairs are then evaluated at full resolution and downsampled by two.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from correction.engine.core.axial import AxialView
from correction.engine.core.model_card import BUNDLED_MODEL_PATHS
from correction.engine.evaluation.cases import DegradedScan, ScreeningCase, ScreeningSettings
from correction.engine.evaluation.screening import screen_models
from correction.engine.evaluation.trials import build_trials
from correction.engine.loading.corrector import load_corrector
from correction.engine.simulation.ct.simulate import simulate_motion
from imaging.files import read_volume
from imaging.modalities import AIR_HU
from imaging.volume import Volume


def downsample_by_two(volume: Volume) -> Volume:
    slice_count, row_count, column_count = volume.voxels.shape
    blocks = volume.voxels.clip(min=AIR_HU).reshape(slice_count, row_count // 2, 2, column_count // 2, 2)
    return Volume(blocks.mean(axis=(2, 4), dtype=np.float32), volume.affine * [2, 2, 1, 1], "CT")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scan", type=Path)
    parser.add_argument("--model", type=Path, default=BUNDLED_MODEL_PATHS["ct"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2], help="one draw of motion for each")
    options = parser.parse_args()
    motion_free, corrector = AxialView(read_volume(options.scan)).volume, load_corrector(options.model)
    scans = [simulate_motion(motion_free, seed=seed) for seed in options.seeds]

    def compute_figures(resample: Callable[[Volume], Volume]) -> dict:
        pairs = [DegradedScan(f"motion{i}", resample(scan), record) for i, (scan, record) in enumerate(scans)]
        trials = build_trials(ScreeningCase("scan", resample(motion_free), pairs), ScreeningSettings())
        return screen_models([trials], {"model": lambda image: corrector.correct_volume(image.volume)})["model"].figures

    full_resolution, half_resolution = compute_figures(lambda volume: volume), compute_figures(downsample_by_two)
    print(f"{'':<30} {motion_free.spacing[2]:.2f} mm  {2 * motion_free.spacing[2]:.2f} mm")
    for name, figure in full_resolution.items():
        if name in half_resolution:
            print(f"{name:<30} {figure.value:7.3f}  {half_resolution[name].value:7.3f}")


if __name__ == "__main__":
    main()
