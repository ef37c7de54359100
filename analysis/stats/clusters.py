"""Aggregation of observations by patient, the independent unit of every test and interval.

`patients` has one integer per observation, equal for the observations of one patient. None means that all differ.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.intp]


def renumber_patients(patients: Indices | None, observation_count: int) -> Indices:
    """Return `patients` as consecutive indices from 0, in the same order."""
    return np.arange(observation_count) if patients is None else np.unique(patients, return_inverse=True)[1]


def sum_by_patient(values: np.ndarray, patients: Indices | None) -> np.ndarray:
    """Return the sums of `values` along the last axis for each patient, in ascending order of `patients`."""
    if patients is None or (patients[1:] > patients[:-1]).all():
        return values
    order = np.argsort(patients, kind="stable")
    start_indices = np.flatnonzero(np.diff(patients[order], prepend=-1))
    return np.add.reduceat(values[..., order], start_indices, axis=-1, dtype=float)


def count_by_patient(mask: ArrayLike, patients: Indices | None) -> np.ndarray:
    """Return the number of patients with a True value along the last axis of `mask`."""
    return (sum_by_patient(np.asarray(mask), patients) > 0).sum(axis=-1)


def average_by_patient(values: np.ndarray, patients: Indices | None) -> np.ndarray:
    return sum_by_patient(values, patients) / sum_by_patient(np.ones(values.shape[-1]), patients)


def compute_design_effect(influence: np.ndarray, patients: Indices | None) -> float:
    """Return the factor, at least 1, by which shared patients multiply the variance of a statistic.

    `influence` is each observation's contribution to the statistic. If it is constant, the correlation within a patient
    cannot be estimated, and is taken as 1.
    """
    if patients is None or not len(influence):
        return 1.0
    deviations = influence - influence.mean()
    if np.allclose(deviations, 0, atol=1e-12):
        deviations = np.ones(len(influence))
    return max(float((sum_by_patient(deviations, patients) ** 2).sum() / (deviations**2).sum()), 1.0)
