"""The paper's tables, on each case's median score: quality, agreement, AUC and reclassification."""

import numpy as np

from analysis.stats import paired, roc
from analysis.stats.clusters import average_by_patient, count_by_patient
from analysis.stats.dataset import NO_TRUTH_NOTE, AnalysisDataset, build_comparison_key
from analysis.stats.endpoints.registry import MEAN_SCORE
from analysis.stats.estimate import Array, Estimate, WaldEstimate, estimate_mean
from analysis.stats.plan import ALL_LESIONS
from analysis.stats.results import Reclassification, Results

POOLED_READS_NOTE = "Reads pooled as if independent: description, not inference."
NO_THRESHOLDS_NOTE = "The scale is not known: state it, or the thresholds."
MIN_ASYMPTOTIC_PAIRS = 20
MIN_WALD_CHANGES = 10
CHANGES = ("up_event", "down_event", "down_nonevent", "up_nonevent")


def _describe_unit(dataset: AnalysisDataset) -> tuple[str, str]:
    """Return the name of the unit of analysis and the remark for its result rows."""
    return ("single reads", POOLED_READS_NOTE) if dataset.plan.unit == "read" else ("case medians", "")


def add_quality_rows(dataset: AnalysisDataset, results: Results) -> None:
    alpha, (unit_name, unit_remark) = dataset.plan.alpha, _describe_unit(dataset)
    for item in dataset.quality_items:
        scores = {arm: dataset.get_unit_scores([item], arm).ravel() for arm in dataset.arms}
        for arm, values in scores.items():
            is_read = ~np.isnan(values)
            values, patients = values[is_read], dataset.tile_patients(len(values))[is_read]
            writer = results.get_row_writer(
                "quality", item, arm, n=len(values), patient_count=dataset.count_patients(is_read), remark=unit_remark
            )
            writer.add_row(
                "mean",
                estimate_mean(values, patients).compute_interval(alpha, dataset.get_limits(MEAN_SCORE, item)),
                f"Mean of {unit_name}; t interval",
            )
            writer.add_row(
                "sd", values.std(ddof=1) if len(values) > 1 else Estimate(note="An SD needs 2 cases."), unit_name
            )
        for first_arm, second_arm in dataset.pairs:
            differences = scores[second_arm] - scores[first_arm]
            unpaired_count = (np.isnan(scores[first_arm]) != np.isnan(scores[second_arm])).sum()
            is_paired = ~np.isnan(differences)
            differences, patients = differences[is_paired], dataset.tile_patients(len(differences))[is_paired]
            ranks = paired.compute_signed_ranks(dataset.get_sign(item) * average_by_patient(differences, patients))
            writer = results.get_row_writer(
                "quality",
                item,
                build_comparison_key(first_arm, second_arm),
                n=len(differences),
                patient_count=dataset.count_patients(is_paired),
                excluded_count=unpaired_count,
                remark=unit_remark,
            )
            undefined_estimate = None if len(differences) else Estimate(note="No case was read in both arms.")
            writer.add_row(
                "mean_difference",
                undefined_estimate
                or estimate_mean(differences, patients).compute_interval(
                    alpha, dataset.get_difference_limits(MEAN_SCORE, item)
                ),
                f"Paired {unit_name}; t interval",
            )
            is_directed = dataset.is_directed((first_arm, second_arm))
            relation = ">" if dataset.get_sign(item) > 0 else "<"
            alternative = f"one-sided ({second_arm} {relation} {first_arm})" if is_directed else "two-sided"
            tests = {"p_wilcoxon": (paired.compute_wilcoxon_p, "tie-corrected normal")}
            if 0 < len(ranks) < MIN_ASYMPTOTIC_PAIRS:
                tests["p_wilcoxon_exact"] = paired.compute_exact_wilcoxon_p, "exact with ties"
            for statistic, (test, variant) in tests.items():
                p = test(ranks) if is_directed else paired.compute_two_sided_p(test, ranks)
                writer.add_row(
                    statistic, undefined_estimate or p, f"Wilcoxon signed-rank on {unit_name}, {alternative}, {variant}"
                )
    for pair in dataset.pairs:
        results.add_holm_rows("quality", dataset.quality_items, build_comparison_key(*pair), "p_wilcoxon")


