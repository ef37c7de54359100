"""Side-by-side reads: which of two arms the readers prefer."""

import numpy as np

from analysis.stats import accuracy, paired
from analysis.stats.dataset import AnalysisDataset, build_comparison_key
from analysis.stats.estimate import Array
from analysis.stats.mrmc import ObuchowskiRocketteModel
from analysis.stats.results import Results
from analysis.stats.rows.inference import get_accuracy_writer


def add_preference_rows(dataset: AnalysisDataset, results: Results) -> None:
    plan = dataset.plan
    for item, (first_arm, second_arm) in dataset.preference_pairs.items():
        scores_by_left_arm = dataset.ratings.preferences[item].scores
        # Shaped (reader, which arm was on the left, case).
        left_scores = np.stack(
            [scores_by_left_arm[dataset.ratings.arms.index(arm)] for arm in (first_arm, second_arm)], axis=1
        )
        second_arm_scores = left_scores * np.array([-1, 1])[:, None]
        is_read, pair = (~np.isnan(second_arm_scores)).any(axis=(0, 1)), build_comparison_key(first_arm, second_arm)
        outcomes = {
            (first_arm, "share"): (_build_indicator(second_arm_scores < 0, second_arm_scores), (0, 1)),
            (second_arm, "share"): (_build_indicator(second_arm_scores > 0, second_arm_scores), (0, 1)),
            ("all", "share_tied"): (_build_indicator(second_arm_scores == 0, second_arm_scores), (0, 1)),
            (pair, "net_share"): (np.sign(second_arm_scores), (-1, 1)),
            (pair, "mean_steps"): (second_arm_scores, (-np.inf, np.inf)),
            ("all", "net_share_left"): (np.sign(left_scores), (-1, 1)),
        }
        method = f"Mean over readers; Obuchowski-Rockette-Hillis, {plan.readers} readers, {plan.cases} cases"
        for (arm, statistic), (values, limits) in outcomes.items():
            outcome_means = accuracy.compute_mean(values[None], dataset.patients)
            overall_estimate = ObuchowskiRocketteModel(
                outcome_means, plan.readers == "random", plan.cases == "random"
            ).estimate_arm(0)
            writer = get_accuracy_writer(results, outcome_means, "preference", item, arm)
            writer.add_row(statistic, overall_estimate.compute_interval(plan.alpha, limits), method)
            if statistic == "net_share":
                writer.add_row("p_or", overall_estimate.compute_p_value(), f"{method}; two-sided")
            for index, reader in enumerate(np.array(dataset.ratings.readers)[outcome_means.reader_mask]):
                reader_means = outcome_means.select_readers([index], [0])
                estimate = (
                    ObuchowskiRocketteModel(reader_means, random_readers=False)
                    .estimate_arm(0)
                    .compute_interval(plan.alpha, limits)
                )
                get_accuracy_writer(results, reader_means, "preference", item, arm, f"reader={reader}").add_row(
                    statistic, estimate, "One reader"
                )
        votes = np.nansum(np.sign(second_arm_scores), axis=(0, 1))
        results.get_row_writer(
            "preference", item, pair, n=is_read.sum(), patient_count=dataset.count_patients(is_read)
        ).add_row(
            "p_sign",
            paired.compute_mcnemar_p(votes < 0, votes > 0, dataset.patients),
            "Exact sign test of each case's majority; for these readers",
        )
    for pair in {build_comparison_key(*pair) for pair in dataset.preference_pairs.values()}:
        results.add_holm_rows("preference", tuple(dataset.preference_pairs), pair, "p_or")


def _build_indicator(mask: np.ndarray, values: Array) -> Array:
    return np.where(np.isnan(values), np.nan, mask)
