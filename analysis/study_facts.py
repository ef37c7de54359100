"""Collects the `StudyFacts` of a run from the study's records."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from django.db.models import Count, Max, Min, Q, QuerySet
from django.utils import timezone
from django.utils.formats import date_format

from analysis import history, plans
from analysis.models import PlanVersion, Run
from analysis.report.study_facts import (
    Acquisition,
    Amendment,
    ArmFacts,
    ExpertPanel,
    ItemFacts,
    ReaderFacts,
    StudyFacts,
    summarize_values,
)
from analysis.stats import Plan
from analysis.stats.ratings import Ratings
from imaging.modalities import PercentileWindow, Window, WindowPreset, get_modality
from readerstudy.cases.importing.flow import compute_scan_intervals, compute_stages
from readerstudy.core import audit
from readerstudy.design.item_kinds import get_item_kind
from readerstudy.design.series_slots import list_series_slots
from readerstudy.models import CaseValue, Item, Read, ReadingSession, Role, Series, Study
from readerstudy.models.case_tables import HISTORY_COLUMN
from readerstudy.truth.lesions import load_truths
from readerstudy.truth.panel import list_verdicts

# By DICOM keyword, apart from the last three.
PARAMETER_LABELS = {
    "Manufacturer": "Manufacturer",
    "KVP": "Tube voltage, kVp",
    "XRayTubeCurrent": "Tube current, mA",
    "Exposure": "Exposure, mAs",
    "CTDIvol": "CTDIvol, mGy",
    "SpiralPitchFactor": "Pitch",
    "ConvolutionKernel": "Kernel",
    "MagneticFieldStrength": "Field strength, T",
    "RepetitionTime": "Repetition time, ms",
    "EchoTime": "Echo time, ms",
    "InversionTime": "Inversion time, ms",
    "FlipAngle": "Flip angle, degrees",
    "SliceThickness": "Slice thickness, mm",
    "slice_spacing": "Slice spacing, mm",
    "pixel_spacing": "Pixel size, mm",
    "matrix": "Matrix",
}


def collect_study_facts(run: Run, ratings: Ratings) -> StudyFacts:
    """Return the facts of the readers and cases in `ratings`, which are those of `run`."""
    study = run.study
    all_readers = list(study.members.filter(role=Role.READER))
    readers = [reader for reader in all_readers if reader.label in ratings.readers]
    cases = study.cases.filter(label__in=ratings.cases)
    sessions = ReadingSession.objects.filter(reader__in=readers).exclude(kind=ReadingSession.Kind.PRACTICE)
    reads = Read.objects.filter(session__in=sessions, case__in=cases, last_seen_at__isnull=False)
    session_counts = sessions.order_by().values("reader").annotate(count=Count("id")).values_list("count", flat=True)
    reading_period = reads.aggregate(first=Min("last_seen_at"), last=Max("last_seen_at"))
    screens = reads.filter(screen__isnull=False).values_list("screen", flat=True)
    scan_intervals = compute_scan_intervals(study)
    versions = study.plan_versions.exclude(stage=PlanVersion.Stage.DRAFT)
    plan_versions = list(versions.filter(created_at__lte=history.get_cutoff(run)))
    arm_rows = study.arms.values("key", "role", "side_by_side", "overlay", "images_from")
    return StudyFacts(
        modality=study.modality,
        is_rehearsal=study.is_rehearsal,
        instructions=study.instructions,
        arms=[ArmFacts(**row) for row in arm_rows],
        items=list(_describe_items(study)),
        has_single_reads=study.items.filter(~Q(role=Item.Role.PREFERENCE)).exists(),
        group_count=study.groups,
        repeat_percent=study.repeat_percent,
        session_counts=summarize_values(list(session_counts)),
        practice_case_count=study.cases.for_practice().count(),
        planned_washout_days=study.washout.days,
        washout=summarize_values(_compute_washout_days(study, reads)),
        reading_dates=list(dict.fromkeys(_format_date(time) for time in reading_period.values() if time)),
        readers=[
            ReaderFacts(reader.site, reader.speciality, reader.experience_years, not reader.active)
            for reader in readers
        ],
        unanalysed_reader_count=len(all_readers) - len(readers),
        grid=study.grid,
        windows_by_series_type={
            series_type.name: [_describe_window(preset, study) for preset in series_type.window_presets]
            for series_type in study.series_types.all()
        },
        image_widths=summarize_values([screen["width"] for screen in screens if screen]),
        history_case_count=CaseValue.objects.filter(case__in=cases, column__name=HISTORY_COLUMN).count(),
        scan_intervals=summarize_values([scan_intervals[case] for case in ratings.cases if case in scan_intervals]),
        flow=compute_stages(study),
        acquisitions=list(_collect_acquisitions(study, Series.objects.filter(case__in=cases, made_from=None))),
        expert_panel=summarize_expert_panel(study, set(ratings.cases)),
        plan_frozen_date=_format_date(plan_versions[0].created_at) if plan_versions else "",
        amendments=list(_describe_amendments(study, plan_versions)),
    )


def _format_date(timestamp: datetime) -> str:
    return date_format(timezone.localtime(timestamp), "j F Y")


def _compute_washout_days(study: Study, reads: QuerySet[Read]) -> list[float]:
    """Return the days from a reader's last view of a patient in one session to the first view in the next."""
    opening_events = study.events.filter(action=audit.Action.READ_OPENED).order_by("-id")
    first_opened_at = dict(opening_events.values_list("detail__read", "at"))
    view_times: dict[tuple[Any, str], dict[int, list[datetime]]] = defaultdict(lambda: defaultdict(list))
    rows = reads.order_by("session__number").values_list(
        "id", "session__reader", "session__number", "case__randomization_unit", "case__label", "last_seen_at"
    )
    for read_id, reader_id, session_number, unit, label, last_seen_at in rows:
        times = view_times[reader_id, unit or label][session_number]
        times += filter(None, [first_opened_at.get(str(read_id)), last_seen_at])
    return [
        (min(later_times) - earlier_times[-1]) / timedelta(days=1)
        for times_by_session in view_times.values()
        for earlier_times, later_times in pairwise(times_by_session.values())
    ]


