"""Validates a request for an image panel, loads its slices, and audits its export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from analysis import history, runs
from analysis.models import Run
from analysis.report.context import ReportContext
from analysis.report.files import MANUSCRIPT_FILE, build_manuscript_zip
from analysis.report.manuscript.draft import FigureFiles
from imaging.grid import reorient_for_display
from imaging.modalities import Window, get_modality
from imaging.volume import Volume
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.design.series_slots import select_slot_series
from readerstudy.models import Series, Study, User
from readerstudy.reading.windows import get_series_windows

MAX_PANEL_COUNT = 12
DEFAULT_ZOOM = 3
# The side of the neighbourhood over which differences are averaged, as a fraction of the image's.
DIFFERENCE_FILTER_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class PanelRequest:
    """An empty or None field takes its default. `slices` has one number for all arms or one for each, from 1.

    `x` and `y` are the inset's centre, in percent from the top left.
    """

    case: str
    series: str = ""
    slices: tuple[int, ...] = ()
    window: str = ""
    x: int | None = None
    y: int | None = None
    zoom: int = DEFAULT_ZOOM
    text_checked: bool = False


class BurnedInTextError(InputError):
    pass


@dataclass(frozen=True)
class Panel:
    """A valid request with its defaults filled in, and each arm's series and display volume."""

    request: PanelRequest
    arm_series: list[Series]
    volumes: list[Volume]
    windows: dict[str, Window]


def _select_series(study: Study, request: PanelRequest) -> list[Series]:
    case = study.cases.analysed().filter(label=request.case).first()
    if case is None:
        raise InputError(f"case: the study has no analysed case “{request.case}”.")
    case_series = list(select_slot_series(case.series.select_related("arm", "series_type")))
    type_names = list(dict.fromkeys(series.series_type.name for series in case_series))
    if (type_name := request.series or type_names[0]) not in type_names:
        raise InputError(f"series: expected one of {', '.join(type_names)}, got “{type_name}”.")
    arm_series = [series for series in case_series if series.series_type.name == type_name]
    if not request.text_checked and any((series.survey or {}).get("lettered_slices") for series in arm_series):
        raise BurnedInTextError(
            f"The pixels of {case.label} may contain text that identifies the patient. Look at the slice on the "
            "case's page, and set text_checked if it has none."
        )
    return arm_series


def _compute_difference(planes: Sequence[np.ndarray], window: Window) -> np.ndarray:
    """Return the absolute difference of two `planes` within `window`."""
    low, high = window.center - window.width / 2, window.center + window.width / 2
    return np.abs(planes[1].astype(np.float32).clip(low, high) - planes[0].astype(np.float32).clip(low, high))


def resolve_panel(context: ReportContext, study: Study, request: PanelRequest) -> Panel:
    """By default, the slice and the inset are where the compared arms differ most, or else in the middle."""
    from scipy import ndimage

    arm_series = _select_series(study, request)
    volumes = [reorient_for_display(storage.load_volume(series.display or series.image)) for series in arm_series]
    windows = {window.name: window for window in get_series_windows(arm_series[0])}
    if (window_name := request.window or next(iter(windows))) not in windows:
        raise InputError(f"window: expected one of {', '.join(windows)}, got “{window_name}”.")
    pair = next(iter(context.dataset.pairs), ())
    indices = [index for index, series in enumerate(arm_series) if series.arm.key in pair]
    is_comparable = len(indices) == 2 and volumes[indices[0]].voxels.shape == volumes[indices[1]].voxels.shape
    slice_counts, slice_numbers = [len(volume.voxels) for volume in volumes], request.slices
    if not slice_numbers:
        fraction = 0.5
        if is_comparable:
            plane_pairs = zip(*(volumes[index].voxels for index in indices), strict=True)
            means = [_compute_difference(planes, windows[window_name]).mean() for planes in plane_pairs]
            fraction = (float(np.argmax(means)) + 0.5) / len(means) if any(means) else fraction
        slice_numbers = tuple(int(fraction * count) + 1 for count in slice_counts)
    slice_numbers = _validate_slices(slice_numbers, arm_series, slice_counts)
    x = y = 50
    if is_comparable:
        planes = [volumes[index].voxels[slice_numbers[index] - 1] for index in indices]
        size = np.ceil(DIFFERENCE_FILTER_FRACTION * np.array(planes[0].shape)).astype(int)
        difference = ndimage.uniform_filter(_compute_difference(planes, windows[window_name]), size)
        if difference.any():
            y, x = map(round, 100 * (np.array(ndimage.maximum_position(difference)) + 0.5) / difference.shape)
    request = replace(
        request,
        series=arm_series[0].series_type.name,
        slices=slice_numbers,
        window=window_name,
        x=x if request.x is None else request.x,
        y=y if request.y is None else request.y,
    )
    return Panel(request, arm_series, volumes, windows)


def _validate_slices(numbers: tuple[int, ...], arm_series: Sequence[Series], counts: Sequence[int]) -> tuple[int, ...]:
    """Return a slice number for each of `arm_series`, which have `counts` slices."""
    if len(numbers) not in (1, len(counts)):
        raise InputError(f"slices: expected 1 number, or 1 for each of the {len(counts)} arms, got {len(numbers)}.")
    numbers = numbers * (len(counts) // len(numbers))
    for number, series, count in zip(numbers, arm_series, counts, strict=True):
        if not 1 <= number <= count:
            raise InputError(f"slices: “{series.arm.name}” has slices 1 to {count}, got {number}.")
    return numbers


def export_panel(study: Study, user: User, panel: Panel, *, is_preview: bool = False) -> FigureFiles:
    from analysis.report.manuscript.image_panel import Inset, Pane, render_image_panel  # It loads matplotlib.

    request, window = panel.request, panel.windows[panel.request.window]
    audit.record(
        audit.Action.PANEL_EXPORTED,
        study=study,
        user=user,
        case=request.case,
        slices=list(request.slices),
        text_checked=request.text_checked,
    )
    panes = [
        Pane(
            request.series if series.series_type.common else series.arm.name,
            volume.voxels[number - 1],
            volume.spacing[1:],
        )
        for series, volume, number in zip(panel.arm_series, panel.volumes, request.slices, strict=True)
    ]
    series_text = f"Series: {request.series}. " if study.series_types.count() > 1 else ""
    width_text = f"{window.width:.4g} {get_modality(study.modality).unit}".strip()
    detail = f"{series_text}Window: {window.name} (level {window.center:.4g}, width {width_text})."
    inset = Inset((request.x or 0) / 100, (request.y or 0) / 100, request.zoom)
    notice = "Rehearsal" if study.is_rehearsal else ""
    return render_image_panel(panes, window, inset, detail=detail, notice=notice, is_preview=is_preview)


def export_manuscript(run: Run, user: User, requests: Sequence[PanelRequest]) -> bytes:
    """Return the manuscript of `run` with a figure for each of `requests`."""
    if len(requests) > MAX_PANEL_COUNT:
        raise InputError(f"A manuscript takes at most {MAX_PANEL_COUNT} image panels, got {len(requests)}.")
    context = runs.build_manuscript_context(run)
    figures = [export_panel(run.study, user, resolve_panel(context, run.study, entry)) for entry in requests]
    history.record_results_view(run.study, user, MANUSCRIPT_FILE)
    return build_manuscript_zip(context, figures)
