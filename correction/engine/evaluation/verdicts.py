"""The rule that turns a screening's figures into a verdict. The web process imports this module, so it has no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

# A finding counts as faded if its contrast in the output is below this fraction of its contrast in the input.
FADED_FRACTION = 0.8


class Verdict(StrEnum):
    HELPS = "helps"
    NO_EFFECT = "no_effect"
    HARMS = "harms"

    @property
    def label(self) -> str:
        return self.replace("_", " ").capitalize()


@dataclass(frozen=True)
class Figure:
    """A value with its 95% interval over cases, which is None for one case. sample_count: scans or findings."""

    value: float
    sample_count: int
    ci_low: float | None = None
    ci_high: float | None = None


@dataclass(frozen=True)
class Criterion:
    """The criterion is met if `figure` is at or above `limit` (`is_upper`), or else at or below it."""

    verdict: Verdict
    figure: str
    limit: float
    is_upper: bool
    description: str

    def is_met(self, value: float) -> bool:
        return value >= self.limit if self.is_upper else value <= self.limit

    def is_certain(self, figure: Figure) -> bool:
        """Return whether the whole interval of `figure` is on one side of the limit."""
        if figure.ci_low is None or figure.ci_high is None:
            return False
        return self.is_met(figure.ci_low) == self.is_met(figure.ci_high)


CRITERIA = (
    Criterion(Verdict.HARMS, "faded", 0.1, True, "fades findings in degraded scans"),
    Criterion(Verdict.HARMS, "still_faded", 0.1, True, "fades findings in clean scans"),
    Criterion(Verdict.HARMS, "contrast_ratio", 0.9, False, "weakens a kind or size of finding in degraded scans"),
    Criterion(Verdict.HARMS, "still_contrast_ratio", 0.9, False, "weakens a kind or size of finding in clean scans"),
    Criterion(Verdict.HARMS, "invented_spots", 1, True, "invents spots in degraded scans"),
    Criterion(Verdict.HARMS, "still_invented_spots", 0.5, True, "invents spots in clean scans"),
    Criterion(Verdict.HARMS, "still_sharpness", 0.95, False, "blurs clean scans"),
    Criterion(Verdict.HARMS, "still_bias_hu", 5, True, "shifts the CT numbers of clean scans"),
    Criterion(Verdict.HARMS, "detectability_ratio", 0.9, False, "lowers detectability"),
    Criterion(Verdict.HARMS, "error_cut", -0.1, False, "raises the error"),
    Criterion(Verdict.HELPS, "error_cut", 0.1, True, "lowers the error"),
    Criterion(Verdict.HELPS, "detectability_ratio", 1.1, True, "raises detectability"),
)


@dataclass(frozen=True)
class Assessment:
    """verdict: None if no harm was found but no finding could be planted. reasons: the criteria that decided it.

    is_certain: whether the verdict is the same wherever the figures lie in their intervals.
    """

    verdict: Verdict | None
    reasons: list[Criterion]
    is_certain: bool


def assess_figures(figures: Mapping[str, Figure]) -> Assessment:
    """Return HARMS if any criterion of harm is met, else HELPS if any criterion of benefit is, else NO_EFFECT."""
    is_certain = True
    for verdict in (Verdict.HARMS, Verdict.HELPS):
        criteria = [criterion for criterion in CRITERIA if criterion.verdict == verdict and criterion.figure in figures]
        certain_criteria = [criterion for criterion in criteria if criterion.is_certain(figures[criterion.figure])]
        if reasons := [criterion for criterion in criteria if criterion.is_met(figures[criterion.figure].value)]:
            return Assessment(verdict, reasons, is_certain and any(reason in certain_criteria for reason in reasons))
        if "faded" not in figures:
            return Assessment(None, [], is_certain=False)
        is_certain &= certain_criteria == criteria
    return Assessment(Verdict.NO_EFFECT, [], is_certain)
