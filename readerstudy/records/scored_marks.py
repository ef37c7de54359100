"""Readers' marks with their scores against the lesions, and the exports of both."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from readerstudy.models import Annotation, Study
from readerstudy.records import marks
from readerstudy.records.current_answers import AnsweredRead
from readerstudy.records.ratings import Row
from readerstudy.truth import lesions
from readerstudy.truth.geometry import CaseGeometry, load_geometries
from readerstudy.truth.lesions import Truth
from readerstudy.truth.scoring import MarkScore, Outcome, score_marks

MARK_COLUMNS = (*marks.MARK_COLUMNS, "lesion", "outcome")
# The formats of `analyze marks.csv --lesion-list lesions.csv`, with the item.
ANALYSED_MARK_COLUMNS = ("reader", "case", "arm", "lesion", "rating", "item")
ANALYSED_LESION_COLUMNS = ("case", "lesion", "weight", "item")
LESION_COLUMNS = (
    *ANALYSED_LESION_COLUMNS,
    *("radius_mm", "located_in", "series", "patient_x_mm", "patient_y_mm", "patient_z_mm"),
)


@dataclass(frozen=True)
class ScoredRead:
    """One read's answer to a marks item, and the truth that it was scored against. `marks` is empty for no findings."""

    read: AnsweredRead
    item_key: str
    truth: Truth
    marks: dict[Annotation, MarkScore]

    @property
    def missed_lesions(self) -> list[int]:
        hit_numbers = {score.lesion for score in self.marks.values()}
        return [lesion.number for lesion in self.truth.lesions if lesion.number not in hit_numbers]


class MarkScorer:
    """Scores the reads of a study, or only those of the case with `label`."""

    def __init__(self, study: Study, label: str = "") -> None:
        self.study, self.filters = study, {"case__label": label} if label else {}
        item_keys = set(lesions.select_marks_items(study).values_list("key", flat=True))
        self.truths = {
            key: truth for key, truth in lesions.load_truths(study).items() if key[1] in item_keys and truth.is_located
        }
        self.geometries = load_geometries(study, **self.filters) if self.truths else {}

    def score_read(self, entry: marks.AnnotatedRead) -> Iterator[ScoredRead]:
        for item_key in entry.read.values:
            if truth := self.truths.get((entry.read.case, item_key)):
                item_marks = [mark for mark in entry.annotations if mark.item.key == item_key]
                scores = _score_annotations(item_marks, truth, self.geometries[entry.read.case])
                yield ScoredRead(entry.read, item_key, truth, dict(zip(item_marks, scores, strict=True)))

    def iterate_first_reads(self) -> Iterator[ScoredRead]:
        """Yield the analysed reads, without hidden repeats, of the cases whose lesions are known."""
        for entry in marks.iterate_annotated_reads(self.study, **self.filters) if self.truths else ():
            if not entry.read.repeat:
                yield from self.score_read(entry)


def _score_annotations(item_marks: list[Any], truth: Truth, geometry: CaseGeometry) -> list[MarkScore]:
    distances_mm = np.empty((len(item_marks), len(truth.lesions)))
    for mark_index, mark in enumerate(item_marks):
        series = geometry.series_by_id[mark.viewport.series_id]
        for lesion_index, lesion in enumerate(truth.lesions):
            offset = geometry.locate_lesion(lesion, series) - mark.patient_points[0]
            distances_mm[mark_index, lesion_index] = np.linalg.norm(offset)
    radii_mm = [lesion.radius_mm for lesion in truth.lesions]
    return score_marks([mark.rating for mark in item_marks], distances_mm, radii_mm)


def build_mark_rows(study: Study) -> list[Row]:
    return list(_iterate_mark_rows(study))


def _iterate_mark_rows(study: Study) -> Iterator[Row]:
    """Yield a row in `MARK_COLUMNS` for each mark, and one with no coordinates for each answer of "no findings"."""
    scorer, item_keys = MarkScorer(study), marks.list_marks_item_keys(study)
    for entry in marks.iterate_annotated_reads(study):
        scored_reads = {scored_read.item_key: scored_read for scored_read in scorer.score_read(entry)}
        for item_key, mark, row in marks.iterate_read_marks(entry, item_keys):
            if item_key not in scored_reads:
                score = MarkScore(Outcome.UNSCORED)
            else:
                score = scored_reads[item_key].marks[mark] if mark else MarkScore(Outcome.NO_FINDINGS)
            yield *row, score.lesion, score.outcome.value


def build_analysed_mark_rows(study: Study) -> list[Row]:
    """Return the hits and false marks in `ANALYSED_MARK_COLUMNS`. A read without marks has one row with no rating."""
    rows: list[Row] = []
    for entry in MarkScorer(study).iterate_first_reads():
        cells: list[Row] = [
            (score.lesion, mark.rating) for mark, score in entry.marks.items() if score.outcome != Outcome.DUPLICATE
        ]
        read_cells = entry.read.reader, entry.read.case, entry.read.arm_keys[0]
        rows += [(*read_cells, *mark_cells, entry.item_key) for mark_cells in cells or [(None, None)]]
    return rows


def build_lesion_rows(study: Study) -> list[Row]:
    """Return the analysed cases' lesions in `LESION_COLUMNS`, with weights that sum to 1 in each case."""
    labels = set(study.cases.analysed().values_list("label", flat=True))
    item_keys = set(lesions.select_marks_items(study).values_list("key", flat=True))
    truths, rows = lesions.load_truths(study), []
    for label, item_key in sorted(key for key in truths if key[0] in labels and key[1] in item_keys):
        case_lesions = truths[label, item_key].lesions
        total_weight = sum(lesion.weight for lesion in case_lesions)
        for lesion in case_lesions:
            position = lesion.positions[0]
            analysed_cells = label, lesion.number, lesion.weight / total_weight, item_key
            rows.append((*analysed_cells, lesion.radius_mm, position.arm, position.series_type, *position.center))
    return rows
