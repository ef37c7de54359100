"""Keeps lesions valid in a follow-up study that does not take the scans they were located in."""

from collections.abc import Collection
from dataclasses import asdict, replace

from readerstudy.launch.placement import has_same_source_grid
from readerstudy.models import CaseValue, Series, Study
from readerstudy.truth.geometry import CaseGeometry, load_geometries
from readerstudy.truth.lesions import Lesion, Position


def relocate_lesions(source: Study, study: Study, arm_keys: Collection[str]) -> None:
    """Give the lesions that `study` copied from `source` positions in `arm_keys` only. Call inside `record_change`.

    If a lesion cannot be located in any of those arms, its case stays positive, with no lesions.
    """
    rows = CaseValue.objects.filter(case__study=study, lesions__isnull=False)
    geometries = load_geometries(source, case__label__in=rows.values("case__label"))
    for row in rows.select_related("case"):
        geometry = geometries[row.case.label]  # type: ignore[union-attr]
        lesions = [
            replace(lesion, positions=_list_positions(lesion, geometry, arm_keys))
            for lesion in map(Lesion.from_json, row.lesions or ())
        ]
        row.lesions = list(map(asdict, lesions)) if all(lesion.positions for lesion in lesions) else None
        row.save(update_fields=["lesions"])


def _list_positions(lesion: Lesion, geometry: CaseGeometry, arm_keys: Collection[str]) -> list[Position]:
    if positions := [position for position in lesion.positions if position.arm in arm_keys]:
        return positions
    position = lesion.positions[0]
    located_series = geometry.series_by_key.get((position.arm, position.series_type))
    candidates: list[Series] = [
        series
        for (arm_key, type_name), series in geometry.series_by_key.items()
        if arm_key in arm_keys and type_name == position.series_type and not series.arm.images_from
    ]
    for series in candidates:
        if located_series and has_same_source_grid(located_series, series):
            return [Position.from_series(series, position.center)]
    launched_series = [series for series in candidates if series.display]
    return [Position.from_series(series, geometry.locate_lesion(lesion, series)) for series in launched_series[:1]]
