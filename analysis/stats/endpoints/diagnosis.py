"""Endpoints that compare the scores of a lesion item with its truth."""

from abc import abstractmethod

import numpy as np

from analysis.stats import accuracy
from analysis.stats.accuracy import Accuracy
from analysis.stats.endpoints.base import EstimatorInput, FractionEndpoint
from analysis.stats.estimate import Array, Mask

NO_CUTOFF_NOTE = "The scale is not known: state it, or the score from which a read counts as positive."


class Auc(FractionEndpoint):
    key = "auc"
    table = "mrmc"
    label = "AUC"

    def compute_accuracy(self, data: EstimatorInput) -> Accuracy:
        return accuracy.compute_auc(data.scores, data.truth, data.covariance, data.patients)

    def describe_estimator(self, cutoff: float | None) -> str:
        return "AUC was empirical, ties as a half"

    def name_covariance(self, requested: str) -> str:
        return "DeLong" if requested == "delong" else "jackknife"


class CutoffEndpoint(FractionEndpoint):
    """The fraction of some reads that the cutoff classifies correctly."""

    @abstractmethod
    def select_reads(self, is_positive: Mask, truth: Array) -> Mask:
        """Return a mask of the denominator, which broadcasts to the shape of the decisions `is_positive`."""

    def compute_accuracy(self, data: EstimatorInput) -> Accuracy:
        if data.cutoff is None:
            return accuracy.build_undefined_accuracy(data.scores.shape, NO_CUTOFF_NOTE)
        is_positive = data.scores >= data.cutoff
        is_included = self.select_reads(is_positive, data.truth) & ~np.isnan(data.scores + data.truth)
        return accuracy.compute_mean(np.where(is_included, is_positive == data.truth, np.nan), data.patients)

    def describe_estimator(self, cutoff: float | None) -> str:
        return "" if cutoff is None else f"sensitivity and specificity took {cutoff:g} or more as positive"

    def format_method_suffix(self, cutoff: float | None) -> str:
        return "" if cutoff is None else f"; positive from {cutoff:g}"

    def format_caption_suffix(self, cutoff: float | None) -> str:
        return "" if cutoff is None else f" A score of {cutoff:g} or more counts as positive."


class Sensitivity(CutoffEndpoint):
    key = "sensitivity"
    table = "mrmc_sensitivity"
    label = "sensitivity"

    def select_reads(self, is_positive: Mask, truth: Array) -> Mask:
        return truth == 1


class Specificity(CutoffEndpoint):
    key = "specificity"
    table = "mrmc_specificity"
    label = "specificity"

    def select_reads(self, is_positive: Mask, truth: Array) -> Mask:
        return truth == 0


class PositivePredictiveValue(CutoffEndpoint):
    key = "ppv"
    table = "mrmc_ppv"
    label = "PPV"
    is_secondary = True

    def select_reads(self, is_positive: Mask, truth: Array) -> Mask:
        return is_positive


class NegativePredictiveValue(CutoffEndpoint):
    key = "npv"
    table = "mrmc_npv"
    label = "NPV"
    is_secondary = True

    def select_reads(self, is_positive: Mask, truth: Array) -> Mask:
        return ~is_positive


class DecisionAccuracy(CutoffEndpoint):
    """Its difference between arms is the share of decisions that changed for the better, minus that for the worse."""

    key = "accuracy"
    table = "mrmc_accuracy"
    label = "accuracy of decisions"
    is_secondary = True

    def select_reads(self, is_positive: Mask, truth: Array) -> Mask:
        return np.ones_like(is_positive)
