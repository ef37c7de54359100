"""Figures of merit per arm and reader, and their covariance over patients."""

from dataclasses import dataclass, replace

import numpy as np

from analysis.stats import roc
from analysis.stats.clusters import Indices, count_by_patient, renumber_patients, sum_by_patient
from analysis.stats.estimate import Array, Mask


@dataclass(frozen=True)
class Accuracy:
    """Figures of merit of the readers selected by `reader_mask`.

    `values` has shape (arm, reader), `covariance` (arm, reader, arm, reader) and `read_mask` (arm, reader, case).
    With too few cases, `covariance` is None or `reader_mask` is all False, and `reason` explains why.
    """

    values: Array
    covariance: Array | None
    reader_mask: Mask
    read_mask: Mask
    reason: str
    patients: Indices

    @property
    def case_count(self) -> int:
        return int(self.read_mask.any(axis=(0, 1)).sum())

    @property
    def patient_count(self) -> int:
        return int(count_by_patient(self.read_mask.any(axis=(0, 1)), self.patients))

    def select_readers(self, reader_indices: list[int], arm_indices: list[int]) -> "Accuracy":
        """Return the subset for `reader_indices`, which count only the selected readers, and `arm_indices`."""
        selection = np.ix_(arm_indices, reader_indices)
        return replace(
            self,
            values=self.values[selection],
            covariance=None if self.covariance is None else self.covariance[np.ix_(*[arm_indices, reader_indices] * 2)],
            reader_mask=np.ones(len(reader_indices), dtype=bool),
            read_mask=self.read_mask[selection],
        )


def compute_auc(
    scores: Array,
    truth: Array,
    covariance: str = "jackknife",
    patients: Indices | None = None,
    weights: Array | None = None,
) -> Accuracy:
    """Compute AUCs from `scores` (arm, reader, unit, case) and `truth` (unit, case). NaN marks missing values.

    `weights` (unit, case) weights the positive units.
    """
    scores = np.where(np.isnan(truth), np.nan, scores)
    is_read = ~np.isnan(scores)
    patients = renumber_patients(patients, scores.shape[-1])
    min_case_counts = np.minimum(
        *(count_by_patient((is_read & (truth == label)).any(axis=2), patients) for label in (0, 1))
    )
    reader_mask, has_enough_cases = _select_readers(min_case_counts)
    read_mask = is_read[:, reader_mask].max(axis=2)
    case_mask = read_mask.any(axis=(0, 1))
    placements = roc.Placements(
        scores[:, reader_mask][..., case_mask],
        truth[:, case_mask],
        patients[case_mask],
        None if weights is None else weights[:, case_mask],
    )
    values = placements.auc.reshape(len(scores), reader_mask.sum())
    if not has_enough_cases:
        reason = (
            roc.TOO_FEW_CASES_NOTE
            if reader_mask.any()
            else "No reader has read a case with the finding and one without in each arm."
        )
        return Accuracy(values, None, reader_mask, read_mask, reason, patients)
    matrix = (
        placements.compute_delong_covariance()
        if covariance == "delong"
        else compute_jackknife_covariance(placements.compute_leave_one_out_aucs())
    )
    return Accuracy(values, matrix.reshape(values.shape * 2), reader_mask, read_mask, "", patients)


def compute_mean(outcomes: Array, patients: Indices | None = None) -> Accuracy:
    """Compute means of `outcomes` (arm, reader, unit, case): scores or 0/1 indicators, NaN if missing or excluded."""
    counts = (~np.isnan(outcomes)).sum(axis=2)
    patients = renumber_patients(patients, outcomes.shape[-1])
    reader_mask, has_enough_cases = _select_readers(count_by_patient(counts > 0, patients))
    read_mask = counts[:, reader_mask] > 0
    case_mask = read_mask.any(axis=(0, 1))
    sums, counts = (
        sum_by_patient(totals[:, reader_mask][..., case_mask], patients[case_mask])
        for totals in (np.nansum(outcomes, axis=2), counts)
    )
    values = sums.sum(axis=2) / counts.sum(axis=2)
    if not has_enough_cases:
        reason = (
            "An interval or test needs 2 cases." if reader_mask.any() else "No reader has read such a case in each arm."
        )
        return Accuracy(values, None, reader_mask, read_mask, reason, patients)
    matrix = compute_jackknife_covariance(
        (roc.sum_other_cases(sums) / roc.sum_other_cases(counts)).reshape(values.size, -1)
    )
    return Accuracy(values, matrix.reshape(values.shape * 2), reader_mask, read_mask, "", patients)


def build_undefined_accuracy(shape: tuple[int, ...], reason: str) -> Accuracy:
    """Return an Accuracy that selects no reader, for scores of `shape` that cannot be analysed because of `reason`."""
    return replace(compute_mean(np.full(shape, np.nan)), reason=reason)


def _select_readers(case_counts: np.ndarray) -> tuple[Mask, bool]:
    """Return a reader mask, and whether a variance can be estimated, from `case_counts` (arm, reader).

    Selects the readers with at least 2 cases in every arm or, if there are none, those with at least 1.
    """
    min_case_counts = case_counts.min(axis=0)
    has_enough_cases = bool((min_case_counts >= 2).any())
    return min_case_counts >= (2 if has_enough_cases else 1), has_enough_cases


def compute_jackknife_covariance(leave_one_out_values: Array) -> Array:
    case_count = leave_one_out_values.shape[1]
    centred_values = leave_one_out_values - leave_one_out_values.mean(axis=1, keepdims=True)
    return centred_values @ centred_values.T * (case_count - 1) / case_count
