"""Matches a case table's rows to a study's cases by the site's case names, its patient ids, or the study's labels."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from imaging.scan_results import Patient
from readerstudy.cases.case_tables.cells import replace_no_break_spaces
from readerstudy.cases.erased import ErasedIndex
from readerstudy.cases.identity import Identity, compute_source_hash
from readerstudy.common.errors import InputError
from readerstudy.common.tables import Table
from readerstudy.models import Study

NAME, PATIENT_ID, LABEL = "name", "patient_id", "label"
MATCH_MODES = {NAME: "the site's case names", PATIENT_ID: "patient ids", LABEL: "the study's labels"}
MAX_PADDED_DIGITS = 12


@dataclass(frozen=True)
class RowMatch:
    """The result of `match_rows`.

    targets: for each row, its case's label; else its pending hash in a draft; else None.
    labels: by identifier, the label of each case that was matched.
    """

    mode: str
    targets: list[str | None]
    labels: dict[str, str]


def match_rows(study: Study, table: Table, case_key: str, mode: str = "") -> RowMatch:
    """Match the identifiers in column `case_key` to cases. Infer an empty `mode`. Raise InputError on ambiguity."""
    identifiers = table.columns[case_key]
    if "" in identifiers:
        raise table.build_error(table.row_numbers[identifiers.index("")], "the case is empty.")
    case_index: dict[tuple[str, str], list[str]] = defaultdict(list)
    for label, name_hash, patient_hash in study.cases.values_list("label", "source_hash", "patient__id_hash"):
        for key in ((NAME, name_hash), (PATIENT_ID, patient_hash), (LABEL, label.casefold())):
            if key[1]:
                case_index[key].append(label)
    candidates = {
        candidate_mode: _find_cases(case_index, candidate_mode, identifiers) for candidate_mode in MATCH_MODES
    }
    mode = mode or _infer_mode(table, case_key, candidates, has_cases=bool(case_index))

    labels = {}
    for identifier, matches in candidates[mode].items():
        if len(matches) > 1:
            cause = f"“{identifier}” matches the cases {', '.join(matches)}. Identify the cases by their labels."
            raise table.build_error(table.row_numbers[identifiers.index(identifier)], cause)
        labels[identifier] = matches[0]
    stores_pending = study.is_draft and mode != LABEL
    if not labels and not stores_pending:
        raise InputError(f"{table.name}: no row matches a case by {MATCH_MODES[mode]}.")
    erased_index = ErasedIndex()

    def compute_pending_hash(identifier: str) -> str | None:
        key = _compute_key(mode, replace_no_break_spaces(identifier))
        is_erased = erased_index.contains_source(study, key) or erased_index.contains_patient(Identity(key))
        return key if stores_pending and key and not is_erased else None

    targets = [labels.get(identifier) or compute_pending_hash(identifier) for identifier in identifiers]
    return RowMatch(mode, targets, labels)


def _compute_key(mode: str, identifier: str) -> str:
    if mode == PATIENT_ID:
        return Identity.from_patient(Patient(id=identifier)).patient_hash
    return compute_source_hash(identifier) if mode == NAME else identifier.casefold()


def _find_cases(
    case_index: dict[tuple[str, str], list[str]], mode: str, identifiers: Iterable[str]
) -> dict[str, list[str]]:
    """Return the matching case labels for each of `identifiers`, omitting identifiers with no match."""
    matches = {
        identifier: case_index.get((mode, _compute_key(mode, identifier)))
        or case_index.get((mode, _compute_key(mode, replace_no_break_spaces(identifier))), [])
        for identifier in identifiers
    }
    exact_labels = {label for labels in matches.values() for label in labels}
    for identifier, labels in matches.items():
        # Spreadsheets drop leading zeros, so 7 matches 007 if no other row does.
        if not labels and identifier.isdecimal():
            padded_identifiers = (
                identifier.zfill(width) for width in range(len(identifier) + 1, MAX_PADDED_DIGITS + 1)
            )
            labels = [
                label for text in padded_identifiers for label in case_index.get((mode, _compute_key(mode, text)), [])
            ]
            matches[identifier] = [label for label in labels if label not in exact_labels]
    return {identifier: labels for identifier, labels in matches.items() if labels}


def _infer_mode(table: Table, case_key: str, candidates: dict[str, dict[str, list[str]]], *, has_cases: bool) -> str:
    best_mode = max(candidates, key=lambda mode: len(candidates[mode]))
    best_matches = candidates[best_mode]
    hint = "Choose what identifies the cases (in the API, with match_by)."
    if has_cases and not best_matches:
        raise InputError(
            f"{table.name}: no value under “{table.headings[case_key]}”, such as “{table.columns[case_key][0][:60]}”, "
            f"is a case's name at import, its patient id or its label. Choose another case column. If these cases are "
            f"still to be imported: {hint[0].lower()}{hint[1:]}"
        )
    for mode, matches in candidates.items():
        if any(not set(best_matches.get(identifier, [])) & set(labels) for identifier, labels in matches.items()):
            raise InputError(
                f"{table.name}: the values under “{table.headings[case_key]}” match both {MATCH_MODES[best_mode]} and "
                f"{MATCH_MODES[mode]}, and these give different cases. {hint}"
            )
    return best_mode