def add_low_confidence_rows(dataset: AnalysisDataset, results: Results) -> None:
    if not (item := dataset.plan.confidence_item) or dataset.plan.low_confidence is None:
        return
    for first_arm, second_arm in dataset.pairs:
        first_medians, second_medians = (
            dataset.orient_scores(item, dataset.get_medians([item], arm)[0]) for arm in (first_arm, second_arm)
        )
        is_included = (first_medians < dataset.plan.low_confidence) & ~np.isnan(second_medians)
        gains = (second_medians - first_medians)[is_included]
        writer = results.get_row_writer(
            "quality",
            item,
            build_comparison_key(first_arm, second_arm),
            "low_confidence",
            n=len(gains),
            patient_count=dataset.count_patients(is_included),
        )
        method = f"Cases with a {first_arm} median below {dataset.plan.low_confidence:g} that gained a point or more"
        if item in dataset.lower_is_better:
            method += ", on the reversed scale"
        writer.add_row("improved", (gains >= 1).sum(), method)
        writer.add_row(
            "improved_rate",
            paired.estimate_proportion(gains >= 1, dataset.plan.alpha, dataset.patients[is_included]),
            f"{method}; Wilson interval",
        )


def add_agreement_rows(dataset: AnalysisDataset, results: Results) -> None:
    alpha = dataset.plan.alpha
    for item in dataset.lesion_items:
        tolerance = dataset.own_thresholds.get(item, {}).get("tolerance", dataset.plan.tolerance)
        if not dataset.reference or tolerance is None:
            undefined_estimate = Estimate(
                note=NO_THRESHOLDS_NOTE if dataset.reference else "There are no reads of a reference arm."
            )
            for arm in dataset.test_arms:
                results.get_row_writer("agreement", item, arm, n=0).add_row("rate", undefined_estimate)
            for pair in dataset.pairs:
                results.get_row_writer("agreement", item, build_comparison_key(*pair), n=0).add_row(
                    "p_mcnemar", undefined_estimate
                )
            continue
        reference_medians = dataset.get_medians([item], dataset.reference, own_scale=True)[0]
        deviations = {
            arm: np.abs(dataset.get_medians([item], arm, own_scale=True)[0] - reference_medians).round(10)
            for arm in dataset.test_arms
        }
        for subgroup, case_mask in (dataset.get_overall_group() | dataset.severity_groups | dataset.subgroups).items():
            for arm in dataset.test_arms:
                is_included = case_mask & ~np.isnan(
                    _mask_unpaired(deviations[arm], deviations[dataset.get_comparator(arm)])
                )
                results.get_row_writer(
                    "agreement",
                    item,
                    arm,
                    subgroup,
                    n=is_included.sum(),
                    patient_count=dataset.count_patients(is_included),
                    excluded_count=(case_mask & ~is_included).sum(),
                ).add_row(
                    "rate",
                    paired.estimate_proportion(
                        deviations[arm][is_included] <= tolerance, alpha, dataset.patients[is_included]
                    ),
                    f"Case medians within {tolerance:g} of {dataset.reference}; Wilson interval",
                )
            for pair in dataset.pairs:
                is_included = case_mask & ~np.isnan(deviations[pair[0]] + deviations[pair[1]])
                first_agreements, second_agreements = (deviations[arm][is_included] <= tolerance for arm in pair)
                writer = results.get_row_writer(
                    "agreement",
                    item,
                    build_comparison_key(*pair),
                    subgroup,
                    n=is_included.sum(),
                    patient_count=dataset.count_patients(is_included),
                    excluded_count=(case_mask & ~is_included).sum(),
                )
                writer.add_row(
                    "rate_difference",
                    paired.estimate_proportion_difference(
                        first_agreements, second_agreements, alpha, dataset.patients[is_included]
                    ),
                    "Newcombe interval",
                )
                writer.add_row(
                    "p_mcnemar",
                    paired.compute_mcnemar_p(first_agreements, second_agreements, dataset.patients[is_included]),
                    "Exact McNemar, two-sided",
                )
    for pair in dataset.pairs:
        results.add_holm_rows("agreement", dataset.lesion_items, build_comparison_key(*pair), "p_mcnemar")


