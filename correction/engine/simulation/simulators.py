"""Dispatch to the CT or the MR motion simulator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from correction.engine.simulation.ct import simulate as ct
from correction.engine.simulation.ct.motion import Motion
from correction.engine.simulation.mri import simulate as mri
from imaging.modalities import MR, get_modality
from imaging.volume import Volume
from readerstudy.common.errors import InputError


def derive_scan_seed(volume: Volume, seed: int, copy_number: int = 1) -> int:
    """Return a seed that depends on the fingerprint of `volume`, so that it is independent of the other scans."""
    return int(np.random.SeedSequence([seed, copy_number, int(volume.compute_fingerprint(), 16)]).generate_state(1)[0])


def simulate_motion(
    volume: Volume,
    *,
    seed: int,
    severity: str,
    progress: Callable[[float], None],
    device: str | None = None,
    band: tuple[float, float] | None = None,
    phase_axis: str | None = None,
) -> tuple[Volume, dict[str, Any]]:
    """Return `volume` with simulated motion, and the motion record. An unspecified modality is taken as CT."""
    if get_modality(volume.modality) is MR:
        return mri.simulate_motion(
            volume, seed=seed, severity=severity, band=band, phase_axis=phase_axis, progress=progress
        )
    if band or phase_axis:
        raise InputError("An SSIM band and a phase axis are for MR. If the scan is MR, give --modality mri.")
    return ct.simulate_motion(volume, seed=seed, severity=severity, progress=progress, device=device)


def replay_motion(
    volume: Volume, record: dict[str, Any], *, progress: Callable[[float], None], device: str | None
) -> Volume:
    if _is_mr_record(record):
        return mri.replay_motion(volume, record)
    return ct.replay_motion(volume, record, progress=progress, device=device)


def validate_motion_record(record: Any) -> None:
    """Raise ValueError unless `record` has the format that `simulate_motion` returns."""
    if _is_mr_record(record):
        mri.parse_movements(record)
    else:
        Motion.from_record(record)


def _is_mr_record(record: Any) -> bool:
    return isinstance(record, dict) and "phase_axis" in record
