"""Per-pixel losses that the CT presets share. `hu` and `target` are images in HU."""

from torch import Tensor

from correction.engine.core.intensity import apply_soft_window
from correction.engine.core.shapes import compute_soft_mask


def compute_brain_loss(hu: Tensor, target: Tensor) -> Tensor:
    window = apply_soft_window(target)
    return (apply_soft_window(hu) - window).abs() * (2 - 1.3 * window.square())


def compute_bone_loss(hu: Tensor, target: Tensor) -> Tensor:
    return (hu - target).abs() / 600


def compute_lesion_loss(hu: Tensor, target: Tensor, lesion_weights: Tensor) -> Tensor:
    return (hu - target).abs().clamp(max=60) / 25 * lesion_weights


def compute_false_blood_loss(hu: Tensor, target: Tensor) -> Tensor:
    """Return a per-pixel penalty for blood-range values in `hu` where `target` is not between brain and bone."""
    return compute_soft_mask((hu - 80).abs() - 27, 15) * (1 - compute_soft_mask((target - 120).abs() - 75, 8))
