"""Maps positions between the scans of a launched case, which can be different acquisitions on different grids."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from imaging.alignment import compute_centering, select_transform
from imaging.masks import transform_points
from readerstudy.core import storage
from readerstudy.launch.display import load_display_record
from readerstudy.launch.placement import has_same_source_grid, is_same_examination
from readerstudy.models import Series, Study
from readerstudy.truth.lesions import Lesion, Position

TRANSFORM_TOLERANCE = 1e-3
# In `Series.display`. By the key of another arm: the transform from that arm's patient coordinates.
TRANSFORMS_KEY = "from_arms"


class CaseGeometry:
    """The transforms between the patient coordinates of one case's series."""

    def __init__(self, study: Study, case_series: Iterable[Series]) -> None:
        self.study = study
        self.series_by_key = {(series.arm.key, series.series_type.name): series for series in case_series}
        self.series_by_id = {series.id: series for series in self.series_by_key.values()}
        self._transforms: dict[tuple[Series, Series], np.ndarray] = {}

    def get_series(self, position: Position) -> Series:
        return self.series_by_key[position.arm, position.series_type]

    def locate_lesion(self, lesion: Lesion, target: Series) -> np.ndarray:
        """Return the centre of `lesion` in the patient coordinates of `target`."""
        position = self._select_position(lesion, target)
        return transform_points(position.center, self.get_transform(self.get_series(position), target))

    def is_estimated(self, lesion: Lesion, target: Series) -> bool:
        """Return whether the position of `lesion` in `target` comes from a scan with other patient coordinates."""
        source = self.get_series(self._select_position(lesion, target))
        return not _is_identity(self.get_transform(source, target))

    def has_estimates(self, lesions: Iterable[Lesion]) -> bool:
        """Return whether any arm's position of one of `lesions` is estimated, in the lesion's own series type."""
        return any(
            self.is_estimated(lesion, series)
            for lesion in lesions
            for (_, type_name), series in self.series_by_key.items()
            if type_name == lesion.positions[0].series_type
        )

    def _select_position(self, lesion: Lesion, target: Series) -> Position:
        """Return the position in `target`, else in its arm, else in a scan with its coordinates, else the first."""
        arm_key = target.arm.images_from or target.arm.key
        if positions := [position for position in lesion.positions if position.arm == arm_key]:
            return min(positions, key=lambda position: position.series_type != target.series_type.name)
        return min(
            lesion.positions,
            key=lambda position: not _is_identity(self.get_transform(self.get_series(position), target)),
        )

    def get_transform(self, source: Series, target: Series) -> np.ndarray:
        """Return the 4×4 map from the patient coordinates of `source` to those of `target`."""
        if (source, target) not in self._transforms:
            self._transforms[source, target] = self._compute_transform(source, target)
        return self._transforms[source, target]

    def _compute_transform(self, source: Series, target: Series) -> np.ndarray:
        if source == target:
            return np.eye(4)
        if source.arm_id == target.arm_id:
            return np.eye(4) if is_same_examination(source, target) else self._compute_alignment(source, target)
        if source.series_type_id != target.series_type_id:
            intermediate = self.series_by_key[target.arm.key, source.series_type.name]
            return self.get_transform(intermediate, target) @ self.get_transform(source, intermediate)
        return self._load_arm_transform(source, target)

    def _compute_alignment(self, source: Series, target: Series) -> np.ndarray:
        """Return the transform that pairs the positions which the viewer shows at the same point."""
        displays = [load_display_record(series, self.study) for series in (source, target)]
        source_to_case, target_to_case = (
            np.array(display.get("placement", np.eye(4))) @ display["affine"] @ np.linalg.inv(display["to_patient"])
            for display in displays
        )
        return np.linalg.solve(target_to_case, source_to_case)

    def _load_arm_transform(self, source: Series, target: Series) -> np.ndarray:
        """Return the transform between two arms' series of one type. If it needs their voxels, it is stored."""
        if has_same_source_grid(source, target):
            return np.eye(4)
        display = load_display_record(target, self.study)
        transforms = display.setdefault(TRANSFORMS_KEY, {})
        if source.arm.key not in transforms:
            volumes = [storage.load_volume(series.image) for series in (source, target)]
            is_native = self.study.grid == Study.Grid.NATIVE
            alignment = compute_centering(*volumes) if is_native else self._compute_alignment(source, target)
            transforms[source.arm.key] = select_transform(volumes[0], volumes[1], alignment).tolist()
            Series.objects.filter(id=target.id).update(display=display)
        return np.array(transforms[source.arm.key])


def _is_identity(transform: np.ndarray) -> bool:
    return np.allclose(transform, np.eye(4), rtol=0, atol=TRANSFORM_TOLERANCE)


def load_geometries(study: Study, **filters: Any) -> dict[str, CaseGeometry]:
    """Return the geometry of each case of `study` by label. `filters` apply to the series."""
    series_by_label: dict[str, list[Series]] = {}
    all_series = Series.objects.filter(case__study=study, **filters).select_related("case", "arm", "series_type")
    for series in all_series.order_by("arm__position", "series_type__position"):
        series_by_label.setdefault(series.case.label, []).append(series)
    return {label: CaseGeometry(study, case_series) for label, case_series in series_by_label.items()}
