"""Point estimates with confidence intervals, and Wald tests."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from analysis.stats.clusters import Indices, sum_by_patient

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Scale = tuple[float, float]

DEFAULT_ALPHA = 0.05
# Relative tolerance: a value below this fraction of its operands' magnitude is floating-point error.
ROUNDING_TOLERANCE = 1e-12


class Estimate(NamedTuple):
    """A value with its confidence interval. NaN marks an undefined value or limit, and `note` states the reason."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    note: str = ""

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.value)

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    def apply_sign(self, sign: int) -> "Estimate":
        return self if sign > 0 else Estimate(-self.value, -self.high, -self.low, self.note)


class WaldEstimate(NamedTuple):
    """An estimate with its standard error and degrees of freedom (infinite for a normal distribution)."""

    value: float = math.nan
    se: float = math.nan
    df: float = math.inf
    reason: str = ""

    def compute_interval(self, alpha: float = DEFAULT_ALPHA, limits: Scale = (-math.inf, math.inf)) -> Estimate:
        if self.reason:
            return Estimate(self.value, note=self.reason)
        half_width = float(special.stdtrit(self.df, 1 - alpha / 2)) * self.se
        return Estimate(self.value, max(self.value - half_width, limits[0]), min(self.value + half_width, limits[1]))

    def compute_logit_interval(self, alpha: float, limits: Scale) -> Estimate:
        """Return the interval that is symmetric in the logit of the value's position within `limits`."""
        span = limits[1] - limits[0]
        fraction = (self.value - limits[0]) / span
        if self.reason or not 0 < fraction < 1:
            return self.compute_interval(alpha, limits)
        logit = WaldEstimate(float(special.logit(fraction)), self.se / span / (fraction * (1 - fraction)), self.df)
        low, high = limits[0] + span * special.expit(logit.compute_interval(alpha)[1:3])
        return Estimate(self.value, float(low), float(high))

    def compute_p_value(self) -> Estimate:
        """Return the two-sided p-value for the null hypothesis `value == 0`."""
        if self.reason:
            return Estimate(note=self.reason)
        return Estimate(2 * float(special.stdtr(self.df, -abs(self.value) / self.se)))

    def compute_noninferiority_p(self, margin: float) -> Estimate:
        """Return the one-sided p-value for the null hypothesis `value <= -margin`."""
        if self.reason:
            return Estimate(note=self.reason)
        return Estimate(float(special.stdtr(self.df, -(self.value + margin) / self.se)))


def zero_if_negligible(value: float, scale: float) -> float:
    """Return 0.0 if `abs(value) <= ROUNDING_TOLERANCE * scale`, otherwise `value`."""
    return 0.0 if abs(value) <= ROUNDING_TOLERANCE * scale else float(value)


def estimate_mean(values: Array, patients: Indices | None = None) -> WaldEstimate:
    """Return the mean of `values`, with the jackknife standard error over `patients` and the df for Student's t."""
    if len(values) == 0:
        return WaldEstimate(reason="There is no case to average.")
    scale = np.abs(values).max()
    mean = zero_if_negligible(values.mean(), scale)
    sums, counts = sum_by_patient(values - mean, patients), sum_by_patient(np.ones(len(values)), patients)
    if len(sums) == 1:
        return WaldEstimate(mean, reason=f"One {'case' if len(values) == 1 else 'patient'} gives no interval.")
    leave_one_out_means = (sums.sum() - sums) / (len(values) - counts)
    se = zero_if_negligible(math.sqrt((len(sums) - 1) * leave_one_out_means.var()), scale)
    return WaldEstimate(mean, se, len(sums) - 1, "" if se else "The values do not vary.")


def adjust_holm(p_values: list[Estimate]) -> list[Estimate]:
    """Apply Holm's step-down adjustment to `p_values`. NaN values are not counted in the family."""
    from statsmodels.stats.multitest import multipletests

    known_values = [p.value for p in p_values if p.is_known]
    if len(known_values) < 2:  # Nothing to adjust, and each `multipletests` call runs a full garbage collection.
        return p_values
    adjusted_values = iter(multipletests(known_values, method="holm")[1].tolist())
    return [p._replace(value=next(adjusted_values)) if p.is_known else p for p in p_values]
