"""Detects a truth column with an unrecognised heading, which would otherwise be analysed as a subgroup."""

import math

import numpy as np
import pandas as pd

from analysis.stats.dataset import AnalysisDataset
from readerstudy.cases.case_tables.cells import parse_truth
from readerstudy.cases.case_tables.columns import SUBGROUP, is_binary
from readerstudy.common.errors import InputError

# A subgroup column's correlation with a lesion's scores is rarely above this; a truth column's nearly always is.
MIN_CORRELATION = 0.5
# Two-sided p of about 0.01, so that a small study is not rejected by chance.
MIN_Z_SCORE = 2.6


def check_unassigned_truth(dataset: AnalysisDataset) -> None:
    """Raise InputError for a yes/no column that correlates with the scores of a lesion without external truth.

    If no item has a truth from any source, any yes/no column is rejected.
    """
    attributes = dataset.ratings.case_attributes
    items = [item for item in dataset.lesion_items if item not in attributes.truth]
    if not items or dataset.plan.truth != "table":
        return
    for column in attributes.columns:
        if column.use != SUBGROUP or not is_binary(column.cells):
            continue
        values = pd.Series([parse_truth(level) for level in attributes.groups[column.name]], dtype=float)
        correlations = {item: _compute_correlation(dataset, item, values) for item in items}
        item = max(items, key=correlations.__getitem__)
        min_correlation = max(MIN_CORRELATION, MIN_Z_SCORE / math.sqrt(max(values.count(), 1)))
        if correlations[item] >= min_correlation or not (dataset.reference or attributes.truth):
            raise InputError(
                f"The case table's column “{column.heading}” names no item, but looks like the truth of {item}. "
                f'If it is, give --column {item}="{column.heading}". If it is a subgroup, name it after --subgroups.'
            )


def _compute_correlation(dataset: AnalysisDataset, item: str, values: pd.Series) -> float:
    """Return the absolute correlation of `values` with the cases' mean scores, or 0 if undefined. NaN counts as 0."""
    mean_scores = pd.DataFrame(dataset.get_scores([item], dataset.arms).reshape(-1, len(values))).mean()
    correlations = pd.DataFrame({"value": values.fillna(0), "score": mean_scores}).corr()
    return float(np.nan_to_num(abs(correlations.to_numpy()[0, 1])))
