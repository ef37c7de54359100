"""Column validation for user-supplied data frames, with row numbers in error messages."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.stats.estimate import Array
from readerstudy.cases.case_tables.cells import parse_truth
from readerstudy.common.errors import InputError
from readerstudy.common.tables import MISSING_VALUES, compute_column_key, parse_number


def build_natural_sort_key(label: str) -> list[Any]:
    """Return a sort key that compares digit runs numerically, so that R2 precedes R10."""
    parts = re.split(r"(\d{1,18})", label.casefold(), flags=re.ASCII)
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], label]


def resolve_name(name: str, valid_names: Sequence[str], category_label: str) -> str:
    for candidate in valid_names:
        if compute_column_key(candidate) == compute_column_key(name):
            return candidate
    raise InputError(f"There is no {category_label} named “{name}”. There are: {', '.join(valid_names) or 'none'}.")


def resolve_names(names: Iterable[str], valid_names: Sequence[str], category_label: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(resolve_name(name, valid_names, category_label) for name in names))


def normalize_cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return re.sub(r"(?:[\s\x00-\x1f]|_x000D_)+", " ", str(value)).strip()


@dataclass(frozen=True)
class Labels:
    """A factorized column: `names` are the sorted distinct labels, and `codes` each row's index into `names`."""

    names: tuple[str, ...]
    codes: np.ndarray


class ValidatedTable:
    def __init__(self, frame: pd.DataFrame, name: str) -> None:
        self.name = frame.attrs.get("name", name)
        self.headings: list[str] = frame.attrs.get("headings") or list(map(str, frame.columns))
        self.frame = frame.rename(columns=lambda heading: compute_column_key(str(heading)))
        if self.frame.columns.has_duplicates:
            raise InputError(f"{self.name} has two columns of the same name.")

    def __contains__(self, column: str) -> bool:
        return column in self.frame

    def require_columns(self, *columns: str) -> None:
        for column in columns:
            if column not in self:
                raise InputError(f"{self.name} has no column named “{column}”.")

    def build_error(self, row_index: Any, cause: str) -> InputError:
        return InputError(f"{self.name}, row {self.frame.index[int(row_index)]}: {cause}")

    def parse_labels(self, column: str, *, key: Callable[[str], str] = str.casefold, default: str = "") -> Labels:
        """Factorize `column`, merging spellings with equal `key`. If it is missing, all rows get `default`."""
        if column not in self:
            return Labels((default,), np.zeros(len(self.frame), dtype=int))
        codes, values = pd.factorize(self.frame[column], use_na_sentinel=False)
        texts = [normalize_cell(value) for value in values.tolist()]
        spellings: dict[str, str] = {}
        for index, text in enumerate(texts):
            if not key(text) or (text.startswith("#") and text.endswith(("!", "?", "N/A"))):
                raise self.build_error(
                    (codes == index).argmax(), f"the {column} is {f'“{text}”' if text else 'empty'}."
                )
            if not unicodedata.is_normalized("NFKC", spellings.setdefault(key(text), text)):
                spellings[key(text)] = text  # Prefer an NFKC-normalized spelling to a full-width one.
        names = sorted(spellings.values(), key=build_natural_sort_key)
        indices_by_key = {key(name): label_index for label_index, name in enumerate(names)}
        return Labels(tuple(names), np.array([indices_by_key[key(text)] for text in texts], dtype=int)[codes])

    def parse_attribute(self, column: str, owner_column: str, owners: Labels) -> list[str]:
        """Return the value of `column` for each of `owners`, or "". Raise InputError if an owner has two values."""
        codes, cells = pd.factorize(self.frame[column], use_na_sentinel=False)
        texts = [normalize_cell(cell) for cell in cells.tolist()]
        values = [""] * len(owners.names)
        for row in np.sort(np.unique(owners.codes * len(texts) + codes, return_index=True)[1]):
            owner, text = owners.codes[row], texts[codes[row]]
            if text.casefold() in MISSING_VALUES:
                continue
            if values[owner].casefold() not in ("", text.casefold()):
                cause = f"{owner_column} {owners.names[owner]} has another {column} in an earlier row."
                raise self.build_error(row, f"{cause} One label must name one {owner_column}.")
            values[owner] = values[owner] or text
        return values

    def check_label_typos(self, column: str, labels: Labels, valid_keys: Collection[str] = ()) -> None:
        """Raise InputError for a probable typo in `labels`, which would silently exclude its rows from the analysis.

        Labels whose key is in `valid_keys` are not checked.
        """
        row_counts = np.bincount(labels.codes)
        for index, name in enumerate(labels.names):
            candidates = [
                other_name
                for other_name, count in zip(labels.names, row_counts, strict=True)
                if (count > 20 * row_counts[index] and re.findall(r"\d", other_name) == re.findall(r"\d", name))
                or name != other_name == name.rstrip(".,;:")
            ]
            if compute_column_key(name) not in valid_keys and (
                matches := difflib.get_close_matches(name, candidates, n=1, cutoff=0.85)
            ):
                cause = f"the {column} “{name}” looks like a slip for “{matches[0]}”."
                raise self.build_error((labels.codes == index).argmax(), cause)

    def parse_numbers(self, column: str) -> Array:
        if pd.api.types.is_numeric_dtype(self.frame[column]):
            values = self.frame[column].to_numpy(dtype=float, na_value=np.nan)
        else:
            values = self._parse_column(column, parse_number)
        if (is_too_large := np.abs(values) > 1e15).any():
            raise self.build_error(is_too_large.argmax(), f"the {column} is too large a number.")
        return values

    def parse_truth_column(self, column: str) -> Array:
        """Return `column` as 1, 0, or NaN where unknown."""
        return self._parse_column(column, parse_truth)

    def _parse_column(self, column: str, parse: Callable[[str], float | None]) -> Array:
        codes, values = pd.factorize(self.frame[column], use_na_sentinel=False)
        parsed_values = []
        for index, text in enumerate(map(normalize_cell, values.tolist())):
            try:
                parsed_values.append(parse(text))
            except ValueError as cause:
                raise self.build_error((codes == index).argmax(), f"{column} “{text[:60]}” {cause}.") from None
        return np.array(parsed_values, dtype=float)[codes]
