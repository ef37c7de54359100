"""Joins the ratings of several studies, whose labels need not name the same cases, readers or arms."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse

from analysis.stats.case_identity import has_mismatched_cases
from analysis.stats.cases import PATIENT_COLUMNS
from analysis.stats.identifiers import match_id_variants, normalize_id
from analysis.stats.rating_columns import READER_ATTRIBUTES
from analysis.stats.ratings import DEFAULT_ARM, DEFAULT_ITEM
from analysis.stats.validation import ValidatedTable, normalize_cell, resolve_names
from readerstudy.cases.case_tables.columns import CASE, PATIENT
from readerstudy.common.errors import InputError
from readerstudy.common.tables import MISSING_VALUES, compute_column_key
from readerstudy.common.text import format_count

SCORE_KEY = ["reader", "case", "arm", "item"]
MAX_SCORE_RANGE_RATIO = 3


class LabelRule(StrEnum):
    """What a label means if it occurs in several files."""

    SAME = "same"
    DISTINCT = "distinct"


@dataclass(frozen=True)
class JoinedRatings:
    """`ratings` and `cases` are inputs of `analyze`. `notes` state what the join assumed.

    `new_labels` has, for each file and each column of `SCORE_KEY`, the joined label by the file's own.
    """

    ratings: pd.DataFrame
    cases: pd.DataFrame | None
    notes: list[str]
    new_labels: list[dict[str, dict[str, str]]]


class _Source:
    """One file. `new_names` has the joined label for each of `labels`, by column."""

    def __init__(self, ratings: pd.DataFrame, number: int) -> None:
        self.table, self.number = ValidatedTable(ratings, f"Table {number}"), number
        self.table.require_columns("reader", "case", "score")
        self.labels = {
            "reader": self.table.parse_labels("reader"),
            "case": self.table.parse_labels("case"),
            "arm": self.table.parse_labels("arm", key=compute_column_key, default=DEFAULT_ARM),
            "item": self.table.parse_labels("item", key=compute_column_key, default=DEFAULT_ITEM),
        }
        self.new_names = {column: list(labels.names) for column, labels in self.labels.items()}

    def get_uids(self, column: str) -> list[str]:
        labels, uid_column = self.labels[column], f"{column}_uid"
        if uid_column not in self.table:
            return [""] * len(labels.names)
        return [uid.casefold() for uid in self.table.parse_attribute(uid_column, column, labels)]

    def get_column(self, column: str) -> np.ndarray:
        return np.array(self.new_names[column], dtype=object)[self.labels[column].codes]

    def get_new_labels(self, column: str) -> dict[str, str]:
        return dict(zip(self.labels[column].names, self.new_names[column], strict=True))

    @cached_property
    def scores(self) -> np.ndarray:
        return self.table.parse_numbers("score")

    def build_rows(self) -> pd.DataFrame:
        """Return the rows with their new labels, indexed by row number and file for error messages."""
        rows = self.table.frame.drop(columns=["case_uid", "reader_uid", PATIENT], errors="ignore")
        rows = rows.assign(**{column: self.get_column(column) for column in SCORE_KEY}, score=self.scores)
        if "right_arm" in rows:
            arms = dict(zip(map(compute_column_key, self.labels["arm"].names), self.new_names["arm"], strict=True))
            rows["right_arm"] = [arms.get(compute_column_key(normalize_cell(arm)), arm) for arm in rows["right_arm"]]
        rows["repeat"] = np.nan_to_num(self.table.parse_numbers("repeat")) if "repeat" in rows else 0
        if "session" in rows:
            rows["session"] = self.table.parse_numbers("session")
        return rows.set_axis(rows.index.astype(str) + f" of {self.table.name}")


def join_ratings(
    ratings: Sequence[pd.DataFrame],
    cases: Sequence[pd.DataFrame | None] = (),
    *,
    case_labels: str | None = None,
    reader_labels: str | None = None,
    arm_labels: str | None = None,
    same_arms: Collection[str] = (),
    rank_items: Collection[str] = (),
) -> JoinedRatings:
    """Join `ratings`, with one case table in `cases` for each, or one for all, or none.

    Cases and readers are matched by `case_uid` and `reader_uid`. Where those are missing, a label in several files
    raises InputError unless `case_labels` or `reader_labels` is "same" or "distinct". So does an arm that has the same
    cases in several files, unless `arm_labels` is given, or `same_arms` lists the only arms that are the same.
    One of `rank_items`, or a side-by-side item, is another item in a file where it compares other arms.
    """
    if len(cases) not in (0, 1, len(ratings)):
        raise InputError(f"Give one case table for each of the {len(ratings)} files of ratings, or one for all.")
    case_rule, reader_rule, arm_rule = (
        LabelRule(rule) if rule else None for rule in (case_labels, reader_labels, arm_labels)
    )
    sources = [_Source(frame, number) for number, frame in enumerate(ratings, start=1)]
    _check_distinct_files(ratings)
    errors = [*_match_labels(sources, "case", case_rule), *_match_labels(sources, "reader", reader_rule)]
    if case_rule is LabelRule.SAME and not errors:
        _check_same_cases(sources)
    errors += _match_arms(sources, arm_rule, same_arms)
    if errors:
        raise InputError(" ".join(errors))
    if len(cases) == 1 and any(source.new_names["case"] != list(source.labels["case"].names) for source in sources):
        raise InputError("The files' case labels differ in meaning, so each file of ratings needs its own case table.")
    item_notes = _separate_comparison_items(sources, rank_items)
    rows, repeat_count = _concatenate_rows(sources)
    reader_notes = _merge_reader_attributes(sources, rows)
    case_tables = list(cases) * (len(sources) if len(cases) == 1 else 1) or [None] * len(sources)
    case_rows = [_relabel_cases(source, table) for source, table in zip(sources, case_tables, strict=True)]
    rows[PATIENT] = rows["case"].map(
        _link_patients(sources, case_rows, are_labels_local=case_rule is LabelRule.DISTINCT)
    )
    rows.attrs = {"name": "The joined ratings"}
    notes = [*_describe_join(sources, repeat_count), *item_notes, *reader_notes]
    notes += [
        f"Equal {column} labels were taken as one {column} without a {column}_uid to confirm it."
        for column, rule in {"case": case_rule, "reader": reader_rule}.items()
        if rule is LabelRule.SAME and not all(all(source.get_uids(column)) for source in sources)
    ]
    new_labels = [{column: source.get_new_labels(column) for column in SCORE_KEY} for source in sources]
    return JoinedRatings(rows, _concatenate_cases(case_rows), notes, new_labels)


def _check_distinct_files(ratings: Sequence[pd.DataFrame]) -> None:
    names_by_hash: dict[str, str] = {}
    for frame in (frame for frame in ratings if "sha256" in frame.attrs):
        if frame.attrs["sha256"] in names_by_hash:
            raise InputError(f"{frame.attrs['name']} is a copy of {names_by_hash[frame.attrs['sha256']]}.")
        names_by_hash[frame.attrs["sha256"]] = frame.attrs["name"]


def _match_labels(sources: Sequence[_Source], column: str, rule: LabelRule | None) -> list[str]:
    """Set `new_names[column]` of each of `sources`, and return the error for the first ambiguous label, if any."""
    names_by_uid: dict[str, str] = {}
    # The name, uid and file of each label so far, by `normalize_id`.
    earlier_labels: dict[str, tuple[str, str, str]] = {}
    for source in sources:
        names, uids = source.new_names[column], source.get_uids(column)
        # A shared uid shows that the files come from one server, where different uids are different people.
        names_of_others = set() if names_by_uid.keys().isdisjoint(uids) else set(names_by_uid.values())
        for index, (label, uid) in enumerate(zip(list(names), uids, strict=True)):
            if uid in names_by_uid:
                names[index] = names_by_uid[uid]
            elif normalize_id(label) in earlier_labels:
                other_label, other_uid, other_file = earlier_labels[normalize_id(label)]
                subject = f"{column.capitalize()} {label} of {source.table.name}"
                if column == "case" and uid and other_uid and rule is not LabelRule.DISTINCT:
                    return [
                        f"{subject} is not case {other_label} of {other_file}: their case_uid differs. To read the "
                        "cases again, make a follow-up study. If the files have different patients, give "
                        "--case-labels distinct."
                    ]
                if rule is None and not (uid and other_uid):
                    return [
                        f"{subject} may not be {column} {other_label} of {other_file}: a file has no {column}_uid. "
                        f"Give --{column}-labels same if equal labels name one {column}, or else distinct. "
                        f"Each study assigns its own labels{', unless it is a follow-up' if column == 'case' else ''}."
                    ]
                # One person has different uids on different servers, so SAME overrides a reader's.
                is_same = rule is LabelRule.SAME and not (uid and other_label in names_of_others)
                names[index] = other_label if is_same else f"{label} ({source.number})"
        for name, uid in zip(names, uids, strict=True):
            earlier_labels.setdefault(normalize_id(name), (name, uid, source.table.name))
            names_by_uid |= {uid: name} if uid else {}
    return []


def _check_same_cases(sources: Sequence[_Source]) -> None:
    """Raise InputError if the scores contradict a match of cases that no `case_uid` confirms."""

    def build_keyed_scores(source: _Source) -> pd.DataFrame:
        keys = {
            column: np.array(list(map(compute_column_key, source.new_names[column])))[source.labels[column].codes]
            for column in ("item", "arm")
        }
        return pd.DataFrame(
            keys | {column: source.get_column(column) for column in ("reader", "case")} | {"score": source.scores}
        )

    for pair in combinations(sources, 2):
        if not all(all(source.get_uids("case")) for source in pair) and has_mismatched_cases(
            *map(build_keyed_scores, pair)
        ):
            raise InputError(
                f"Equal case labels in {pair[0].table.name} and {pair[1].table.name} do not seem to be the same cases: "
                "the readers agree on each case within a file, but the two files do not. Each import draws new "
                "labels. Add a column case_uid to both files, with one value for each scan."
            )


def _separate_comparison_items(sources: Sequence[_Source], rank_items: Collection[str]) -> list[str]:
    """Append the file's number to a rank or side-by-side item that compares other arms than in an earlier file.

    Its scores are relative to the other arms shown, so they cannot be paired across files. Return a note for each.
    """
    rank_keys, notes = set(map(compute_column_key, rank_items)), []
    first_arm_sets: dict[str, set[str]] = {}
    for source in sources:
        arms = {compute_column_key(arm): name for arm, name in source.get_new_labels("arm").items()}
        left_arms, items = source.get_column("arm"), source.labels["item"]
        right_arms = source.table.frame["right_arm"].to_numpy() if "right_arm" in source.table else None
        for index, item in enumerate(items.names):
            is_scored = (items.codes == index) & ~np.isnan(source.scores)
            cells = () if right_arms is None else pd.unique(right_arms[is_scored])
            right_keys = {compute_column_key(normalize_cell(cell)) for cell in cells} & arms.keys()
            if not is_scored.any() or not (right_keys or compute_column_key(item) in rank_keys):
                continue
            arm_set = set(map(compute_column_key, {*left_arms[is_scored], *(arms[key] for key in right_keys)}))
            if first_arm_sets.setdefault(compute_column_key(item), arm_set) != arm_set:
                source.new_names["item"][index] = new_name = f"{item}_{source.number}"
                notes.append(f"In {source.table.name}, {item} compares other arms, so it is the item {new_name}.")
    return notes


def _merge_reader_attributes(sources: Sequence[_Source], rows: pd.DataFrame) -> list[str]:
    """Give each reader in `rows` the first value stated in `sources`, and return a note for each conflict."""
    notes = []
    for column in (column for column in READER_ATTRIBUTES if column in rows):
        values: dict[str, str] = {}
        changed_readers = set()
        for source in (source for source in sources if column in source.table):
            source_values = source.table.parse_attribute(column, "reader", source.labels["reader"])
            for reader, value in zip(source.new_names["reader"], source_values, strict=True):
                if value and values.setdefault(reader, value).casefold() != value.casefold():
                    changed_readers.add(reader)
        rows[column] = [values.get(reader, "") for reader in rows["reader"]]
        if changed_readers:
            notes.append(
                f"The files differ in the {column} of {', '.join(sorted(changed_readers))}. The first is used."
            )
    return notes


def _match_arms(sources: Sequence[_Source], rule: LabelRule | None, same_arms: Collection[str]) -> list[str]:
    """Append the file's number to each arm that is distinct, and return an error if the meaning is not stated."""
    case_sets: dict[str, list[set[str]]] = {}
    for source in sources:
        case_names, arms = source.get_column("case"), source.labels["arm"]
        for index, arm in enumerate(arms.names):
            case_sets.setdefault(compute_column_key(arm), []).append(set(case_names[arms.codes == index]))
    shared_arms = [arm for arm, sets in case_sets.items() if len(sets) > 1]
    if rule is None and not same_arms:
        arms_read_again = [
            arm for arm in shared_arms if sum(map(len, case_sets[arm])) > len(set().union(*case_sets[arm]))
        ]
        return (
            [
                f"Several files have the same cases in an arm named {' or '.join(arms_read_again)}, which "
                "may not be the same images. List those that are after --same-arms, or give "
                "--arm-labels same or distinct."
            ]
            if arms_read_again
            else []
        )
    distinct_arms = set(shared_arms) - set(resolve_names(same_arms, shared_arms, "arm in several files"))
    for source in sources if rule is not LabelRule.SAME else ():
        source.new_names["arm"] = [
            (f"{arm}_{source.number}" if "arm" in source.table else str(source.number))
            if compute_column_key(arm) in distinct_arms
            else arm
            for arm in source.new_names["arm"]
        ]
    return []


