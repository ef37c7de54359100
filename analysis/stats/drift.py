"""Score drift over reading sessions, or over the position within a session."""

import math

import numpy as np

from analysis.stats.clusters import Indices, count_by_patient, renumber_patients
from analysis.stats.estimate import Array, Mask, WaldEstimate, zero_if_negligible

CONVERGENCE_TOLERANCE = 1e-11
MAX_ITERATIONS = 500


def fit_drift_slope(scores: Array, times: Array, patients: Indices | None = None) -> WaldEstimate:
    """Fit the change in score per unit of time. `scores` and `times` have shape (arm, reader, case), NaN if missing.

    Uses least squares with fixed effects for case and for reader within arm. The error is clustered by patient.
    """
    from statsmodels.regression.linear_model import OLS

    is_observed = ~np.isnan(scores) & ~np.isnan(times)
    patient_count = int(count_by_patient(is_observed.sum(axis=(0, 1)) > 1, patients))
    if patient_count < 3:
        return WaldEstimate(reason="A slope needs 3 cases that were read more than once.")
    # The fixed effects are absorbed first, because a design matrix would need a column for every case.
    x = _remove_fixed_effects(times, is_observed)[is_observed]
    y = _remove_fixed_effects(scores, is_observed)[is_observed]
    sum_of_squares = zero_if_negligible((x**2).sum(), (times[is_observed] ** 2).sum())
    if not sum_of_squares:
        return WaldEstimate(reason="The order of reading does not vary apart from arm, reader and case.")
    groups = renumber_patients(patients, scores.shape[2])[np.nonzero(is_observed)[2]]
    # statsmodels' own small-sample correction would count the cases with one read, which have no influence.
    fit = OLS(y, x).fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False})
    slope_scale = 1e4 * float(np.abs(scores[is_observed]).max()) / math.sqrt(sum_of_squares)
    slope = zero_if_negligible(fit.params[0], slope_scale)
    se = zero_if_negligible(fit.bse[0] * math.sqrt(patient_count / (patient_count - 1)), slope_scale)
    return WaldEstimate(
        slope, se, patient_count - 1, "" if se else "The scores do not vary apart from arm, reader and case."
    )


def _remove_fixed_effects(values: Array, is_observed: Mask) -> Array:
    """Return residuals after case and reader-within-arm effects, by alternating demeaning.

    One iteration is exact if `is_observed` is all True.
    """
    values = np.where(is_observed, values, 0)
    tolerance = CONVERGENCE_TOLERANCE * np.abs(values).max()
    series_counts, case_counts = (
        np.maximum(is_observed.sum(axis=2, keepdims=True), 1),
        np.maximum(is_observed.sum(axis=(0, 1)), 1),
    )
    for _ in range(MAX_ITERATIONS):
        values -= is_observed * (values.sum(axis=2, keepdims=True) / series_counts)
        case_means = values.sum(axis=(0, 1)) / case_counts
        values -= is_observed * case_means
        if np.abs(case_means).max() <= tolerance:
            break
    return values
