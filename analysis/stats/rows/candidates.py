"""Result rows for several candidates against one baseline, with the familywise error rate controlled."""

from dataclasses import replace

from analysis.stats.dataset import AnalysisDataset, build_comparison_key
from analysis.stats.estimate import adjust_holm
from analysis.stats.results import Results
from analysis.stats.rows.inference import build_model, describe_excluded_readers, get_accuracy_writer


def add_candidate_rows(dataset: AnalysisDataset, results: Results) -> None:
    """Compare each of `dataset.candidate_pairs` on the primary endpoint, with that pair's own error.

    An error pooled over the arms would be too small for the candidates that differ most from the baseline.
    """
    plan, pairs = dataset.plan, dataset.candidate_pairs
    endpoint, item, rows = plan.comparison_endpoint, plan.primary_item or "", []
    for pair in pairs:
        model = replace(build_model(dataset, endpoint, item, arms=pair), truncates_reader_variance=True)
        difference, key = model.estimate_difference(0, 1), build_comparison_key(*pair)
        remark = describe_excluded_readers(dataset, model.accuracy)
        writer = get_accuracy_writer(results, model.accuracy, "candidates", item, key, remark=remark)
        method = f"Obuchowski-Rockette-Hillis on the pair, {plan.readers} readers, {plan.cases} cases"
        interval = difference.compute_interval(plan.alpha / len(pairs), dataset.get_difference_limits(endpoint, item))
        writer.add_row(endpoint.difference_statistic, interval, f"{method}; Bonferroni interval over {len(pairs)}")
        rows.append(writer.add_row("p_or", difference.compute_p_value(), f"{method}; two-sided"))
    for row, p in zip(rows, adjust_holm([row.estimate for row in rows]), strict=True):
        results.add_derived_row(row, "p_or_holm", p, "Holm's adjustment over the candidates")
