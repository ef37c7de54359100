"""The image metrics of a CT model on a clean scan and on a pair. Arrays are axial HU."""

import numpy as np
import torch

from correction.engine.core.similarity import SSIM_WINDOW_SIZE, compute_ssim
from correction.engine.evaluation.anatomy import CtAnatomy
from correction.engine.evaluation.metrics import BRAIN_WINDOW, PairComparison, compute_mean

SSIM_STRIDE = 2


def measure_clean_change(anatomy: CtAnatomy, output: np.ndarray) -> dict[str, float]:
    """Return the change that a model makes to the soft tissue of a clean scan."""
    change_hu = (output - anatomy.values)[anatomy.tissue_mask]
    # The median ignores the change beside bone, which sharpness measures.
    bias_hu = abs(float(np.median(change_hu))) if change_hu.size else np.nan
    return {"still_change_hu": compute_mean(abs(change_hu)), "still_bias_hu": bias_hu}


def measure_pair(comparison: PairComparison, output: np.ndarray) -> dict[str, float]:
    metrics = {
        **comparison.measure_false_volumes(output),
        **comparison.measure_detail(output),
        **comparison.compute_mae_reductions(output),
        **comparison.count_false_bleeds(output),
    }
    metrics["error_cut"] = metrics["brain_error_cut"]
    for stage, scan in (("before", comparison.motion_corrupted), ("after", output)):
        stage_metrics = comparison.compute_texture_ratios(scan) | _measure_similarity(comparison, scan)
        metrics |= {f"{name}_{stage}": value for name, value in stage_metrics.items()}
    return metrics


def _measure_similarity(comparison: PairComparison, scan: np.ndarray) -> dict[str, float]:
    """Return the MAE in soft tissue, and the SSIM in the box around it, of the degraded slices in the brain window."""
    mask, window_width = comparison.soft_tissue_mask, BRAIN_WINDOW[1] - BRAIN_WINDOW[0]
    errors_hu = scan[mask].clip(*BRAIN_WINDOW) - comparison.motion_free[mask].clip(*BRAIN_WINDOW)
    box = np.ix_(mask.any(axis=(1, 2)), mask.any(axis=(0, 2)), mask.any(axis=(0, 1)))
    images = [torch.from_numpy(hu[box].clip(*BRAIN_WINDOW) / window_width) for hu in (scan, comparison.motion_free)]
    has_window = min(images[0].shape[1:]) >= SSIM_WINDOW_SIZE
    ssim = float(compute_ssim(images[0], images[1], SSIM_STRIDE).mean()) if has_window else np.nan
    return {"mae": compute_mean(abs(errors_hu)), "ssim": ssim}
