"""Score a CT `paper` model that was trained with --crop on random crops, since a whole scan takes hours on a CPU.

    python -m benchmarks.correction_crops MODEL PAIRS

PAIRS has NAME_still.nii.gz and NAME_motionK.nii.gz on the model's grid: pixels of 1 mm and slices of 2.5 mm.
Each crop is centred on a random soft-tissue voxel of a moved slice.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from benchmarks.pair_files import find_pair_paths
from correction.engine.core.intensity import invert_equalisation
from correction.engine.ct.paper.model import PaperModel
from correction.engine.evaluation.metrics import BONE_WINDOW, BRAIN_WINDOW, PairComparison
from correction.engine.loading.corrector import load_corrector
from imaging.files import read_volume

MIN_HEAD_HU = -200
# A control: in soft tissue, a model can lower the error by erasing everything.
FLAT_HU = 30


def sample_crops(
    pairs_directory: Path, shape: np.ndarray, crop_count: int, seed: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield `crop_count` (motion-free, corrupted, is moved, is soft tissue) crops of `shape` from each pair."""
    rng = np.random.default_rng(seed)
    for paths in find_pair_paths(pairs_directory):
        pair = PairComparison(*map(read_volume, paths))
        is_moved = np.broadcast_to(pair.is_moved[:, None, None], pair.motion_free.shape)
        arrays = pair.motion_free, pair.motion_corrupted, is_moved, pair.anatomy.tissue_mask
        for centre in rng.choice(np.argwhere(pair.soft_tissue_mask), crop_count):
            start = (centre - shape // 2).clip(0, is_moved.shape - shape)
            yield tuple(array[tuple(map(slice, start, start + shape))] for array in arrays)


def describe_errors(input_errors: np.ndarray, sample_errors: np.ndarray, mask: np.ndarray) -> str:
    """Format the mean errors inside `mask`, with a 95% bootstrap interval over crops (axis 0) of their difference."""
    difference_sums, voxel_counts = (
        values.sum(axis=(1, 2, 3), where=mask) for values in (sample_errors - input_errors, mask)
    )
    low, high = stats.bootstrap(
        (difference_sums, voxel_counts), lambda sums, counts: sums.sum() / counts.sum(), paired=True, rng=0
    ).confidence_interval
    before, after = input_errors[mask].mean(), sample_errors[mask].mean()
    return f"input {before:.1f}, sample {after:.1f}, difference {after - before:+.1f} ({low:+.1f} to {high:+.1f})"


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--crops", type=int, default=16, help="for each pair")
    parser.add_argument("--steps", type=int, default=PaperModel.default_steps)
    parser.add_argument("--seed", type=int, default=0, help="of the crop positions and the sampler's noise")
    options = parser.parse_args()
    corrector = load_corrector(options.model)
    model = corrector.model
    assert isinstance(model, PaperModel)
    shape = np.array([model.crop_slice_count, model.crop_side, model.crop_side])
    motion_free, corrupted, is_moved, is_soft_tissue = map(
        np.stack, zip(*sample_crops(options.pairs, shape, options.crops, options.seed), strict=True)
    )
    levels = model.sample_crops(torch.from_numpy(corrupted).to(corrector.device), options.seed, 0, options.steps)
    samples = invert_equalisation(levels).cpu().numpy()
    regions = {
        "Soft tissue of moved slices": (is_moved & is_soft_tissue, BRAIN_WINDOW),
        "Head in moved slices": (is_moved & (np.maximum(motion_free, corrupted) > MIN_HEAD_HU), BONE_WINDOW),
        "Soft tissue of still slices": (~is_moved & is_soft_tissue, BRAIN_WINDOW),
    }
    print(f"Mean absolute error in HU of {len(samples)} crops")
    for name, (mask, window) in regions.items():
        input_errors, sample_errors, flat_errors = (
            abs(np.clip(hu, *window) - motion_free.clip(*window)) for hu in (corrupted, samples, FLAT_HU)
        )
        print(f"{name}, window {window[0]} to {window[1]}: {describe_errors(input_errors, sample_errors, mask)}")
        print(f"    A flat image of {FLAT_HU} HU: {flat_errors[mask].mean():.1f}")


if __name__ == "__main__":
    main()
