"""Speed and robustness of MRI correction.

python -m benchmarks.correction_mri speed          a generated 320×320×16 stack in which every slice has moved
python -m benchmarks.correction_mri exports PAIRS  pairs as a scanner may export them: interpolated, or cropped
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.correction_speed import measure_median_seconds, time_correct_command
from benchmarks.pair_files import find_pair_paths
from correction.engine.core.model_card import BUNDLED_MODEL_PATHS
from correction.engine.core.mr_stack import MriStack
from correction.engine.evaluation.mri import compute_pair_metrics
from correction.engine.loading.corrector import Corrector, load_corrector
from correction.engine.simulation.mri.acquisition import apply_scanner_effects
from correction.engine.simulation.mri.scenes import AbdomenGenerator
from correction.engine.simulation.mri.simulate import simulate_motion
from imaging.volume import Volume

CROPPED_SIDE = 201


def crop_centre(slices: np.ndarray) -> np.ndarray:
    top, left = ((side - CROPPED_SIDE + 1) // 2 for side in slices.shape[1:])
    return slices[:, top : top + CROPPED_SIDE, left : left + CROPPED_SIDE]


EXPORTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Interpolated to twice the matrix": lambda slices: np.stack([ndimage.zoom(image, 2).clip(0) for image in slices]),
    f"Cropped to the central {CROPPED_SIDE} pixels": crop_centre,
}


def benchmark_speed(corrector: Corrector, repeat_count: int) -> None:
    rng = np.random.default_rng(0)
    stack = apply_scanner_effects(AbdomenGenerator(16, 320, [], rng).generate_stack(), rng)
    volume, _ = simulate_motion(Volume((700 * stack).short().numpy(), np.eye(4), "MR"), seed=0)
    if corrector.device.type == "cpu":
        print(f"The whole command: {time_correct_command(volume, repeat_count, '--model=mri'):.1f} s")
    else:
        corrector.correct_volume(volume)
        seconds = measure_median_seconds(partial(corrector.correct_volume, volume), repeat_count)
        print(f"The loaded model on {corrector.device}: {seconds:.1f} s")


def benchmark_exports(corrector: Corrector, pairs_directory: Path) -> None:
    # Imported here so that the GPU benchmark does not require the image file libraries.
    from imaging.files import read_volume

    for name, export in EXPORTS.items():
        rows = []
        for paths in find_pair_paths(pairs_directory):
            motion_free, motion_corrupted = (
                Volume(export(MriStack(read_volume(path)).voxels.astype(np.float32)), np.eye(4), "MR") for path in paths
            )
            metrics = compute_pair_metrics(motion_free, motion_corrupted, corrector.correct_volume(motion_corrupted))
            rows.append([metrics["ssim_before"], metrics["ssim_after"], metrics["error_cut"]])
        print(name + ": SSIM {:.3f} to {:.3f}, error cut {:.2f}".format(*np.mean(rows, axis=0)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", help="cpu or cuda (default: the GPU when there is one)")
    benchmarks = parser.add_subparsers(dest="benchmark", required=True)
    benchmarks.add_parser("speed").add_argument("--repeats", type=int, default=3)
    benchmarks.add_parser("exports").add_argument("pairs", type=Path)
    options = parser.parse_args()
    corrector = load_corrector(BUNDLED_MODEL_PATHS["mri"], options.device)
    if options.benchmark == "speed":
        benchmark_speed(corrector, options.repeats)
    else:
        benchmark_exports(corrector, options.pairs)


if __name__ == "__main__":
    main()
