"""Detects from the scores that equal case labels in two files name different cases."""

import math

import numpy as np
import pandas as pd

MIN_SHARED_CASES = 10
MIN_RELIABILITY = 0.4
MAX_CORRELATION = 0.99
MAX_CORRELATION_RATIO = 0.4
MIN_Z_SCORE = 3


def _compute_correlation(first: pd.Series, second: pd.Series) -> float:
    """Return Pearson's correlation over the cases that have both values, or NaN if it is undefined."""
    return float(pd.concat([first, second], axis=1).corr(min_periods=MIN_SHARED_CASES).to_numpy()[0, 1])


def _compute_split_half_reliability(scores: pd.DataFrame) -> float:
    """Return the correlation between the case means of alternate readers. `scores` has shape (case, reader)."""
    return _compute_correlation(scores.iloc[:, ::2].mean(axis=1), scores.iloc[:, 1::2].mean(axis=1))


def _pivot_scores(rows: pd.DataFrame) -> dict[object, pd.DataFrame]:
    return {
        key: group.pivot_table(values="score", index="case", columns="reader")
        for key, group in rows.dropna(subset="score").groupby(["item", "arm"])
    }


def has_mismatched_cases(first_rows: pd.DataFrame, second_rows: pd.DataFrame) -> bool:
    """Return whether readers agree on each case within both files, while the two files clearly do not.

    The rows have `item`, `arm`, `reader`, `case` and `score`. Only an item and arm that both have is compared.
    """
    first_tables, second_tables = _pivot_scores(first_rows), _pivot_scores(second_rows)
    comparisons = []
    for key in first_tables.keys() & second_tables.keys():
        first, second = first_tables[key].align(second_tables[key], join="inner", axis=0)
        reliabilities = np.array([_compute_split_half_reliability(scores) for scores in (first, second)])
        correlation = _compute_correlation(first.mean(axis=1), second.mean(axis=1))
        if (reliabilities >= MIN_RELIABILITY).all() and not math.isnan(correlation):
            comparisons.append((math.sqrt(reliabilities.prod()), correlation, len(first)))
    if not comparisons:
        return False
    expected, observed, case_count = np.mean(comparisons, axis=0)
    expected_z, observed_z = np.arctanh(np.clip([expected, observed], -MAX_CORRELATION, MAX_CORRELATION))
    # Fisher's z has variance 1 / (n − 3), and `expected` is the mean of two. Items are not taken as independent.
    z_score = (expected_z - observed_z) / math.sqrt(1.5 / (case_count - 3))
    return bool(observed < MAX_CORRELATION_RATIO * expected and z_score > MIN_Z_SCORE)
