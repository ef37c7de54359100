"""The experts' and the adjudicator's work in the viewer. Neither gets any reader's answers, or the stored truth."""

from dataclasses import asdict
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from django.db.models import QuerySet

from imaging.masks import compute_box_corners, transform_points
from readerstudy.case_tasks.tasks import CaseTask
from readerstudy.common.errors import InputError
from readerstudy.launch.display import load_display_record
from readerstudy.launch.overlays import format_voxel
from readerstudy.models import Case, Item, Role, Series
from readerstudy.reading.annotations import transform_voxels
from readerstudy.truth import panel
from readerstudy.truth.geometry import CaseGeometry
from readerstudy.truth.lesions import MAX_LESIONS_PER_CASE, Lesion, Position, get_reference_arm
from readerstudy.truth.parsing import MIN_RADIUS_MM

DRAWING_HELP = "Draw a line across each lesion at its widest. Enter goes on."


def _build_truth_item(item: Item, help_text: str = "") -> Item:
    """Return the unsaved item that asks for the truth of the study's lesion `item`."""
    fields: dict[str, Any] = {"key": item.key, "label": item.label, "heading": "Truth"}
    if item.kind == Item.Kind.MARKS:
        help_text = f"{help_text} {DRAWING_HELP}".strip()
        return Item(kind=Item.Kind.LINE, max_count=MAX_LESIONS_PER_CASE, help_text=help_text, **fields)
    return Item(kind=Item.Kind.YES_NO, help_text=help_text, **fields)


class ExpertTask(CaseTask):
    name = panel.EXPERT_TASK
    title = "Truth"
    instructions = (
        "Say for each case what is truly there. You see no reader's answers, and no other expert's.\n\n"
        "Where lesions are located, draw a line across each at its widest, on the slice through its middle. The line's "
        "midpoint is the lesion's centre, and half its length the radius within which a reader's mark is a hit."
    )
    roles: ClassVar[tuple[Role, ...]] = (Role.EXPERT,)
    is_shared = False

    @cached_property
    def _items(self) -> list[Item]:
        return [_build_truth_item(item) for item in self.study.items.filter(role=Item.Role.LESION)]

    def get_items(self, case: Case) -> list[Item]:
        return self._items

    def select_cases(self) -> QuerySet[Case]:
        return super().select_cases() if self._items else self.study.cases.none()

    def get_series(self, case: Case) -> list[Series]:
        arm = get_reference_arm(self.study)
        return [series for series in case.ordered_series if series.arm_id == arm.id]

    def compute_derived(self, case: Case, item: Item, value: Any) -> list[dict[str, Any]] | None:
        """Return the lesion of each line in `value`."""
        if item.kind != Item.Kind.LINE:
            return None
        shown_series, lesions = self.get_series(case), []
        for number, line in enumerate(value, start=1):
            series, radius_mm = shown_series[line["viewport"]], round(line["measures"]["length_mm"] / 2, 3)
            display = load_display_record(series, self.study)
            center = np.mean(transform_voxels(line["points"], display["to_patient"]), axis=0)
            voxel = transform_points(center, np.linalg.inv(display["to_patient"]))[::-1]
            if radius_mm < MIN_RADIUS_MM or ((voxel < -0.5) | (voxel > np.array(display["shape"]) - 0.5)).any():
                raise InputError("A lesion's line needs two different ends, and its midpoint inside the image.")
            lesions.append(asdict(Lesion(number, radius_mm, [Position.from_series(series, center)])))
        return lesions


class AdjudicationTask(ExpertTask):
    name = panel.ADJUDICATION_TASK
    title = "Adjudication"
    instructions = (
        "The experts disagree on these cases. More can arrive as they work. Their lesions are shown as boxes, and your "
        "answer replaces theirs, so draw a line across every true lesion, including those that they agree on."
    )
    roles = (Role.ADJUDICATOR,)

    @cached_property
    def _disputes(self) -> dict[str, list[panel.Verdict]]:
        verdicts_by_label: dict[str, list[panel.Verdict]] = {}
        for verdict in panel.list_verdicts(self.study):
            if verdict.needs_adjudicator:
                verdicts_by_label.setdefault(verdict.case, []).append(verdict)
        return verdicts_by_label

    def select_cases(self) -> QuerySet[Case]:
        return super().select_cases().filter(label__in=self._disputes)

    def get_items(self, case: Case) -> list[Item]:
        return [
            _build_truth_item(
                verdict.item,
                f"Present for {sum(opinion.is_positive for opinion in verdict.opinions)} of "
                f"{len(verdict.opinions)} experts.",
            )
            for verdict in self._disputes[case.label]
        ]

    def get_overlay(self, case: Case) -> dict[str, Any] | None:
        """Return a box around each expert's lesions. Experts are numbered, so that no name sways the decision."""
        series, geometry = self.get_series(case)[0], CaseGeometry(self.study, case.ordered_series)
        to_voxels, boxes = np.linalg.inv(load_display_record(series, self.study)["to_patient"]), []
        verdicts = [verdict for verdict in self._disputes[case.label] if verdict.item.kind == Item.Kind.MARKS]
        for verdict in verdicts:
            for number, opinion in enumerate(verdict.opinions, start=1):
                label = f"Expert {number}" + (f": {verdict.item.label}" if len(verdicts) > 1 else "")
                for lesion in opinion.lesions:
                    center = geometry.locate_lesion(lesion, series)
                    corners = compute_box_corners(center - lesion.radius_mm, center + lesion.radius_mm, to_voxels)
                    lower, upper = format_voxel(corners.min(axis=0)), format_voxel(corners.max(axis=0))
                    boxes.append({"label": label, "score": None, "lower": lower, "upper": upper})
        return {"score": None, "boxes": boxes, "mask": None} if boxes else None
