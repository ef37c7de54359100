"""Simulation of motion artifacts in MR volumes. Each slice is acquired separately, with independent motion."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch

from correction.engine.core.mr_stack import MriStack
from correction.engine.simulation.mri.kspace import MAX_ATTEMPTS, Movement, SliceSimulator
from correction.engine.simulation.severities import MRI_SSIM_BANDS, PHASE_AXES
from imaging.volume import Volume
from readerstudy.common.errors import InputError

Progress = Callable[[float], None] | None


@torch.inference_mode()
def simulate_motion(
    volume: Volume,
    *,
    seed: int,
    severity: str = "mixed",
    band: tuple[float, float] | None = None,
    phase_axis: str | None = None,
    progress: Progress = None,
) -> tuple[Volume, dict[str, Any]]:
    """Return `volume` with simulated motion, and the motion record for `replay_motion`.

    band: the SSIM range, by default that of `severity`. A slice with no attempt in range is copied unchanged.
    phase_axis: "rows" or "columns", the direction of the ghosts in the stored slices; by default the
    scan's phase-encoding direction, or random if it states none.
    """
    if severity not in MRI_SSIM_BANDS:
        raise InputError(f"For MR, the severity is one of {', '.join(MRI_SSIM_BANDS)}, not {severity}.")
    min_ssim, max_ssim = band or MRI_SSIM_BANDS[severity]
    if not 0 <= min_ssim < max_ssim <= 1:
        raise InputError(f"An SSIM band needs 0 <= LOW < HIGH <= 1, not {min_ssim:g} to {max_ssim:g}.")
    stack, rng = MriStack(volume), np.random.default_rng(seed)
    phase_axis = phase_axis or stack.get_acquisition().phase_axis or str(rng.choice(PHASE_AXES))
    simulator_factories, slice_records = _build_simulator_factories(stack, phase_axis), []
    for create_simulator in simulator_factories:
        movements, similarity = create_simulator().sample_motion(rng, (min_ssim, max_ssim))
        slice_records.append({"ssim": similarity, "movements": [asdict(movement) for movement in movements]})
        if progress:
            progress(len(slice_records) / len(simulator_factories))
    if not any(slice_record["movements"] for slice_record in slice_records):
        raise InputError(
            f"No slice came to an SSIM between {min_ssim:g} and {max_ssim:g} in {MAX_ATTEMPTS} draws. Widen the band."
        )
    record = {"seed": seed, "ssim_band": [min_ssim, max_ssim], "phase_axis": phase_axis, "slices": slice_records}
    return replay_motion(volume, record), record


@torch.inference_mode()
def replay_motion(volume: Volume, record: dict[str, Any]) -> Volume:
    stack, motions = MriStack(volume), parse_movements(record)
    simulator_factories, is_transposed = (
        _build_simulator_factories(stack, record["phase_axis"]),
        record["phase_axis"] == "columns",
    )
    line_count = stack.voxels.shape[1 if is_transposed else 2]
    lines = [line for movements in motions for movement in movements for line in movement.lines]
    if len(motions) != len(simulator_factories) or any(abs(line) > line_count // 2 for line in lines):
        raise InputError("The record is of a scan with another number of slices or of lines.")
    images = (
        (index, simulator_factories[index]().simulate_image(movements))
        for index, movements in enumerate(motions)
        if movements
    )
    return stack.replace_slices(
        (np.array([index]), (image.T if is_transposed else image)[None]) for index, image in images
    )


def parse_movements(record: dict[str, Any]) -> list[list[Movement]]:
    """Return the movements of each slice. Raise ValueError if `record` is not from `simulate_motion`."""
    try:
        PHASE_AXES.index(record["phase_axis"])
        motions = [
            [Movement.from_record(entry) for entry in slice_record["movements"]] for slice_record in record["slices"]
        ]
    except (KeyError, TypeError) as error:
        raise ValueError(f"record is not an MR motion record: {error!r}") from error
    return motions


def _build_simulator_factories(stack: MriStack, phase_axis: str) -> list[Callable[[], SliceSimulator]]:
    """Return a SliceSimulator factory per slice. Creation is deferred because each simulator caches several spectra."""
    slices, pixel_mm = stack.to_normalized_tensor(), stack.pixel_mm
    if phase_axis == "columns":
        slices, pixel_mm = slices.mT, pixel_mm[::-1]
    return [partial(SliceSimulator, image.contiguous(), pixel_mm) for image in slices]
