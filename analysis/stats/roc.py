"""The empirical AUC, its covariances and its bootstrap. A higher score always means “present”; ties count a half.

Scores are shaped (..., unit, case), NaN where not read, and truth (unit, case): 1, 0, or NaN where unknown.
The units of a case are its lesions or its reads. They are not independent, nor are the cases of one patient, so
errors are clustered by patient.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from analysis.stats.clusters import Indices, renumber_patients, sum_by_patient
from analysis.stats.estimate import DEFAULT_ALPHA, Array, Estimate, WaldEstimate, zero_if_negligible

TOO_FEW_CASES_NOTE = "An interval or test needs 2 cases with the finding and 2 without."
EMPTY_CLASS_NOTE = "An AUC needs a case with the finding and a case without."
BAND_GRID = np.linspace(0, 1, 51)
MAX_BATCH_ELEMENTS = 2_000_000


class Placements:
    """Placement sums: how each patient's units rank against the other class. Sums have shape (series, patient).

    `weights` (unit, case) weights the positive units, in the AUC and its jackknife.
    """

    def __init__(
        self, scores: Array, truth: Array, patients: Indices | None = None, weights: Array | None = None
    ) -> None:
        self.weights = np.ones(truth.shape) if weights is None else weights
        self.patients = renumber_patients(patients, truth.shape[1])
        self.scores = scores.reshape(math.prod(scores.shape[:-2]), *truth.shape)
        is_read = ~np.isnan(self.scores)
        self.is_positive, self.is_negative = is_read & (truth == 1), is_read & (truth == 0)
        wins, losses = np.zeros(self.scores.shape), np.zeros(self.scores.shape)
        for row, (positive_mask, negative_mask) in enumerate(zip(self.is_positive, self.is_negative, strict=True)):
            positive_scores, negative_scores = self.scores[row][positive_mask], self.scores[row][negative_mask]
            wins[row][positive_mask] = _count_below(positive_scores, negative_scores)
            positive_weights = None if weights is None else weights[positive_mask]
            losses[row][negative_mask] = _count_below(-negative_scores, -positive_scores, positive_weights)
        self.wins, self.losses, self.positives, self.negatives = (
            sum_by_patient(values.sum(axis=1), self.patients)
            for values in (wins * self.weights, losses, self.is_positive * self.weights, self.is_negative)
        )
        self.min_class_size = np.minimum((self.positives > 0).sum(axis=1), (self.negatives > 0).sum(axis=1))
        with np.errstate(invalid="ignore"):
            self.auc = self.wins.sum(axis=1) / (self.positives.sum(axis=1) * self.negatives.sum(axis=1))

    def compute_leave_one_out_aucs(self) -> Array:
        """Return the AUC with each patient omitted, in closed form, with shape (series, patient)."""
        pair_counts = sum_other_cases(self.positives) * sum_other_cases(self.negatives)
        # Within-patient pairs occur in both `wins` and `losses`, and must be subtracted only once.
        return (sum_other_cases(self.wins) - self.losses + self._count_within_patient_wins()) / pair_counts

    def _count_within_patient_wins(self) -> Array:
        wins = np.zeros(self.wins.shape)
        patients = np.tile(self.patients, (self.scores.shape[1], 1))
        for row in np.flatnonzero((self.positives * self.negatives).any(axis=1)):
            is_scored = self.is_positive[row] | self.is_negative[row]
            is_positive = self.is_positive[row][is_scored]
            levels, ranks = np.unique(self.scores[row][is_scored], return_inverse=True)
            # The keys sort by patient and then by score, so the negatives of earlier patients are subtracted below.
            keys = patients[is_scored] * len(levels) + ranks
            lower_counts = _count_below(keys[is_positive], keys[~is_positive]) * self.weights[self.is_positive[row]]
            wins[row] = np.bincount(patients[is_scored][is_positive], lower_counts, len(wins[row]))
            wins[row] -= self.positives[row] * (self.negatives[row].cumsum() - self.negatives[row])
        return wins

    def compute_delong_covariance(self) -> Array:
        """Return DeLong's (series, series) covariance, in Obuchowski's (1997) form for clustered units."""

        def centre_placements(sums: Array, counts: Array) -> Array:
            pair_counts = self.positives.sum(axis=1) * self.negatives.sum(axis=1)
            return (sums - counts * self.auc[:, None]) / pair_counts[:, None]

        def compute_bias_correction(counts: Array) -> Array:
            case_counts = (counts > 0).sum(axis=1)
            return np.outer(*[np.sqrt(case_counts / (case_counts - 1))] * 2)

        positive_terms = centre_placements(self.wins, self.positives * self.negatives.sum(axis=1, keepdims=True))
        negative_terms = centre_placements(self.losses, self.negatives * self.positives.sum(axis=1, keepdims=True))
        cross_product = positive_terms @ negative_terms.T
        return (
            compute_bias_correction(self.positives) * (positive_terms @ positive_terms.T)
            + compute_bias_correction(self.negatives) * (negative_terms @ negative_terms.T)
            + compute_bias_correction(self.positives + self.negatives) * (cross_product + cross_product.T)
        )


def sum_other_cases(values: Array) -> Array:
    """Return, for each index of the last axis, the sum of `values` over all other indices."""
    return values.sum(axis=-1, keepdims=True) - values


def _count_below(values: Array, reference: Array, weights: Array | None = None) -> Array:
    """Return the number, or total weight, of `reference` values below each of `values`. Ties count a half."""
    sorted_reference = np.sort(reference)
    below, up_to = sorted_reference.searchsorted(values, "left"), sorted_reference.searchsorted(values, "right")
    if weights is None:
        return (below + up_to) / 2
    totals = np.concatenate([[0], weights[np.argsort(reference)].cumsum()])
    return (totals[below] + totals[up_to]) / 2


def estimate_auc_difference(
    first_scores: Array, second_scores: Array, truth: Array, patients: Indices | None = None
) -> WaldEstimate:
    """Return the AUC of `second_scores` minus that of `first_scores` (same units), with DeLong's standard error."""
    placements = Placements(np.stack([first_scores, second_scores]), truth, patients)
    if placements.min_class_size[0] == 0:
        return WaldEstimate(reason="No case with the finding, or none without, was read in both arms.")
    value = float(placements.auc[1] - placements.auc[0])
    if placements.min_class_size[0] == 1:
        return WaldEstimate(value, reason=TOO_FEW_CASES_NOTE)
    covariance = placements.compute_delong_covariance()
    variance = zero_if_negligible(covariance.trace() - 2 * covariance[0, 1], covariance.trace() + 1e-12)
    if variance <= 0:
        return WaldEstimate(value, reason="The difference has zero variance.")
    return WaldEstimate(value, math.sqrt(variance))


