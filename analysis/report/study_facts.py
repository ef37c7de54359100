"""What a study's records say about its conduct, as plain data. It names no user and no case."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from readerstudy.cases.importing.flow_stage import Stage


@dataclass(frozen=True)
class Summary:
    count: int
    median: float
    minimum: float
    maximum: float

    def format_text(self, unit: str = "", digits: int = 1) -> str:
        """Return text such as “15 days (range 14 to 21)”, which starts with the median."""
        median, low, high = (f"{round(value, digits):g}" for value in (self.median, self.minimum, self.maximum))
        return f"{median} {unit}".strip() + ("" if low == high else f" (range {low} to {high})")


def summarize_values(values: Sequence[float]) -> Summary | None:
    return Summary(len(values), statistics.median(values), min(values), max(values)) if values else None


@dataclass(frozen=True)
class ArmFacts:
    """The fields of an `Arm`."""

    key: str
    role: str
    side_by_side: bool
    overlay: str
    images_from: str


@dataclass(frozen=True)
class ItemFacts:
    """`criteria` describes the possible answers, and `guidance` the help text and condition."""

    label: str
    purpose: str
    criteria: str
    guidance: str


@dataclass(frozen=True)
class ReaderFacts:
    site: str
    speciality: str
    experience_years: int | None
    is_withdrawn: bool


@dataclass(frozen=True)
class Acquisition:
    """The imported series of one arm and series type. `values` has a text for each recorded parameter, by label."""

    name: str
    series_count: int
    values: dict[str, str]


@dataclass(frozen=True)
class Amendment:
    date: str
    changes: str
    reason: str
    is_after_results: bool


@dataclass(frozen=True)
class ExpertPanel:
    """`counts_by_status` counts the verdicts that are the stored truth, and `other_truth_count` all other truths."""

    expert_count: int
    counts_by_status: dict[str, int]
    other_truth_count: int


@dataclass(frozen=True, kw_only=True)
class StudyFacts:
    """`readers` are those analysed. `washout` has the days between a reader's consecutive sessions with a patient."""

    modality: str
    is_rehearsal: bool
    instructions: str
    arms: list[ArmFacts]
    items: list[ItemFacts]
    has_single_reads: bool
    group_count: int
    repeat_percent: int
    session_counts: Summary | None
    practice_case_count: int
    planned_washout_days: int
    washout: Summary | None
    reading_dates: list[str]
    readers: list[ReaderFacts]
    unanalysed_reader_count: int
    grid: str
    windows_by_series_type: dict[str, list[str]]
    image_widths: Summary | None
    history_case_count: int
    scan_intervals: Summary | None
    flow: list[Stage]
    acquisitions: list[Acquisition]
    expert_panel: ExpertPanel | None
    plan_frozen_date: str
    amendments: list[Amendment]
