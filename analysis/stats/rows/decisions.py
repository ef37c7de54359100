"""Result rows for each reader's yes-or-no decisions against the truth, and for their changes between arms."""

import numpy as np

from analysis.stats import accuracy, paired
from analysis.stats.dataset import NO_TRUTH_NOTE, AnalysisDataset, build_comparison_key
from analysis.stats.endpoints.diagnosis import NO_CUTOFF_NOTE
from analysis.stats.estimate import Estimate, Mask
from analysis.stats.results import Results, RowWriter
from analysis.stats.rows.inference import add_reader_mean_rows

# (decision, truth) by statistic.
OUTCOMES = {"true_positives": (1, 1), "false_negatives": (0, 1), "true_negatives": (0, 0), "false_positives": (1, 0)}
# (decision in the second arm, truth) of a decision that changed, by statistic.
CHANGES = {
    "to_true_positive": (1, 1),
    "to_true_negative": (0, 0),
    "to_false_negative": (0, 1),
    "to_false_positive": (1, 0),
}


def _get_writer(
    dataset: AnalysisDataset, results: Results, key: tuple[str, str, str, str], is_included: Mask
) -> RowWriter:
    """Return a writer whose n counts the findings in `is_included` (reader, unit, case) that any reader scored."""
    return results.get_row_writer(
        *key, n=is_included.any(axis=0).sum(), patient_count=dataset.count_patients(is_included)
    )


def _get_reader_slices(dataset: AnalysisDataset) -> dict[str, slice]:
    readers = dataset.ratings.readers
    return {"all": slice(None)} | {f"reader={name}": slice(index, index + 1) for index, name in enumerate(readers)}


def add_decision_rows(dataset: AnalysisDataset, results: Results) -> None:
    for item, items in dataset.lesion_sets.items():
        truth = dataset.get_truth(items)
        for arm in dataset.test_arms:
            if dataset.plan.cut is None or np.isnan(truth).all():
                reason = Estimate(note=NO_CUTOFF_NOTE if dataset.plan.cut is None else NO_TRUTH_NOTE)
                for statistic in OUTCOMES:
                    results.get_row_writer("decisions", item, arm, n=0).add_row(statistic, reason)
                continue
            arm_decisions = dataset.convert_to_decisions(dataset.get_scores(items, [arm])[0])
            for subgroup, readers in _get_reader_slices(dataset).items():
                decisions, key = arm_decisions[readers], ("decisions", item, arm, subgroup)
                is_known = ~np.isnan(decisions + truth)
                if subgroup != "all" and not is_known.any():
                    continue
                writer = _get_writer(dataset, results, key, is_known)
                for statistic, (decision, label) in OUTCOMES.items():
                    count = ((decisions == decision) & (truth == label)).sum()
                    writer.add_row(statistic, count, f"Count of reads; positive from {dataset.plan.cut:g}")
                if subgroup != "all":
                    denominators = {
                        "sensitivity": truth == 1,
                        "specificity": truth == 0,
                        "ppv": decisions == 1,
                        "npv": decisions == 0,
                    }
                    for statistic, mask in denominators.items():
                        _add_rate_row(dataset, results, key, statistic, decisions == truth, is_known & mask)


def _add_rate_row(
    dataset: AnalysisDataset,
    results: Results,
    key: tuple[str, str, str, str],
    statistic: str,
    is_correct: Mask,
    is_included: Mask,
) -> None:
    _, unit_indices, case_indices = np.nonzero(is_included)
    patients = dataset.patients[case_indices]
    # A negative correlation among pooled lesions must not offset that among a patient's cases of one lesion.
    clusterings = [patients, patients + len(dataset.patients) * unit_indices] if unit_indices.any() else [patients]
    rate = max(
        (paired.estimate_proportion(is_correct[is_included], dataset.plan.alpha, clusters) for clusters in clusterings),
        key=lambda estimate: estimate.high - estimate.low,
    )
    if not is_included.any():
        rate = Estimate(note="The denominator is zero.")
    _get_writer(dataset, results, key, is_included).add_row(statistic, rate, "One reader; Wilson interval")


def add_decision_change_rows(dataset: AnalysisDataset, results: Results) -> None:
    """Add the changes of one reader's decision on one case between two arms, such as unaided and aided."""
    for item, items in dataset.lesion_sets.items():
        truth = dataset.get_truth(items)
        for pair in dataset.pairs:
            key = "decision_changes", item, build_comparison_key(*pair)
            if dataset.plan.cut is None:
                results.get_row_writer(*key, n=0).add_row("net_gain", Estimate(note=NO_CUTOFF_NOTE))
                continue
            first_decisions, second_decisions = dataset.convert_to_decisions(dataset.get_scores(items, pair))
            changes = second_decisions - first_decisions
            gains = changes * (2 * truth - 1)
            masks = {"pairs": ~np.isnan(changes), "to_positive": changes > 0, "to_negative": changes < 0}
            if has_truth := not np.isnan(truth).all():
                masks |= {"better": gains > 0, "worse": gains < 0}
                for statistic, (decision, label) in CHANGES.items():
                    masks[statistic] = (changes == 2 * decision - 1) & (truth == label)
            for subgroup, readers in _get_reader_slices(dataset).items():
                if subgroup == "all" or masks["pairs"][readers].any():
                    writer = _get_writer(dataset, results, (*key, subgroup), masks["pairs"][readers])
                    for statistic, mask in masks.items():
                        writer.add_row(statistic, mask[readers].sum(), "Count of pairs of reads")
            if not has_truth:
                results.get_row_writer(*key, n=0).add_row("net_gain", Estimate(note=NO_TRUTH_NOTE))
                continue
            net_gains = accuracy.compute_mean(gains[None], dataset.patients)
            add_reader_mean_rows(dataset, results, key, "net_gain", net_gains, "Better minus worse", with_test=True)
    for pair in dataset.pairs:
        results.add_holm_rows("decision_changes", dataset.lesion_items, build_comparison_key(*pair), "p_or")
