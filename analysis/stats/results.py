"""The long-form results table: one value per row."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from analysis.stats.estimate import Estimate, adjust_holm
from analysis.stats.roc import RocCurve

COLUMNS = ("table", "item", "arm", "subgroup", "statistic", "value", "ci_low", "ci_high", "n", "method", "note")


class Row(NamedTuple):
    """One result. `n` counts patients if any has several of the `observation_count` observations."""

    table: str
    item: str
    arm: str
    subgroup: str
    statistic: str
    estimate: Estimate
    n: int
    method: str
    excluded_count: int
    remark: str
    observation_count: int

    @property
    def value(self) -> float:
        return self.estimate.value

    @property
    def note(self) -> str:
        exclusion_note = f"Left out as incomplete: {self.excluded_count}." if self.excluded_count else ""
        unit_note = f"n counts patients, with {self.observation_count} observations." if self.counts_patients else ""
        return " ".join(filter(None, [self.estimate.note, self.remark, unit_note, exclusion_note]))

    @property
    def counts_patients(self) -> bool:
        return self.n != self.observation_count

    def get_cells(self) -> tuple[str | float, ...]:
        """Return the row's values in the order of `COLUMNS`."""
        return (*self[:5], *self.estimate[:3], self.n, self.method, self.note)


class Reclassification(NamedTuple):
    """A finding that changed between absent and present from one arm to another. Scores are medians."""

    case: str
    item: str
    arm: str
    change: str
    before: float
    after: float
    reference: float


@dataclass
class Results:
    """Result rows keyed by (table, item, arm, subgroup, statistic), plus ROC curves and reclassified cases."""

    rows: dict[tuple[str, str, str, str, str], Row] = field(default_factory=dict)
    curves: dict[tuple[str, str], RocCurve] = field(default_factory=dict)
    reclassified: list[Reclassification] = field(default_factory=list)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows.values())

    def get(self, table: str, item: str, arm: str, statistic: str, subgroup: str = "all") -> Row | None:
        return self.rows.get((table, item, arm, subgroup, statistic))

    def get_row_writer(
        self,
        table: str,
        item: str,
        arm: str,
        subgroup: str = "all",
        *,
        n: int,
        patient_count: int | None = None,
        excluded_count: int = 0,
        remark: str = "",
    ) -> "RowWriter":
        """Return a writer of rows that rest on `n` observations. `patient_count`, if given, is reported as their n."""
        unit_count = int(n if patient_count is None else patient_count)
        return RowWriter(self, (table, item, arm, subgroup), unit_count, int(excluded_count), remark, int(n))

    def add_holm_rows(self, table: str, items: tuple[str, ...], arm: str, statistic: str) -> None:
        """Add a `<statistic>_holm` row for each of `items`, adjusting the p-values as one family."""
        family = [row for item in items if (row := self.get(table, item, arm, statistic))]
        test_count = sum(row.estimate.is_known for row in family)
        for row, p in zip(family, adjust_holm([row.estimate for row in family]), strict=True):
            self.add_derived_row(row, f"{statistic}_holm", p, f"Holm's adjustment over the {test_count} tested")

    def add_derived_row(self, row: Row, statistic: str, estimate: Estimate, method: str) -> None:
        """Add a copy of `row` with another `statistic`, `estimate` and `method`."""
        self.rows[row.table, row.item, row.arm, row.subgroup, statistic] = row._replace(
            statistic=statistic, estimate=estimate, method=method
        )


class RowWriter(NamedTuple):
    """Adds rows to `results` that share `key`, `n`, `excluded_count` and `remark`."""

    results: Results
    key: tuple[str, str, str, str]
    n: int
    excluded_count: int
    remark: str
    observation_count: int

    @property
    def item(self) -> str:
        return self.key[1]

    def add_row(self, statistic: str, estimate: Estimate | float, method: str = "") -> Row:
        if not isinstance(estimate, Estimate):
            estimate = Estimate(float(estimate))
        key = (*self.key, statistic)
        self.results.rows[key] = Row(
            *key, estimate, self.n, method, self.excluded_count, self.remark, self.observation_count
        )
        return self.results.rows[key]
