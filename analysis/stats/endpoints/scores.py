"""Endpoints of quality scores, ranks and reading time, which need no truth."""

import math

from analysis.stats import visual_grading
from analysis.stats.accuracy import Accuracy
from analysis.stats.endpoints.base import EstimatorInput, FractionEndpoint, ItemRole, MeanEndpoint
from analysis.stats.estimate import Scale
from analysis.stats.mrmc import ObuchowskiRocketteModel


class MeanScore(MeanEndpoint):
    key = "mean_score"
    table = "mrmc_mean_score"
    item_role = ItemRole.QUALITY
    label = "mean score"
    digits = 2


class VisualGrading(FractionEndpoint):
    """The area of an arm's scores against the first arm's. A pair's difference is its area minus 0.5."""

    key = "visual_grading"
    table = "mrmc_visual_grading"
    item_role = ItemRole.QUALITY
    label = "visual grading area"
    pools_error = False

    def compute_accuracy(self, data: EstimatorInput) -> Accuracy:
        return visual_grading.compute_grading_areas(data.scores[:, :, 0], data.patients)

    def build_model(self, merit: Accuracy, *, random_readers: bool, random_cases: bool) -> ObuchowskiRocketteModel:
        return ObuchowskiRocketteModel(
            merit, random_readers, random_cases, truncates_reader_variance=True, truncates_df=True
        )

    def find_margin_error(self, margin: float | None, scale: Scale | None) -> str:
        if not margin or margin < visual_grading.NO_DIFFERENCE_AREA:
            return ""
        return f"The margin for {self.label} is the loss from 0.5: write 0.05 for an area of 0.45."

    def describe_estimator(self, cutoff: float | None) -> str:
        return "a difference in visual grading area was one arm's area against the other, minus 0.5"

    def format_caption_suffix(self, cutoff: float | None) -> str:
        return " Areas are against the baseline arm; a difference is one arm's area against the other, minus 0.5."


class MeanRank(MeanEndpoint):
    key = "mean_rank"
    table = "mrmc_mean_rank"
    item_role = ItemRole.RANK
    label = "mean rank"
    digits = 2
    # An arm that is always last has no variance, and would shrink the pooled error of the others.
    pools_error = False

    def describe_estimator(self, cutoff: float | None) -> str:
        return "mean ranks were compared with each pair's own error"


class ReadingTime(MeanEndpoint):
    key = "seconds"
    table = "mrmc_seconds"
    item_role = ItemRole.READ
    limits = (0, math.inf)
    label = "reading time"
    digits = 1
    pools_error = False

    def describe_estimator(self, cutoff: float | None) -> str:
        return "reading time was the mean seconds of a read"

    def format_caption_suffix(self, cutoff: float | None) -> str:
        return " In seconds."
