"""Metrics of an MRI model over pairs of motion-free and motion-corrupted scans."""

import numpy as np
import torch

from correction.engine.core.mr_stack import MriStack
from correction.engine.core.similarity import compute_ssim
from correction.engine.evaluation.metrics import compute_mae_reduction
from imaging.volume import Volume


def compute_similarity_metrics(motion_free: Volume, scan: Volume) -> dict[str, float]:
    """Return SSIM, MAE and PSNR of `scan`, scaled by the reference intensity of `motion_free`. SSIM clips to [0, 1]."""
    stack = MriStack(motion_free)
    target_slices = stack.to_normalized_tensor()
    actual_slices = torch.from_numpy(
        np.moveaxis(scan.voxels, stack.axis, 0).astype(np.float32) / np.float32(stack.reference_intensity)
    )
    return {
        "ssim": float(
            np.mean(
                [
                    compute_ssim(actual_slice.clamp(0, 1), target_slice.clamp(0, 1))
                    for actual_slice, target_slice in zip(actual_slices, target_slices, strict=True)
                ]
            )
        ),
        "mae": float((actual_slices - target_slices).abs().mean()),
        "psnr": float(-10 * (actual_slices - target_slices).square().mean().log10()),
    }


def compute_pair_metrics(motion_free: Volume, motion_corrupted: Volume, corrected_volume: Volume) -> dict[str, float]:
    input_metrics, corrected_metrics = (
        compute_similarity_metrics(motion_free, motion_corrupted),
        compute_similarity_metrics(motion_free, corrected_volume),
    )
    metrics = {
        f"{name}_{stage}": stage_metrics[name]
        for name in input_metrics
        for stage, stage_metrics in (("before", input_metrics), ("after", corrected_metrics))
    }
    return metrics | {
        "error_cut": compute_mae_reduction(
            *(scan.voxels.astype(np.float32) for scan in (motion_free, motion_corrupted, corrected_volume))
        ),
        "brightness": float(corrected_volume.voxels.mean() / motion_free.voxels.mean()),
    }
