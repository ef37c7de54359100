"""The marks as RJafroc's free-response workbook."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import xlsxwriter

from analysis.report.context import ReportContext

Sheets = dict[str, list[Sequence[Any]]]


def _build_sheets(context: ReportContext, item: str) -> Sheets:
    """RJafroc takes a read without rows as one without marks, so only a fully crossed part can be written."""
    dataset, ratings = context.dataset, context.dataset.ratings
    arm_indices = [ratings.arms.index(arm) for arm in dataset.test_arms]
    is_read = ratings.marks[item].read_mask[arm_indices]
    reader_mask = np.asarray(is_read.any(axis=2).all(axis=0))
    case_mask = np.asarray(is_read[:, reader_mask].all(axis=(0, 1)) & reader_mask.any())
    marks = ratings.marks[item].select_reads(arm_indices, reader_mask, case_mask)
    cases, weights = marks.lesion_cases.tolist(), marks.lesion_weights.tolist()
    lesion_numbers = (np.arange(len(cases)) - marks.lesion_cases.searchsorted(marks.lesion_cases) + 1).tolist()

    hits = [
        (
            ratings.readers[reader],
            dataset.test_arms[arm],
            cases[lesion] + 1,
            lesion_numbers[lesion],
            marks.lesion_ratings[arm, reader, lesion],
        )
        for arm, reader, lesion in np.argwhere(np.isfinite(marks.lesion_ratings)).tolist()
    ]
    false_reads = np.transpose(np.unravel_index(marks.false_mark_reads, marks.read_mask.shape)).tolist()
    false_marks = [
        (ratings.readers[reader], dataset.test_arms[arm], case + 1, rating)
        for (arm, reader, case), rating in zip(false_reads, marks.false_mark_ratings, strict=True)
    ]
    truth = [(case + 1, 0, 0.0) for case in np.flatnonzero(case_mask & ~marks.has_lesion).tolist()]
    truth += [
        (case + 1, *lesion) for case, *lesion in zip(cases, lesion_numbers, weights, strict=True) if case_mask[case]
    ]
    notes = [
        context.simulated_note,
        f"The marks of {context.get_inline_label(item)}. In R: RJafroc::DfReadDataFile(FILE)",
        "Some cases share a patient. RJafroc treats them as independent." if dataset.has_shared_patients else "",
    ]
    if (is_read & ~marks.read_mask).any():
        notes.append(
            f"Left out, because RJafroc needs every reader to read every case in every arm: "
            f"{(is_read & ~marks.read_mask).sum():,} of {is_read.sum():,} reads."
        )
    return {
        "LL": [("ReaderID", "ModalityID", "CaseID", "LesionID", "LLRating"), *hits],
        "NL": [("ReaderID", "ModalityID", "CaseID", "NLRating"), *false_marks],
        "TRUTH": [("CaseID", "LesionID", "Weight"), *truth],
        "Notes": [*([note] for note in notes if note), ("CaseID and its label:",), *enumerate(ratings.cases, start=1)],
    }


def build_rjafroc_workbook(context: ReportContext) -> bytes:
    """Return the workbook of the primary item or, if that has no marks, of the first item that has."""
    items = sorted(context.dataset.ratings.marks, key=lambda item: item != context.plan.primary_item)
    notes: list[Sequence[Any]] = [["The study has no scored marks."], [context.simulated_note]]
    sheets = _build_sheets(context, items[0]) if items else {"Notes": notes}
    output = io.BytesIO()
    options = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(output, options) as workbook:
        for title, rows in sheets.items():
            sheet = workbook.add_worksheet(title)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return output.getvalue()
