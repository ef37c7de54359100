"""Loads the inputs that a run stores."""

import gzip

from analysis.inputs import CASES_TABLE, RATINGS_TABLE, AnalysisInputs
from analysis.models import Run


def load_inputs(run: Run) -> AnalysisInputs:
    tables = {RATINGS_TABLE: gzip.decompress(run.ratings), CASES_TABLE: gzip.decompress(run.cases)}
    return AnalysisInputs(tables | {name: text.encode() for name, text in run.extra_tables.items()}, run.plan)
