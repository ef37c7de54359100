"""The analysis of several files of ratings or study archives, with the options that say what their labels mean."""

import io
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.archive.detection import is_study_archive
from analysis.inputs import CASES_TABLE, MEASURES_TABLE, RATINGS_TABLE, read_mark_tables
from analysis.management.input_options import read_inputs
from analysis.management.plan_options import build_plan
from analysis.report.context import ReportContext
from analysis.stats import Plan, analyze, join_ratings, read_ratings
from analysis.stats.cases import read_exported_cases
from analysis.stats.endpoints.base import ItemRole
from analysis.stats.estimate import Scale
from analysis.stats.joined_marks import MarkSource, join_marks
from analysis.stats.joining import LabelRule
from analysis.stats.plan import ITEM_LIST_SETTINGS
from readerstudy.common.errors import InputError
from readerstudy.common.tables import compute_column_key

JOIN_OPTIONS = ("case_labels", "reader_labels", "arm_labels", "same_arms")


@dataclass(frozen=True)
class _ArchiveContent:
    ratings: pd.DataFrame
    cases: pd.DataFrame
    plan: Plan
    item_labels: dict[str, str]
    cautions: list[str]
    mark_tables: dict[str, pd.DataFrame]


def add_join_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("several files", "What a label means if it is in more than one file.")
    rules = [rule.value for rule in LabelRule]
    group.add_argument("--case-labels", choices=rules, help="needed where there is no case_uid")
    group.add_argument("--reader-labels", choices=rules, help="needed where there is no reader_uid")
    group.add_argument("--arm-labels", choices=rules, help="distinct arms get their file's number: corrected_2")
    group.add_argument("--same-arms", nargs="+", default=(), metavar="ARM", help="the same images; others are distinct")


def _read_archive(path: Path) -> _ArchiveContent:
    from analysis.archive.reading import open_archive  # Its imports would slow down the analysis of tables.

    with open_archive(path, str(path)) as archive:
        archive.verify_checksums()
        inputs, context = archive.load_inputs(), archive.build_report_context()
    cautions = list(context.cautions)
    if MEASURES_TABLE in inputs.tables:
        cautions.append("Its image measures are not joined. Analyse the archive alone to get them.")
    return _ArchiveContent(
        read_ratings(io.BytesIO(inputs.tables[RATINGS_TABLE]), name=str(path)),
        read_exported_cases(io.BytesIO(inputs.tables[CASES_TABLE])),
        Plan.from_dict(inputs.plan),
        dict(context.item_labels),
        [f"{path.name}: {caution}" for caution in cautions],
        read_mark_tables(inputs),
    )


def _merge_plans(archives: Sequence[_ArchiveContent]) -> Plan:
    """Return the last archive's plan, with the items of all and without its arms and margin."""
    if not archives:
        return Plan()
    plans = [archive.plan for archive in archives]
    descriptions: dict[str, tuple[Scale | None, bool]] = {}
    for archive in archives:
        for item in archive.plan.get_items(ItemRole.QUALITY) + archive.plan.get_items(ItemRole.LESION):
            description = archive.plan.get_stated_scale(item), item in (archive.plan.lower_is_better or ())
            if descriptions.setdefault(item, description) != description:
                name = archive.ratings.attrs["name"]
                raise InputError(f"The item {item} of {name} has another scale or direction in an earlier archive.")
    settings: dict[str, Any] = {
        name: tuple(dict.fromkeys(entry for plan in plans for entry in getattr(plan, name) or ()))
        for name in (*ITEM_LIST_SETTINGS, "lower_is_better", "subgroups")
    }
    plan = replace(plans[-1], baseline=None, candidate=None, margin=None, item_scales=None, **settings)
    item_scales = {
        item: scale for item, (scale, _) in descriptions.items() if scale and scale != plan.get_stated_scale(item)
    }
    return replace(plan, item_scales=item_scales)


def _check_mark_items(archives: Sequence[_ArchiveContent]) -> None:
    """Raise InputError if a name, which is “marks” for any study's only item of marks, has two labels."""
    labels: dict[str, str | None] = {}
    for archive in archives:
        for item in archive.plan.get_items(ItemRole.MARK) if archive.mark_tables else ():
            if labels.setdefault(item, label := archive.item_labels.get(item)) != label:
                name = archive.ratings.attrs["name"]
                raise InputError(f"The marks of {name} are of “{label}”, and an earlier archive's of “{labels[item]}”.")


def analyze_joined_files(paths: Sequence[Path], case_paths: Sequence[Path], options: dict[str, Any]) -> ReportContext:
    """Analyse `paths` together. `case_paths` has one table for each path that is no archive, one for all, or none."""
    if options["measures"]:
        raise InputError("--measures belongs to one study, so it does not apply to several files of ratings.")
    archives = {path: _read_archive(path) for path in paths if is_study_archive(path)}
    table_count = len(paths) - sum(path in archives for path in paths)
    if len(case_paths) not in (0, min(1, table_count), table_count):
        raise InputError(f"Give --cases once for each of the {table_count} tables of ratings, or once for all of them.")
    _check_mark_items(list(archives.values()))
    plan = build_plan(options, _merge_plans(list(archives.values())))
    remaining_case_paths = iter(list(case_paths) * table_count)
    inputs = [
        (archives[path].ratings, archives[path].cases)
        if path in archives
        else read_inputs(path, next(remaining_case_paths, None), plan, options)
        for path in paths
    ]
    case_tables = [cases for _, cases in inputs]
    joined = join_ratings(
        [ratings for ratings, _ in inputs],
        case_tables[:1] if len(case_paths) == 1 and not archives else case_tables,
        rank_items=plan.rank_items or (),
        **{name: options[name] for name in JOIN_OPTIONS},
    )
    if plan.rank_items:
        rank_keys = set(map(compute_column_key, plan.rank_items))
        item_names = [pair for labels in joined.new_labels for pair in labels["item"].items()]
        renamed_items = [new for old, new in item_names if old != new and compute_column_key(old) in rank_keys]
        plan = replace(plan, rank_items=(*plan.rank_items, *renamed_items))
    mark_tables = join_marks(
        [
            MarkSource(name=path.name, new_labels=new_labels, **archives[path].mark_tables)
            for path, new_labels in zip(paths, joined.new_labels, strict=True)
            if path in archives and archives[path].mark_tables
        ]
    )
    return ReportContext(
        analysis=analyze(
            joined.ratings, plan, cases=joined.cases, marks=mark_tables.get("marks"), lesions=mark_tables.get("lesions")
        ),
        title=f"Reader study: {', '.join(path.name for path in paths)}",
        item_labels={key: label for archive in archives.values() for key, label in archive.item_labels.items()},
        cautions=[*joined.notes, *(caution for archive in archives.values() for caution in archive.cautions)],
        ratings_file_sha256=", ".join(ratings.attrs["sha256"] for ratings, _ in inputs),
    )
