"""Side-by-side answers among the ratings: rows that name a `right_arm`.

`arm` is the left arm. The score is the number of steps by which it was rated better, and is negative if worse.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.stats.estimate import Array, Mask
from analysis.stats.validation import Labels, ValidatedTable, normalize_cell
from readerstudy.common.tables import compute_column_key


@dataclass(frozen=True)
class Preferences:
    """One item's two arms, and its scores shaped (arm on the left, reader, case)."""

    arms: tuple[str, ...]
    scores: Array


def find_compared_arms(
    table: ValidatedTable, items: Labels, arms: Labels, is_scored: Mask
) -> dict[str, tuple[str, ...]]:
    """Return the two arms of each side-by-side item. Raise InputError if an item's rows name different pairs."""
    if "right_arm" not in table:
        return {}
    codes, values = pd.factorize(table.frame["right_arm"], use_na_sentinel=False)
    arm_indices = {compute_column_key(name): index for index, name in enumerate(arms.names)} | {"": -1}
    right_codes = np.array(
        [arm_indices.get(compute_column_key(normalize_cell(value)), -2) for value in values.tolist()]
    )[codes]
    if (is_invalid := (right_codes == -2) | (right_codes == arms.codes)).any():
        raise table.build_error(is_invalid.argmax(), f"right_arm must be another of the arms: {', '.join(arms.names)}.")
    arms_by_item = {}
    for item in np.unique(items.codes[is_scored & (right_codes >= 0)]):
        item_mask = is_scored & (items.codes == item)
        pair = [arms.codes[item_mask & (right_codes >= 0)][0], right_codes[item_mask & (right_codes >= 0)][0]]
        if (is_invalid := item_mask & ~(np.isin(arms.codes, pair) & np.isin(right_codes, pair))).any():
            raise table.build_error(
                is_invalid.argmax(), f"every row of {items.names[item]} must compare the same two arms."
            )
        arms_by_item[items.names[item]] = tuple(arms.names[arm] for arm in sorted(pair))
    return arms_by_item
