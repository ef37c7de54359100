"""The terms of the physics preset's loss. Images are (batch, rows, columns) HU at 1 mm."""

import torch
from torch import Tensor

from correction.engine.core.intensity import SOFT_TISSUE_WINDOW
from correction.engine.core.shapes import blur_slices
from correction.engine.ct import losses

WEIGHTS = {
    "brain": 1.0,
    "bone": 1.0,
    "lesions": 3.0,
    "contrast": 45.0,
    "detail": 0.06,
    "outliers": 1.0,
    "false_blood": 0.3,
}
# A smoothed error above this threshold could be misinterpreted as a finding.
OUTLIER_HU = 6.0


def compute_error_losses(hu: Tensor, target: Tensor) -> dict[str, Tensor]:
    return {
        "brain": WEIGHTS["brain"] * losses.compute_brain_loss(hu, target).mean(),
        "bone": WEIGHTS["bone"] * losses.compute_bone_loss(hu, target).mean(),
    }


def compute_finding_losses(hu: Tensor, target: Tensor, lesion_hu: Tensor, lesion_weights: Tensor) -> dict[str, Tensor]:
    """Return the terms that preserve contrast, which a minimum-error estimate would reduce.

    lesion_hu: the lesions' contribution to `target`. lesion_weights: their per-pixel weights.
    """
    windowed_hu, windowed_target = hu.clamp(*SOFT_TISSUE_WINDOW), target.clamp(*SOFT_TISSUE_WINDOW)
    is_tissue = ((target > -5) & (target < 100)).float()
    interior_mask = blur_slices(is_tissue, 3) > 0.97
    smoothed_hu, smoothed_target = blur_slices(windowed_hu, 1), blur_slices(windowed_target, 1)
    detail, target_detail = (
        smoothed_hu - blur_slices(windowed_hu, 3),
        (smoothed_target - blur_slices(windowed_target, 3)) * interior_mask,
    )
    lost_detail_fraction = ((target_detail - detail) * target_detail).sum() / (target_detail.square().sum() + 1)
    contrast_error = blur_slices((windowed_hu - windowed_target) * lesion_hu, 4) / (
        blur_slices(lesion_hu.square(), 4) + 5
    )
    terms = {
        "lesions": losses.compute_lesion_loss(hu, target, lesion_weights),
        "contrast": contrast_error.square().clamp(max=2) * lesion_weights,
        "detail": lost_detail_fraction.square(),
        "outliers": ((smoothed_hu - smoothed_target).abs() - OUTLIER_HU).clamp(0, 20) / 25 * is_tissue,
        "false_blood": losses.compute_false_blood_loss(hu, target),
    }
    return {name: WEIGHTS[name] * torch.mean(term) for name, term in terms.items()}
