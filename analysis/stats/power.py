"""Power and sample size of a two-arm study in which every reader reads every case (Hillis et al., 2011)."""

import math
from dataclasses import astuple, dataclass

import numpy as np
from scipy import special

from analysis.stats.estimate import DEFAULT_ALPHA, ROUNDING_TOLERANCE, Array
from analysis.stats.plan import MAX_MAGNITUDE
from readerstudy.common.errors import InputError

DEFAULT_POWER = 0.8
MIN_CASES = 10
MAX_CASES = 20_000
MAX_READERS = 1_000


@dataclass(frozen=True, kw_only=True)
class Variances:
    """Obuchowski-Rockette variance components of a study with `cases` cases and the planned prevalence."""

    cases: int
    var_arm_by_reader: float
    var_error: float
    cov1: float
    cov2: float
    cov3: float

    def __post_init__(self) -> None:
        if not all(abs(value) <= MAX_MAGNITUDE for value in astuple(self)) or self.cases < 2:
            raise InputError("The variances must be numbers, from a study of 2 cases or more.")
        if self.var_error - self.cov1 - max(self.cov2 - self.cov3, 0) < 0 or self.var_error <= self.cov1:
            raise InputError("These variances cannot be: the error variance must exceed cov1 + cov2 − cov3, and cov1.")
        if max(abs(self.cov1), abs(self.cov2), abs(self.cov3)) > self.var_error * (1 + ROUNDING_TOLERANCE):
            raise InputError("These variances cannot be: no covariance can be larger in size than the error variance.")


@dataclass(frozen=True, kw_only=True)
class Sizing:
    """Power analysis at a true difference `effect`: a two-sided test, or a non-inferiority test if `margin` is set."""

    variances: Variances
    effect: float
    margin: float | None = None
    alpha: float = DEFAULT_ALPHA
    random_readers: bool = True
    random_cases: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 0.5:
            raise InputError("Alpha must lie between 0 and 0.5.")
        if not (self.random_readers or self.random_cases):
            raise InputError("Readers and cases cannot both be fixed.")
        if not abs(self.effect) <= MAX_MAGNITUDE or (self.margin is None and self.effect == 0):
            raise InputError("Give a difference other than zero, or a non-inferiority margin.")
        if self.margin is not None and not max(0, -self.effect) < self.margin < math.inf:
            raise InputError("The margin must be positive, and larger than the loss that you expect.")

    def power(self, readers: int, cases: int) -> float:
        if not 2 <= cases <= MAX_CASES:
            raise InputError(f"The number of cases must lie between 2 and {MAX_CASES:,}.")
        return float(self.compute_powers(readers, np.array([cases]))[0])

    def cases_needed(self, readers: int, target: float = DEFAULT_POWER) -> int | None:
        """Return the minimum number of cases that reaches power `target`, or None if it exceeds `MAX_CASES`."""
        if not 0 < target < 1:
            raise InputError("The target power must lie between 0 and 1.")
        # Scan linearly: power is not monotonic in the case count, because the degrees of freedom decrease with it.
        for start in range(MIN_CASES, MAX_CASES + 1, 500):
            case_counts = np.arange(start, min(start + 500, MAX_CASES + 1))
            if (meets_target := self.compute_powers(readers, case_counts) >= target).any():
                return int(case_counts[meets_target.argmax()])
        return None

    def compute_powers(self, reader_count: int, case_counts: np.ndarray) -> Array:
        if not (min_readers := 2 if self.random_readers else 1) <= reader_count <= MAX_READERS:
            raise InputError(f"The number of readers must lie between {min_readers} and {MAX_READERS:,}.")
        variances, case_ratio = self.variances, self.variances.cases / case_counts
        variance_term, covariance_term = (
            case_ratio * (variances.var_error - variances.cov1),
            case_ratio * max(variances.cov2 - variances.cov3, 0),
        )
        reader_mean_square = max(variances.var_arm_by_reader, 0) + variance_term - covariance_term
        if not self.random_readers:
            mean_square, df = variance_term + (reader_count - 1) * covariance_term, np.full(len(case_counts), math.inf)
        else:
            mean_square = (
                reader_mean_square + reader_count * covariance_term if self.random_cases else reader_mean_square
            )
            with np.errstate(divide="ignore", invalid="ignore"):
                df = (reader_count - 1) * (mean_square / reader_mean_square) ** 2
        noncentrality = (self.effect + (self.margin or 0)) * np.sqrt(reader_count / (2 * mean_square))
        critical_values = special.stdtrit(df, 1 - self.alpha / 2)
        power = _compute_upper_tail(critical_values, df, noncentrality)
        return power if self.margin is not None else power + _compute_upper_tail(critical_values, df, -noncentrality)


def _compute_upper_tail(critical_values: Array, df: Array, noncentrality: Array) -> Array:
    """Return P(T > critical) for the non-central t. SciPy returns NaN only where the tail rounds to 0 or 1."""
    tail = np.where(
        np.isinf(df),
        special.ndtr(noncentrality - critical_values),
        special.nctdtr(df, -noncentrality, -critical_values),
    )
    return np.where(np.isnan(tail), noncentrality > critical_values, tail)
