"""Random head motion for a step-and-shoot scan, which `ct.acquisition` applies. This module must not import torch."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from correction.engine.simulation.severities import SEVERITIES
from readerstudy.common.errors import InputError

SLAB_MM = 10.0
CONTROL_POINTS = 5
MAX_Z_MM = 3.0
MAX_DEGREES = 5.0
MIXED_KIND_PROBABILITIES = {"mild": 0.375, "severe": 0.375, "double-skull": 0.25}


@dataclass(frozen=True)
class GantryRotation:
    """One gantry rotation during which the head moved.

    slab: the index of the acquired slab, from the most inferior.
    poses: evenly spaced in time; each is mm along, then degrees about, the left, posterior and superior axes.
    """

    slab: int
    kind: str
    start_degrees: float
    poses: list[list[float]]


@dataclass(frozen=True)
class Motion:
    """offset_mm: the distance from the start of slab 0 up to the lowest slice. Unlisted slabs are motion-free."""

    offset_mm: float
    rotations: list[GantryRotation]
    slab_mm: float = SLAB_MM

    def label_slabs(self, z_positions_mm: np.ndarray) -> np.ndarray:
        """Return the slab index of each slice."""
        return ((z_positions_mm - z_positions_mm[0] + self.offset_mm) // self.slab_mm).astype(int)

    def get_slice_indices(self, rotation: GantryRotation, z_positions_mm: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self.label_slabs(z_positions_mm) == rotation.slab)

    def compute_moved_mask(self, z_positions_mm: np.ndarray) -> np.ndarray:
        """Return whether each slice was acquired during motion."""
        return np.isin(self.label_slabs(z_positions_mm), [rotation.slab for rotation in self.rotations])

    def to_record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Motion":
        try:
            slab_mm = float(record.get("slab_mm", SLAB_MM))
            if not slab_mm > 0:
                raise ValueError(f"slab_mm must be positive, not {slab_mm}")
            rotations = [
                GantryRotation(
                    int(entry["slab"]),
                    str(entry["kind"]),
                    float(entry["start_degrees"]),
                    np.asarray_chkfinite(entry["poses"], float).reshape(CONTROL_POINTS, 6).tolist(),
                )
                for entry in record["rotations"]
            ]
            return cls(float(record["offset_mm"]), rotations, slab_mm)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"This is not a record of simulated motion ({error!r}).") from error


def sample_motion(
    z_positions_mm: np.ndarray,
    rng: np.random.Generator,
    severity: str = "mixed",
    moving_fraction: float = 0.5,
    slab_mm: float = SLAB_MM,
) -> Motion:
    """Sample motion for slices at the increasing positions `z_positions_mm`. At least one slab moves."""
    if severity not in SEVERITIES:
        raise InputError(f"Unknown severity {severity!r}: choose from {', '.join(SEVERITIES)}.")
    offset_mm = rng.uniform(0, slab_mm)
    slabs = np.unique(Motion(offset_mm, [], slab_mm).label_slabs(z_positions_mm))
    moving_slab_count = max(1, rng.binomial(len(slabs), moving_fraction))
    rotations = []
    for slab in np.sort(rng.choice(slabs, moving_slab_count, replace=False)):
        motion_kind = (
            str(rng.choice(list(MIXED_KIND_PROBABILITIES), p=list(MIXED_KIND_PROBABILITIES.values())))
            if severity == "mixed"
            else severity
        )
        rotations.append(
            GantryRotation(
                int(slab), motion_kind, rng.uniform(0, 360), _sample_poses(motion_kind, rng).round(3).tolist()
            )
        )
    return Motion(offset_mm, rotations, slab_mm)


def _sample_poses(motion_kind: str, rng: np.random.Generator) -> np.ndarray:
    """Return (CONTROL_POINTS, 6) poses that start at zero: a random walk (drift) or independent samples (tremor)."""
    increments = rng.normal(size=(CONTROL_POINTS - 1, 6))
    paths = increments.cumsum(axis=0) if rng.random() < 0.7 else increments
    in_plane_mm = 10.0 if motion_kind == "severe" else 5.0
    amplitudes = np.array([in_plane_mm, in_plane_mm, MAX_Z_MM, *[MAX_DEGREES] * 3]) * rng.uniform(0.1, 1, 6)
    poses = np.vstack([np.zeros(6), paths / abs(paths).max(axis=0) * amplitudes])
    if motion_kind == "double-skull":
        is_shifted = np.arange(CONTROL_POINTS) >= rng.integers(1, CONTROL_POINTS - 1)
        poses[:, 1] = is_shifted * rng.uniform(7, 12) * rng.choice([-1, 1])
    return poses
