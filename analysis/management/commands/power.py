from argparse import ArgumentParser
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from analysis.management.input_options import add_input_options, analyze_files
from analysis.management.plan_options import add_plan_options, build_plan
from analysis.report.context import ReportContext
from analysis.report.sizing import (
    build_sample_size_report,
    build_stated_variances,
    check_pilot_truth,
    check_stated_variances,
    load_pilot_variances,
)
from analysis.stats import Sizing, Variances
from analysis.stats.power import DEFAULT_POWER
from readerstudy.common.errors import InputError
from readerstudy.management.base import FileCommand

VARIANCE_OPTIONS = {field.name: f"--{field.name.replace('_', '-')}" for field in fields(Variances)} | {
    "cases": "--pilot-cases"
}


class Command(FileCommand):
    help = "Power and sample size of a reader study, from a pilot study's ratings or from stated variances."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("pilot", nargs="?", type=Path, help="a pilot study's ratings or marks, as for analyze")
        parser.add_argument("--effect", type=float, required=True, help="the true difference that you expect")
        parser.add_argument("--readers", type=int, metavar="N", help="of the planned study")
        parser.add_argument("--cases", type=int, metavar="N", help="of the planned study; gives its power")
        parser.add_argument("--power", type=float, default=DEFAULT_POWER, help="the target (%(default)s)")
        parser.add_argument("--case-table", type=Path, metavar="FILE", help="the pilot's truth, as for analyze --cases")
        group = parser.add_argument_group("stated variances", "Obuchowski-Rockette components, in place of a pilot.")
        for name, option in VARIANCE_OPTIONS.items():
            group.add_argument(option, dest=f"known_{name}", metavar="X", type=int if name == "cases" else float)
        add_input_options(parser)
        add_plan_options(parser)

    def handle(self, *, pilot: Path | None, case_table: Path | None, **options: Any) -> None:
        plan, variance_options = build_plan(options), {name: options[f"known_{name}"] for name in VARIANCE_OPTIONS}
        stated_variances = {name: value for name, value in variance_options.items() if value is not None}
        if options["cases"] is not None and options["readers"] is None:
            raise InputError("The power for a number of cases needs --readers too.")
        if pilot:
            check_stated_variances(stated_variances)
            analysis, _ = analyze_files(pilot, case_table, plan, options, tables=())
            pilot_context = ReportContext(analysis=analysis, title=pilot.name)
            if case_table:
                check_pilot_truth(pilot_context, case_table.name)
            variances, source = load_pilot_variances(pilot_context, options["effect"])
            variances = replace(variances, **stated_variances)
        elif missing_options := [VARIANCE_OPTIONS[name] for name in VARIANCE_OPTIONS if name not in stated_variances]:
            raise InputError(f"Give a pilot study's ratings, or state the variances: {', '.join(missing_options)}.")
        else:
            variances, source = build_stated_variances(
                stated_variances, plan.primary_endpoint, options["effect"], plan.margin, scale=plan.quality_scale
            )
        sizing = Sizing(
            variances=variances,
            effect=options["effect"],
            margin=plan.margin,
            alpha=plan.alpha,
            random_readers=plan.readers == "random",
            random_cases=plan.cases == "random",
        )
        report = build_sample_size_report(
            sizing, readers=options["readers"], cases=options["cases"], target=options["power"]
        )
        rows = [report.table.header, *([cell.text for cell in row] for row in report.table.rows)]
        table = ["".join(f"{text:>13}" for text in row) for row in rows]
        self.stdout.write(
            "\n".join([*report.sentences, source, f"{report.table.title}:", *table, report.table.caption])
        )
