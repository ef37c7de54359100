"""Figures of merit and curves of free-response marks (Chakraborty). A higher rating means more confidence."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from analysis.stats import accuracy
from analysis.stats.accuracy import Accuracy
from analysis.stats.clusters import Indices
from analysis.stats.curves import Curve, average_curves, compute_exceedance, compute_operating_points
from analysis.stats.estimate import Array, Mask

UNMARKED = -math.inf


@dataclass(frozen=True, kw_only=True)
class Marks:
    """One item's marks. A rating is `UNMARKED` where a read has no such mark, and NaN where there is no read.

    `highest_false_ratings` and `seconds` have shape (arm, reader, case), and `lesion_ratings` (arm, reader, lesion).
    `false_mark_reads` has each false mark's flat index into (arm, reader, case).
    """

    highest_false_ratings: Array
    lesion_ratings: Array
    lesion_cases: Indices
    lesion_weights: Array
    false_mark_reads: Indices
    false_mark_ratings: Array
    seconds: Array

    @cached_property
    def read_mask(self) -> Mask:
        return ~np.isnan(self.highest_false_ratings)

    @cached_property
    def has_lesion(self) -> Mask:
        return np.bincount(self.lesion_cases, minlength=self.read_mask.shape[-1]) > 0

    @cached_property
    def highest_ratings(self) -> Array:
        """Each read's highest rating, of a false mark or a lesion."""
        ratings = self.highest_false_ratings.copy()
        np.fmax.at(ratings.T, self.lesion_cases, self.lesion_ratings.T)
        return ratings

    @cached_property
    def false_mark_counts(self) -> Array:
        counts = np.bincount(self.false_mark_reads, minlength=self.read_mask.size)
        return np.where(self.read_mask, counts.reshape(self.read_mask.shape), np.nan)

    def select_reads(self, arm_indices: list[int], reader_mask: Mask | None, case_mask: Mask | None) -> "Marks":
        """Return the marks of `arm_indices`, with readers and cases outside the masks as unread. None selects all."""
        _, reader_count, case_count = self.read_mask.shape
        is_selected = np.outer(
            np.ones(reader_count, bool) if reader_mask is None else reader_mask,
            np.ones(case_count, bool) if case_mask is None else case_mask,
        )
        new_arm_indices = np.full(len(self.read_mask), -1)
        new_arm_indices[arm_indices] = range(len(arm_indices))
        arms, offsets = np.divmod(self.false_mark_reads, is_selected.size)
        is_kept = (new_arm_indices[arms] >= 0) & is_selected.ravel()[offsets]
        return replace(
            self,
            highest_false_ratings=np.where(is_selected, self.highest_false_ratings[arm_indices], np.nan),
            lesion_ratings=np.where(is_selected[:, self.lesion_cases], self.lesion_ratings[arm_indices], np.nan),
            false_mark_reads=(new_arm_indices[arms] * is_selected.size + offsets)[is_kept],
            false_mark_ratings=self.false_mark_ratings[is_kept],
            seconds=self.seconds[arm_indices],
        )


def _index_by_case(merit: Accuracy, marks: Marks, case_mask: Mask, patients: Indices) -> Accuracy:
    """Return `merit`, whose observations are lesions, with the reads and patients of the cases in `case_mask`."""
    return replace(merit, read_mask=marks.read_mask[:, merit.reader_mask] & case_mask, patients=patients)


def compute_afroc(marks: Marks, patients: Indices, *, weighted: bool) -> Accuracy:
    """Compare each lesion's rating with the highest false mark of each lesion-free case."""
    free_cases = np.flatnonzero(~marks.has_lesion)
    ratings = np.concatenate([marks.highest_false_ratings[..., free_cases], marks.lesion_ratings], axis=-1)
    truth = np.repeat([0.0, 1.0], [len(free_cases), len(marks.lesion_cases)])
    weights = np.r_[np.ones(len(free_cases)), marks.lesion_weights][None] if weighted else None
    observation_patients = patients[np.r_[free_cases, marks.lesion_cases]]
    merit = accuracy.compute_auc(ratings[:, :, None], truth[None], patients=observation_patients, weights=weights)
    return _index_by_case(merit, marks, np.ones(len(patients), bool), patients)


def compute_lesion_sensitivity(marks: Marks, patients: Indices) -> Accuracy:
    is_marked = np.where(np.isnan(marks.lesion_ratings), np.nan, marks.lesion_ratings > UNMARKED)
    merit = accuracy.compute_mean(is_marked[:, :, None], patients[marks.lesion_cases])
    return _index_by_case(merit, marks, marks.has_lesion, patients)


def compute_afroc_curve(marks: Marks, arm_index: int, reader_mask: Mask, *, weighted: bool) -> Curve:
    """Return the mean of the curves of the readers in `reader_mask`."""
    false_ratings = marks.highest_false_ratings[arm_index, reader_mask][:, ~marks.has_lesion]
    weights = marks.lesion_weights if weighted else None
    reader_ratings = zip(false_ratings, marks.lesion_ratings[arm_index, reader_mask], strict=True)
    return average_curves([compute_operating_points(x, y, weights) for x, y in reader_ratings])


def compute_froc_curve(marks: Marks, arm_index: int, reader_mask: Mask) -> Curve:
    """Return the readers' mean false marks per case and mean lesion sensitivity, at each rating from the highest."""
    arms, readers, _ = np.unravel_index(marks.false_mark_reads, marks.read_mask.shape)
    is_included = (arms == arm_index) & reader_mask[readers]
    false_ratings, lesion_ratings = marks.false_mark_ratings[is_included], marks.lesion_ratings[arm_index, reader_mask]
    ratings = np.r_[false_ratings, lesion_ratings.ravel()]
    thresholds = np.r_[math.inf, np.unique(ratings[np.isfinite(ratings)])[::-1]]
    false_weights = 1 / marks.read_mask[arm_index].sum(axis=1)[readers[is_included]]
    lesion_weights = np.repeat(1 / (~np.isnan(lesion_ratings)).sum(axis=1), lesion_ratings.shape[1])
    return Curve(
        compute_exceedance(false_ratings, thresholds, false_weights) / reader_mask.sum(),
        compute_exceedance(lesion_ratings.ravel(), thresholds, lesion_weights) / reader_mask.sum(),
    )
