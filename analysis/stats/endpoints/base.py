"""The interface of an endpoint, and the shared behaviour of fractions and of means."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, Protocol

from analysis.stats import accuracy
from analysis.stats.accuracy import Accuracy
from analysis.stats.clusters import Indices
from analysis.stats.estimate import Array, Scale
from analysis.stats.localization import Marks
from analysis.stats.mrmc import ObuchowskiRocketteModel
from readerstudy.common.errors import InputError

MAX_FRACTION_VARIANCE = 0.25


class ItemRole(StrEnum):
    """The items that an endpoint is computed on. Only lesion and mark items have a truth; only lesions are pooled."""

    QUALITY = "quality"
    LESION = "lesion"
    MEASUREMENT = "measurement"
    RANK = "rank"
    MARK = "mark"
    # Not an item of the study: the read as a whole, which has a duration.
    READ = "read"


@dataclass(frozen=True, kw_only=True)
class EstimatorInput:
    """`scores` has shape (arm, reader, unit, case) and `truth` (unit, case). NaN marks a missing value."""

    scores: Array
    truth: Array
    cutoff: float | None
    covariance: str
    patients: Indices
    # For a mark item, in place of `scores` and `truth`.
    marks: Marks | None = None


class Endpoint(Protocol):
    """A figure of merit that is computed per arm and reader, and compared between arms."""

    # Stored in plans and in results.csv: `key` as the endpoint and `table` as the table.
    key: ClassVar[str]
    table: ClassVar[str]
    item_role: ClassVar[ItemRole]
    # The range of one arm's value, to which confidence intervals are clipped.
    limits: ClassVar[Scale]
    # The name within a sentence, and the decimals in the report.
    label: ClassVar[str]
    digits: ClassVar[int]
    # A secondary endpoint has no rows for single readers or variance components, unless it is the primary one.
    is_secondary: ClassVar[bool] = False
    # Whether each pair of arms is tested against the error pooled over all arms, or against its own.
    pools_error: ClassVar[bool] = True

    @property
    def item_roles(self) -> tuple[ItemRole, ...]:
        return (self.item_role,)

    @property
    def statistic(self) -> str:
        """The name of one arm's value in results.csv."""
        return self.key

    @property
    def reported_statistic(self) -> str:
        """The statistic of one arm whose interval the report shows."""
        return self.statistic

    @property
    def difference_statistic(self) -> str:
        return f"{self.statistic}_difference"

    @abstractmethod
    def compute_accuracy(self, data: EstimatorInput) -> Accuracy:
        """Return the figure of merit of each arm and reader, with their covariance over cases."""

    def build_model(self, merit: Accuracy, *, random_readers: bool, random_cases: bool) -> ObuchowskiRocketteModel:
        """Return the MRMC model of `merit`, which computes intervals, tests and variance components."""
        return ObuchowskiRocketteModel(merit, random_readers, random_cases)

    @abstractmethod
    def find_margin_error(self, margin: float | None, scale: Scale | None) -> str:
        """Return an error message if `margin` is invalid, otherwise "". `scale` is the item's range, if known."""

    @abstractmethod
    def check_difference(self, difference: float, label: str, scale: Scale | None) -> None:
        """Raise InputError, naming the endpoint as `label`, if `difference` is out of range for the endpoint."""

    @abstractmethod
    def check_variance(self, variance: float) -> None:
        """Raise InputError if the user-supplied `variance` is out of range for the endpoint."""

    @abstractmethod
    def describe_estimator(self, cutoff: float | None) -> str:
        """Return a clause for the report's Methods, or "" if `label` needs no explanation."""

    def name_covariance(self, requested: str) -> str:
        """Return the name of the method that `compute_accuracy` uses if the plan's covariance is `requested`."""
        return "jackknife"

    def format_method_suffix(self, cutoff: float | None) -> str:
        """Return the text to append to the `method` column of results.csv."""
        return ""

    def format_caption_suffix(self, cutoff: float | None) -> str:
        """Return the text to append to the caption of the endpoint's table."""
        return ""


class FractionEndpoint(Endpoint):
    """A figure of merit from 0 to 1, by default of a lesion item."""

    item_role = ItemRole.LESION
    limits = (0, 1)
    digits = 3

    @property
    def reported_statistic(self) -> str:
        return f"{self.statistic}_logit_ci"

    def find_margin_error(self, margin: float | None, scale: Scale | None) -> str:
        if not margin or margin < 1:
            return ""
        return f"The margin for {self.label} is a fraction: write 0.05 for 5 percentage points."

    def check_difference(self, difference: float, label: str, scale: Scale | None) -> None:
        if abs(difference) >= 1:
            raise InputError(f"A difference in {label} is a fraction: write 0.05 for 5 percentage points.")

    def check_variance(self, variance: float) -> None:
        if variance > MAX_FRACTION_VARIANCE:
            raise InputError(
                f"A variance of {self.label} cannot exceed {MAX_FRACTION_VARIANCE}: state it for fractions."
            )


class MeanEndpoint(Endpoint):
    """The mean of the scores themselves. The item's scale, if known, replaces `limits`."""

    limits: ClassVar[Scale] = (-math.inf, math.inf)

    def compute_accuracy(self, data: EstimatorInput) -> Accuracy:
        return accuracy.compute_mean(data.scores, data.patients)

    def find_margin_error(self, margin: float | None, scale: Scale | None) -> str:
        if not margin or not scale or margin < scale[1] - scale[0]:
            return ""
        return (
            f"The margin, {margin:g}, spans the whole scale of {scale[0]:g} to {scale[1]:g}, so any arm would be "
            "non-inferior. Give it in points of the scale."
        )

    def check_difference(self, difference: float, label: str, scale: Scale | None) -> None:
        if scale and abs(difference) >= scale[1] - scale[0]:
            raise InputError(
                f"A difference of {difference:g} in {label} spans the whole scale of {scale[0]:g} to {scale[1]:g}."
            )

    def check_variance(self, variance: float) -> None:
        """Accept any `variance`, because the scale of user-supplied variances may be unknown."""

    def describe_estimator(self, cutoff: float | None) -> str:
        return ""
