"""Free-response marks and their lesion list: validation, and conversion to arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.stats.identifiers import match_id_variants, normalize_id
from analysis.stats.localization import UNMARKED, Marks
from analysis.stats.rating_columns import READER_ATTRIBUTES
from analysis.stats.validation import ValidatedTable, normalize_cell
from readerstudy.common.errors import InputError
from readerstudy.common.tables import MISSING_VALUES, compute_column_key

DEFAULT_MARK_ITEM = "marks"
MAX_LESION_RATINGS = 30_000_000
# The optional columns that mean the same as in the ratings.
CONTEXT_COLUMNS = ("seconds", "simulated", "patient", "case_uid", "reader_uid", *READER_ATTRIBUTES)


@dataclass(frozen=True)
class MarkRows:
    """The validated rows of first reads. `lesion_ids` is "" for a false mark, and `ratings` NaN for no mark."""

    table: ValidatedTable
    lesion_ids: np.ndarray
    ratings: np.ndarray

    def build_unscored_frame(self, default_arm: str) -> pd.DataFrame:
        """Return the rows in the columns of a ratings table, with empty scores."""
        frame = self.table.frame
        columns = [name for name in ("reader", "case", "arm", "item", *CONTEXT_COLUMNS) if name in frame]
        defaults = {"item": DEFAULT_MARK_ITEM, "arm": default_arm}
        return frame[columns].assign(score=np.nan, **{name: defaults[name] for name in defaults if name not in frame})


def _parse_lesion_ids(table: ValidatedTable) -> np.ndarray:
    codes, cells = pd.factorize(table.frame["lesion"], use_na_sentinel=False)
    texts = [normalize_cell(cell) for cell in cells.tolist()]
    return np.array(["" if text.casefold() in MISSING_VALUES else normalize_id(text) for text in texts], object)[codes]


def validate_mark_rows(marks: pd.DataFrame) -> MarkRows:
    table = ValidatedTable(marks, "The marks table")
    table.require_columns("reader", "case", "lesion", "rating")
    if "repeat" in table:
        table.frame = table.frame[np.nan_to_num(table.parse_numbers("repeat")) == 0]
    if table.frame.empty:
        raise InputError(f"{table.name} holds no first reads.")
    rows = MarkRows(table, _parse_lesion_ids(table), table.parse_numbers("rating"))
    if (is_invalid := (rows.lesion_ids != "") & np.isnan(rows.ratings)).any():
        raise table.build_error(
            is_invalid.argmax(), "the mark on a lesion has no rating. If the lesion was missed, leave `lesion` empty."
        )
    return rows


def parse_lesions(
    lesions: pd.DataFrame, items: Sequence[str], cases: Sequence[str], unread_cases: Collection[str]
) -> pd.DataFrame:
    """Return `item` and `case` as indices, `lesion`, and a `weight` that sums to 1 in each case, in a canonical order.

    Lesions of `unread_cases` that are not in `cases` are omitted. Raise InputError for any other unknown case.
    """
    table = ValidatedTable(lesions, "The lesion list")
    table.require_columns("case", "lesion")
    if "item" not in table and len(items) > 1:
        raise InputError(f"{table.name} needs a column named “item”, because the marks have several items.")
    item_labels = table.parse_labels("item", key=compute_column_key, default=items[0])
    item_indices = pd.Index(list(map(compute_column_key, items))).get_indexer(
        pd.Index(list(map(compute_column_key, item_labels.names)))
    )[item_labels.codes]
    if len(item_indices) and (item_indices < 0).all():
        raise table.build_error(0, f"no item of this list has marks. The marks are of: {', '.join(items)}.")
    case_labels, case_ids = table.parse_labels("case"), [case.casefold() for case in cases]
    listed_ids = match_id_variants([name.casefold() for name in case_labels.names], case_ids)
    case_indices = pd.Index(case_ids).get_indexer(pd.Index(listed_ids))[case_labels.codes]
    unread_ids = set(map(normalize_id, unread_cases))
    is_unread = np.array([normalize_id(name) in unread_ids for name in case_labels.names], bool)[case_labels.codes]
    if (is_invalid := (case_indices < 0) & ~is_unread).any():
        case = case_labels.names[case_labels.codes[is_invalid.argmax()]]
        raise table.build_error(
            is_invalid.argmax(),
            f"case {case} is not in the marks. Write each id as in the marks, and give every read without a mark "
            "a row with an empty rating. If nobody read the case, remove it.",
        )
    weights = table.parse_numbers("weight") if "weight" in table else np.full(len(case_indices), np.nan)
    if (weights < 0).any():
        raise table.build_error((weights < 0).argmax(), "the weight is negative.")
    frame = pd.DataFrame(
        {"item": item_indices, "case": case_indices, "lesion": _parse_lesion_ids(table), "weight": weights}
    )
    # RJafroc lists a lesion-free case as lesion 0 with weight 0.
    is_lesion = (frame["lesion"] != "") & ~((frame["lesion"] == "0") & (frame["weight"] == 0))
    if (is_invalid := (~is_lesion & (frame["weight"] > 0)).to_numpy()).any():
        raise table.build_error(is_invalid.argmax(), "there is a weight, but the lesion is empty.")
    frame = frame[is_lesion & (item_indices >= 0) & (case_indices >= 0)]
    if (is_duplicate := frame.duplicated(["item", "case", "lesion"])).any():
        raise table.build_error(is_duplicate.idxmax(), "this lesion is already listed for its case.")
    weight_sums = frame.groupby(["item", "case"])["weight"].transform("sum")
    if (is_missing := frame["weight"].isna() & (weight_sums > 0)).any():
        raise table.build_error(is_missing.idxmax(), "the weight is empty. Weight all of a case's lesions, or none.")
    frame = frame.assign(weight=frame["weight"].where(weight_sums > 0, 1.0))
    frame["weight"] /= frame.groupby(["item", "case"])["weight"].transform("sum")
    return frame.sort_values(["item", "case", "lesion"])


def build_marks(
    rows: MarkRows, row_indices: np.ndarray, read_indices: np.ndarray, shape: tuple[int, ...], lesions: pd.DataFrame
) -> Marks:
    """Return the marks in `row_indices` of `rows`, whose reads are at the flat `read_indices` of (arm, reader, case).

    `lesions` has one item's rows of `parse_lesions`.
    """
    if shape[0] * shape[1] * len(lesions) > MAX_LESION_RATINGS:
        raise InputError(f"{rows.table.name}: arms × readers × lesions comes to more than {MAX_LESION_RATINGS:,}.")
    ratings, lesion_ids = rows.ratings[row_indices], rows.lesion_ids[row_indices]
    is_hit, lesion_cases = lesion_ids != "", lesions["case"].to_numpy(np.intp)
    is_false = ~is_hit & ~np.isnan(ratings)
    arms, readers, cases = np.unravel_index(read_indices[is_hit], shape)
    indices_by_key = {key: index for index, key in enumerate(zip(lesions["case"], lesions["lesion"], strict=True))}
    lesion_indices = np.array(
        [indices_by_key.get(key, -1) for key in zip(cases.tolist(), lesion_ids[is_hit], strict=True)], np.intp
    )
    if (lesion_indices < 0).any():
        row_index = row_indices[is_hit][lesion_indices.argmin()]
        case, lesion = (normalize_cell(rows.table.frame[name].iloc[row_index]) for name in ("case", "lesion"))
        raise rows.table.build_error(
            row_index, f"the lesion list has no lesion {lesion} in case {case}. Leave `lesion` empty for a false mark."
        )
    highest_false_ratings = np.full(shape, np.nan)
    highest_false_ratings.ravel()[read_indices] = UNMARKED
    lesion_ratings = highest_false_ratings[..., lesion_cases].copy()
    np.maximum.at(highest_false_ratings.ravel(), read_indices[is_false], ratings[is_false])
    np.maximum.at(lesion_ratings, (arms, readers, lesion_indices), ratings[is_hit])
    seconds = np.full(shape, np.nan)
    if "seconds" in rows.table:
        np.fmax.at(seconds.ravel(), read_indices, rows.table.parse_numbers("seconds")[row_indices])
    order = np.lexsort((ratings[is_false], read_indices[is_false]))
    return Marks(
        highest_false_ratings=highest_false_ratings,
        lesion_ratings=lesion_ratings,
        lesion_cases=lesion_cases,
        lesion_weights=lesions["weight"].to_numpy(float),
        false_mark_reads=read_indices[is_false][order],
        false_mark_ratings=ratings[is_false][order],
        seconds=seconds,
    )
