"""Counts of lesions and marks. The figures of merit are endpoints, with their rows in `inference`."""

import numpy as np

from analysis.stats.dataset import AnalysisDataset
from analysis.stats.results import Results


def add_mark_rows(dataset: AnalysisDataset, results: Results) -> None:
    for item in dataset.ratings.marks:
        marks = dataset.get_marks(item, dataset.test_arms)
        case_mask = np.asarray(marks.read_mask.any(axis=(0, 1)))
        writer = results.get_row_writer("marks", item, "all", n=case_mask.sum())
        writer.add_row("lesions", case_mask[marks.lesion_cases].sum())
        writer.add_row("cases_with_lesions", (case_mask & marks.has_lesion).sum())
        writer.add_row("cases_without_lesions", (case_mask & ~marks.has_lesion).sum())
        for index, arm in enumerate(dataset.test_arms):
            writer = results.get_row_writer("marks", item, arm, n=marks.read_mask[index].any(axis=0).sum())
            writer.add_row("reads", marks.read_mask[index].sum())
            writer.add_row("lesions_shown", (~np.isnan(marks.lesion_ratings[index])).sum(), "Summed over readers")
            writer.add_row("lesions_marked", np.isfinite(marks.lesion_ratings[index]).sum(), "Summed over readers")
            writer.add_row("false_marks", np.nansum(marks.false_mark_counts[index]), "Summed over readers")
