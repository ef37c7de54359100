"""Normalization of identifiers that occur in several formats, such as 007, 7 and 7.0."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from analysis.stats.estimate import Mask
from analysis.stats.validation import Labels, ValidatedTable, build_natural_sort_key

_SCIENTIFIC = re.compile(r"\d([.,]\d+)?e\+\d\d", re.IGNORECASE)


def normalize_id(label: str) -> str:
    """Case-fold `label` and strip zero padding, a trailing .0, and separators between a prefix and its number."""
    label = re.sub(r"^(\d+)[.,]0+$", r"\1", label.casefold())
    return re.sub(r"(?<![\d.,])0+(?=\d)", "", re.sub(r"(?<=[^\W\d_])[ _-]+(?=\d)", "", label))


def merge_id_variants(
    table: ValidatedTable, column: str, labels: Labels, context: np.ndarray, is_scored: Mask
) -> Labels:
    """Return `labels` with the variants of each id merged, unless the variants have scores in the same `context`.

    `context` has one integer per row, equal for rows that agree in every other column that identifies a score.
    """
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(labels.names):
        groups.setdefault(normalize_id(name), []).append(index)
    if any(name.isdecimal() and len(name) > 11 for name in labels.names):
        for index, name in enumerate(labels.names):
            if _SCIENTIFIC.fullmatch(name):
                cause = f"the {column} “{name}” is a long number that Excel has rounded. Format the column as text."
                raise table.build_error((labels.codes == index).argmax(), cause)
    if len(groups) == len(labels.names):
        return labels

    scored_rows = np.flatnonzero(is_scored)
    scored_rows = scored_rows[np.argsort(labels.codes[scored_rows], kind="stable")]
    rows = np.split(scored_rows, np.searchsorted(labels.codes[scored_rows], np.arange(1, len(labels.names))))
    names = list(labels.names)
    for indices in (group for group in groups.values() if len(group) > 1):
        most_frequent_index, second_index, *_ = sorted(indices, key=lambda index: -len(rows[index]))
        overlapping_rows = rows[second_index][np.isin(context[rows[second_index]], context[rows[most_frequent_index]])]
        if not len(overlapping_rows):
            longest_name = max(
                (names[index] for index in indices), key=lambda name: (not name.endswith(".0"), len(name))
            )
            for index in indices:
                names[index] = longest_name
        elif 2 * len(overlapping_rows) <= len(rows[most_frequent_index]):
            cause = (
                f"the {column} “{names[second_index]}” is scored as well as “{names[most_frequent_index]}”. "
                f"Remove the duplicate, or give the two {column}s ids that differ in more than zeros and spaces."
            )
            raise table.build_error(overlapping_rows[0], cause)
    merged_names = sorted(set(names), key=build_natural_sort_key)
    indices_by_name = {name: index for index, name in enumerate(merged_names)}
    return Labels(tuple(merged_names), np.array([indices_by_name[name] for name in names])[labels.codes])


def match_id_variants(row_ids: Sequence[str], case_ids: Sequence[str]) -> list[str]:
    """Return `row_ids`, each replaced by its variant in `case_ids` if neither list has a second variant of that id."""
    row_variants: dict[str, set[str]] = defaultdict(set)
    case_variants: dict[str, set[str]] = defaultdict(set)
    for variants, identifiers in ((row_variants, row_ids), (case_variants, case_ids)):
        for identifier in identifiers:
            variants[normalize_id(identifier)].add(identifier)
    spellings = {
        row_variants[key].pop(): case_variants[key].pop()
        for key in row_variants
        if len(row_variants[key]) == len(case_variants[key]) == 1
    }
    return [spellings.get(row_id, row_id) for row_id in row_ids]