def _concatenate_rows(sources: Sequence[_Source]) -> tuple[pd.DataFrame, int]:
    """Return the rows of `sources`, and the number of scores that became repeats of an earlier file's."""

    def build_score_keys(rows: pd.DataFrame) -> pd.MultiIndex:
        return pd.MultiIndex.from_frame(
            rows[SCORE_KEY].astype("category").apply(lambda labels: labels.map(compute_column_key))
        )

    joined_rows, repeat_count = sources[0].build_rows(), 0
    for source in sources[1:]:
        rows, scored_rows = source.build_rows(), joined_rows.dropna(subset="score")
        last_repeats = scored_rows["repeat"].groupby(build_score_keys(scored_rows)).max()
        offsets = np.nan_to_num(last_repeats.reindex(build_score_keys(rows)).to_numpy(dtype=float) + 1)
        rows["repeat"] += offsets
        repeat_count += int(((offsets > 0) & rows["score"].notna()).sum())
        if "session" in rows and "session" in joined_rows:
            rows["session"] += rows["reader"].map(joined_rows.groupby("reader")["session"].max()).fillna(0)
        joined_rows = pd.concat([joined_rows, rows])
    return joined_rows, repeat_count


def _relabel_cases(source: _Source, cases: pd.DataFrame | None) -> pd.DataFrame | None:
    """Return the rows of `cases` for the cases of `source`, under their new labels."""
    if cases is None:
        return None
    table, labels = ValidatedTable(cases, f"Case table {source.number}"), source.labels["case"].names
    table.require_columns(CASE)
    names = dict(zip((label.casefold() for label in labels), source.new_names["case"], strict=True))
    row_ids = match_id_variants([normalize_cell(cell).casefold() for cell in table.frame[CASE]], list(names))
    if missing_ids := names.keys() - set(row_ids):
        raise InputError(
            f"{table.name} has no row for case {names[min(missing_ids)]} of {source.table.name}. Give the case tables "
            "in the order of their ratings."
        )
    rows = table.frame.assign(case=np.array([names.get(row_id) for row_id in row_ids])).dropna(subset=CASE)
    return rows.set_axis(rows.index.astype(str) + f" of {table.name}")


