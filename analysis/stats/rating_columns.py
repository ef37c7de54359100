"""Column roles of a ratings table, and parsing of its cells into categories and scores."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from analysis.stats.estimate import Array
from readerstudy.cases.case_tables.cells import NEGATIVE_VALUES, POSITIVE_VALUES
from readerstudy.common.table_columns import CASE_ALIASES, compute_column_key, normalize_heading
from readerstudy.common.tables import MISSING_VALUES, Table

READER_ATTRIBUTES = ("reader_site", "reader_speciality", "reader_experience_years")
TEXT_ROLES = (
    *("reader", "case", "arm", "right_arm", "item", "truth", "simulated"),
    *("patient", "case_uid", "reader_uid", *READER_ATTRIBUTES),
)
NUMBER_ROLES = ("session", "position", "seconds", "repeat", "not_applicable")
ROLES = (*TEXT_ROLES, *NUMBER_ROLES, "score")

READER_NOUNS = (
    "reader",
    "rater",
    "observer",
    "radiologist",
    "reviewer",
    "assessor",
    "evaluator",
    "annotator",
    "grader",
)
RATING_ALIASES = {
    **CASE_ALIASES,
    **{
        noun + suffix: "reader"
        for noun in READER_NOUNS
        for suffix in ("_id", "", "_no", "_number", "_name", "_initials")
    },
    **dict.fromkeys(["modality", "treatment", "modality_id", "treatment_id", "arm_id", "arm_name"], "arm"),
    **dict.fromkeys(["rating", "scores", "ratings"], "score"),
    **dict.fromkeys(["ground_truth", "gold_standard", "reference_standard", "true_state", "true_label", "gt"], "truth"),
}
# These headings are ambiguous, so each is assigned its role only if the column's values are consistent with it.
CONDITIONAL_ALIASES = {
    "arm": [
        "reconstruction",
        "recon",
        "reconstructionmethod",
        "reconstructiontype",
        "algorithm",
        "method",
        "technique",
        "condition",
        "protocol",
        "sequence",
        "scanner",
        "series",
        "imagetype",
        "scantype",
        "imageset",
        "kernel",
        "dose",
        "processing",
        "version",
        "studyarm",
        "group",
    ],
    "item": ["question", "criterion", "finding", "feature", "parameter", "measure", "variable", "lesion"],
    "truth": [
        "disease",
        "diseased",
        "diseasestatus",
        "diseasepresent",
        "diagnosis",
        "pathology",
        "reference",
        "label",
        "outcome",
        "actual",
        "truthlabel",
        "truthvalue",
        "truestatus",
    ],
}
# A table's only column of scores is its `score` under one of these headings, and otherwise an item of that name.
SCORE_HEADINGS = {"confidence", "confidencescore", "value", "grade", "likert", "response", "answer", "probability"}

MAX_SAMPLED_CELLS = 1000
_SCORE = r"([-+−]?\d+(?:[.,]\d+)?)"
# “4 - probably present”, “4 probably present” and “Probably present (4)”.
_LABELED_SCORES = (
    re.compile(rf"\(?{_SCORE}\s*[-–—:=.()]\s*\(?(?:\d[\d\s–-]*%|[<>≤≥]|[^\W\d_]{{2}}).*"),
    re.compile(rf"{_SCORE}\s+[^\W\d_]{{2}}\D*"),
    re.compile(rf"[^\W\d_]\D*[(\[]{_SCORE}[)\]]"),
)
# Excel converts “4-5” to a date, which would otherwise be parsed as a labeled score of 4.
_DATE = re.compile(r"\d+[-. ]+(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b.*", re.IGNORECASE)


def encode_categories(cells: Sequence[str]) -> pd.Categorical:
    codes, labels = pd.factorize(np.array(cells, dtype=object))
    return pd.Categorical.from_codes(codes, pd.Index(labels))


def build_frame(table: Table) -> pd.DataFrame:
    """Return a frame of all role columns except `score`, indexed by file row number."""
    columns: dict[str, object] = {
        key: encode_categories(table.columns[key]) for key in TEXT_ROLES if key in table.columns
    }
    columns |= {key: np.array(table.parse_numbers(key)) for key in NUMBER_ROLES if key in table.columns}
    return pd.DataFrame(columns, index=np.array(table.row_numbers))


def assign_role(table: Table, key: str, role: str) -> Table:
    """Return `table` with column `key` renamed to `role`, replacing any existing `role` column."""
    keys = {column_key: role if column_key == key else column_key for column_key in table.columns if column_key != role}
    return replace(
        table,
        columns={new_key: table.columns[old_key] for old_key, new_key in keys.items()},
        headings={new_key: table.headings[old_key] for old_key, new_key in keys.items()},
    )


def apply_conditional_aliases(table: Table, excluded_keys: Collection[str]) -> Table:
    """Assign roles from `CONDITIONAL_ALIASES`, skipping the roles and keys in `excluded_keys`.

    An arm or item column must vary within a case, and a truth column must not.
    """
    for role, aliases in CONDITIONAL_ALIASES.items():
        # A constant arm column (“Modality” = CT) is overridden by an alias such as “Reconstruction”.
        is_assigned = role in table.columns and (role != "arm" or len(set(table.columns[role])) > 1)
        if is_assigned or role in excluded_keys or (role == "item" and "score" not in table.columns):
            continue
        for key, cells in table.columns.items():
            if key in excluded_keys or normalize_heading(key) not in aliases:
                continue
            case_ids = table.columns["case"]
            varies_within_case = len(set(zip(case_ids, cells, strict=True))) > len(set(case_ids))
            if role == "truth":
                matches_role = not varies_within_case and set(map(str.casefold, cells)) <= {
                    *POSITIVE_VALUES,
                    *NEGATIVE_VALUES,
                    *MISSING_VALUES,
                    "0",
                    "1",
                }
            else:
                matches_role = varies_within_case and ("score" in table.columns or not has_scores(cells))
            if matches_role:
                table = assign_role(table, key, role)
                break
    return table


def strip_score_label(cell: str) -> str:
    if not _DATE.fullmatch(cell):
        for pattern in _LABELED_SCORES:
            if match := pattern.fullmatch(cell):
                return match[1]
    return cell


def parse_scores(table: Table, key: str) -> Array:
    """Parse column `key` as numbers, stripping labels. Yes and no map to 1 and 0, for binary items only."""
    cells = table.columns[key]
    distinct_cells = set(cells)
    boolean_cells = {
        cell: str(int(cell.casefold() in POSITIVE_VALUES))
        for cell in distinct_cells
        if cell.casefold() in POSITIVE_VALUES | NEGATIVE_VALUES
    }
    numbers = {cell: number for cell in distinct_cells if (number := strip_score_label(cell)) != cell} | boolean_cells
    if not numbers:
        return np.array(table.parse_numbers(key))
    scores = np.array(replace(table, columns={key: list(map(numbers.get, cells, cells))}).parse_numbers(key))
    if boolean_cells:
        items = encode_categories(table.columns.get("item") or [key] * len(cells)).map(
            compute_column_key, na_action=None
        )
        ordinal_items = set(np.asarray(items)[~np.isin(np.nan_to_num(scores), (0, 1))])
        for row, cell, item in zip(table.row_numbers, cells, items, strict=True):
            if cell in boolean_cells and item in ordinal_items:
                raise table.build_error(
                    row, f"{table.headings[key]} “{cell}” is a word, but other scores are on a scale."
                )
    return scores


def has_scores(cells: list[str]) -> bool:
    """Return whether most non-empty `cells` are scores, so that comment columns are skipped but typos are reported."""
    non_empty_cells = list(
        islice((cell for cell in map(str.casefold, cells) if cell not in MISSING_VALUES), MAX_SAMPLED_CELLS)
    )
    scores = {
        cell
        for cell in set(non_empty_cells)
        if cell in POSITIVE_VALUES | NEGATIVE_VALUES
        or re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", strip_score_label(cell))
    }
    return 2 * sum(cell in scores for cell in non_empty_cells) > len(non_empty_cells)
