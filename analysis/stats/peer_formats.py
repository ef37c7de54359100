"""Ratings as other MRMC software stores them: iMRMC's table and file, RJafroc's workbook, and our exports to R."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.stats.estimate import Array
from analysis.stats.identifiers import normalize_id
from analysis.stats.rating_columns import build_frame, parse_scores
from analysis.stats.rows.description import SIMULATED_NOTE
from readerstudy.common import tables
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import ColumnError, compute_column_key
from readerstudy.common.tables import Table

_IMRMC_MARKER = re.compile(rb"^[ \t]*BEGIN DATA:?[ \t,]*(?=\r?$)", re.MULTILINE | re.IGNORECASE)
_EXPORT_MEMBER = re.compile(r"\d+_(.+)\.csv")
# The index of the rating column on each sheet of ratings.
RJAFROC_RATING_SHEETS = {"tp": 4, "ll": 4, "fp": 3, "nl": 3}


class FreeResponseWorkbookError(InputError):
    """A file that was read as ratings is RJafroc's workbook of marks and lesions."""


def replace_imrmc_preamble(data: bytes) -> bytes:
    """Convert an .imrmc file to CSV, preserving line numbers. Return any other `data` unchanged."""
    if not (marker := _IMRMC_MARKER.search(data, 0, tables.MAX_LINE_BYTES)):
        return data
    return b"reader,case,arm,score" + b"\n" * data.count(b"\n", 0, marker.start()) + data[marker.end() :]


