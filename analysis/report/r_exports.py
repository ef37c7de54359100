"""The ratings in the columns of the R packages iMRMC and MRMCaov: an archive with one CSV file per lesion item."""

import codecs
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from analysis.report.context import ReportContext
from analysis.stats.endpoints.registry import AUC
from analysis.stats.rows.inference import build_model
from readerstudy.common.tables import encode_csv

# A variance needs two cases of each class.
MIN_CASES_PER_CLASS = 2
# Read ids as factors, so that R preserves values such as 007 and NA.
READ_CSV = 'read.csv(FILE, encoding = "UTF-8", na.strings = "", colClasses = c({}))'


class Read(NamedTuple):
    reader: str
    case: str
    arm: str
    truth: int
    score: float


def build_mrmcaov_archive(context: ReportContext) -> bytes:
    csv_call = READ_CSV.format('rep("factor", 3), "integer", "numeric"')
    usage = f"library(MRMCaov)\nsummary(mrmc(empirical_auc(truth, rating), treatment, reader, case, data = {csv_call}))"
    return _build_archive(context, ["reader", "case", "treatment", "truth", "rating"], iter, usage)


def build_imrmc_archive(context: ReportContext) -> bytes:
    csv_call = READ_CSV.format('rep("factor", 3), "numeric"')
    usage = f"iMRMC::doIMRMC({csv_call})"
    return _build_archive(context, ["readerID", "caseID", "modalityID", "score"], _build_imrmc_rows, usage)


def _build_imrmc_rows(reads: list[Read]) -> Iterator[tuple[Any, ...]]:
    """Yield one truth row per case, with reader and modality “truth” as iMRMC requires, then one row per read."""
    yield from {read.case: ("truth", read.case, "truth", read.truth) for read in reads}.values()
    yield from ((read.reader, read.case, read.arm, read.score) for read in reads)


def _collect_reads(context: ReportContext, item: str) -> list[Read]:
    """Return the reads of `item` in the test arms, for the cases whose truth is known."""
    dataset, ratings = context.dataset, context.dataset.ratings
    truth, scores = dataset.get_truth([item])[0], dataset.get_scores([item], dataset.test_arms)[:, :, 0]
    return [
        Read(
            ratings.readers[reader],
            ratings.cases[case],
            dataset.test_arms[arm],
            int(truth[case]),
            scores[arm, reader, case],
        )
        for arm, reader, case in np.argwhere(~np.isnan(scores + truth)).tolist()
    ]


def _list_excluded_readers(context: ReportContext, item: str, reads: list[Read]) -> list[str]:
    """Return the readers in `reads` that the AUC model of `item` excludes. MRMCaov requires every arm per reader."""
    is_included = build_model(context.dataset, AUC, item).accuracy.reader_mask
    readers = {read.reader for read in reads} if is_included.any() else set()
    return [
        name for index, name in enumerate(context.dataset.ratings.readers) if name in readers and not is_included[index]
    ]


def _build_archive(
    context: ReportContext, header: list[str], build_rows: Callable[[list[Read]], Iterable[tuple[Any, ...]]], usage: str
) -> bytes:
    output, notes = io.BytesIO(), []
    if context.dataset.has_shared_patients:
        notes.append("Some cases share a patient. This package treats them as independent, unlike the report.")
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        reads_by_item = ((item, _collect_reads(context, item)) for item in context.dataset.lesion_items)
        for file_number, (item, reads) in enumerate((pair for pair in reads_by_item if pair[1]), start=1):
            negatives, positives = (len({read.case for read in reads if read.truth == label}) for label in (0, 1))
            if min(negatives, positives) < MIN_CASES_PER_CLASS:
                notes.append(
                    f"{context.get_label(item)} is left out. Positive cases: {positives}; negative cases: {negatives}. "
                    f"The analysis needs {MIN_CASES_PER_CLASS} of each."
                )
                continue
            if excluded_readers := _list_excluded_readers(context, item, reads):
                notes.append(
                    f"{context.get_label(item)}: left out for too few reads in some arm: {', '.join(excluded_readers)}."
                )
            if item in context.dataset.lower_is_better:
                notes.append(
                    f"The scale of {context.get_inline_label(item)} is reversed, so that a higher score means present."
                )
            included_reads = [read for read in reads if read.reader not in excluded_readers]
            # R would parse a byte-order mark as part of the first heading.
            content = encode_csv(header, build_rows(included_reads)).removeprefix(codecs.BOM_UTF8)
            name = re.sub(r"[^\w-]", "_", item)[:60]
            archive.writestr(f"{file_number:02}_{name}.csv", content)
        description = "One UTF-8 file per lesion item whose truth is known, with the compared arms. In R:"
        archive.writestr(
            "README.txt", "\n".join(filter(None, [context.simulated_note, description, usage, *notes])) + "\n"
        )
    return output.getvalue()
