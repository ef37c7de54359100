"""Finds the phase-encoding axis of a stack and its moved slices, at the acquired resolution."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.model import SamplingOptions
from correction.engine.core.tiling import split_into_chunks
from correction.engine.mri.physics.matrix import resize_spectrum, select_working_shape
from correction.engine.mri.physics.networks import MotionDetector
from correction.engine.simulation.severities import PHASE_AXES

# Values above this are outliers, whose flat spectrum would hide the motion. Their excess is kept as acquired.
MAX_INTENSITY = 2.0
# The stated phase axis is overruled only by this much more evidence, as when motion was simulated along the other.
STATED_AXIS_WEIGHT = 10
DETECTION_PROGRESS = 0.03


@dataclass(frozen=True)
class Detection:
    """stack: the slices as (slices, readout, phase), with the spacing `pixel_mm`.

    motion_logits: positive for a slice that has moved.
    """

    is_transposed: bool
    stack: Tensor
    pixel_mm: list[float]
    line_states: Tensor
    motion_logits: Tensor


def detect_motion(detector: MotionDetector, slices: Tensor, sampling: SamplingOptions) -> Detection:
    """Return the detection along the axis of `slices` that has more evidence of motion."""
    regular_slices = _remove_outliers(slices)
    working_shape = select_working_shape(regular_slices, sampling.acquisition.matrix)
    working_slices = resize_spectrum(regular_slices, working_shape).clamp(min=0)
    pixel_mm = (np.multiply(sampling.acquisition.pixel_mm, slices.shape[1:]) / working_shape).tolist()
    detections = []
    for is_transposed, stack, spacing in ((False, working_slices, pixel_mm), (True, working_slices.mT, pixel_mm[::-1])):
        outputs = []
        for indices in split_into_chunks(np.arange(len(stack)), sampling.tile_size):
            outputs.append(detector(*gather_with_neighbours(stack, indices)))
            sampling.progress(DETECTION_PROGRESS * (is_transposed + (indices[-1] + 1) / len(stack)) / 2)
        detections.append(Detection(is_transposed, stack, spacing, *map(torch.cat, zip(*outputs, strict=True))))
    evidence = [
        float(F.softplus(detection.motion_logits).sum())
        * (STATED_AXIS_WEIGHT if axis == sampling.acquisition.phase_axis else 1)
        for axis, detection in zip(PHASE_AXES, detections, strict=True)
    ]
    return detections[np.argmax(evidence)]


def gather_with_neighbours(slices: Tensor, indices: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return `slices[indices]` and their two neighbours. A missing or blank neighbour is replaced by the slice."""
    centre_slices, neighbours = slices[indices, None], slices[(indices[:, None] + [-1, 1]).clip(0, len(slices) - 1)]
    return centre_slices.contiguous(), torch.where(
        neighbours.amax((2, 3), keepdim=True) > 0, neighbours, centre_slices
    ).contiguous()


def _remove_outliers(slices: Tensor) -> Tensor:
    """Replace each value above MAX_INTENSITY by the median of its 3×3 pixels, limited to MAX_INTENSITY."""
    is_outlier = slices > MAX_INTENSITY
    patches = F.pad(slices, (1, 1, 1, 1), mode="replicate").unfold(1, 3, 1).unfold(2, 3, 1)[is_outlier]
    return slices.masked_scatter(is_outlier, patches.flatten(1).median(1).values.clamp(max=MAX_INTENSITY))
