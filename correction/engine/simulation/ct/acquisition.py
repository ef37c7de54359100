"""Simulation of a CT acquisition with head motion, using the scanner operator."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.simulation.ct.motion import GantryRotation, Motion
from correction.engine.simulation.ct.scanner import Discretization, Scanner
from correction.engine.simulation.ct.trajectory import NOMINAL_SOURCE_MM, ROTATION_RADIUS_MM, Trajectory
from imaging.modalities import AIR_HU

# Finer than the solver's discretization, so that the simulation does not share its approximation errors.
VIEWS_PER_PIXEL = 0.625
RANK = 4
MAX_CONTEXT_MM = 15.0
# Slices within this z distance are simulated as one block, which rotates about its centre.
BLOCK_MM = 2.4
DEFAULT_KERNEL_PIXELS = 0.4
# Cloth and pads below this density cause no visible streaks.
DENSE_HU = -700


def simulate_acquisition(
    motion_free: Tensor,
    pixel_mm: float,
    z_positions_mm: np.ndarray,
    motion: Motion,
    *,
    kernel_pixels: float = DEFAULT_KERNEL_PIXELS,
    source_mm: float = NOMINAL_SOURCE_MM,
    progress: Callable[[float], None] | None = None,
) -> Tensor:
    """Return the scan of `motion_free` (slices, n, n; n even; HU; LPS) under `motion`. Motion-free slabs are copied.

    kernel_pixels: the σ of the Gaussian reconstruction kernel. source_mm: from the source to the isocentre.
    """
    scan, margin = motion_free.clone(), _compute_margin(motion_free)
    size = motion_free.shape[-1] + 2 * margin
    slice_spacings_mm = np.gradient(z_positions_mm) if len(z_positions_mm) > 1 else np.ones(1)
    centre_mm = (z_positions_mm[0] + z_positions_mm[-1]) / 2
    blocks = [
        (rotation, block)
        for rotation in motion.rotations
        if len(indices := motion.get_slice_indices(rotation, z_positions_mm))
        for block in np.array_split(
            indices, math.ceil(len(indices) / max(1, BLOCK_MM // slice_spacings_mm[indices].mean()))
        )
    ]
    for block_index, (rotation, block) in enumerate(blocks):
        trajectory = build_trajectory(rotation, z_positions_mm[block].mean() - centre_mm, source_mm, motion_free.device)
        slice_spacing_mm = float(slice_spacings_mm[block].mean())
        poses = trajectory.sample_poses(17)[0].abs()
        max_z_shift_mm = float(
            (poses[:, 2] + poses[:, 3:5].norm(dim=1) * (size * pixel_mm / 2 / ROTATION_RADIUS_MM)).max()
        )
        context = max(1, math.ceil(min(max_z_shift_mm, MAX_CONTEXT_MM) / slice_spacing_mm))
        grid = Discretization(size, pixel_mm, 2 * math.ceil(size * VIEWS_PER_PIXEL / 2), context, RANK)
        scanner = Scanner(
            grid,
            trajectory,
            motion_free.new_tensor([slice_spacing_mm]),
            motion_free.new_tensor([kernel_pixels * pixel_mm]),
        )
        window = motion_free[np.arange(block[0] - context, block[-1] + context + 1).clip(0, len(motion_free) - 1)]
        acquired_density = scanner.forward(F.pad(window.clamp_(min=AIR_HU) - AIR_HU, (margin,) * 4)[None])[0]
        scan[block] = acquired_density[:, margin : size - margin, margin : size - margin] + AIR_HU
        if progress:
            progress((block_index + 1) / len(blocks))
    return scan


def build_trajectory(rotation: GantryRotation, height_mm: float, source_mm: float, device: torch.device) -> Trajectory:
    """Convert `rotation`, defined about the scan's centre, to the frame of a slice `height_mm` above that centre."""
    knots = torch.tensor([rotation.poses], dtype=torch.float32, device=device)
    radians = knots[..., 3:].deg2rad()
    knots[..., 0] += radians[..., 1] * height_mm
    knots[..., 1] -= radians[..., 0] * height_mm
    knots[..., 3:] = radians * ROTATION_RADIUS_MM
    start_angle, fan = knots.new_tensor([[math.radians(rotation.start_degrees)], [NOMINAL_SOURCE_MM / source_mm]])
    return Trajectory(knots, start_angle, fan)


def _compute_margin(motion_free: Tensor) -> int:
    """Return the padding in pixels for the detector to cover the corner content of `motion_free` at 45°."""
    size = motion_free.shape[-1]
    axis = (torch.arange(size, device=motion_free.device) - (size - 1) / 2).abs()
    max_extent = float(((axis + axis[:, None]) * (motion_free.amax(0) > DENSE_HU)).max())
    return 8 * math.ceil(max(0, max_extent * 4 / 3 - size) / 16)
