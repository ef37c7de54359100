"""Scores a read's marks against a case's lesions."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np


class Outcome(StrEnum):
    HIT = "hit"
    # In a lesion that a higher-rated mark has taken. It counts as neither a hit nor a false mark.
    DUPLICATE = "duplicate"
    FALSE = "false"
    NO_FINDINGS = "no findings"
    # The mark has no rating, or its case's lesions are not known.
    UNSCORED = "unscored"


@dataclass(frozen=True)
class MarkScore:
    """`lesion` is the `Lesion.number` of the lesion that the mark lies in."""

    outcome: Outcome
    lesion: int | None = None


def score_marks(ratings: Sequence[int], distances_mm: np.ndarray, radii_mm: Sequence[float]) -> list[MarkScore]:
    """Score one read's marks. `distances_mm` has a row per mark and a column per lesion, in the order of their numbers.

    Of the lesions whose radius a mark is within, the nearest takes it. A lesion takes its highest-rated mark only.
    """
    scores, hit_indices = [MarkScore(Outcome.FALSE)] * len(ratings), set()
    for mark_index in sorted(range(len(ratings)), key=lambda index: -ratings[index]):
        distances = np.where(distances_mm[mark_index] <= radii_mm, distances_mm[mark_index], np.inf)
        if np.isfinite(distances).any():
            lesion_index = int(distances.argmin())
            outcome = Outcome.DUPLICATE if lesion_index in hit_indices else Outcome.HIT
            scores[mark_index] = MarkScore(outcome, lesion_index + 1)
            hit_indices.add(lesion_index)
    return scores
