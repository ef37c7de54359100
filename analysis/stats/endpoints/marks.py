"""Endpoints of free-response marks."""

import math
from abc import abstractmethod

from analysis.stats import accuracy, localization
from analysis.stats.accuracy import Accuracy
from analysis.stats.clusters import Indices
from analysis.stats.endpoints.base import Endpoint, EstimatorInput, FractionEndpoint, ItemRole, MeanEndpoint
from analysis.stats.localization import Marks

NO_MARKS_NOTE = "There are no marks of this item that were scored against a lesion list."


class MarkEndpoint(Endpoint):
    """A figure of merit of free-response marks."""

    item_role = ItemRole.MARK

    @abstractmethod
    def compute_mark_accuracy(self, marks: Marks, patients: Indices) -> Accuracy:
        """Return the figure of merit of each arm and reader, with their covariance over `patients`."""

    def compute_accuracy(self, data: EstimatorInput) -> Accuracy:
        if data.marks is None:
            return accuracy.build_undefined_accuracy(data.scores.shape, NO_MARKS_NOTE)
        return self.compute_mark_accuracy(data.marks, data.patients)


class MarkAreaEndpoint(MarkEndpoint, FractionEndpoint):
    @property
    def statistic(self) -> str:
        return "auc"


class WeightedAfroc(MarkAreaEndpoint):
    key = "wafroc"
    table = "mrmc_wafroc"
    label = "wAFROC area"

    def compute_mark_accuracy(self, marks: Marks, patients: Indices) -> Accuracy:
        return localization.compute_afroc(marks, patients, weighted=True)

    def describe_estimator(self, cutoff: float | None) -> str:
        return (
            "the wAFROC area compared each lesion's highest mark with each lesion-free case's highest false mark, "
            "with ties as a half, no mark as the lowest rating, and lesion weights that summed to 1 in each case"
        )


class Afroc(MarkAreaEndpoint):
    key = "afroc"
    table = "mrmc_afroc"
    label = "AFROC area"

    def compute_mark_accuracy(self, marks: Marks, patients: Indices) -> Accuracy:
        return localization.compute_afroc(marks, patients, weighted=False)

    def describe_estimator(self, cutoff: float | None) -> str:
        return "the AFROC area weighted all lesions equally"


class HighestRating(MarkAreaEndpoint):
    key = "highest_rating"
    table = "mrmc_highest_rating"
    label = "highest-rating AUC"

    def compute_mark_accuracy(self, marks: Marks, patients: Indices) -> Accuracy:
        truth = marks.has_lesion[None].astype(float)
        return accuracy.compute_auc(marks.highest_ratings[:, :, None], truth, patients=patients)

    def describe_estimator(self, cutoff: float | None) -> str:
        return "the highest-rating AUC took each read's highest mark, wherever it lay"


class LesionSensitivity(MarkEndpoint, FractionEndpoint):
    key = "lesion_sensitivity"
    table = "mrmc_lesion_sensitivity"
    label = "lesion sensitivity"

    def compute_mark_accuracy(self, marks: Marks, patients: Indices) -> Accuracy:
        return localization.compute_lesion_sensitivity(marks, patients)

    def describe_estimator(self, cutoff: float | None) -> str:
        return "lesion sensitivity and the false-mark rate (per case) counted marks of every rating"


class FalseMarks(MarkEndpoint, MeanEndpoint):
    key = "false_marks"
    table = "mrmc_false_marks"
    limits = (0, math.inf)
    label = "false-mark rate"
    digits = 2

    def compute_mark_accuracy(self, marks: Marks, patients: Indices) -> Accuracy:
        return accuracy.compute_mean(marks.false_mark_counts[:, :, None], patients)

    def format_caption_suffix(self, cutoff: float | None) -> str:
        return " In false marks per case, over cases with and without lesions."