def _mask_unpaired(values: Array, comparator_values: Array) -> Array:
    """Return `values` with NaN where `comparator_values` is NaN, or unchanged if no case is paired."""
    paired_values = np.where(np.isnan(comparator_values), np.nan, values)
    return values if np.isnan(paired_values).all() else paired_values


def add_auc_rows(dataset: AnalysisDataset, results: Results) -> None:
    plan, (unit_name, unit_remark) = dataset.plan, _describe_unit(dataset)
    for item, items in dataset.lesion_sets.items():
        scores = {arm: dataset.get_unit_scores(items, arm) for arm in dataset.test_arms}
        truth = np.tile(dataset.get_truth(items), (len(dataset.ratings.readers) if plan.unit == "read" else 1, 1))
        resample_cases = item == ALL_LESIONS and plan.unit == "case"
        # Pooled reads are treated as independent, so each read is its own cluster.
        shape = (1, -1) if plan.unit == "read" else truth.shape
        unit_patients = dataset.tile_patients(truth.size)
        has_single_case_class = (
            min(count_by_patient((truth == label).any(axis=0), dataset.patients) for label in (0, 1)) == 1
        )
        for arm in dataset.test_arms:
            paired_scores = _mask_unpaired(scores[arm], scores[dataset.get_comparator(arm)])
            curve = roc.compute_roc_curve(
                paired_scores.reshape(shape),
                truth.reshape(shape),
                resample_cases=resample_cases,
                draw_count=plan.draws,
                rng=dataset.create_rng(item),
                alpha=plan.alpha,
                patients=unit_patients if plan.unit == "read" else dataset.patients,
            )
            if has_single_case_class and curve.auc.is_known:
                curve = curve._replace(auc=Estimate(curve.auc.value, note=roc.TOO_FEW_CASES_NOTE), band=None)
            results.curves[item, arm] = curve
            is_complete = ~np.isnan(paired_scores + truth)
            excluded_count = (~np.isnan(scores[arm])).sum() - is_complete.sum()
            scheme = f"of whole {dataset.unit_name}s" if resample_cases else "within each class"
            results.get_row_writer(
                "auc",
                item,
                arm,
                n=is_complete.sum(),
                patient_count=dataset.count_patients(is_complete),
                excluded_count=excluded_count,
                remark=unit_remark,
            ).add_row(
                "auc",
                Estimate(note=NO_TRUTH_NOTE) if np.isnan(truth).all() else curve.auc,
                f"Empirical AUC of {unit_name}; percentile interval, {plan.draws:,} bootstrap draws {scheme}",
            )
        for pair in dataset.pairs:
            is_complete = ~np.isnan(scores[pair[0]] + scores[pair[1]] + truth)
            excluded_count = (~(np.isnan(scores[pair[0]]) & np.isnan(scores[pair[1]]) | is_complete)).sum()
            first_scores, second_scores = (np.where(is_complete, scores[arm], np.nan) for arm in pair)
            writer = results.get_row_writer(
                "auc",
                item,
                build_comparison_key(*pair),
                n=is_complete.sum(),
                patient_count=dataset.count_patients(is_complete),
                excluded_count=excluded_count,
                remark=unit_remark,
            )
            unclustered_difference = roc.estimate_auc_difference(
                first_scores.reshape(1, -1), second_scores.reshape(1, -1), truth.reshape(1, -1), unit_patients
            )
            clustered_difference = (
                roc.estimate_auc_difference(first_scores, second_scores, truth, dataset.patients)
                if item == ALL_LESIONS
                else unclustered_difference
            )
            if np.isnan(truth).all():
                unclustered_difference = clustered_difference = WaldEstimate(reason=NO_TRUTH_NOTE)
            clustered_method = f"Obuchowski's test on {unit_name}, clustered by {dataset.unit_name}"
            method = clustered_method if resample_cases else f"DeLong's test on {unit_name}"
            writer.add_row(
                "auc_difference",
                (clustered_difference if resample_cases else unclustered_difference).compute_interval(
                    plan.alpha, (-1, 1)
                ),
                method,
            )
            caveat = ", as if a case's lesions were independent" if item == ALL_LESIONS else ""
            writer.add_row(
                "p_delong", unclustered_difference.compute_p_value(), f"DeLong's test on {unit_name}{caveat}"
            )
            if item == ALL_LESIONS:
                writer.add_row("p_clustered", clustered_difference.compute_p_value(), clustered_method)
    for pair in dataset.pairs:
        results.add_holm_rows("auc", dataset.lesion_items, build_comparison_key(*pair), "p_delong")


