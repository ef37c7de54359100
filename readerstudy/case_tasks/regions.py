"""Regions that a coordinator places once for all of a case's arms, and each arm's noise, SNR and CNR in them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

from imaging.shapes import sample_region, summarize_voxels
from readerstudy.accounts.access import COORDINATOR_ROLES
from readerstudy.case_tasks.tasks import CaseTask
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.design.series_slots import select_slot_series
from readerstudy.design.series_types import MAX_VIEWPORTS
from readerstudy.launch.display import compute_source_indices, load_display_record
from readerstudy.models import Case, CaseAnswer, Item, Series, Study
from readerstudy.reading.annotations import build_shape

SIGNAL, BACKGROUND, NOISE = "signal", "background", "noise"
MAX_REGIONS = 10
MAX_OVERSAMPLING = 8
REGION_COLUMNS = ("case", "arm", "series", "signal_mean", "background_mean", "noise", "snr", "cnr")


class RegionsTask(CaseTask):
    name = "regions"
    title = "Regions for noise, SNR and CNR"
    instructions = (
        "Draw an ellipse in the tissue of interest and one in the tissue that it is compared with. Each is measured at "
        "the same anatomical position in every arm, in that arm's own voxels, so check that it fits in all of them.\n\n"
        "Noise is the SD in the noise region or, without one, in the background. SNR is the signal's mean over the "
        "noise, and CNR the difference between the two means over the noise. Several regions of one kind are averaged."
    )
    roles = COORDINATOR_ROLES
    is_shared = True

    def get_items(self, case: Case) -> list[Item]:
        fields: dict[str, Any] = {"heading": "Regions", "kind": Item.Kind.ELLIPSE, "max_count": MAX_REGIONS}
        return [
            Item(key=SIGNAL, label="Signal", help_text="The tissue of interest. Enter goes on.", **fields),
            Item(key=BACKGROUND, label="Background", help_text="The tissue that it is compared with.", **fields),
            Item(key=NOISE, label="Noise", help_text="Only if not the background's SD.", required=False, **fields),
        ]

    def get_series(self, case: Case) -> list[Series]:
        """Return every series of `case` or, if those are too many, the first arm's."""
        slot_series = set(select_slot_series(case.series.all()))
        all_series = [series for series in case.ordered_series if series in slot_series]
        all_series.sort(key=lambda series: series.series_type.common)
        if len(all_series) <= MAX_VIEWPORTS:
            return all_series
        return [series for series in all_series if series.arm_id == all_series[0].arm_id]

    def compute_derived(self, case: Case, item: Item, value: Any) -> list[dict[str, Any]]:
        """Return the arm id, series type id, mean, SD and voxel count of each region of `value` in each arm."""
        shown_series, measurements = self.get_series(case), []
        for annotation in value:
            drawn_series = shown_series[annotation["viewport"]]
            for series in case.series.filter(series_type=drawn_series.series_type).select_related("arm"):
                try:
                    statistics = self._measure_source_voxels(item, annotation, drawn_series, series)
                except InputError as error:
                    raise InputError(f"In the {series.arm.name} arm: {error}") from error
                measurements.append(
                    {"arm": str(series.arm_id), "series_type": str(series.series_type_id), **statistics}
                )
        return measurements

    def _measure_source_voxels(
        self, item: Item, annotation: dict[str, Any], drawn_series: Series, series: Series
    ) -> dict[str, float]:
        """Measure a region in `series` as it was imported or derived: resampling smooths some arms more than others."""
        shape, display = build_shape(item, annotation, drawn_series), load_display_record(series, self.study)
        source_step_mm = min(series.image["spacing"])
        oversampling = int(
            np.clip(np.ceil(shape.steps_mm[shape.plane_axes].max() / source_step_mm - 0.01), 1, MAX_OVERSAMPLING)
        )
        samples = sample_region(shape, oversampling)
        to_patient = display["to_patient"] @ np.linalg.solve(
            _get_case_affine(display), _get_case_affine(drawn_series.display)
        )
        patient_points = samples @ to_patient[:3, :3].T + to_patient[:3, 3]
        voxels = storage.load_volume(series.image).voxels
        return summarize_voxels(voxels, compute_source_indices(series.image, patient_points))


def _get_case_affine(display: Any) -> np.ndarray:
    """Return the map from the voxels of a `display` record to the millimetres that a case's series share."""
    return np.array(display.get("placement", np.eye(4))) @ display["affine"]


@dataclass(frozen=True)
class RegionMeasures:
    """One row in `REGION_COLUMNS`. A value is None if a region that it needs is missing, or if the noise is 0."""

    case: str
    arm: str
    series: str
    signal_mean: float | None
    background_mean: float | None
    noise: float | None

    @property
    def snr(self) -> float | None:
        return self.signal_mean / self.noise if self.noise and self.signal_mean is not None else None

    @property
    def cnr(self) -> float | None:
        if not self.noise or self.signal_mean is None or self.background_mean is None:
            return None
        return abs(self.signal_mean - self.background_mean) / self.noise


def iterate_region_measures(study: Study) -> Iterator[RegionMeasures]:
    """Yield the measures of each analysed case, arm and series type with a region, except for unreadable cases."""
    answers = CaseAnswer.objects.filter(task=RegionsTask.name, case__in=study.cases.analysed())
    answers_by_case: dict[str, dict[str, CaseAnswer]] = defaultdict(dict)
    for answer in answers.select_related("case").order_by("case__label", "version"):
        answers_by_case[answer.case.label][answer.key] = answer
    arms, series_types = list(study.arms.all()), list(study.series_types.all())
    for label, current_answers in answers_by_case.items():
        if "unreadable" in current_answers and current_answers["unreadable"].value:
            continue
        regions_by_series: dict[tuple[str, str], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for key, answer in current_answers.items():
            for region in answer.derived or ():
                regions_by_series[region["arm"], region["series_type"]][key].append(region)
        for arm, series_type in product(arms, series_types):
            if regions := regions_by_series.get((str(arm.id), str(series_type.id))):
                yield RegionMeasures(
                    case=label,
                    arm=arm.key,
                    series=series_type.name,
                    signal_mean=_average(regions[SIGNAL], "mean"),
                    background_mean=_average(regions[BACKGROUND], "mean"),
                    noise=_average(regions[NOISE] or regions[BACKGROUND], "sd"),
                )


def _average(regions: list[dict[str, float]], statistic: str) -> float | None:
    return fmean(region[statistic] for region in regions) if regions else None


def build_region_rows(study: Study) -> list[list[Any]]:
    return [[getattr(measures, name) for name in REGION_COLUMNS] for measures in iterate_region_measures(study)]
