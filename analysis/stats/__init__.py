"""The statistics of a reader study, on data frames. Needs no Django.

statsmodels and scikit-learn are imported inside functions, because the web process imports this package at start-up.

>>> from analysis.stats import Plan, analyze, read_ratings
>>> analyze(read_ratings("ratings.csv"), Plan(margin=0.05)).table
"""

from analysis.stats.api import Analysis, analyze, pilot_variances
from analysis.stats.cases import read_cases
from analysis.stats.files import read_ratings
from analysis.stats.joining import join_ratings
from analysis.stats.mark_files import read_lesions, read_marks
from analysis.stats.plan import Plan
from analysis.stats.power import Sizing, Variances

__all__ = [
    "Analysis",
    "Plan",
    "Sizing",
    "Variances",
    "analyze",
    "join_ratings",
    "pilot_variances",
    "read_cases",
    "read_lesions",
    "read_marks",
    "read_ratings",
]
