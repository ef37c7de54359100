from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from tqdm import tqdm

from readerstudy.cases.case_tables.columns import list_uses
from readerstudy.cases.case_tables.store import get_lesion_labels
from readerstudy.cases.importing.links import Link, serialize_links_csv
from readerstudy.cases.importing.local import import_from_path
from readerstudy.cases.importing.plan import JOIN, NEW, CasePlan
from readerstudy.cases.importing.storing import format_summary
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import parse_column_options
from readerstudy.core.storage import atomic_write
from readerstudy.design.studies import get_study_by_name
from readerstudy.management.base import DatabaseCommand, add_blank_truth_option, add_column_option


class Command(DatabaseCommand):
    help = "Import cases into a draft study. Cases in doubt are left out, with the reason."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("study", help="the study's name or id")
        parser.add_argument("input", type=Path, help="a folder or archive laid out as case/arm, or a manifest")
        outcome = parser.add_mutually_exclusive_group(required=True)
        outcome.add_argument("--links", type=Path, help="a new CSV file for the list that links labels to sources")
        outcome.add_argument("--dry-run", action="store_true", help="say what would be imported, and import nothing")
        parser.add_argument("--manifest", type=Path, help="a table of case, arm and path for the files in INPUT")
        add_column_option(parser)
        add_blank_truth_option(parser)
        for option, meaning in (("--as-new", "as new cases"), ("--join", "into the cases that they match")):
            help_text = f"import these in spite of doubts, {meaning}"
            parser.add_argument(option, nargs="+", action="extend", default=[], metavar="CASE", help=help_text)

    def handle(self, *args: Any, **options: Any) -> None:
        study, links_path = get_study_by_name(options["study"]), options["links"]
        if links_path and settings.HOME.resolve() in links_path.resolve().parents:
            raise InputError(f"{links_path} is in the home folder, which must hold no names. Put the list elsewhere.")

        def write_links(links: list[Link]) -> None:
            if links_path.exists():
                raise InputError(
                    f"{links_path} exists, and may be the only list of an earlier import. Name a new file."
                )
            with atomic_write(links_path) as file:
                file.write(serialize_links_csv(links))

        with tqdm(total=1, bar_format="{desc} {bar} {percentage:3.0f}%", leave=False, disable=None) as progress_bar:

            def report_progress(fraction: float, message: str) -> None:
                progress_bar.set_description_str(message, refresh=False)
                progress_bar.update(fraction - progress_bar.n)

            import_options = {key: options[key] for key in ("manifest", "as_new", "join", "dry_run", "blank_truth")}
            import_options["columns"] = parse_column_options(options["column_options"])
            result = import_from_path(
                study, options["input"], save_links=write_links, report_progress=report_progress, **import_options
            )

        for name, reason in result.skipped:
            self.stdout.write(f"Left out {name}: {reason}")
        for plan in result.plans:
            self.stdout.write(" ".join([f"{plan.source.name}:", *_describe_plan(plan)]))
        uses = list_uses(get_lesion_labels(study))
        for change in result.column_changes:
            self.stdout.write(
                f"Column “{change.column.heading}”: {uses[change.column.use]}. {change.description}".strip()
            )
        for notice in result.truth_notices:
            self.stdout.write(notice)
        if result.links:
            self.stdout.write(f"Imported {format_summary(result.plans)}. Keep {links_path}: it cannot be made again.")
        elif any(plan.scans_to_store for plan in result.plans):
            self.stdout.write(f"Would import {format_summary(result.plans)}.")
        elif any(plan.already_imported for plan in result.plans):
            self.stdout.write("Nothing new to import.")
            if any(change.values for change in result.column_changes):
                self.stdout.write(
                    "The manifest's columns were not stored. Upload it as a case table, under Analysis plan."
                )
        else:
            raise InputError(f"{options['input']}: no case could be imported.")


def _describe_plan(plan: CasePlan) -> list[str]:
    arm_listing = ", ".join(scan.arm for scan in plan.scans_to_store)
    label = plan.match.case.label if plan.match else ""
    if plan.already_imported:
        lines = [f"already imported, as {label}."]
    else:
        lines = [
            {NEW: f"new case with {arm_listing}.", JOIN: f"adds {arm_listing} to {label}."}.get(
                plan.action, "left out."
            )
        ]
    lines += plan.conflicts + plan.source.losses + plan.notices
    if plan.conflicts and not plan.is_decided:
        flags = "--as-new or --join" if JOIN in plan.options else "--as-new"
        lines.append(f"To import it all the same, name it after {flags}.")
    for arm in plan.arms:
        if arm.is_undecided:
            candidate_listing = "; ".join(f"{scan.title} ({scan.size})" for scan in arm.candidates)
            lines.append(f"Its {arm.key} arm needs a choice of series, so name one in a manifest: {candidate_listing}.")
    return lines
