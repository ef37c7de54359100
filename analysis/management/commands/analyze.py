from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.archive.detection import is_study_archive
from analysis.management.input_options import add_input_options, analyze_files
from analysis.management.joined_inputs import add_join_options, analyze_joined_files
from analysis.management.plan_options import add_plan_options, build_plan
from analysis.report.conclusion import build_conclusion
from analysis.report.context import ReportContext
from analysis.report.documents import UNPRINTABLE
from analysis.report.files import DEFAULT_FILES, OPTIONAL_FILES, write_files
from analysis.report.methods import describe_input
from analysis.report.truth import summarize_columns
from analysis.stats import Plan
from analysis.stats.rows.measures import MEASURE_COLUMNS, add_measure_rows
from readerstudy.common.errors import InputError
from readerstudy.common.tables import read_table
from readerstudy.management.base import FileCommand


class Command(FileCommand):
    help = "A reader study's statistics from a CSV or Excel file of ratings: results.csv, tables.xlsx and report.html."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "ratings",
            type=Path,
            nargs="+",
            help="reader, case, arm, item, score; or a column per item, arm or reader; or marks; or a study archive",
        )
        parser.add_argument("--out", type=Path, required=True, metavar="DIR")
        parser.add_argument(
            "--cases",
            type=Path,
            action="append",
            metavar="FILE",
            help="one row per case: patient, age, sex, subgroups, truth; once for all ratings, or once for each",
        )
        parser.add_argument("--measures", type=Path, metavar="FILE", help="a run's measures.csv of image measures")
        parser.add_argument("--title", help="of the report")
        parser.add_argument("--also", nargs="+", choices=list(OPTIONAL_FILES), default=[], help="more files to write")
        add_input_options(parser)
        add_join_options(parser)
        add_plan_options(parser)

    def handle(self, *, ratings: list[Path], out: Path, cases: list[Path] | Path | None, **options: Any) -> None:
        case_paths = [cases] if isinstance(cases, Path) else cases or []  # `call_command` passes keywords unparsed.
        # Regenerate optional files from an earlier run, so that the output directory never mixes two analyses.
        optional_names = [
            name
            for file_format, name in OPTIONAL_FILES.items()
            if file_format in options["also"] or (out / name).exists()
        ]
        names = [*DEFAULT_FILES, *optional_names]
        for source in filter(
            None, [*ratings, *case_paths, options["measures"], options["marks"], options["lesion_list"]]
        ):
            if source.resolve() in [(out / name).resolve() for name in names]:
                raise InputError(f"{source} would be overwritten by the results: choose another --out.")
        if (options["marks"] or options["lesion_list"]) and (len(ratings) > 1 or is_study_archive(ratings[0])):
            raise InputError(
                "--lesion-list and --marks go with one table: RATINGS --marks MARKS --lesion-list LESIONS."
            )
        if len(ratings) > 1:
            context = analyze_joined_files(ratings, case_paths, options)
        elif len(case_paths) > 1:
            raise InputError(f"There is one file of ratings, but --cases is given {len(case_paths)} times.")
        else:
            analyze_file = _analyze_archive if is_study_archive(ratings[0]) else _analyze_tables
            context = analyze_file(ratings[0], next(iter(case_paths), None), options)
        context = replace(context, title=UNPRINTABLE.sub(" ", options["title"] or context.title))
        write_files(context, out, names)
        for line in [describe_input(context), *summarize_columns(context)]:
            self.stdout.write(line)
        report_conclusion = build_conclusion(context)
        for line in filter(
            None,
            [
                context.simulated_note,
                report_conclusion.headline,
                *report_conclusion.paragraphs[:1],
                *report_conclusion.cautions,
            ],
        ):
            self.stdout.write(line.replace("−", "-"))
        self.stdout.write(f"Wrote {', '.join(names)} in {out}")


def _analyze_tables(ratings: Path, cases: Path | None, options: dict[str, Any]) -> ReportContext:
    analysis, file_hash = analyze_files(ratings, cases, build_plan(options), options)
    if options["measures"]:
        add_measure_rows(analysis.dataset, analysis.results, read_table(options["measures"], required=MEASURE_COLUMNS))
    title = f"Reader study: {ratings.name}"
    return ReportContext(analysis=analysis, title=title, ratings_file_sha256=file_hash)


def _analyze_archive(path: Path, cases: Path | None, options: dict[str, Any]) -> ReportContext:
    from analysis.archive.reading import open_archive  # Its imports would slow down the analysis of a table.

    if cases or options["column_options"] or options["blank_truth"]:
        raise InputError(
            f"{path} has its own case table, so --cases, --column and --blank-truth do not apply. To use another, "
            "unpack it and analyse inputs/ratings.csv."
        )
    if options["measures"]:
        raise InputError(f"{path} has its own image measures, so --measures does not apply.")
    with open_archive(path, str(path)) as archive:
        archive.verify_checksums()
        return archive.build_report_context(build_plan(options, Plan.from_dict(archive.load_inputs().plan)))