class RocCurve(NamedTuple):
    """An ROC curve from (0, 0) to (1, 1). `band` contains the lower and upper sensitivity at `BAND_GRID`."""

    auc: Estimate
    false_positive_rate: Array
    sensitivity: Array
    band: Array | None


def compute_roc_curve(
    scores: Array,
    truth: Array,
    *,
    resample_cases: bool,
    draw_count: int,
    rng: np.random.Generator,
    alpha: float = DEFAULT_ALPHA,
    patients: Indices | None = None,
) -> RocCurve:
    """Return the ROC curve and AUC of one series, with bootstrap percentile intervals.

    Resamples whole patients: without strata if `resample_cases` is true, and otherwise stratified by class.
    """
    from sklearn.metrics import roc_curve

    is_valid = ~np.isnan(scores) & ~np.isnan(truth)
    is_negative, case_indices = (
        truth[is_valid] == 0,
        renumber_patients(patients, truth.shape[1])[np.nonzero(is_valid)[1]],
    )
    min_class_size = min(len(np.unique(case_indices[is_negative])), len(np.unique(case_indices[~is_negative])))
    if min_class_size == 0:
        return RocCurve(Estimate(note=EMPTY_CLASS_NOTE), np.empty(0), np.empty(0), None)
    levels, level_indices = np.unique(-scores[is_valid], return_inverse=True)
    cell_indices = is_negative * len(levels) + level_indices
    counts = np.bincount(cell_indices, minlength=2 * len(levels)).reshape(2, -1)
    false_positive_rate, sensitivity, _ = roc_curve(~is_negative, scores[is_valid], drop_intermediate=False)
    area = _compute_areas(counts[None])[0]
    if min_class_size == 1:
        return RocCurve(Estimate(float(area), note=TOO_FEW_CASES_NOTE), false_positive_rate, sensitivity, None)

    areas, sensitivities = [], []
    if resample_cases:
        batches = _resample_cases(cell_indices, case_indices, counts.size, draw_count, rng)
    elif len(np.unique(case_indices)) < len(case_indices):
        batches = _resample_stratified_patients(cell_indices, case_indices, len(levels), draw_count, rng)
    else:
        batches = _resample_counts(counts, draw_count, rng)
    for resampled_counts in batches:
        has_both_classes = resampled_counts.sum(axis=2).min(axis=1) > 0
        if has_both_classes.any():
            areas.append(_compute_areas(resampled_counts[has_both_classes]))
            sensitivities.append(_interpolate_sensitivities(resampled_counts[has_both_classes]))
    quantiles = [alpha / 2, 1 - alpha / 2]
    low, high = np.quantile(np.concatenate(areas), quantiles)
    note = "" if high > low else "Every bootstrap draw gives this AUC, so the interval understates the uncertainty."
    band = np.quantile(np.concatenate(sensitivities), quantiles, axis=0).round(6)
    return RocCurve(Estimate(float(area), float(low), float(high), note), false_positive_rate, sensitivity, band)


