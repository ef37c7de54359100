"""The network that maps the solver's output to an estimate of the motion-free slice."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from correction.engine.core.intensity import apply_soft_window
from correction.engine.ct.slab.networks import CENTRE_INDEX, Restorer
from correction.engine.simulation.ct.trajectory import Trajectory
from imaging.modalities import AIR_HU

EXTRA_IMAGE_COUNT = 7
MOTION_FEATURE_COUNT = 4
# The motion feature whose sign changes when the image is mirrored.
ODD_MOTION_FEATURE = 0


@dataclass(frozen=True)
class RefinerInput:
    """In HU. solution: (batch, neighbours, rows, columns). is_moved: (batch, neighbours).

    estimate, scan: (batch, rows, columns), the solver's prior mean and data. motion: from `compute_motion_features`.
    """

    solution: Tensor
    is_moved: Tensor
    estimate: Tensor
    scan: Tensor
    motion: Tensor


def compute_motion_features(trajectory: Trajectory) -> Tensor:
    """Return (slabs, MOTION_FEATURE_COUNT): streak direction, in-plane amplitude and through-plane amplitude."""
    double_angle = 2 * trajectory.start_angle[:, None]
    return torch.cat([double_angle.sin(), double_angle.cos(), trajectory.compute_amplitudes_mm().log1p()], dim=1)


class Refiner(Restorer):
    """The first stage's U-Net, with the solver's prior mean and data as additional inputs."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(widths, 4 * EXTRA_IMAGE_COUNT + MOTION_FEATURE_COUNT)

    def refine_slices(self, inputs: RefinerInput) -> Tensor:
        """Return (batch, rows, columns) HU."""
        solution, estimate, scan = inputs.solution[:, CENTRE_INDEX], inputs.estimate, inputs.scan
        update = solution - estimate
        images = [
            *(2 * apply_soft_window(image) for image in (estimate, scan)),
            apply_soft_window(solution - AIR_HU),
            scan / 600,
            2 * (update / 20).tanh(),
            (update / 200).tanh(),
            ((solution - inputs.solution.mean(1)) / 20).tanh(),
        ]
        flags = inputs.is_moved.float()
        return self.forward(inputs.solution, flags, torch.stack(images, dim=1), inputs.motion).hu[:, 0]
