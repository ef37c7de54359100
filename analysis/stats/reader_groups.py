"""Groups of readers by site, speciality and experience."""

from collections.abc import Mapping, Sequence

import numpy as np

from analysis.stats.estimate import Mask
from analysis.stats.validation import build_natural_sort_key
from readerstudy.common.tables import parse_number


def _convert_to_band(text: str, experienced_from: float) -> str:
    """Return the band of `text` years of experience. A word, such as “resident”, is a band of its own."""
    try:
        years = parse_number(text)
    except ValueError:
        return text
    if years is None or np.isnan(years):
        return ""
    return f"{experienced_from:g} or more" if years >= experienced_from else f"under {experienced_from:g}"


def build_reader_groups(attributes: Mapping[str, Sequence[str]], experienced_from: float) -> dict[str, Mask]:
    """Return reader masks named `column=value`, for each column of `attributes` that has several values."""
    groups = {}
    for column, values in attributes.items():
        if column == "reader_experience_years":
            values = [_convert_to_band(text, experienced_from) for text in values]
        keys = np.array([value.casefold() for value in values])
        levels = {value.casefold(): value for value in reversed(values) if value}
        for key in sorted(levels, key=build_natural_sort_key) if len(levels) > 1 else ():
            groups[f"{column}={levels[key]}"] = keys == key
    return groups
