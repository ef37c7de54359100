"""Agreement between two arms, which needs no truth. Scores have shape (reader, case), NaN if missing."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from analysis.stats import roc
from analysis.stats.accuracy import Accuracy, compute_jackknife_covariance, compute_mean
from analysis.stats.clusters import Indices, compute_design_effect, sum_by_patient
from analysis.stats.estimate import ROUNDING_TOLERANCE, Array, Estimate, zero_if_negligible
from analysis.stats.two_way_anova import MeanSquare, fit_two_way_anova

# The limits of agreement contain 95% of the differences, whatever the confidence level.
LIMIT_Z_SCORE = float(special.ndtri(0.975))


class Disagreements(NamedTuple):
    """Each case's mean disagreement over pairs of different readers. Both are NaN if either has no pair."""

    within_baseline: Array
    between_arms: Array


def compute_disagreements(baseline_scores: Array, candidate_scores: Array, *, is_continuous: bool) -> Disagreements:
    """Disagreement is the squared difference if `is_continuous`, and otherwise 1 for any difference."""
    sums, counts = np.zeros((2, 2, baseline_scores.shape[1]))
    both_scores = np.stack([baseline_scores, candidate_scores])
    for reader_index, reader_scores in enumerate(baseline_scores):
        differences = np.delete(both_scores, reader_index, axis=1) - reader_scores
        sums += np.nansum(differences**2 if is_continuous else np.sign(differences) ** 2, axis=1)
        counts += (~np.isnan(differences)).sum(axis=1)
    return Disagreements(*np.where(counts.all(axis=0), sums / np.maximum(counts, 1), np.nan))


def bootstrap_mean(
    values: Array, patients: Indices, *, draw_count: int, rng: np.random.Generator, alpha: float
) -> Estimate:
    """Return the mean of `values`, with Hesterberg's (2015) expanded percentile interval from draws of `patients`."""
    mean = zero_if_negligible(values.mean(), np.abs(values).max())
    totals = sum_by_patient(np.stack([values.round(12), np.ones(len(values))]), patients)
    patient_count = totals.shape[1]
    if patient_count < 2:
        return Estimate(mean, note="An interval or test needs 2 cases.")
    # Patients with equal totals are exchangeable, so the draws are of distinct totals.
    (sums, counts), frequencies = np.unique(totals, axis=1, return_counts=True)
    means = []
    for batch_size in roc.split_into_batches(draw_count, len(sums)):
        draws = rng.multinomial(patient_count, frequencies / patient_count, size=batch_size)
        means.append(draws @ sums / (draws @ counts))
    tail = special.ndtr(special.stdtrit(patient_count - 1, alpha / 2) * math.sqrt(patient_count / (patient_count - 1)))
    low, high = np.quantile(np.concatenate(means), [tail, 1 - tail])
    if not zero_if_negligible(high - low, np.abs(values).max()):
        return Estimate(mean, note="Every bootstrap draw gives this value, so there is no interval.")
    return Estimate(mean, float(low), float(high))


def compute_arm_kappas(first_scores: Array, second_scores: Array, patients: Indices) -> Accuracy:
    """Return each reader's quadratically weighted kappa between the arms, as an `Accuracy` of one arm.

    It equals unweighted kappa for two categories, and Lin's concordance correlation for measurements.
    A reader is excluded if omitting any one patient leaves their scores constant.
    """
    is_paired = ~np.isnan(first_scores + second_scores)
    scores = np.stack([first_scores, second_scores])
    x, y = np.where(is_paired, scores - (scores[:, is_paired].mean() if is_paired.any() else 0), 0)
    moments = sum_by_patient(np.stack([is_paired, x, y, x**2 + y**2, (x - y) ** 2]), patients)

    def compute_kappas(count: Array, x_sum: Array, y_sum: Array, square_sum: Array, disagreement: Array) -> Array:
        chance_disagreement = square_sum - 2 * x_sum * y_sum / np.maximum(count, 1)
        is_defined = chance_disagreement > ROUNDING_TOLERANCE * moments[3].sum(axis=1, keepdims=True)
        return 1 - disagreement / np.where(is_defined, chance_disagreement, np.nan)

    kappas = compute_kappas(*moments.sum(axis=2, keepdims=True))[:, 0]
    leave_one_out_kappas = compute_kappas(*roc.sum_other_cases(moments))
    reader_mask = ~np.isnan(leave_one_out_kappas.sum(axis=1))
    covariance, reason = None, "Kappa needs a reader who scored several cases in both arms, with scores that vary."
    if reader_mask.any():
        is_read = moments[0, reader_mask].any(axis=0)
        matrix = compute_jackknife_covariance(leave_one_out_kappas[reader_mask][:, is_read])
        covariance, reason = matrix[None, :, None], ""
    return Accuracy(kappas[None, reader_mask], covariance, reader_mask, is_paired[None, reader_mask], reason, patients)


def compute_biases(differences: Array, patients: Indices) -> Accuracy:
    """Return each reader's mean of `differences`, as an `Accuracy` of one arm."""
    return compute_mean(differences[None, :, None], patients)


def estimate_difference_sd(differences: Array, patients: Indices, alpha: float) -> Estimate:
    """Return the SD of a random reader's difference on a random case, with Graybill and Wang's (1980) interval.

    Its square is the sum of the case, reader and error variances (Wen and Gallas, 2022).
    """
    is_read = ~np.isnan(differences)
    case_mask = is_read.any(axis=0)
    if anova := fit_two_way_anova(differences[:, case_mask], patients[case_mask]):
        case_weight, reader_weight = 1 / anova.targets.multiplier, 1 / anova.readers.multiplier
        weights = np.array([case_weight, reader_weight, max(1 - case_weight - reader_weight, 0)])
        mean_squares = [anova.targets, anova.readers, anova.error]
    else:  # Reader and case effects cannot be separated: there is one reader, or no case has two.
        values = differences[is_read]
        squares = (values - values.mean()) ** 2 if len(values) else values
        count = len(values) / compute_design_effect(squares, patients[np.nonzero(is_read)[1]])
        if count < 2:
            return Estimate(note="Limits of agreement need 2 cases that one reader measured in both arms.")
        weights, mean_squares = np.ones(1), [MeanSquare(squares.mean() * count / (count - 1), count - 1)]
    terms = weights * [mean_square.value for mean_square in mean_squares]
    dfs = np.array([mean_square.df for mean_square in mean_squares])
    variance = zero_if_negligible(terms.sum(), np.nanmax(differences**2))
    if not variance:
        return Estimate(0.0, note="The differences do not vary.")
    below, above = (
        np.linalg.norm(terms * (dfs / special.chdtri(dfs, tail) - 1)) for tail in (alpha / 2, 1 - alpha / 2)
    )
    return Estimate(math.sqrt(variance), math.sqrt(variance - below), math.sqrt(variance + above))


def estimate_agreement_limit(bias: Estimate, sd: Estimate, sign: int) -> Estimate:
    """Return `bias` + `sign` × 1.96 × `sd`, with Zou's (2013) interval, which combines the two intervals."""
    offset = Estimate(LIMIT_Z_SCORE * sd.value, LIMIT_Z_SCORE * sd.low, LIMIT_Z_SCORE * sd.high).apply_sign(sign)
    value = bias.value + offset.value
    if not (bias.has_interval and sd.has_interval):
        return Estimate(value, note=sd.note or bias.note)
    return Estimate(
        value,
        value - math.hypot(bias.value - bias.low, offset.value - offset.low),
        value + math.hypot(bias.high - bias.value, offset.high - offset.value),
    )
