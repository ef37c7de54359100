"""Everything that a study's results depend on. Stored runs and study archives both hold this structure."""

import hashlib
import io
import json
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from analysis.stats import Analysis, Plan, analyze, read_lesions, read_marks, read_ratings
from analysis.stats.api import STEPS
from analysis.stats.cases import read_exported_cases
from analysis.stats.rows.measures import MEASURE_COLUMNS, SOURCE_COLUMNS, add_measure_rows
from readerstudy.common.tables import read_table

RATINGS_TABLE = "ratings.csv"
CASES_TABLE = "cases.csv"
MEASURES_TABLE = "measures.csv"
ARM_SOURCES_TABLE = "arm-sources.csv"
MARKS_TABLE = "marks.csv"
LESIONS_TABLE = "lesions.csv"
KEY_COLUMNS = ("table", "item", "arm", "subgroup", "statistic")
NUMBER_COLUMNS = ("value", "ci_low", "ci_high")


@dataclass(frozen=True)
class AnalysisInputs:
    """`tables` has CSV content by file name: `RATINGS_TABLE`, `CASES_TABLE` and any of `runs.EXTRA_TABLE_BUILDERS`."""

    tables: dict[str, bytes]
    plan: dict[str, Any]

    def __hash__(self) -> int:
        return hash(self.tables[RATINGS_TABLE])

    @property
    def extra_tables(self) -> dict[str, bytes]:
        return {name: self.tables[name] for name in sorted(self.tables.keys() - {RATINGS_TABLE, CASES_TABLE})}

    def compute_hash(self, *settings: Any) -> str:
        """Return the SHA-256 of the tables, the plan and the JSON-serializable `settings`."""
        extra_parts = [name.encode() + content for name, content in self.extra_tables.items()]
        encoded_settings = json.dumps([self.plan, *settings], sort_keys=True).encode()
        parts = [self.tables[RATINGS_TABLE], self.tables[CASES_TABLE], *extra_parts, encoded_settings]
        return hashlib.sha256(b"\0".join(parts)).hexdigest()


def read_mark_tables(inputs: AnalysisInputs) -> dict[str, Any]:
    """Return the `marks` and `lesions` arguments of `analyze`, or none if a table has no rows, as after an erasure."""
    marks, lesions = (inputs.tables.get(name, b"") for name in (MARKS_TABLE, LESIONS_TABLE))
    if not all(b"\n" in content.strip() for content in (marks, lesions)):
        return {}
    return {
        "marks": read_marks(io.BytesIO(marks), name=MARKS_TABLE),
        "lesions": read_lesions(io.BytesIO(lesions), name=LESIONS_TABLE),
    }


def analyze_inputs(inputs: AnalysisInputs, tables: Collection[str] = tuple(STEPS)) -> Analysis:
    """Compute the results from `inputs` alone. It must not query the database: `analyze ARCHIVE.zip` has none."""
    analysis = analyze(
        read_ratings(io.BytesIO(inputs.tables[RATINGS_TABLE]), name=RATINGS_TABLE),
        Plan.from_dict(inputs.plan),
        cases=read_exported_cases(io.BytesIO(inputs.tables[CASES_TABLE])),
        **read_mark_tables(inputs),
        tables=tables,
        check_margin=False,
    )
    if content := inputs.tables.get(MEASURES_TABLE):
        measures = read_table(io.BytesIO(content), required=MEASURE_COLUMNS, name=MEASURES_TABLE)
        add_measure_rows(analysis.dataset, analysis.results, measures)
    if content := inputs.tables.get(ARM_SOURCES_TABLE):
        sources = read_table(io.BytesIO(content), required=SOURCE_COLUMNS, name=ARM_SOURCES_TABLE)
        analysis = replace(analysis, arm_sources=[cells for _, cells in sources.iterate_rows()])
    return analysis


analyze_inputs_cached = lru_cache(maxsize=2)(analyze_inputs)


def count_changed_results(results_csv: bytes, analysis: Analysis, relative_tolerance: float) -> int:
    """Return the number of rows of `results_csv` that `analysis` lacks, or has with another value or interval."""
    stored_results = read_table(io.BytesIO(results_csv), required=[*KEY_COLUMNS, *NUMBER_COLUMNS], name="results.csv")
    keys = zip(*(stored_results.columns[name] for name in KEY_COLUMNS), strict=True)
    numbers = zip(*map(stored_results.parse_numbers, NUMBER_COLUMNS), strict=True)

    def is_close(stored_value: float, recomputed_value: float) -> bool:
        return math.isclose(stored_value, recomputed_value, rel_tol=relative_tolerance, abs_tol=1e-12) or (
            math.isnan(stored_value) and math.isnan(recomputed_value)
        )

    rows = analysis.results.rows
    return sum(
        key not in rows or not all(map(is_close, stored_value, rows[key].estimate[:3]))
        for key, stored_value in zip(keys, numbers, strict=True)
    )
