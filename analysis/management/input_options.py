"""The ratings, marks, lesion list and case table of a command, read with its `--column` and `--blank-truth` options."""

from argparse import ArgumentParser
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.stats import Analysis, Plan, analyze, read_cases, read_lesions, read_marks, read_ratings
from analysis.stats.api import STEPS
from analysis.stats.files import MAPPABLE_ROLES
from analysis.stats.peer_formats import FreeResponseWorkbookError
from readerstudy.common.tables import split_column_options
from readerstudy.management.base import add_blank_truth_option, add_column_option


def add_input_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--lesion-list",
        type=Path,
        metavar="FILE",
        help="case, lesion, weight; without --marks, the first file has the marks",
    )
    parser.add_argument(
        "--marks",
        type=Path,
        metavar="FILE",
        help="beside ratings: reader, case, arm, lesion, rating; or RJafroc's workbook",
    )
    add_column_option(parser)
    add_blank_truth_option(parser)


def read_inputs(
    ratings: Path, cases: Path | None, plan: Plan, options: dict[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    rating_columns, case_columns = split_column_options(options["column_options"], [ratings, cases])
    # Both files may have a heading such as “SDH”. Roles that are not in MAPPABLE_ROLES apply only to the case table.
    for role in case_columns.keys() - MAPPABLE_ROLES:
        rating_columns.pop(role, None)
    return (
        read_ratings(ratings, column_map=rating_columns, plan=plan, blank_truth=options["blank_truth"]),
        read_cases(cases, column_map=case_columns, blank_truth=options["blank_truth"]) if cases else None,
    )


def analyze_files(
    path: Path, cases: Path | None, plan: Plan, options: dict[str, Any], tables: Collection[str] = tuple(STEPS)
) -> tuple[Analysis, str]:
    """Return the analysis of `path`, which has ratings or marks, and the SHA-256 of that file."""
    marks_path, lesions_path = options["marks"], options["lesion_list"]
    ratings = case_table = marks = lesions = None
    if lesions_path and not marks_path:
        marks_path = path
    else:
        try:
            ratings, case_table = read_inputs(path, cases, plan, options)
        except FreeResponseWorkbookError:
            if marks_path:
                raise
            marks_path = path
    if marks_path:
        mark_columns, lesion_columns, case_columns = split_column_options(
            options["column_options"] if ratings is None else (), [marks_path, lesions_path, cases]
        )
        marks = read_marks(marks_path, column_map=mark_columns)
        lesions = read_lesions(lesions_path or marks_path, column_map=lesion_columns)
        if cases and case_table is None:
            case_table = read_cases(cases, column_map=case_columns, blank_truth=options["blank_truth"])
    analysis = analyze(ratings, plan, cases=case_table, marks=marks, lesions=lesions, tables=tables)
    return analysis, next(frame.attrs["sha256"] for frame in (ratings, marks) if frame is not None)
