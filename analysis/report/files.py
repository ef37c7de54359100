"""The output files of a run, and their builders by file name."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from analysis.report import documents, r_exports
from analysis.report.context import ReportContext, get_versions
from analysis.report.manuscript.draft import FigureFiles
from analysis.report.outline import render_report
from analysis.report.output import write_output_files
from analysis.report.rjafroc_export import build_rjafroc_workbook
from analysis.stats.results import COLUMNS
from readerstudy.common.tables import encode_csv


def build_results_csv(context: ReportContext) -> bytes:
    return encode_csv(COLUMNS, (row.get_cells() for row in context.results))


def build_run_json(context: ReportContext) -> bytes:
    record = {
        "format": 1,
        "ratings_sha256": context.ratings_file_sha256,
        "data_fingerprint": context.analysis.ratings_hash,
        "versions": get_versions(),
        "simulated": bool(context.simulated_note),
        "plan": context.plan.to_dict(),
    }
    return json.dumps(record, indent=2).encode()


def build_manuscript_zip(context: ReportContext, image_panels: Sequence[FigureFiles] = ()) -> bytes:
    from analysis.report.manuscript.bundle import build_bundle  # matplotlib and python-docx are slow to import.

    attachments = {name: FILE_BUILDERS[name](context) for name in ("results.csv", "run.json")}
    return build_bundle(context, image_panels, attachments)


MANUSCRIPT_FILE = "manuscript.zip"
FILE_BUILDERS: dict[str, Callable[[ReportContext], bytes]] = {
    "report.html": render_report,
    "results.csv": build_results_csv,
    "tables.xlsx": documents.build_excel,
    "run.json": build_run_json,
    "tables.docx": documents.build_word_document,
    "tables.tex": documents.build_latex,
    MANUSCRIPT_FILE: build_manuscript_zip,
    "imrmc.zip": r_exports.build_imrmc_archive,
    "mrmcaov.zip": r_exports.build_mrmcaov_archive,
    "rjafroc.xlsx": build_rjafroc_workbook,
}
DEFAULT_FILES = ("report.html", "results.csv", "tables.xlsx", "run.json")
OPTIONAL_FILES = {
    "word": "tables.docx",
    "latex": "tables.tex",
    "imrmc": "imrmc.zip",
    "mrmcaov": "mrmcaov.zip",
    "rjafroc": "rjafroc.xlsx",
    "manuscript": MANUSCRIPT_FILE,
}


def write_files(context: ReportContext, output_directory: Path, names: Iterable[str]) -> None:
    write_output_files({name: FILE_BUILDERS[name](context) for name in names}, output_directory)
