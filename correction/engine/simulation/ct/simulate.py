"""Simulation of motion artifacts in motion-free CT volumes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from correction.engine.core.axial import AxialView, validate_ct_volume
from correction.engine.core.devices import select_device, use_full_precision
from correction.engine.simulation.ct.acquisition import simulate_acquisition
from correction.engine.simulation.ct.motion import Motion, sample_motion
from imaging.modalities import AIR_HU
from imaging.values import MAX_UNDECLARED_PADDING_HU, cast_voxels
from imaging.volume import Volume
from readerstudy.common.errors import InputError

MAX_SIDE = 1024
MAX_FIELD_MM = 700


def simulate_motion(
    volume: Volume,
    *,
    seed: int,
    severity: str = "mixed",
    progress: Callable[[float], None] | None = None,
    device: str | None = None,
) -> tuple[Volume, dict[str, Any]]:
    """Return `volume` with simulated motion, on the same grid, and the motion record for `replay_motion`."""
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    motion = sample_motion(AxialView(volume).z_positions_mm, np.random.default_rng(seed), severity)
    record = {"seed": seed, "severity": severity, **motion.to_record()}
    return replay_motion(volume, record, progress=progress, device=device), record


@torch.inference_mode()
@use_full_precision()
def replay_motion(
    volume: Volume,
    record: dict[str, Any],
    *,
    progress: Callable[[float], None] | None = None,
    device: str | None = None,
) -> Volume:
    validate_ct_volume(volume)
    motion, axial_view = Motion.from_record(record), AxialView(volume)
    voxels = axial_view.volume.voxels.copy()
    pixel_mm = min(axial_view.volume.spacing[1:])
    rows, columns = (
        round(n * mm / pixel_mm) for n, mm in zip(voxels.shape[1:], axial_view.volume.spacing[1:], strict=True)
    )
    square_size = 2 * math.ceil(max(rows, columns) / 2)
    if square_size > MAX_SIDE or square_size * pixel_mm > MAX_FIELD_MM:
        raise InputError(
            f"Its slices are {square_size} pixels and {square_size * pixel_mm:.0f} mm across; "
            f"the simulated scanner takes up to {MAX_SIDE} pixels and {MAX_FIELD_MM} mm."
        )
    # `simulate_acquisition` requires square slices with square pixels.
    top, left = (square_size - rows) // 2, (square_size - columns) // 2
    hu = torch.from_numpy(voxels.astype(np.float32)).to(select_device(device)).clamp_(min=AIR_HU)
    hu = F.pad(
        _resize_slices(hu, (rows, columns)),
        (left, square_size - columns - left, top, square_size - rows - top),
        value=AIR_HU,
    )
    moved_indices = np.flatnonzero(motion.compute_moved_mask(axial_view.z_positions_mm))
    if len(moved_indices):
        hu = simulate_acquisition(hu, pixel_mm, axial_view.z_positions_mm, motion, progress=progress)[moved_indices]
        acquired_hu = _resize_slices(hu[:, top : top + rows, left : left + columns], voxels.shape[1:]).clamp_(
            min=AIR_HU
        )
        is_padding = voxels[moved_indices] <= MAX_UNDECLARED_PADDING_HU
        voxels[moved_indices] = np.where(
            is_padding, voxels[moved_indices], cast_voxels(acquired_hu.cpu().numpy(), voxels.dtype)
        )
    return axial_view.restore_orientation(voxels)


def _resize_slices(slices: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    return slices if slices.shape[1:] == shape else F.interpolate(slices[None], shape, mode="bicubic")[0]
