"""Degradation of a CT phantom scan, so that a model has something to correct in the slices that are measured."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from correction.engine.simulation.ct.motion import SLAB_MM, Motion, sample_motion
from correction.engine.simulation.ct.simulate import replay_motion
from correction.engine.simulation.noise import add_noise
from correction.engine.simulation.severities import Degradation
from imaging.volume import Volume


def degrade_phantom(
    volume: Volume,
    *,
    degradation: str,
    severity: str,
    seed: int,
    heights_mm: Sequence[float],
    progress: Callable[[float], None] | None = None,
    device: str | None = None,
) -> Volume:
    """Return `volume` with noise, or with motion in the slab at each of `heights_mm` above its lowest slice."""
    if degradation == Degradation.NOISE:
        return add_noise(volume, seed=seed, severity=severity)
    offset_mm = (SLAB_MM / 2 - heights_mm[0]) % SLAB_MM
    slabs = [int((height_mm + offset_mm) // SLAB_MM) for height_mm in heights_mm]
    sample = sample_motion(SLAB_MM * np.arange(len(slabs)), np.random.default_rng(seed), severity, moving_fraction=1)
    rotations = [replace(rotation, slab=slab) for rotation, slab in zip(sample.rotations, slabs, strict=True)]
    return replay_motion(volume, Motion(offset_mm, rotations).to_record(), progress=progress, device=device)