def extract_truth_rows(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Move iMRMC's truth rows, whose reader is “truth” or −1, or whose arm is “truth”, into a `truth` column."""
    if "reader" not in frame:
        return frame
    readers = [reader for reader in frame["reader"].unique() if reader.casefold() in ("truth", "-1")]
    is_truth = frame["reader"].isin(readers).to_numpy()
    if "arm" in frame:
        is_truth = is_truth | (frame["arm"] == "truth").to_numpy()
    if not is_truth.any():
        return frame
    rows = frame[is_truth]
    if (is_invalid := ~rows["score"].isin([0, 1]) & rows["score"].notna()).any():
        raise InputError(f"{name}, row {rows.index[is_invalid][0]}: the score of a truth row must be 1 or 0.")
    return attach_truth(frame[~is_truth], rows.assign(truth=rows["score"]).dropna(subset="truth"), name)


def attach_truth(reads: pd.DataFrame, truth_rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return `reads` with a `truth` column joined from `truth_rows` by case, or by case and item."""
    if "truth" in reads:
        raise InputError(f"{name} gives the truth twice: in a column beside the scores, and in rows of its own.")
    has_items = "item" in reads and "item" in truth_rows
    # Match exact ids if normalization would merge distinct truth cases, such as 007 and 7.
    case_ids = set(map(str.casefold, truth_rows["case"]))
    get_id = normalize_id if len(set(map(normalize_id, case_ids))) == len(case_ids) else str.casefold

    def build_keys(frame: pd.DataFrame) -> list[tuple[str, str]]:
        ids = {case: get_id(case) for case in frame["case"].unique()}
        items = map(compute_column_key, frame["item"]) if has_items else [""] * len(frame)
        return list(zip(map(ids.__getitem__, frame["case"]), items, strict=True))

    truth: dict[tuple[str, str], str | float] = {}
    for row, key, value in zip(truth_rows.index, build_keys(truth_rows), truth_rows["truth"], strict=True):
        if truth.setdefault(key, value) != value:
            raise InputError(f"{name}, row {row}: the truth of this case differs from what is stated for it above.")
    keys = build_keys(reads)
    for row, case, key in zip(reads.index, reads["case"], keys, strict=True):
        if key not in truth and case and not has_items:
            raise InputError(f"{name}, row {row}: the file gives no truth for case {case}.")
    return reads.assign(truth=[truth.get(key, "") for key in keys])


def is_rjafroc_workbook(sheets: Sequence[Table]) -> bool:
    """Return whether `sheets` has RJafroc's rating sheets.

    They must have a reader column, because titles such as TP and FP could also be readers' initials.
    """
    titles = {compute_column_key(sheet.sheet) for sheet in sheets}
    # A sheet without rows, as where nobody made a false mark, is not among `sheets`.
    has_lesion_ids = any(sheet.columns.keys() & {"lesion", "lesionid", "lesion_id"} for sheet in sheets)
    has_companion = titles & {"fp", "nl"} or ("truth" in titles and has_lesion_ids)
    return bool(titles & {"tp", "ll"} and has_companion) and all(
        "reader" in sheet.columns for sheet in sheets if compute_column_key(sheet.sheet) in RJAFROC_RATING_SHEETS
    )


def parse_rjafroc_ratings(sheet: Table) -> Array:
    """RJafroc finds the rating by its position, so its heading varies."""
    index = RJAFROC_RATING_SHEETS[compute_column_key(sheet.sheet)]
    if len(sheet.columns) <= index:
        raise InputError(f"{sheet.name} has no rating in column {index + 1}, where RJafroc has it.")
    return parse_scores(sheet, list(sheet.columns)[index])


def read_rjafroc_workbook(sheets: Sequence[Table], name: str) -> pd.DataFrame:
    """Convert an ROC workbook to long form. A case is positive if its LesionID in the Truth sheet is above 0."""
    truth_sheet = next((sheet for sheet in sheets if sheet.sheet.strip().casefold() == "truth"), None)
    lesion_key = next((key for key in ("lesionid", "lesion_id") if truth_sheet and key in truth_sheet.columns), "")
    if truth_sheet is None or not lesion_key:
        raise InputError(f"{name} is in RJafroc's form, but has no sheet “Truth” with CaseID and LesionID.")
    lesion_ids = np.array(truth_sheet.parse_numbers(lesion_key))
    truth_rows = pd.DataFrame(
        {"case": truth_sheet.columns["case"], "truth": lesion_ids > 0}, index=truth_sheet.row_numbers
    ).astype({"truth": int})[~np.isnan(lesion_ids)]

    parts = []
    for sheet in sheets:
        if (title := compute_column_key(sheet.sheet)) in RJAFROC_RATING_SHEETS:
            if "arm" not in sheet.columns:
                raise ColumnError(f"{sheet.name} has no column named “arm”.", list(sheet.headings.values()), "arm")
            scores = parse_rjafroc_ratings(sheet)
            parts.append(label_rows(build_frame(sheet).assign(score=scores, is_lesion=title in ("tp", "ll")), sheet))
    reads = attach_truth(pd.concat(parts), truth_rows, name)
    paradigms = {cell.casefold() for cell in truth_sheet.columns.get("paradigm", ())}
    if (
        paradigms & {"froc", "lroc"}
        or len(parts) < 2
        or truth_rows["case"].duplicated().any()
        or reads.duplicated(["reader", "arm", "case"]).any()
        or (reads["is_lesion"] != reads["truth"].astype(bool)).any()
    ):
        raise FreeResponseWorkbookError(
            f"{name} holds free-response marks, not one rating per read. Analyse it alone or after --marks; in "
            "Python, load it with read_marks and read_lesions."
        )
    return reads.drop(columns="is_lesion")


def label_rows(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Return `frame` with the sheet title added to its index, so that error messages name the sheet."""
    return frame.set_axis([f"{number} of “{table.sheet}”" for number in frame.index])


def unpack_export(data: bytes, name: str) -> tuple[dict[str, bytes], bool]:
    """Return the CSV content by item of an imrmc.zip or mrmcaov.zip, and whether the scores are simulated.

    Returns `({}, False)` for any other file.
    """
    if not data.startswith(b"PK\x03\x04"):
        return {}, False
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        items = {member: match[1] for member in archive.namelist() if (match := _EXPORT_MEMBER.fullmatch(member))}
        if not items:
            return {}, False
        if sum(member.file_size for member in archive.infolist()) > tables.MAX_BYTES:
            raise InputError(f"{name} unpacks to more than {tables.MAX_BYTES // 10**6} MB.")
        is_simulated = "README.txt" in archive.namelist() and SIMULATED_NOTE.encode() in archive.read("README.txt")
        # Sanitized item names can collide; the numeric prefix then distinguishes them.
        is_unique = len(set(items.values())) == len(items)
        files = {item if is_unique else member[:-4]: archive.read(member) for member, item in items.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{name} is a damaged or encrypted archive: save it again as .xlsx or CSV.") from error
    return files, is_simulated
