"""Joins the marks and lesion lists of several studies, under the labels that `join_ratings` gave their ratings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from analysis.stats.validation import normalize_cell
from readerstudy.common.errors import InputError

READ_KEY = ["item", "case", "reader", "arm"]
WEIGHT_DIGITS = 9


@dataclass(frozen=True, kw_only=True)
class MarkSource:
    """One archive's tables. `new_labels` is its entry of `JoinedRatings.new_labels`."""

    name: str
    marks: pd.DataFrame
    lesions: pd.DataFrame
    new_labels: Mapping[str, Mapping[str, str]]

    def relabel_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows` under the new labels, without those of cases that have no ratings."""
        columns = {
            column: rows[column].astype(str).map(self.new_labels[column])
            for column in ("reader", "case", "arm")
            if column in rows
        }
        rows = rows.assign(item=rows["item"].astype(str), **columns).dropna(subset="case")
        return rows.set_axis(rows.index.astype(str) + f" of {self.name}")


def join_marks(sources: Sequence[MarkSource]) -> dict[str, pd.DataFrame]:
    """Return the `marks` and `lesions` arguments of `analyze`. Of a read in several sources, the first is kept.

    Raise InputError if two sources scored marks of one case against different lesions.
    """
    mark_tables, lesion_tables = [], []
    known_reads: set[tuple[str, ...]] = set()
    known_lesions: dict[tuple[str, str], set[tuple[str, float]]] = {}
    for source in sources:
        marks, lesions = source.relabel_rows(source.marks), source.relabel_rows(source.lesions)
        lesions_by_case: dict[tuple[str, str], set[tuple[str, float]]] = {
            key: set() for key in zip(marks["item"], marks["case"], strict=True)
        }
        lesion_keys = list(zip(lesions["item"], lesions["case"], strict=True))
        is_new_lesion = [key in lesions_by_case and key not in known_lesions for key in lesion_keys]
        for key, lesion, weight in zip(lesion_keys, lesions["lesion"], lesions["weight"], strict=True):
            lesions_by_case.get(key, set()).add((normalize_cell(lesion), round(float(weight), WEIGHT_DIGITS)))
        for key, case_lesions in lesions_by_case.items():
            if known_lesions.setdefault(key, case_lesions) != case_lesions:
                raise InputError(
                    f"The lesions of case {key[1]} in {source.name} differ from those in an earlier archive. Give both "
                    "studies the same lesions, and export them again."
                )
        reads = list(marks[READ_KEY].itertuples(index=False, name=None))
        mark_tables.append(marks.loc[[read not in known_reads for read in reads]])
        lesion_tables.append(lesions.loc[is_new_lesion])
        known_reads.update(reads)
    return {"marks": pd.concat(mark_tables), "lesions": pd.concat(lesion_tables)} if sources else {}
