"""Result rows that use only the order of quality scores: visual grading areas and the cumulative-logit model."""

import math

import numpy as np

from analysis.stats.dataset import AnalysisDataset, build_comparison_key
from analysis.stats.endpoints.registry import VISUAL_GRADING
from analysis.stats.estimate import Estimate, WaldEstimate
from analysis.stats.ordinal import ModelError, fit_ordinal_model
from analysis.stats.results import Results
from analysis.stats.rows.inference import build_model, describe_excluded_readers, get_accuracy_writer
from analysis.stats.visual_grading import NO_DIFFERENCE_AREA

MODEL_METHOD = "Cumulative logit, random intercepts for reader and case, Laplace"
MODEL_REMARK = "The model takes an arm's effect as the same for all readers and cases: test with visual_grading."


def add_visual_grading_rows(dataset: AnalysisDataset, results: Results) -> None:
    plan = dataset.plan
    method = f"Obuchowski-Rockette-Hillis, {plan.readers} readers, {plan.cases} cases, jackknife"
    for pair in dataset.pairs:
        key = build_comparison_key(*pair)
        for item in dataset.quality_items:
            model = build_model(dataset, VISUAL_GRADING, item, arms=pair)
            difference, areas = model.estimate_difference(0, 1), model.accuracy
            remark = describe_excluded_readers(dataset, areas)
            writer = get_accuracy_writer(results, areas, "visual_grading", item, key, remark=remark)
            area = difference._replace(value=NO_DIFFERENCE_AREA + difference.value)
            writer.add_row("area", area.compute_interval(plan.alpha, VISUAL_GRADING.limits), method)
            writer.add_row("p_or", difference.compute_p_value(), f"{method}; two-sided")
            for index, reader in enumerate(np.array(dataset.ratings.readers)[areas.reader_mask]):
                reader_areas = areas.select_readers([index], [1])
                writer = get_accuracy_writer(results, reader_areas, "visual_grading", item, key, f"reader={reader}")
                writer.add_row("area", reader_areas.values[0, 0], "One reader")
        results.add_holm_rows("visual_grading", dataset.quality_items, key, "p_or")


def add_ordinal_model_rows(dataset: AnalysisDataset, results: Results) -> None:
    for item in dataset.quality_items if dataset.pairs else ():
        scores = dataset.get_scores([item], dataset.arms)[:, :, 0]
        is_read = ~np.isnan(scores)
        try:
            fit = fit_ordinal_model(scores, dataset.patients)
        except ModelError as error:
            effects = dict.fromkeys(dataset.pairs, WaldEstimate(reason=str(error)))
            summary = dict.fromkeys(("sd_reader", "sd_case", "log_likelihood"), Estimate(note=str(error)))
        else:
            effects = {pair: fit.estimate_log_odds_ratio(*map(dataset.arms.index, pair)) for pair in dataset.pairs}
            has_readers = is_read.any(axis=(0, 2)).sum() > 1
            summary = {
                "sd_reader": Estimate(fit.sd_reader) if has_readers else Estimate(note="One reader has no spread."),
                "sd_case": Estimate(fit.sd_case),
                "log_likelihood": Estimate(fit.log_likelihood),
            }
        for pair, effect in effects.items():
            writer = results.get_row_writer(
                "ordinal",
                item,
                build_comparison_key(*pair),
                n=is_read.any(axis=(0, 1)).sum(),
                patient_count=dataset.count_patients(is_read),
                remark=MODEL_REMARK,
            )
            interval = effect.compute_interval(dataset.plan.alpha)
            low, high = np.exp(np.minimum(interval[1:3], math.log(np.finfo(float).max))).tolist()
            estimates = {
                "log_odds_ratio": interval,
                "odds_ratio": Estimate(math.exp(interval.value), low, high, interval.note),
                "se": Estimate(effect.se, note=effect.reason),
                "p": effect.compute_p_value(),
            }
            for statistic, estimate in (estimates | summary).items():
                writer.add_row(statistic, estimate, MODEL_METHOD)
