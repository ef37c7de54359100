"""The pilot study of the sample size page: a finished study, or uploaded files."""

import base64
import io
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Self

from analysis import plans, runs
from analysis.inputs import analyze_inputs
from analysis.mark_items import get_item_labels
from analysis.report.context import ReportContext
from analysis.report.sizing import check_pilot_truth
from analysis.stats import Plan, analyze, read_cases, read_lesions, read_marks, read_ratings
from analysis.stats.endpoints.base import ItemRole
from analysis.stats.files import MarksTableError
from analysis.stats.peer_formats import FreeResponseWorkbookError
from analysis.stats.plan import ALL_LESIONS, PAPER_QUALITY
from analysis.stats.ratings import DEFAULT_ITEM
from readerstudy.common import tables
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import ColumnError, compute_column_key
from readerstudy.models import Study

# Two encoded files must fit Django's limit of 2.5 MB on a form's fields.
MAX_ENCODED_BYTES = 1_000_000


@dataclass(frozen=True)
class Upload:
    """An uploaded table. It is sent back in a hidden field with each request, so the server stores nothing."""

    name: str
    content: bytes

    @classmethod
    def from_file(cls, file: IO[bytes]) -> Self:
        content, name = tables.read_bytes(file)
        return cls(name, content)

    @classmethod
    def decode(cls, text: str) -> Self:
        try:
            name, encoded_content = json.loads(text)
            return cls(
                str(name), zlib.decompressobj().decompress(base64.b64decode(encoded_content), tables.MAX_BYTES + 1)
            )
        except (ValueError, TypeError, RecursionError, zlib.error) as error:
            raise InputError("The pilot file was damaged on its way. Choose it again.") from error

    def encode(self) -> str:
        """Return the upload as JSON with compressed base64 content, or "" if that exceeds `MAX_ENCODED_BYTES`."""
        encoded_content = base64.b64encode(zlib.compress(self.content, 3))
        return json.dumps([self.name, encoded_content.decode()]) if len(encoded_content) <= MAX_ENCODED_BYTES else ""


@dataclass(frozen=True, kw_only=True)
class PilotChoices:
    """The user's choices; "" means automatic. `reference` is the arm from whose reads the truth is derived."""

    item: str
    endpoint: str
    reference: str
    rating_columns: Mapping[str, str]
    case_columns: Mapping[str, str]
    blank_truth: str


@dataclass
class PilotOptions:
    """Choices for the form's select fields. Loaders fill it incrementally, so it is usable after an error."""

    items: dict[str, str] = field(default_factory=dict)
    arms: list[str] = field(default_factory=list)
    rating_headings: list[str] = field(default_factory=list)
    detected_roles: dict[str, str] = field(default_factory=dict)
    case_headings: list[str] = field(default_factory=list)


def load_study_pilot(study: Study, choices: PilotChoices, options: PilotOptions) -> ReportContext:
    plan, labels = plans.get_current_plan(study), get_item_labels(study)
    item_lists = plan.quality_items, plan.lesion_items, plan.rank_items, plan.mark_items
    options.items = {key: labels[key] for keys in item_lists for key in keys or ()}
    if choices.item or choices.endpoint:
        plan = replace(plan, primary_item=choices.item or None, endpoint=choices.endpoint or None)
    analysis = analyze_inputs(runs.build_inputs(study, replace(plan, margin=None)), tables=())
    return ReportContext(analysis=analysis, title=study.name, item_labels=labels)


def load_file_pilot(
    ratings: Upload, cases: Upload | None, choices: PilotChoices, options: PilotOptions
) -> ReportContext:
    try:
        frame = read_ratings(
            io.BytesIO(ratings.content),
            column_map=choices.rating_columns,
            blank_truth=choices.blank_truth,
            name=ratings.name,
        )
    except ColumnError as error:
        options.rating_headings = error.headings
        raise
    except FreeResponseWorkbookError:
        return _load_marks_pilot(ratings, ratings, choices)
    except MarksTableError as error:
        if cases is None:
            raise InputError(f"{ratings.name} holds marks. Choose their lesion list as its case table.") from error
        return _load_marks_pilot(ratings, cases, choices)
    options.rating_headings, options.detected_roles = frame.attrs.get("headings", []), frame.attrs.get("roles", {})
    options.items = {item: item for item in frame["item"].unique()} if "item" in frame else {}
    options.arms = list(frame["arm"].unique()) if "arm" in frame else []
    items = list(options.items) or [DEFAULT_ITEM]
    item = items[0] if len(items) == 1 else choices.item

    case_frame = None
    if cases:
        column_map = dict(choices.case_columns)
        if item and "truth" in column_map:
            column_map[compute_column_key(item)] = column_map.pop("truth")
        try:
            case_frame = read_cases(
                io.BytesIO(cases.content), column_map=column_map, blank_truth=choices.blank_truth, name=cases.name
            )
        except ColumnError as error:
            options.case_headings = error.headings
            raise
        options.case_headings = list(case_frame.attrs["headings"].values())
    analysis = analyze(frame, _build_plan(item, choices), cases=case_frame, tables=())
    if not analysis.plan.primary_item:
        raise InputError(f"Choose the item of {ratings.name} whose variances to use.")
    pilot_context = ReportContext(analysis=analysis, title=ratings.name)
    if cases:
        check_pilot_truth(pilot_context, cases.name)
    return pilot_context


def _load_marks_pilot(marks: Upload, lesions: Upload, choices: PilotChoices) -> ReportContext:
    analysis = analyze(
        plan=Plan(endpoint=choices.endpoint or None),
        marks=read_marks(io.BytesIO(marks.content), name=marks.name),
        lesions=read_lesions(io.BytesIO(lesions.content), name=lesions.name),
        tables=(),
    )
    return ReportContext(analysis=analysis, title=marks.name)


def _build_plan(item: str, choices: PilotChoices) -> Plan:
    plan = Plan(primary_item=item or None, endpoint=choices.endpoint or None)
    if choices.reference:
        plan = replace(plan, reference=choices.reference, truth="reference")
    if item in ("", ALL_LESIONS):
        return plan
    if plan.comparison_endpoint.item_role is ItemRole.RANK:
        return replace(plan, rank_items=(item,))
    if plan.endpoint:
        is_quality_item = plan.comparison_endpoint.item_role is not ItemRole.LESION
    else:
        is_quality_item = compute_column_key(item) in PAPER_QUALITY
    if is_quality_item:
        return replace(plan, quality_items=(item,), lesion_items=())
    return replace(plan, quality_items=(), lesion_items=(item,))
