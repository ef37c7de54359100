"""The report's entries and cautions on warnings accepted at launch, and on reads that were short or incomplete."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from analysis.report.elements import join_names
from readerstudy.common.text import format_count
from readerstudy.core import audit
from readerstudy.core.erasable_detail import iter_full_details
from readerstudy.models import AuditEvent, Job, Series, Study
from readerstudy.models.people import format_reader_label
from readerstudy.records.ratings import select_analysed_reads

SHORT_READ_SECONDS = 5
MIN_SEEN_SLICE_FRACTION = 0.25
CAUTION_READ_FRACTION = 0.1
# They do not concern the analysed cases.
MINOR_WARNING_KINDS = ("unfinished import", "excluded cases")


@dataclass(frozen=True)
class AcceptedWarning:
    event: AuditEvent
    kind: str
    text: str
    remarks_by_label: dict[str, str]


def _list_accepted_warnings(study: Study) -> list[AcceptedWarning]:
    """Return the warnings accepted at or after the launch, omitting those of earlier attempts that failed."""
    events = study.events.filter(action=audit.Action.FINDING_ACKNOWLEDGED).select_related("user")
    launch_jobs = study.jobs.filter(kind=Job.Kind.LAUNCH)
    if (job := launch_jobs.filter(state=Job.State.DONE).last()) and (
        previous_job := launch_jobs.filter(created_at__lt=job.created_at).last()
    ):
        events = events.filter(at__gt=previous_job.created_at)
    return [
        AcceptedWarning(event, detail["kind"], detail["text"], detail["cases"])
        for event, detail in iter_full_details(events if study.launched_at else [])
    ]


def _describe_warning(warning: AcceptedWarning) -> str:
    cases = [f"{label} ({remark})" if remark else label for label, remark in sorted(warning.remarks_by_label.items())]
    cases_text = f" Cases: {', '.join(cases)}." if cases else ""
    return f"{warning.event.user} accepted the warning “{warning.kind}”: {warning.text}{cases_text}"


@dataclass
class ReadTally:
    """The reads that meet one criterion, counted by reader label and by arm name."""

    criterion: str
    by_reader: Counter[str] = field(default_factory=Counter)
    by_arm: Counter[str] = field(default_factory=Counter)

    @property
    def count(self) -> int:
        return self.by_reader.total()

    def describe(self) -> str:
        breakdown = "; ".join(
            ", ".join(f"{name}: {count:,}" for name, count in sorted(counts.items()))
            for counts in (self.by_reader, self.by_arm)
        )
        return f"{self.count:,} {self.criterion}" + (f" ({breakdown})" if self.count else "")


@dataclass(frozen=True)
class ReadCounts:
    """Counts of finished, analysed reads. An untracked read has no viewer activity, as when a script answered it."""

    tracked_count: int
    untracked_count: int
    tallies: tuple[ReadTally, ...]


def count_reads(study: Study, until: datetime) -> ReadCounts:
    short_reads = ReadTally(f"took less than {SHORT_READ_SECONDS} s of active time")
    partial_reads = ReadTally(f"showed less than {MIN_SEEN_SLICE_FRACTION:.0%} of the slices")
    reads = select_analysed_reads(study).filter(finished=True).exclude(last_seen_at__gt=until)
    slice_counts = dict(Series.objects.filter(case__study=study).values_list("id", "display__shape__0"))
    arm_names, tracked_count, untracked_count = study.get_arm_names(), 0, 0
    rows = reads.iterate_rows("session__reader__number", "seconds", "slices_seen", "viewports__series")
    for arm_keys, reader_number, seconds, seen_slices, series_id in rows:
        if not seconds and not seen_slices:
            untracked_count += 1
            continue
        tracked_count += 1
        is_partial = len(seen_slices) < MIN_SEEN_SLICE_FRACTION * slice_counts[series_id]
        for tally, applies in ((short_reads, seconds < SHORT_READ_SECONDS), (partial_reads, is_partial)):
            if applies:
                tally.by_reader[format_reader_label(reader_number)] += 1
                tally.by_arm[arm_names[arm_keys[0]] if len(arm_keys) == 1 else "side by side"] += 1
    return ReadCounts(tracked_count, untracked_count, (short_reads, partial_reads))


def _describe_reads(counts: ReadCounts) -> Iterator[str]:
    if counts.tracked_count:
        tallies_text = ", and ".join(tally.describe() for tally in counts.tallies)
        yield f"Of {format_count(counts.tracked_count, 'finished read')}, {tallies_text}. They are all analysed."
    if counts.untracked_count:
        yield f"No time or slices were recorded for {format_count(counts.untracked_count, 'finished read')}."


def list_entries(study: Study, until: datetime | None) -> Iterator[tuple[datetime, str]]:
    """Yield (timestamp, description). The reads are counted only for a report, which has an `until`."""
    for warning in _list_accepted_warnings(study):
        yield warning.event.at, _describe_warning(warning)
    if until and (text := " ".join(_describe_reads(count_reads(study, until)))):
        yield until, text


def list_cautions(study: Study, until: datetime) -> Iterator[str]:
    warnings = [warning for warning in _list_accepted_warnings(study) if warning.event.at <= until]
    if kinds := [
        kind for kind in dict.fromkeys(warning.kind for warning in warnings) if kind not in MINOR_WARNING_KINDS
    ]:
        yield f"Warnings of the check before launch were accepted: {join_names(kinds)}. The record lists their cases."
    counts = count_reads(study, until)
    for tally in counts.tallies:
        if tally.count and tally.count >= CAUTION_READ_FRACTION * counts.tracked_count:
            yield f"{tally.count:,} of {format_count(counts.tracked_count, 'read')} {tally.criterion}."