def _link_patients(
    sources: Sequence[_Source], case_rows: Sequence[pd.DataFrame | None], *, are_labels_local: bool
) -> dict[str, str]:
    """Return a patient label for each case that has one. Two labels that share a case are one patient."""
    from scipy.sparse.csgraph import connected_components

    links: list[tuple[str, str]] = []
    for source, rows in zip(sources, case_rows, strict=True):
        pairs: list[tuple[str, object]] = []
        if PATIENT in source.table:
            labels = source.table.parse_attribute(PATIENT, CASE, source.labels[CASE])
            pairs += zip(source.new_names[CASE], labels, strict=True)
        if rows is not None and (column := next((key for key in PATIENT_COLUMNS if key in rows), None)):
            pairs += zip(rows[CASE], rows[column], strict=True)
        scope = source.number if are_labels_local else 0
        links += [
            (f"case {case}", f"patient {scope} {patient}")
            for case, cell in pairs
            if (patient := normalize_cell(cell).casefold()) not in MISSING_VALUES
        ]
    if not links:
        return {}
    node_indices, nodes = pd.factorize(np.array(links, dtype=object).ravel())
    graph = sparse.coo_array((np.ones(len(links)), (node_indices[::2], node_indices[1::2])), shape=(len(nodes),) * 2)
    components = connected_components(graph, directed=False)[1]
    return {nodes[index].removeprefix("case "): f"P{components[index]}" for index in node_indices[::2]}


