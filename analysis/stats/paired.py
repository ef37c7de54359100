"""Tests and intervals for cases scored in two arms. Every difference is the second arm minus the first."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from analysis.stats.clusters import Indices, compute_design_effect, count_by_patient, sum_by_patient
from analysis.stats.estimate import DEFAULT_ALPHA, Array, Estimate, Mask, WaldEstimate, zero_if_negligible

NO_CHANGE = Estimate(note="No pair of scores differs.")


def compute_signed_ranks(differences: Array) -> Array:
    """Return the signed mid-ranks of the non-zero `differences`."""
    # Round to 10 decimals, so that 0.3 - 0.1 ties with 0.2.
    differences = differences.round(10)
    differences = differences[differences != 0]
    _, level_indices, tie_counts = np.unique(np.abs(differences), return_inverse=True, return_counts=True)
    return np.sign(differences) * (tie_counts.cumsum() - (tie_counts - 1) / 2)[level_indices]


def compute_wilcoxon_p(ranks: Array) -> Estimate:
    """Return the one-sided p for positive differences: tie-corrected normal approximation, no continuity correction."""
    if not len(ranks):
        return NO_CHANGE
    return Estimate(float(special.ndtr(-ranks.sum() / math.sqrt((ranks**2).sum()))))


def compute_exact_wilcoxon_p(ranks: Array) -> Estimate:
    """Return the exact one-sided p over all sign permutations of `ranks`, including ties."""
    if not len(ranks):
        return NO_CHANGE
    doubled_ranks = (2 * ranks).astype(int)
    probabilities = np.zeros(np.abs(doubled_ranks).sum() + 1)
    probabilities[0] = 1
    for rank in np.abs(doubled_ranks):
        probabilities = (probabilities + np.roll(probabilities, rank)) / 2
    return Estimate(float(probabilities[doubled_ranks[doubled_ranks > 0].sum() :].sum()))


def compute_two_sided_p(test: Callable[[Array], Estimate], ranks: Array) -> Estimate:
    """Return the two-sided p for the one-sided `test`: `compute_wilcoxon_p` or `compute_exact_wilcoxon_p`."""
    if not len(ranks):
        return NO_CHANGE
    return Estimate(min(1.0, 2 * min(test(ranks).value, test(-ranks).value)))


def compute_mcnemar_p(first_outcomes: Mask, second_outcomes: Mask, patients: Indices | None = None) -> Estimate:
    """Return the two-sided p of McNemar's exact test. Each patient counts once, by the sign of their net change."""
    from statsmodels.stats.contingency_tables import mcnemar

    if not len(first_outcomes):
        return Estimate(note="There is no complete case.")
    net_changes = sum_by_patient(second_outcomes.astype(float) - first_outcomes, patients)
    return Estimate(float(mcnemar([[0, (net_changes < 0).sum()], [(net_changes > 0).sum(), 0]], exact=True).pvalue))


def estimate_proportion(successes: Mask, alpha: float = DEFAULT_ALPHA, patients: Indices | None = None) -> Estimate:
    """Return the proportion of True values in `successes`, with Wilson's interval at the effective sample size."""
    from statsmodels.stats.proportion import proportion_confint

    if not len(successes):
        return Estimate(note="There is no complete case.")
    proportion = float(successes.mean())
    effective_count = len(successes) / compute_design_effect(successes.astype(float), patients)
    low, high = proportion_confint(proportion * effective_count, effective_count, alpha, method="wilson")
    # Rounding error must not exclude a proportion of 0 or 1 from its own interval.
    return Estimate(proportion, low if proportion > 0 else 0.0, high if proportion < 1 else 1.0)


def estimate_proportion_difference(
    first_outcomes: Mask, second_outcomes: Mask, alpha: float = DEFAULT_ALPHA, patients: Indices | None = None
) -> Estimate:
    """Return the paired difference of proportions, second minus first, with Newcombe's interval (1998, method 10)."""
    first_estimate, second_estimate = (
        estimate_proportion(first_outcomes, alpha, patients),
        estimate_proportion(second_outcomes, alpha, patients),
    )
    if not first_estimate.is_known:
        return first_estimate
    first_residuals, second_residuals, case_counts = (
        sum_by_patient(values, patients)
        for values in (
            first_outcomes - first_estimate.value,
            second_outcomes - second_estimate.value,
            np.ones(len(first_outcomes)),
        )
    )
    cross_product = first_residuals @ second_residuals
    if cross_product > 0:
        cross_product = max(cross_product - 0.5 * (case_counts**2).mean(), 0)
    norm_product = zero_if_negligible(float(np.linalg.norm(first_residuals) * np.linalg.norm(second_residuals)), 1)
    correlation = cross_product / norm_product if norm_product else 0

    def combine_half_widths(x: float, y: float) -> float:
        return math.sqrt(max(x**2 - 2 * correlation * x * y + y**2, 0))

    value = second_estimate.value - first_estimate.value
    return Estimate(
        value,
        value
        - combine_half_widths(second_estimate.value - second_estimate.low, first_estimate.high - first_estimate.value),
        value
        + combine_half_widths(second_estimate.high - second_estimate.value, first_estimate.value - first_estimate.low),
    )


def estimate_nri(
    changes: Array,
    present_mask: Mask,
    absent_mask: Mask,
    *,
    patients: Indices | None = None,
    has_few_changes: bool = False,
) -> WaldEstimate:
    """Return the NRI from `changes` (+1 up, -1 down, 0), with a Wald standard error clustered by patient.

    All arrays have shape (unit, case). If `has_few_changes`, the Wald error is too small, so Bonett and Price's (2012)
    is used: it adds one pseudo-patient of average size in each direction to each class.
    """
    if not present_mask.any() or not absent_mask.any():
        return WaldEstimate(reason=f"No case has the finding {'absent' if present_mask.any() else 'present'}.")
    value, influence, padded_variance = 0.0, np.zeros(changes.shape[1]), 0.0
    for sign, group in ((1, present_mask), (-1, absent_mask)):
        net_change = changes[group].mean()
        value += sign * net_change
        influence += sign * ((changes - net_change) * group).sum(axis=0) / group.sum()
        sums, counts = (sum_by_patient(values.sum(axis=0), patients) for values in (changes * group, group))
        mean_count = counts[counts > 0].mean()
        sums, counts = np.append(sums, [mean_count, -mean_count]), np.append(counts, [mean_count, mean_count])
        padded_variance += ((sums - counts * sums.sum() / counts.sum()) ** 2).sum() / counts.sum() ** 2
    value, se = (
        zero_if_negligible(value, 1),
        zero_if_negligible(
            math.sqrt(padded_variance if has_few_changes else (sum_by_patient(influence, patients) ** 2).sum()), 1
        ),
    )
    if min(count_by_patient(mask.any(axis=0), patients) for mask in (present_mask, absent_mask)) < 2:
        return WaldEstimate(value, reason="An interval needs 2 cases with the finding and 2 without.")
    return WaldEstimate(value, se, reason="" if se else "Reclassification does not vary, so there is no interval.")
