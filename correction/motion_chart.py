"""The Review page's rows for the slabs of one correction, with a chart of each fitted motion."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from correction.engine.core.outcomes import SlabOutcome

CHART_WIDTH, CHART_HEIGHT = 160, 56
MIN_AXIS_LIMIT = 2.0


@dataclass(frozen=True)
class SlabRow:
    """translations, rotations: SVG polyline points for each of the left, posterior and superior axes."""

    outcome: SlabOutcome
    translations: list[str]
    rotations: list[str]


@dataclass(frozen=True)
class MotionTable:
    """All charts share the axis limits ±limit_mm and ±limit_degrees, so that slabs can be compared."""

    rows: list[SlabRow]
    limit_mm: float
    limit_degrees: float
    width: int = CHART_WIDTH
    height: int = CHART_HEIGHT


def load_outcomes(provenance: dict[str, Any]) -> list[SlabOutcome]:
    """Return the slab outcomes in `provenance`; empty if the model estimates no motion."""
    return [SlabOutcome(**entry) for entry in provenance.get("slabs", [])]


def build_motion_table(outcomes: list[SlabOutcome]) -> MotionTable:
    poses = [np.array(outcome.poses).reshape(-1, 2, 3) for outcome in outcomes]
    limits = np.ceil(abs(np.concatenate([np.full((1, 2, 3), MIN_AXIS_LIMIT), *poses])).max((0, 2)))
    rows = [
        SlabRow(outcome, *(_format_polylines(slab_poses[:, component] / limits[component]) for component in range(2)))
        for outcome, slab_poses in zip(outcomes, poses, strict=True)
    ]
    return MotionTable(rows, *limits.tolist())


def _format_polylines(values: np.ndarray) -> list[str]:
    """Return the SVG polyline points for each column of `values`, which is (times, 3) in [-1, 1]."""
    x = np.linspace(0, CHART_WIDTH, len(values))
    heights = (1 - values.T) * CHART_HEIGHT / 2
    return [
        " ".join(f"{point_x:.1f},{point_y:.1f}" for point_x, point_y in zip(x, y, strict=True))
        for y in heights
        if len(y)
    ]
