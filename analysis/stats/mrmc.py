"""The Obuchowski-Rockette analysis of readers and cases, with Hillis's (2007) degrees of freedom."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from analysis.stats.accuracy import Accuracy
from analysis.stats.estimate import ROUNDING_TOLERANCE, Estimate, WaldEstimate, zero_if_negligible

COMPONENTS = ("var_reader", "var_arm_by_reader", "var_error", "cov1", "cov2", "cov3")


@dataclass(frozen=True)
class ObuchowskiRocketteModel:
    """MRMC analysis of variance. If a factor is not random it is fixed, and inference is conditional on its levels.

    `truncates_reader_variance` takes a negative estimate of the reader (or arm × reader) variance as zero. With few
    readers, Hillis's error term is otherwise too small whenever they happen to agree. `truncates_df` then uses the
    truncated mean square in the degrees of freedom too, which makes them fewer.
    """

    accuracy: Accuracy
    random_readers: bool = True
    random_cases: bool = True
    truncates_reader_variance: bool = False
    truncates_df: bool = False

    def estimate_arm(self, arm_index: int) -> WaldEstimate:
        """Return the reader mean of arm `arm_index`, with a standard error from that arm's data only."""
        values = self.accuracy.values[arm_index]
        reader_count = len(values)
        value = float(values.mean()) if reader_count else math.nan
        if self._undefined_reason:
            return WaldEstimate(value, reason=self._undefined_reason)
        error_variance = cov2 = 0.0
        if self.random_cases and self.accuracy.covariance is not None:
            block = self.accuracy.covariance[arm_index, :, arm_index]
            error_variance, cov2 = block.trace() / reader_count, _compute_off_diagonal_mean(block)
        reader_variance = values.var(ddof=1) if reader_count > 1 else 0.0
        mean_square, df = self._compute_error_term(reader_variance, reader_count - 1, error_variance, cov2)
        if not mean_square:
            return WaldEstimate(value, reason="The estimate has zero variance.")
        return WaldEstimate(value, math.sqrt(mean_square / reader_count), df)

    def estimate_difference(self, first: int, second: int) -> WaldEstimate:
        """Return arm `second` minus arm `first`, with the error term pooled over all arms."""
        values = self.accuracy.values
        if not values.size:
            return WaldEstimate(reason=self._undefined_reason)
        value = zero_if_negligible((values[second] - values[first]).mean(), np.abs(values).max())
        mean_square, df, reason = self._pooled_error
        if reason:
            return WaldEstimate(value, reason=reason)
        return WaldEstimate(value, math.sqrt(2 * mean_square / values.shape[1]), df)

    def compute_omnibus_test(self) -> tuple[Estimate, Estimate]:
        """Return F (χ²/df for fixed readers) and p for the null hypothesis that all arms are equal."""
        mean_square, df, reason = self._pooled_error
        if reason:
            return Estimate(note=reason), Estimate(note=reason)
        arm_count, reader_count = self.accuracy.values.shape
        f = float(reader_count * self.accuracy.values.mean(axis=1).var(ddof=1) / mean_square)
        p = (
            special.chdtrc(arm_count - 1, f * (arm_count - 1))
            if math.isinf(df)
            else special.fdtrc(arm_count - 1, df, f)
        )
        return Estimate(f), Estimate(float(p))

    def estimate_components(self) -> dict[str, Estimate]:
        """Return the variance components by name. Negative estimates are not truncated, but have a `note`."""
        arm_count, reader_count = self.accuracy.values.shape
        if self.accuracy.covariance is None or reader_count < 2 or arm_count < 2:
            reason = self.accuracy.reason or "Variance components need 2 readers and 2 arms."
            return dict.fromkeys(COMPONENTS, Estimate(note=reason))
        error_variance, cov1, cov2, cov3 = self._covariances
        reader_mean_square = arm_count * self.accuracy.values.mean(axis=0).var(ddof=1)
        reader_variance = (reader_mean_square - self._interaction_mean_square) / arm_count - cov1 + cov3
        interaction_variance = self._interaction_mean_square - error_variance + cov1 + cov2 - cov3
        components = {}
        for name, value in zip(
            COMPONENTS, (reader_variance, interaction_variance, error_variance, cov1, cov2, cov3), strict=True
        ):
            value = zero_if_negligible(value, self._scale)
            is_negative = value < 0 and name.startswith("var")
            components[name] = Estimate(
                value, note="A negative estimate: the variance is near zero." if is_negative else ""
            )
        if zero_if_negligible(cov2 - cov3, self._scale) < 0:
            components["cov2"] = components["cov2"]._replace(
                note="cov2 minus cov3 is negative, and the tests take it as zero."
            )
        return components

    @cached_property
    def _undefined_reason(self) -> str:
        reader_count = self.accuracy.values.shape[1]
        if reader_count == 0 or (self.random_cases and self.accuracy.covariance is None):
            return self.accuracy.reason
        if reader_count == 1 and self.random_readers:
            return "One reader cannot stand for readers in general: treat readers as fixed."
        return ""

    @cached_property
    def _covariances(self) -> tuple[float, float, float, float]:
        """Mean covariances: error (same arm and reader), cov1 (same reader), cov2 (same arm) and cov3 (neither)."""
        if (covariance := self.accuracy.covariance) is None:
            return 0.0, 0.0, 0.0, 0.0
        arm_count, reader_count = self.accuracy.values.shape
        variance_sum = np.einsum("arar->", covariance)
        same_reader_sum, same_arm_sum = (
            np.einsum("arbr->", covariance) - variance_sum,
            np.einsum("aras->", covariance) - variance_sum,
        )
        return (
            variance_sum / (arm_count * reader_count),
            same_reader_sum / max(arm_count * (arm_count - 1) * reader_count, 1),
            same_arm_sum / max(arm_count * reader_count * (reader_count - 1), 1),
            (covariance.sum() - variance_sum - same_reader_sum - same_arm_sum)
            / (arm_count * (arm_count - 1) * reader_count * (reader_count - 1) or math.inf),
        )

    @cached_property
    def _scale(self) -> float:
        return self._covariances[0] + ROUNDING_TOLERANCE * float(np.abs(self.accuracy.values).max()) ** 2

    @cached_property
    def _interaction_mean_square(self) -> float:
        values = self.accuracy.values
        residuals = values - values.mean(axis=0) - values.mean(axis=1, keepdims=True) + values.mean()
        return float((residuals**2).sum()) / max((values.shape[0] - 1) * (values.shape[1] - 1), 1)

    @cached_property
    def _pooled_error(self) -> tuple[float, float, str]:
        if self._undefined_reason:
            return math.nan, math.nan, self._undefined_reason
        arm_count, reader_count = self.accuracy.values.shape
        error, cov1, cov2, cov3 = self._covariances if self.random_cases else (0.0, 0.0, 0.0, 0.0)
        mean_square, df = self._compute_error_term(
            self._interaction_mean_square, (arm_count - 1) * (reader_count - 1), error - cov1, cov2 - cov3
        )
        return mean_square, df, "" if mean_square else "The difference has zero variance."

    def _compute_error_term(
        self, reader_mean_square: float, df: int, variance_term: float, covariance_term: float
    ) -> tuple[float, float]:
        """Return the denominator of the test statistic and its degrees of freedom."""
        reader_count = self.accuracy.values.shape[1]
        reader_mean_square, variance_term, covariance_term = (
            max(zero_if_negligible(term, self._scale), 0)
            for term in (reader_mean_square, variance_term, covariance_term)
        )
        if not self.random_readers:
            return variance_term + (reader_count - 1) * covariance_term, math.inf
        # Without reader variance, the expected reader mean square is `variance_term - covariance_term`.
        min_mean_square = variance_term - covariance_term if self.truncates_reader_variance else 0
        mean_square = max(reader_mean_square, min_mean_square) + reader_count * covariance_term
        if self.truncates_df:
            reader_mean_square = max(reader_mean_square, min_mean_square)
        return mean_square, df * (mean_square / reader_mean_square) ** 2 if reader_mean_square else math.inf


def _compute_off_diagonal_mean(block: np.ndarray) -> float:
    return float(block.sum() - block.trace()) / max(block.size - len(block), 1)
