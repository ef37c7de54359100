"""A case's series as displayed to readers: resampled to one grid, with the transform to the source scans."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, product
from operator import attrgetter
from typing import Any
from uuid import UUID

import numpy as np

from imaging.grid import PAPER_GRID, CommonGrid, compute_arm_rescales
from imaging.modalities import Window
from imaging.rendering import compute_windows
from imaging.volume import Volume
from readerstudy.core import storage
from readerstudy.design.series_slots import select_slot_series
from readerstudy.design.staged_launch import compute_shared_series_id
from readerstudy.launch import placement
from readerstudy.models import Series, Study
from readerstudy.reading import transport

# Scanners' fields of view differ by a factor of at most 3, while a unit error causes a factor of at least 10.
MAX_FIELD_OF_VIEW_RATIO = 5
SHARED_FIELDS = ("image", "display", "fingerprint", "survey", "measures", "days_from_first_scan")


def _list_loaders(arm_series: Sequence[Series]) -> list[Callable[[], Volume]]:
    return [partial(storage.load_volume, series.image) for series in arm_series]


def _build_common_grid(arm_series: Sequence[Series], study: Study) -> CommonGrid:
    return CommonGrid(_list_loaders(arm_series), PAPER_GRID if study.grid == Study.Grid.PAPER else None)


def _build_linked_grid(
    arm_series: Sequence[Series], main_by_arm: dict[UUID, Series], main_grid: CommonGrid, study: Study
) -> CommonGrid:
    """Return the grid of a further series type, on which it has the same position relative to the first in all arms."""
    pairs = [(main_by_arm.get(series.arm_id), series) for series in arm_series]
    if len(pairs) == 1 or not all(main and placement.is_same_examination(main, series) for main, series in pairs):
        return _build_common_grid(arm_series, study)
    main_series = [main_by_arm[series.arm_id] for series in arm_series]
    grid = PAPER_GRID if study.grid == Study.Grid.PAPER else None
    if all(map(placement.has_same_source_grid, main_series, arm_series)):
        grid = main_grid.resampling_grid
    anchors = np.array([placement.compute_patient_centre(series) for series in main_series])
    return CommonGrid(_list_loaders(arm_series), grid, anchors=anchors)


def _save_displays(arm_series: Sequence[Series], grids: Sequence[tuple[CommonGrid, int]]) -> None:
    """Write the files of one series type's `arm_series`. `grids` has the grid of each, and its index in that grid."""
    records: list[storage.Record] = []
    windows: list[Window] = []

    def resample_and_save(grid_and_index: tuple[CommonGrid, int]) -> np.ndarray:
        grid, index = grid_and_index
        volume = grid.resample_arm(index)
        # All arms use the first arm's windows, because differing values would unblind them.
        if not windows:
            windows.extend(compute_windows(arm_series[0].series_type.window_presets, volume))
        to_patient = grid.compute_patient_transform(index).tolist()
        records.append(storage.save_volume(volume) | {"windows": windows, "to_patient": to_patient})
        return volume.voxels

    # `map` is lazy, so only one arm is in memory at a time.
    frame_records = transport.pack_volumes(map(resample_and_save, grids))
    for series, record, frame_record in zip(arm_series, records, frame_records, strict=True):
        series.display = record | {"frames": frame_record}


def prepare_displays(case_series: Sequence[Series], study: Study) -> None:
    """Write the files of a case's series, and set each `display` without saving its row.

    case_series: as `select_slot_series` returns them, by series type and then by arm.
    """
    is_native = study.grid == Study.Grid.NATIVE
    series_by_type = [list(group) for _, group in groupby(case_series, attrgetter("series_type_id"))]
    main_by_arm = {series.arm_id: series for series in series_by_type[0]}
    main_grid = None
    for arm_series in series_by_type:
        if is_native:
            loaders = _list_loaders(arm_series)
            rescales = compute_arm_rescales(loaders, study.modality)
            grids = [
                (CommonGrid([load], rescales=[rescale]), 0) for load, rescale in zip(loaders, rescales, strict=True)
            ]
        else:
            if main_grid:
                grid = _build_linked_grid(arm_series, main_by_arm, main_grid, study)
            else:
                grid = main_grid = _build_common_grid(arm_series, study)
            grids = [(grid, index) for index in range(len(arm_series))]
        _save_displays(arm_series, grids)
    placement.set_placements(series_by_type, is_native=is_native)


