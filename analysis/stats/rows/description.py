"""Descriptive result rows: read counts, patient characteristics and score distributions."""

import numpy as np

from analysis.stats import paired
from analysis.stats.dataset import NO_TRUTH_NOTE, AnalysisDataset
from analysis.stats.estimate import Estimate
from analysis.stats.reliability import MAX_CATEGORIES
from analysis.stats.results import Results
from analysis.stats.validation import build_natural_sort_key

SIMULATED_NOTE = "The scores are simulated. They say nothing about real readers or patients."


def add_design_rows(dataset: AnalysisDataset, results: Results) -> None:
    ratings = dataset.ratings
    is_scored = ratings.answer_mask
    if ratings.not_applicable is not None:
        is_scored[: len(ratings.items)] |= ratings.not_applicable == 1
    total_writer = results.get_row_writer("design", "all", "all", n=len(ratings.cases))
    if ratings.simulated:
        total_writer.add_row("simulated", Estimate(1, note=SIMULATED_NOTE))
    for arm, arm_mask in {
        "all": is_scored,
        **{arm: is_scored[:, [ratings.arms.index(arm)]] for arm in dataset.arms},
    }.items():
        read_mask, writer = (
            arm_mask.max(axis=0, initial=False),
            results.get_row_writer("design", "all", arm, n=len(ratings.cases)),
        )
        writer.add_row("readers", read_mask.any(axis=(0, 2)).sum())
        writer.add_row("cases", read_mask.any(axis=(0, 1)).sum())
        if (patient_count := dataset.count_patients(read_mask)) is not None:
            writer.add_row("patients", patient_count, "The unit of every test and interval")
        writer.add_row("reads", read_mask.sum())
        writer.add_row("reads_missing", (~read_mask).sum(), "Against every reader reading every case in every arm")
        writer.add_row("scores_missing", (read_mask & ~arm_mask).sum(), "Unanswered items of the reads that were begun")
    if ratings.repeats is not None:
        total_writer.add_row(
            "repeat_reads", (~np.isnan(ratings.repeats)).any(axis=0).sum(), "Used for repeatability alone"
        )


def add_patient_rows(dataset: AnalysisDataset, results: Results) -> None:
    attributes, alpha = dataset.ratings.case_attributes, dataset.plan.alpha
    if attributes.age is not None and len(age := attributes.age[~np.isnan(attributes.age)]):
        writer = results.get_row_writer("patients", "age", "all", n=len(age))
        writer.add_row("mean", age.mean())
        writer.add_row("sd", age.std(ddof=1) if len(age) > 1 else Estimate(note="One case has no spread."))
        writer.add_row("min", age.min())
        writer.add_row("max", age.max())

    def add_proportion(item: str, subgroup: str, is_counted: np.ndarray, is_known: np.ndarray) -> None:
        successes = is_counted[is_known]
        writer = results.get_row_writer(
            "patients", item, "all", subgroup, n=len(successes), patient_count=dataset.count_patients(is_known)
        )
        writer.add_row("count", successes.sum() if len(successes) else Estimate(note=NO_TRUTH_NOTE))
        writer.add_row(
            "rate",
            paired.estimate_proportion(successes, alpha, dataset.patients[is_known])
            if len(successes)
            else Estimate(note=NO_TRUTH_NOTE),
            "Wilson interval",
        )

    for column in dict.fromkeys(["sex", *(dataset.plan.subgroups or ())]):
        values = attributes.groups.get(column, np.array([]))
        for level in sorted(set(values) - {""}, key=build_natural_sort_key):
            add_proportion(column, f"{column}={level}", values == level, values != "")
    for item, truth in zip(dataset.lesion_items, dataset.get_truth(dataset.lesion_items), strict=True):
        add_proportion(item, "all", truth == 1, ~np.isnan(truth))


def add_distribution_rows(dataset: AnalysisDataset, results: Results) -> None:
    for item in dataset.quality_items:
        reads = dataset.get_scores([item], dataset.arms)
        levels = np.unique(reads[~np.isnan(reads)])
        if len(levels) <= MAX_CATEGORIES:
            for arm, scores in zip(dataset.arms, reads, strict=True):
                writer = results.get_row_writer("distribution", item, arm, n=(~np.isnan(scores)).sum())
                for level in levels:
                    writer.add_row(f"score_{level:g}", (scores == level).sum(), "Count of reads")
