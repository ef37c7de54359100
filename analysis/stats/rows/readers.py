"""Result rows for inter-reader agreement, intra-reader repeatability and score drift."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from analysis.stats import drift, paired, reliability
from analysis.stats.clusters import count_by_patient
from analysis.stats.dataset import AnalysisDataset
from analysis.stats.estimate import Array, Estimate
from analysis.stats.results import Results

WEIGHT_EXPONENTS = {"linear": 1, "quadratic": 2}
MAX_SESSIONS = 20
ALL_TARGETS = "all_targets"


def _iterate_score_matrices(dataset: AnalysisDataset) -> Iterator[tuple[str, str, Array]]:
    """Yield (item, arm, scores) with shape (reader, target): first arm "all" (arms concatenated), then each arm."""
    for item in dataset.ratings.items:
        reads = dataset.get_scores([item], dataset.arms, own_scale=True)[:, :, 0]
        yield item, "all", np.hstack(list(reads))
        for arm, scores in zip(dataset.arms, reads, strict=True):
            yield item, arm, scores


def add_icc_rows(dataset: AnalysisDataset, results: Results) -> None:
    """Add the ICCs of the targets that every reader scored and, if others have 2 reads, also of all those.

    The latter have the subgroup `ALL_TARGETS`. They are also the main result if there is no other, as in a split plot.
    """
    for item, arm, scores in _iterate_score_matrices(dataset):
        read_counts, patients = (~np.isnan(scores)).sum(axis=0), dataset.tile_patients(scores.shape[1])
        is_repeated = read_counts >= 2
        is_complete = is_repeated & (read_counts == (~np.isnan(scores)).any(axis=1).sum())
        target_masks = {"all": is_complete}
        if (is_repeated != is_complete).any():
            has_complete_targets = count_by_patient(is_complete, patients) >= 2
            target_masks = (
                {"all": is_complete, ALL_TARGETS: is_repeated} if has_complete_targets else {"all": is_repeated}
            )
        for subgroup, mask in target_masks.items():
            writer = results.get_row_writer(
                "icc",
                item,
                arm,
                subgroup,
                n=mask.sum(),
                patient_count=dataset.count_patients(mask),
                excluded_count=(read_counts > 0).sum() - mask.sum(),
            )
            suffix = "" if mask is is_complete else "; incomplete design, Henderson's method III"
            for form, estimate in reliability.compute_iccs(scores[:, mask], dataset.plan.alpha, patients[mask]).items():
                method = "{} of Shrout and Fleiss, {} of McGraw and Wong".format(*reliability.ICC_NAMES[form])
                writer.add_row(form, estimate, method + suffix)


def add_kappa_rows(dataset: AnalysisDataset, results: Results) -> None:
    alpha, readers = dataset.plan.alpha, dataset.ratings.readers
    pairs = list(combinations(range(len(readers)), 2))
    for item, arm, scores in _iterate_score_matrices(dataset):
        if (encoding := reliability.encode_one_hot(scores)) is None:
            results.get_row_writer("kappa", item, arm, n=0).add_row(
                "fleiss", Estimate(note=reliability.NOT_CATEGORICAL_NOTE)
            )
            continue
        levels, one_hot = encoding
        is_read, patients = ~np.isnan(scores), dataset.tile_patients(scores.shape[1])
        fleiss_kappa, n = reliability.compute_fleiss_kappa(one_hot, patients)
        writer = results.get_row_writer(
            "kappa", item, arm, n=n, patient_count=dataset.count_patients(is_read.sum(axis=0) >= 2)
        )
        writer.add_row("fleiss", fleiss_kappa.compute_interval(alpha, (-1, 1)), "Fleiss's kappa")
        tables = reliability.build_contingency_tables(one_hot)[np.triu_indices(len(readers), 1)]
        target_counts = tables.sum(axis=(1, 2))
        for name, power in WEIGHT_EXPONENTS.items():
            kappas = reliability.compute_weighted_kappas(tables, levels, power)
            kappa_values = [kappa.value for kappa in kappas if not math.isnan(kappa.value)]
            mean = (
                sum(kappa_values) / len(kappa_values)
                if kappa_values
                else Estimate(note="No pair of readers has a kappa.")
            )
            method = f"Cohen's kappa, {name} weights"
            writer.add_row(name, mean, f"{method}; mean over {len(kappa_values)} pairs of readers")
            for (first_index, second_index), kappa, target_count in (
                zip(pairs, kappas, target_counts, strict=True) if arm == "all" else ()
            ):
                if target_count:
                    if dataset.has_shared_patients:
                        kappa = reliability.apply_design_effect(
                            kappa, scores[[first_index, second_index]], power, patients
                        )
                    pair_writer = results.get_row_writer(
                        "kappa",
                        item,
                        arm,
                        f"readers={readers[first_index]}&{readers[second_index]}",
                        n=target_count,
                        patient_count=dataset.count_patients(is_read[first_index] & is_read[second_index]),
                    )
                    pair_writer.add_row(name, kappa.compute_interval(alpha, (-1, 1)), method)


def add_repeatability_rows(dataset: AnalysisDataset, results: Results) -> None:
    ratings, alpha = dataset.ratings, dataset.plan.alpha
    if ratings.repeats is None:
        return
    for index, item in enumerate(ratings.items):
        paired_scores = np.stack([ratings.scores[index], ratings.repeats[index]])
        scores_by_reader = {
            f"reader={name}": paired_scores[:, :, reader] for reader, name in enumerate(ratings.readers)
        }
        for subgroup, scores in ({"all": paired_scores} | scores_by_reader).items():
            is_paired = ~np.isnan(scores).any(axis=0)
            scores, patients = scores[:, is_paired], dataset.tile_patients(is_paired.size)[is_paired.ravel()]
            writer = results.get_row_writer(
                "repeat", item, "all", subgroup, n=scores.shape[1], patient_count=dataset.count_patients(is_paired)
            )
            writer.add_row(
                "same_rate",
                paired.estimate_proportion(scores[0] == scores[1], alpha, patients),
                "The same score twice; Wilson interval",
            )
            writer.add_row(
                "icc2_1",
                reliability.compute_iccs(scores, alpha, patients)["icc2_1"],
                "ICC(2,1) of first read and repeat",
            )
            estimate = Estimate(note=reliability.NOT_CATEGORICAL_NOTE)
            if encoding := reliability.encode_one_hot(scores):
                [kappa] = reliability.compute_weighted_kappas(
                    reliability.build_contingency_tables(encoding[1])[0, 1:], encoding[0], 2
                )
                estimate = reliability.apply_design_effect(kappa, scores, 2, patients).compute_interval(alpha, (-1, 1))
            writer.add_row("quadratic", estimate, "Cohen's kappa, quadratic weights")


def add_drift_rows(dataset: AnalysisDataset, results: Results) -> None:
    ratings, alpha = dataset.ratings, dataset.plan.alpha
    method = f"Least squares with effects for case and for reader in arm; errors clustered by {dataset.unit_name}"
    for index, item in enumerate(ratings.items):
        scores = ratings.scores[index]
        covariates = {}
        session = np.zeros(scores.shape) if ratings.session is None else ratings.session[index]
        sessions = np.unique(session[~np.isnan(session)])
        if ratings.session is not None:
            covariates["session"] = session
            for session_number in sessions if len(sessions) <= MAX_SESSIONS else ():
                values = scores[session == session_number]
                writer = results.get_row_writer("drift", item, "all", f"session={session_number:g}", n=len(values))
                writer.add_row("mean", values.mean(), "Mean of reads")
        if ratings.position is not None:
            # Normalize so that one unit is the range from the first position in a session to the last.
            span = np.fmax.reduce(ratings.position, axis=None) - np.fmin.reduce(ratings.position, axis=None)
            covariates["position"] = ratings.position[index] / (span if span > 0 else 1)
        for name, covariate in covariates.items():
            slope, writer = (
                drift.fit_drift_slope(scores, covariate, dataset.patients),
                results.get_row_writer(
                    "drift",
                    item,
                    "all",
                    n=(~np.isnan(covariate)).sum(),
                    patient_count=dataset.count_patients(~np.isnan(covariate)),
                ),
            )
            writer.add_row(f"{name}_slope", slope.compute_interval(alpha), method)
            writer.add_row(f"p_{name}", slope.compute_p_value(), method)
    for name in ("session", "position"):
        results.add_holm_rows("drift", ratings.items, "all", f"p_{name}")
