"""The slices on which a case's hits, misses and false marks are shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from imaging.masks import transform_points
from readerstudy.launch.display import load_display_record
from readerstudy.models import Series
from readerstudy.records.scored_marks import ScoredRead
from readerstudy.truth.geometry import CaseGeometry
from readerstudy.truth.lesions import Lesion


@dataclass(frozen=True)
class Symbol:
    """A lesion or a mark. Positions are in mm from the slice's top left corner. `kind` is an outcome, or "lesion"."""

    kind: str
    text: str
    x: float
    y: float
    radius: float = 0


@dataclass
class Figure:
    series: Series
    slice_index: int
    width: float
    height: float
    symbols: list[Symbol] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)

    @property
    def font_size(self) -> float:
        return self.width / 22


class ArmFigures:
    """One figure for each slice that has a lesion's centre or a mark, in the reads of one case, arm and item."""

    def __init__(self, geometry: CaseGeometry, scored_reads: Sequence[ScoredRead]) -> None:
        self.geometry, self.lesions = geometry, scored_reads[0].truth.lesions
        self.figures: dict[tuple[Series, int], Figure] = {}
        arm_key = scored_reads[0].read.arm_keys[0]
        for lesion in self.lesions:
            self._add_lesion(lesion, geometry.series_by_key[arm_key, lesion.positions[0].series_type], scored_reads)
        for entry in scored_reads:
            for mark, score in entry.marks.items():
                series = geometry.series_by_id[mark.viewport.series_id]
                figure, reader = self._get_figure(series, mark.voxel["slice"]), entry.read.reader
                x, y = self._to_plane_mm(series, mark.voxel["column"], mark.voxel["row"])
                figure.symbols.append(Symbol(score.outcome.value, reader, x, y))
                outcome_text = f"{score.outcome} on lesion {score.lesion}" if score.lesion else "false mark"
                figure.captions.append(f"{reader}: {outcome_text}, rated {mark.rating}.")

    def list_figures(self) -> list[Figure]:
        return sorted(
            self.figures.values(), key=lambda figure: (figure.series.series_type.position, figure.slice_index)
        )

    def _load_display(self, series: Series) -> Any:
        return load_display_record(series, self.geometry.study)

    def _to_plane_mm(self, series: Series, column: float, row: float) -> tuple[float, float]:
        _, row_spacing, column_spacing = self._load_display(series)["spacing"]
        return (column + 0.5) * column_spacing, (row + 0.5) * row_spacing

    def _locate_voxel(self, lesion: Lesion, series: Series) -> np.ndarray:
        to_voxels = np.linalg.inv(self._load_display(series)["to_patient"])
        return transform_points(self.geometry.locate_lesion(lesion, series), to_voxels)

    def _add_lesion(self, lesion: Lesion, series: Series, scored_reads: Sequence[ScoredRead]) -> None:
        voxel = self._locate_voxel(lesion, series)
        readers = [entry.read.reader for entry in scored_reads if lesion.number in entry.missed_lesions]
        caption = f"Lesion {lesion.number}: " + (f"missed by {', '.join(readers)}." if readers else "found by all.")
        if ((voxel < -0.5) | (voxel > np.array(self._load_display(series)["shape"][::-1]) - 0.5)).any():
            caption += " Its centre is outside the image."
        if self.geometry.is_estimated(lesion, series):
            caption += " Its position here is estimated from another scan."
        self._get_figure(series, voxel[2]).captions.append(caption)

    def _get_figure(self, series: Series, slice_position: float) -> Figure:
        """Return the figure of the nearest slice. A new one has the cross-section of each lesion that reaches it."""
        display = self._load_display(series)
        index = int(np.clip(round(slice_position), 0, display["shape"][0] - 1))
        if (series, index) not in self.figures:
            height, width = np.multiply(display["shape"], display["spacing"])[1:].tolist()
            figure = self.figures[series, index] = Figure(series, index, width, height)
            for lesion in self.lesions:
                column, row, center_index = self._locate_voxel(lesion, series).tolist()
                offset_mm = abs(center_index - index) * display["spacing"][0]
                if offset_mm < lesion.radius_mm or round(center_index) == index:
                    radius = max(lesion.radius_mm**2 - offset_mm**2, 0) ** 0.5
                    x, y = self._to_plane_mm(series, column, row)
                    figure.symbols.append(Symbol("lesion", str(lesion.number), x, y, radius))
        return self.figures[series, index]