def build_shared_series(study: Study, slot_series: Sequence[Series]) -> list[Series]:
    """Return each arm's unsaved row for every common series and, if it has `images_from`, for that arm's series."""
    return [
        Series(
            id=compute_shared_series_id(series.case_id, arm.id, series.series_type_id),
            case_id=series.case_id,
            arm=arm,
            series_type=series.series_type,
            **{name: getattr(series, name) for name in SHARED_FIELDS},
        )
        for arm, series in product(list(study.arms.all()), slot_series)
        if arm.id != series.arm_id and (series.series_type.common or arm.images_from == series.arm.key)
    ]


def load_display_record(series: Series, study: Study) -> storage.Record:
    """Return `series.display`. Compute and save `to_patient` if it is missing, as in records from release 0.1.0."""
    record: Any = series.display
    if "to_patient" not in record:
        case_series: list[Any] = list(series.case.series.order_by("arm__position"))
        if any("to_patient" not in arm_series.display for arm_series in case_series):
            for arm_series in case_series:  # The grid was fitted before any blanking by another study.
                arm_series.image.pop(storage.BLANKING_KEY, None)
            grid = _build_common_grid(case_series, study)
            for index, arm_series in enumerate(case_series):
                arm_series.display["to_patient"] = grid.compute_patient_transform(index).tolist()
            Series.objects.bulk_update(case_series, ["display"])
        record = case_series[case_series.index(series)].display
    return record


def compute_source_indices(image: storage.Record, patient_points: Any) -> np.ndarray:
    """Return the fractional (column, row, slice) in the stored `image` of each [x, y, z] in `patient_points`."""
    to_voxels = np.linalg.inv(image["affine"])
    indices = np.asarray(patient_points) @ to_voxels[:3, :3].T + to_voxels[:3, 3]
    if image["slice_indices"]:
        # Interpolate linearly between the two nearest slices; extrapolate outside the first and last.
        coordinates = np.array(image["slice_indices"])
        lower = np.clip(np.searchsorted(coordinates, indices[:, 2]) - 1, 0, len(coordinates) - 2)
        indices[:, 2] = lower + (indices[:, 2] - coordinates[lower]) / np.diff(coordinates)[lower]
    return indices


def find_spacing_errors(study: Study) -> Iterator[str]:
    """Yield an error for each case whose arm extents differ by over `MAX_FIELD_OF_VIEW_RATIO`: a spacing unit error."""
    rows = select_slot_series(Series.objects.filter(case__in=study.cases.included())).values_list(
        "case__label", "series_type", "arm__key", "image__shape", "image__spacing"
    )
    sizes: dict[tuple[str, UUID], dict[str, float]] = {}
    for label, type_id, arm, shape, spacing in rows:
        # The median of the three extents is in-plane for both thin slabs and whole-body scans.
        sizes.setdefault((label, type_id), {})[arm] = float(np.median(np.multiply(shape, spacing)))
    arm_names = study.get_arm_names()
    for (label, _), sizes_by_arm in sorted(sizes.items()):
        smallest_arm, largest_arm = (
            min(sizes_by_arm, key=sizes_by_arm.__getitem__),
            max(sizes_by_arm, key=sizes_by_arm.__getitem__),
        )
        if sizes_by_arm[largest_arm] > MAX_FIELD_OF_VIEW_RATIO * sizes_by_arm[smallest_arm]:
            yield (
                f"In {label}, the {arm_names[smallest_arm]} scan is {sizes_by_arm[smallest_arm]:.4g} mm across and "
                f"the {arm_names[largest_arm]} scan {sizes_by_arm[largest_arm]:.4g} mm, so one has its voxel spacing "
                "in another unit than millimetres. Remove the case and import it with the spacing corrected, or "
                "exclude it."
            )