def summarize_expert_panel(study: Study, case_labels: set[str]) -> ExpertPanel | None:
    """Return None unless a verdict is the stored truth: it may never have been stored, or have been replaced."""
    truths = {key: truth for key, truth in load_truths(study).items() if key[0] in case_labels}
    counts = Counter(
        verdict.status.value
        for verdict in list_verdicts(study)
        if verdict.truth and truths.get((verdict.case, verdict.item.key)) == verdict.truth
    )
    expert_count = study.members.filter(role=Role.EXPERT, active=True).count()
    return ExpertPanel(expert_count, dict(counts.most_common()), len(truths) - counts.total()) if counts else None


def _describe_window(preset: WindowPreset, study: Study) -> str:
    if isinstance(preset, Window):
        unit = get_modality(study.modality).unit
        return f"{preset.name} (level {preset.center:g}, width {f'{preset.width:g} {unit}'.strip()})"
    if isinstance(preset, PercentileWindow):
        return f"{preset.name} (percentiles {preset.low:g} to {preset.high:g})"
    return preset.name


def _describe_items(study: Study) -> Iterator[ItemFacts]:
    items = {item.key: item for item in study.items.all()}
    for item in items.values():
        parts = [f"{value} = {label}" for value, label in get_item_kind(item).choices.items()]
        if item.minimum is not None and item.maximum is not None:
            parts.append(f"{item.minimum:g} to {item.maximum:g}")
        criteria = "; ".join(parts)
        if item.kind not in (Item.Kind.LIKERT, Item.Kind.YES_NO):
            criteria = ": ".join(filter(None, [item.get_kind_display(), criteria]))
        guidance = [item.help_text]
        if condition_item := items.get(item.condition_item):
            guidance.append(f"Asked only if “{condition_item.label}” was {' or '.join(item.condition_answers)}.")
        if not item.required:
            guidance.append("Optional.")
        yield ItemFacts(item.label, item.get_role_display(), criteria, " ".join(filter(None, guidance)))


def _collect_acquisitions(study: Study, imported_series: QuerySet[Series]) -> Iterator[Acquisition]:
    for slot in list_series_slots(study):
        records = imported_series.filter(arm=slot.arm, series_type=slot.series_type).values_list("image", flat=True)
        parameters = list(map(_get_parameters, records))
        values = {
            label: _summarize_parameter(known_values, len(parameters))
            for name, label in PARAMETER_LABELS.items()
            if (known_values := [entry[name] for entry in parameters if name in entry])
        }
        if parameters:
            yield Acquisition(slot.name, len(parameters), values)


def _get_parameters(record: dict[str, Any]) -> dict[str, Any]:
    slice_count, row_count, column_count = record["shape"]
    geometry = {"pixel_spacing": record["spacing"][2], "matrix": f"{column_count}×{row_count}"}
    if slice_count > 1 and not record["slice_indices"]:
        geometry["slice_spacing"] = record["spacing"][0]
    return record["fields"] | geometry


def _summarize_parameter(values: Sequence[Any], series_count: int) -> str:
    if isinstance(values[0], str):
        counts = Counter(values).most_common()
        text = ", ".join(f"{value} (n = {count})" for value, count in counts) if len(counts) > 1 else values[0]
    else:
        text = summary.format_text(digits=2) if (summary := summarize_values(values)) else ""
    return text if len(values) == series_count else f"{text}; recorded in {len(values)}"


def _describe_amendments(study: Study, versions: Sequence[PlanVersion]) -> Iterator[Amendment]:
    for previous_version, version in pairwise(versions):
        previous_plan, plan = (Plan.from_dict(plans.load_settings(entry)) for entry in (previous_version, version))
        yield Amendment(
            _format_date(version.created_at),
            plans.describe_differences(study, previous_plan, plan),
            version.reason,
            study.events.filter(action=audit.Action.RESULTS_VIEWED, at__lt=version.created_at).exists(),
        )
