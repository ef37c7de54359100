import numpy as np
import pytest

from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.outline import render_report
from analysis.report.sizing import load_pilot_variances
from analysis.stats import Plan, accuracy, analyze, plan
from analysis.stats.endpoints.base import FractionEndpoint
from analysis.stats.endpoints.registry import ENDPOINTS
from tests.analysis.studies import build_long_ratings, generate_scores


class PositivePredictiveValue(FractionEndpoint):
    key = "ppv"
    table = "mrmc_ppv"
    label = "PPV"

    def compute_accuracy(self, data):
        return accuracy.compute_mean(np.where(data.scores >= data.cutoff, data.truth, np.nan))

    def describe_estimator(self, cutoff):
        return f"PPV counted reads of {cutoff:g} or more"


def test_one_class_adds_an_endpoint_to_the_results_the_report_and_the_sample_size(monkeypatch):
    monkeypatch.setitem(ENDPOINTS, "ppv", PositivePredictiveValue())
    monkeypatch.setitem(plan.CHOICES, "endpoint", tuple(ENDPOINTS))
    scores, truth = generate_scores()
    analysis = analyze(build_long_ratings(scores, truth), Plan(endpoint="ppv", candidate="b", margin=0.1, draws=100))
    context = ReportContext(analysis=analysis, title="Pilot")

    expected = np.mean([truth[reader_scores >= 4].mean() for reader_scores in scores[0]])
    assert analysis.results.get("mrmc_ppv", "score", "a", "ppv").value == pytest.approx(expected)
    assert analysis.results.get("mrmc_ppv", "score", "b-a", "p_noninferiority").estimate.is_known
    assert "PPV" in build_conclusion(context).headline
    report = render_report(context).decode()
    for text in ("Difference in PPV", "PPV by reader", "Variance components of PPV", "PPV counted reads of 4 or more"):
        assert text in report
    variances, _ = load_pilot_variances(context, 0.05)
    assert variances.var_error == analysis.results.get("mrmc_ppv", "score", "all", "var_error").value


def test_endpoints_preserve_their_stored_names():
    stored_names = {
        "auc": "mrmc",
        "sensitivity": "mrmc_sensitivity",
        "specificity": "mrmc_specificity",
        "mean_score": "mrmc_mean_score",
    }
    assert {key: ENDPOINTS[key].table for key in stored_names} == stored_names