def add_reclassification_rows(dataset: AnalysisDataset, results: Results) -> None:
    present_threshold, absent_threshold = dataset.plan.present, dataset.plan.absent
    for item, items in dataset.lesion_sets.items():
        truth = dataset.get_truth(items)
        reference_medians = (
            dataset.get_medians(items, dataset.reference) if dataset.reference else np.full(truth.shape, np.nan)
        )
        for pair in dataset.pairs:
            arm = build_comparison_key(*pair)
            if present_threshold is None or absent_threshold is None or np.isnan(truth).all():
                reason = NO_TRUTH_NOTE if np.isnan(truth).all() else NO_THRESHOLDS_NOTE
                results.get_row_writer("nri", item, arm, n=0).add_row("nri", Estimate(note=reason))
                continue
            first_medians, second_medians = (dataset.get_medians(items, name) for name in pair)
            is_complete = ~np.isnan(first_medians + second_medians + truth)
            has_external_truth = np.array([dataset.has_external_truth(lesion_item) for lesion_item in items])[:, None]
            is_event, is_nonevent = (
                is_complete & (truth == 1),
                is_complete & (truth == 0) & (has_external_truth | (reference_medians <= absent_threshold)),
            )
            is_upgraded, is_downgraded = (
                (first_medians <= absent_threshold) & (second_medians >= present_threshold),
                (first_medians >= present_threshold) & (second_medians <= absent_threshold),
            )
            changes = dict(
                zip(
                    CHANGES,
                    (
                        is_upgraded & is_event,
                        is_downgraded & is_event,
                        is_downgraded & is_nonevent,
                        is_upgraded & is_nonevent,
                    ),
                    strict=True,
                )
            )
            writer = results.get_row_writer(
                "nri",
                item,
                arm,
                n=is_complete.sum(),
                patient_count=dataset.count_patients(is_complete),
                excluded_count=(~is_complete).sum(),
            )
            truth_masks = {
                "present": is_event,
                "absent": is_nonevent,
                "uncertain": is_complete & ~is_event & ~is_nonevent,
            }
            for name, mask in (truth_masks | changes).items():
                writer.add_row(name, mask.sum(), "Count, on case medians")
            nri_inputs = is_upgraded.astype(float) - is_downgraded, is_event, is_nonevent
            has_few_changes = (
                count_by_patient(np.any([*changes.values()], axis=0), dataset.patients).sum() < MIN_WALD_CHANGES
            )
            nri = paired.estimate_nri(
                *(values.reshape(1, -1) for values in nri_inputs),
                patients=dataset.tile_patients(truth.size),
                has_few_changes=bool(has_few_changes),
            )
            if not is_complete.any():
                nri = WaldEstimate(reason="No case with a known truth was read in both arms.")
            method = (
                f"On case medians; Wald interval{', with the error of Bonett and Price' if has_few_changes else ''}"
            )
            writer.add_row("nri", nri.compute_interval(dataset.plan.alpha, (-2, 2)), method)
            if item == ALL_LESIONS and not has_few_changes:
                clustered_nri = paired.estimate_nri(*nri_inputs, patients=dataset.patients).compute_interval(
                    dataset.plan.alpha, (-2, 2)
                )
                writer.add_row(
                    "nri_clustered", clustered_nri, f"On case medians; Wald interval, clustered by {dataset.unit_name}"
                )
            if item != ALL_LESIONS:
                medians = np.vstack([dataset.get_medians(items, name, own_scale=True) for name in pair])
                reference_row = np.full(truth.shape, np.nan)
                if not dataset.has_external_truth(item):
                    reference_row = dataset.get_medians(items, dataset.reference, own_scale=True)
                reported_scores = dataset.orient_scores(item, np.vstack([medians, reference_row]))
                results.reclassified += [
                    Reclassification(
                        dataset.ratings.cases[case],
                        item,
                        arm,
                        change,
                        *reported_scores[:, case].tolist(),
                    )
                    for change, mask in changes.items()
                    for case in np.flatnonzero(mask[0])
                ]