def _compute_areas(counts: np.ndarray) -> Array:
    """Return each draw's AUC from `counts` (draw, class, level). Class 0 is positive, and levels descend by score."""
    positives, negatives = counts[:, 0], counts[:, 1]
    # Use integer values until the final division, so that rounding cannot produce an AUC above 1.
    doubled_wins = (negatives * (2 * positives.cumsum(axis=1) - positives)).sum(axis=1)
    return doubled_wins / (2 * positives.sum(axis=1) * negatives.sum(axis=1))


def _interpolate_sensitivities(counts: np.ndarray) -> Array:
    """Return each draw's sensitivity at `BAND_GRID`, from `counts` as for `_compute_areas`."""
    cumulative_counts = np.zeros((len(counts), 2, counts.shape[2] + 1))
    np.cumsum(counts, axis=2, out=cumulative_counts[:, :, 1:])
    rates = cumulative_counts / cumulative_counts[:, :, -1:]
    # Offset each curve along x, so that one `np.interp` call interpolates all of them.
    shift = 2.0 * np.arange(len(counts))[:, None]
    return np.interp(BAND_GRID + 1e-9 + shift, (rates[:, 1] + shift).ravel(), rates[:, 0].ravel())


def split_into_batches(draw_count: int, elements_per_draw: int) -> list[int]:
    batch_size = max(1, MAX_BATCH_ELEMENTS // elements_per_draw)
    return [min(batch_size, draw_count - start) for start in range(0, draw_count, batch_size)]


def _resample_counts(counts: np.ndarray, draw_count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    totals = counts.sum(axis=1)
    for batch_size in split_into_batches(draw_count, counts.size):
        yield rng.multinomial(totals, counts / np.maximum(totals, 1)[:, None], size=(batch_size, 2))


def _resample_stratified_patients(
    cell_indices: np.ndarray, patients: Indices, level_count: int, draw_count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield counts (draw, class, level), drawing patients with a positive unit and the others separately.

    Patients with the same scores are exchangeable, so the draws are of distinct score profiles.
    """
    order = np.lexsort((cell_indices, patients))
    cells_by_patient = np.split(cell_indices[order], np.flatnonzero(np.diff(patients[order])) + 1)
    # Stratum 1 has only negative units, whose cell indices start at `level_count`.
    strata = [int(cells[0] >= level_count) for cells in cells_by_patient]
    profiles = [
        tuple((cells - stratum * level_count).tolist()) for cells, stratum in zip(cells_by_patient, strata, strict=True)
    ]
    profile_indices = {profile: index for index, profile in enumerate(sorted(set(profiles)))}
    patient_counts = np.zeros((2, len(profile_indices)), dtype=int)
    np.add.at(patient_counts, (strata, [profile_indices[profile] for profile in profiles]), 1)
    cells, columns = np.array([(cell, index) for profile, index in profile_indices.items() for cell in profile]).T
    counts_by_profile = sparse.csr_array(
        (np.ones(len(cells)), (cells, columns)), shape=(2 * level_count, len(profile_indices))
    )
    for draws in _resample_counts(patient_counts, draw_count, rng):
        counts, negative_only_counts = ((counts_by_profile @ draws[:, stratum].T).T for stratum in (0, 1))
        yield (counts + np.roll(negative_only_counts, level_count, axis=1)).reshape(len(draws), 2, -1)


def _resample_cases(
    cell_indices: np.ndarray, case_indices: np.ndarray, cell_count: int, draw_count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    case_indices = np.unique(case_indices, return_inverse=True)[1]
    case_count = int(case_indices.max()) + 1
    counts_by_case = sparse.csr_array(
        (np.ones(len(cell_indices)), (cell_indices, case_indices)), shape=(cell_count, case_count)
    )
    for batch_size in split_into_batches(draw_count, max(cell_count, case_count)):
        sampled_indices = (
            rng.integers(case_count, size=(batch_size, case_count)) + case_count * np.arange(batch_size)[:, None]
        )
        multiplicities = np.bincount(sampled_indices.ravel(), minlength=batch_size * case_count).reshape(
            batch_size, case_count
        )
        yield (counts_by_case @ multiplicities.T).T.reshape(batch_size, 2, -1)