def _concatenate_cases(case_rows: Sequence[pd.DataFrame | None]) -> pd.DataFrame | None:
    """Return one case table. `parse_case_attributes` merges the rows of a case, and rejects any that disagree."""
    tables = [rows for rows in case_rows if rows is not None]
    if not tables:
        return None
    # “NA” is unknown even if an empty truth cell means absent.
    cases = pd.concat(tables).drop(columns=[*PATIENT_COLUMNS, "case_uid"], errors="ignore").astype(object).fillna("NA")
    cases.attrs = {
        "name": "The joined case table",
        "headings": {key: heading for table in tables for key, heading in table.attrs.get("headings", {}).items()},
        "chosen_roles": [role for table in tables for role in table.attrs.get("chosen_roles", ())],
        "blank_truth": tables[0].attrs.get("blank_truth", ""),
    }
    return cases


def _describe_join(sources: Sequence[_Source], repeat_count: int) -> list[str]:
    def list_shared_names(column: str) -> list[str]:
        names = pd.Series([name for source in sources for name in source.new_names[column]])
        keys = names.map(compute_column_key)
        return list(names[keys.duplicated(keep=False) & ~keys.duplicated()])

    files = ", ".join(f"{source.number}: {source.table.name}" for source in sources)
    shared_cases, shared_readers, shared_arms = map(list_shared_names, ("case", "reader", "arm"))
    notes = [
        f"The ratings come from several files ({files}), which share {format_count(len(shared_cases), 'case')}, "
        f"{format_count(len(shared_readers), 'reader')} and {', '.join(shared_arms) or 'no arm'}. A difference between "
        "arms of different files includes any change in the readers from one study to the next."
    ]
    if not shared_cases:
        notes.append("No case is in two files. A scan that was imported into two studies counts as two patients.")
    if repeat_count:
        notes.append(
            f"{format_count(repeat_count, 'score')} repeated an earlier file's, and served only as repeat reads."
        )
    spans = pd.concat(
        pd.Series(source.scores).groupby(source.get_column("item")).agg(["min", "max"]) for source in sources
    ).diff(axis=1)["max"]
    for item, item_spans in spans[spans > 0].groupby(lambda name: compute_column_key(name)):
        if item_spans.max() > MAX_SCORE_RANGE_RATIO * item_spans.min():
            notes.append(f"The scores of {item} have very different ranges in the files. Check that it has one scale.")
    return notes
