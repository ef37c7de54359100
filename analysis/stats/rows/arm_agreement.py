"""Result rows for the agreement between arms: interchangeability, kappa and limits of agreement."""

import numpy as np

from analysis.stats import arm_agreement
from analysis.stats.dataset import AnalysisDataset, build_comparison_key
from analysis.stats.endpoints.agreement import AGREEMENT_LIMITS, ARM_KAPPA, INTERCHANGEABILITY
from analysis.stats.estimate import Array, Estimate
from analysis.stats.results import Results
from analysis.stats.rows.inference import add_reader_mean_rows

NO_READER_PAIR_NOTE = "It needs a case that two readers scored in the baseline arm, and that was read in the other."


def _get_ratings(dataset: AnalysisDataset, item: str, pair: tuple[str, ...]) -> Array:
    """Return the scores of `item` with shape (arm, reader, case): 1 or 0 for a lesion with a cutoff."""
    scores = dataset.get_scores([item], pair)[:, :, 0]
    return dataset.convert_to_decisions(scores) if dataset.has_decisions(item) else scores


def add_interchangeability_rows(dataset: AnalysisDataset, results: Results) -> None:
    plan = dataset.plan
    for item in dataset.scored_items:
        is_continuous = dataset.is_continuous(item) and not dataset.has_decisions(item)
        if is_continuous:
            measure = "Mean squared difference"
        else:
            measure = f"Share of equal {'decisions' if dataset.has_decisions(item) else 'scores'}"
        for pair in dataset.pairs:
            within, between = arm_agreement.compute_disagreements(
                *_get_ratings(dataset, item, pair), is_continuous=is_continuous
            )
            is_included = ~np.isnan(within)
            writer = results.get_row_writer(
                INTERCHANGEABILITY.table,
                item,
                build_comparison_key(*pair),
                n=is_included.sum(),
                patient_count=dataset.count_patients(is_included),
            )
            if not is_included.any():
                writer.add_row(INTERCHANGEABILITY.key, Estimate(note=NO_READER_PAIR_NOTE))
                continue
            for statistic, values in {"within_baseline": within, "between_arms": between}.items():
                mean = values[is_included].mean()
                writer.add_row(statistic, mean if is_continuous else 1 - mean, f"{measure} of two different readers")
            index = arm_agreement.bootstrap_mean(
                (between - within)[is_included],
                dataset.patients[is_included],
                draw_count=plan.draws,
                rng=dataset.create_rng(item),
                alpha=plan.alpha,
            )
            method = f"Obuchowski's index; {plan.draws:,} bootstrap draws of {dataset.unit_name}s; for these readers"
            writer.add_row(INTERCHANGEABILITY.key, index, method)


def add_arm_kappa_rows(dataset: AnalysisDataset, results: Results) -> None:
    for item in dataset.scored_items:
        name = "Cohen's kappa of decisions" if dataset.has_decisions(item) else "Cohen's kappa, quadratic weights"
        for pair in dataset.pairs:
            first_scores, second_scores = _get_ratings(dataset, item, pair)
            kappas = arm_agreement.compute_arm_kappas(first_scores, second_scores, dataset.patients)
            key = ARM_KAPPA.table, item, build_comparison_key(*pair)
            add_reader_mean_rows(dataset, results, key, "kappa", kappas, name, logit_limits=(-1, 1))


def add_agreement_limit_rows(dataset: AnalysisDataset, results: Results) -> None:
    plan = dataset.plan
    for item in dataset.continuous_items:
        for pair in dataset.pairs:
            first_scores, second_scores = dataset.get_scores([item], pair)[:, :, 0]
            differences, key = second_scores - first_scores, (AGREEMENT_LIMITS.table, item, build_comparison_key(*pair))
            biases = arm_agreement.compute_biases(differences, dataset.patients)
            bias_row = add_reader_mean_rows(dataset, results, key, "bias", biases, "Mean difference")
            sd = arm_agreement.estimate_difference_sd(differences[biases.reader_mask], dataset.patients, plan.alpha)
            results.add_derived_row(bias_row, "sd", sd, "Of one reader's difference: case, reader and error variance")
            for statistic, sign in zip(AGREEMENT_LIMITS.statistics, (-1, 1), strict=True):
                limit = arm_agreement.estimate_agreement_limit(bias_row.estimate, sd, sign)
                results.add_derived_row(bias_row, statistic, limit, "Bland-Altman, several readers; Zou's interval")
