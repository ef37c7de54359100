"""Multi-reader, multi-case result rows, computed from individual reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from analysis.stats.accuracy import Accuracy, build_undefined_accuracy
from analysis.stats.dataset import NO_TRUTH_NOTE, AnalysisDataset, build_comparison_key
from analysis.stats.endpoints.base import Endpoint, EstimatorInput, ItemRole
from analysis.stats.endpoints.registry import MEAN_SCORE
from analysis.stats.estimate import Estimate, Mask, Scale, WaldEstimate
from analysis.stats.mrmc import ObuchowskiRocketteModel
from analysis.stats.plan import Plan
from analysis.stats.results import Results, Row, RowWriter

NO_TIMES_NOTE = "The ratings have no reading times: add a column named seconds."


@dataclass(frozen=True)
class Subset:
    """The cases and readers of a results subgroup. A mask of None selects all."""

    name: str = "all"
    case_mask: Mask | None = None
    reader_mask: Mask | None = None


WHOLE_STUDY = Subset()


def build_model(
    dataset: AnalysisDataset,
    endpoint: Endpoint,
    item: str,
    subset: Subset = WHOLE_STUDY,
    *,
    arms: Sequence[str] | None = None,
) -> ObuchowskiRocketteModel:
    """Return the MRMC model of `item` in `subset`. `arms` defaults to all that are compared on `item`."""
    plan = dataset.plan
    selection = slice(None) if subset.case_mask is None else subset.case_mask
    arms = arms or dataset.get_compared_arms(item)
    scores = dataset.get_endpoint_scores(item, arms)
    if subset.reader_mask is not None:
        scores = np.where(subset.reader_mask[:, None, None], scores, np.nan)
    needs_truth = endpoint.item_role is ItemRole.LESION
    truth = dataset.get_truth(dataset.lesion_sets[item]) if needs_truth else np.full(scores.shape[2:], np.nan)
    data = EstimatorInput(
        scores=scores[..., selection],
        truth=truth[:, selection],
        cutoff=plan.cut,
        covariance=plan.covariance,
        patients=dataset.patients[selection],
    )
    if item in dataset.ratings.marks:
        marks = dataset.get_marks(item, arms, subset.reader_mask, subset.case_mask)
        data = replace(data, marks=marks, patients=dataset.patients)
    if needs_truth and np.isnan(truth).all():
        accuracy = build_undefined_accuracy(data.scores.shape, NO_TRUTH_NOTE)
    elif endpoint.item_role is ItemRole.READ and not dataset.has_reading_times:
        accuracy = build_undefined_accuracy(data.scores.shape, NO_TIMES_NOTE)
    else:
        accuracy = endpoint.compute_accuracy(data)
    return endpoint.build_model(accuracy, random_readers=plan.readers == "random", random_cases=plan.cases == "random")


def add_mrmc_rows(dataset: AnalysisDataset, results: Results) -> None:
    if not dataset.test_arms:
        return
    plan = dataset.plan
    subsets = [Subset(name, case_mask=mask) for name, mask in dataset.subgroups.items()]
    subsets += [Subset(name, reader_mask=mask) for name, mask in dataset.reader_groups.items()]
    for endpoint in dataset.endpoints:
        for item in plan.get_endpoint_items(endpoint):
            model = build_model(dataset, endpoint, item)
            _add_comparison_rows(dataset, results, endpoint, item, WHOLE_STUDY, model)
            if dataset.is_detailed(endpoint):
                _add_component_rows(dataset, results, endpoint, item, model)
                _add_reader_rows(dataset, results, endpoint, item, model.accuracy)
            for subset in subsets if endpoint is plan.comparison_endpoint else ():
                model = build_model(dataset, endpoint, item, subset)
                _add_comparison_rows(dataset, results, endpoint, item, subset, model)
        for pair in dataset.pairs:
            for statistic in ("p_or", "p_noninferiority"):
                results.add_holm_rows(
                    endpoint.table, plan.get_items(endpoint.item_role), build_comparison_key(*pair), statistic
                )


def get_accuracy_writer(
    results: Results, accuracy: Accuracy, table: str, item: str, arm: str, subgroup: str = "all", remark: str = ""
) -> RowWriter:
    """Return a row writer whose n is that of `accuracy`."""
    return results.get_row_writer(
        table, item, arm, subgroup, n=accuracy.case_count, patient_count=accuracy.patient_count, remark=remark
    )


def add_reader_mean_rows(
    dataset: AnalysisDataset,
    results: Results,
    key: tuple[str, str, str],
    statistic: str,
    accuracy: Accuracy,
    method: str,
    *,
    logit_limits: Scale | None = None,
    with_test: bool = False,
) -> Row:
    """Add each reader's value of the one-arm `accuracy` and their mean, and return the row of the mean.

    `key` is (table, item, arm). `logit_limits` is the statistic's range, if its interval is on the logit scale.
    `with_test` adds `p_or`, the test of the mean against zero.
    """
    plan = dataset.plan

    def compute_interval(estimate: WaldEstimate) -> Estimate:
        if logit_limits:
            return estimate.compute_logit_interval(plan.alpha, logit_limits)
        return estimate.compute_interval(plan.alpha)

    mean = ObuchowskiRocketteModel(
        accuracy, plan.readers == "random", plan.cases == "random", truncates_reader_variance=True
    ).estimate_arm(0)
    writer = get_accuracy_writer(results, accuracy, *key, remark=describe_excluded_readers(dataset, accuracy))
    model_name = f"Obuchowski-Rockette-Hillis, {plan.readers} readers, {plan.cases} cases"
    mean_row = writer.add_row(statistic, compute_interval(mean), f"{method}; {model_name}")
    if with_test:
        writer.add_row("p_or", mean.compute_p_value(), f"{model_name}; two-sided")
    for index, reader in enumerate(np.array(dataset.ratings.readers)[accuracy.reader_mask]):
        reader_accuracy = accuracy.select_readers([index], [0])
        estimate = ObuchowskiRocketteModel(reader_accuracy, random_readers=False).estimate_arm(0)
        writer = get_accuracy_writer(results, reader_accuracy, *key, f"reader={reader}")
        writer.add_row(statistic, compute_interval(estimate), f"{method}; one reader, jackknife")
    return mean_row


def _describe_method(plan: Plan, endpoint: Endpoint) -> str:
    method = f"Obuchowski-Rockette-Hillis, {plan.readers} readers, {plan.cases} cases"
    if plan.cases == "random":
        method += f", {endpoint.name_covariance(plan.covariance)}"
    return method + endpoint.format_method_suffix(plan.cut)


def describe_excluded_readers(dataset: AnalysisDataset, accuracy: Accuracy, subset: Subset = WHOLE_STUDY) -> str:
    is_excluded = ~accuracy.reader_mask if subset.reader_mask is None else subset.reader_mask & ~accuracy.reader_mask
    if not is_excluded.any() or not accuracy.reader_mask.any():
        return ""
    return f"Left out for too few reads in some arm: {', '.join(np.array(dataset.ratings.readers)[is_excluded])}."


def _add_arm_rows(
    dataset: AnalysisDataset,
    writer: RowWriter,
    endpoint: Endpoint,
    model: ObuchowskiRocketteModel,
    arm_index: int,
    method: str,
) -> None:
    """Add one arm's value with Hillis's interval and, if `endpoint` reports another interval, with that too."""
    alpha, limits = dataset.plan.alpha, dataset.get_limits(endpoint, writer.item)
    writer.add_row(endpoint.statistic, model.estimate_arm(arm_index).compute_interval(alpha, limits), method)
    if endpoint.reported_statistic != endpoint.statistic:
        estimate = replace(model, truncates_reader_variance=True).estimate_arm(arm_index)
        writer.add_row(
            endpoint.reported_statistic, estimate.compute_logit_interval(alpha, limits), f"{method}; logit interval"
        )


def _add_comparison_rows(
    dataset: AnalysisDataset,
    results: Results,
    endpoint: Endpoint,
    item: str,
    subset: Subset,
    model: ObuchowskiRocketteModel,
) -> None:
    """Add each arm's mean over readers, and each pair's difference with its tests."""
    plan, arms, method = dataset.plan, dataset.get_compared_arms(item), _describe_method(dataset.plan, endpoint)

    def get_writer(accuracy: Accuracy, arm: str) -> RowWriter:
        remark = describe_excluded_readers(dataset, accuracy, subset)
        return get_accuracy_writer(results, accuracy, endpoint.table, item, arm, subset.name, remark)

    for arm_index, arm in enumerate(arms):
        _add_arm_rows(dataset, get_writer(model.accuracy, arm), endpoint, model, arm_index, method)
    for pair in dataset.get_compared_pairs(item):
        if endpoint.pools_error:
            pair_model, difference = model, model.estimate_difference(*map(arms.index, pair))
        else:
            pair_model = build_model(dataset, endpoint, item, subset, arms=pair)
            difference = pair_model.estimate_difference(0, 1)
        writer = get_writer(pair_model.accuracy, build_comparison_key(*pair))
        interval = difference.compute_interval(plan.alpha, dataset.get_difference_limits(endpoint, item))
        writer.add_row(endpoint.difference_statistic, interval, method)
        writer.add_row("p_or", difference.compute_p_value(), f"{method}; two-sided")
        if not difference.reason:
            writer.add_row("se", difference.se, method)
            writer.add_row(
                "df", difference.df if difference.df < math.inf else Estimate(note="Infinite: a normal test.")
            )
        if plan.margin and endpoint is plan.primary_endpoint and dataset.is_directed(pair):
            gain = difference._replace(value=dataset.get_sign(item) * difference.value)
            noninferiority_method = f"{method}; one-sided, against a loss of {plan.margin:g}"
            p_value = gain.compute_noninferiority_p(plan.margin)
            if endpoint is MEAN_SCORE and plan.get_stated_scale(item) != plan.get_stated_scale(plan.primary_item or ""):
                p_value = Estimate(note="The margin is in points of the primary item, which has another scale.")
            writer.add_row("p_noninferiority", p_value, noninferiority_method)


def _add_component_rows(
    dataset: AnalysisDataset, results: Results, endpoint: Endpoint, item: str, model: ObuchowskiRocketteModel
) -> None:
    """Add the reader count and, for two or more arms, the omnibus test and the variance components."""
    plan, accuracy = dataset.plan, model.accuracy
    exclusion_remark = describe_excluded_readers(dataset, accuracy)
    writer = get_accuracy_writer(results, accuracy, endpoint.table, item, "all", remark=exclusion_remark)
    writer.add_row("readers", accuracy.reader_mask.sum())
    if len(accuracy.values) > 1:
        for name, estimate in zip(("f", "p_all_arms"), model.compute_omnibus_test(), strict=True):
            writer.add_row(name, estimate, _describe_method(plan, endpoint))
        for name, estimate in model.estimate_components().items():
            writer.add_row(
                name, estimate, f"Obuchowski-Rockette component, {endpoint.name_covariance(plan.covariance)}"
            )


def _add_reader_rows(
    dataset: AnalysisDataset, results: Results, endpoint: Endpoint, item: str, accuracy: Accuracy
) -> None:
    """Add each reader's value in each arm, and difference in each pair."""
    plan, arms = dataset.plan, dataset.get_compared_arms(item)
    method, limits = (
        f"One reader, {endpoint.name_covariance(plan.covariance)}",
        dataset.get_difference_limits(endpoint, item),
    )

    def build_reader_model(reader_index: int, *selected_arms: str) -> ObuchowskiRocketteModel:
        reader_accuracy = accuracy.select_readers([reader_index], [arms.index(arm) for arm in selected_arms])
        return endpoint.build_model(reader_accuracy, random_readers=False, random_cases=True)

    for reader_index, reader in enumerate(np.array(dataset.ratings.readers)[accuracy.reader_mask]):
        subgroup = f"reader={reader}"
        for arm in arms:
            model = build_reader_model(reader_index, arm)
            writer = get_accuracy_writer(results, model.accuracy, endpoint.table, item, arm, subgroup)
            _add_arm_rows(dataset, writer, endpoint, model, 0, method)
        for pair in dataset.get_compared_pairs(item):
            model = build_reader_model(reader_index, *pair)
            writer = get_accuracy_writer(
                results, model.accuracy, endpoint.table, item, build_comparison_key(*pair), subgroup
            )
            interval = model.estimate_difference(0, 1).compute_interval(plan.alpha, limits)
            writer.add_row(endpoint.difference_statistic, interval, method)
