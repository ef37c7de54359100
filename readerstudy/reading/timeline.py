"""The layout of reading sessions on a common time axis."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from readerstudy.models import Member
from readerstudy.reading.progress import SessionProgress


@dataclass(frozen=True)
class Bar:
    """One session on the timeline. `left` and `width` are percentages of the axis."""

    progress: SessionProgress
    left: float
    width: float


@dataclass(frozen=True)
class Row:
    """One reader's bars. `current` is the first unclosed or unfinished session, or None if there is none."""

    bars: list[Bar]
    current: SessionProgress | None

    @property
    def finished_at(self) -> datetime | None:
        """The completion time, or None if a read is unfinished. Capped at now, since `end` may be a projection."""
        return None if self.current else min(self.bars[-1].progress.end, timezone.now())


@dataclass(frozen=True)
class Timeline:
    start: datetime
    end: datetime
    today_percent: float
    rows: dict[Member, Row]


def build_timeline(progress_by_reader: dict[Member, list[SessionProgress]]) -> Timeline | None:
    visible_sessions = {
        reader: [progress for progress in sessions if progress.state != "closed" or progress.finished]
        for reader, sessions in progress_by_reader.items()
    }
    all_sessions = [progress for sessions in visible_sessions.values() for progress in sessions]
    if not progress_by_reader:
        return None
    now = timezone.now()
    start, end = (
        min((progress.start for progress in all_sessions), default=now),
        max((progress.end for progress in all_sessions), default=now),
    )

    def compute_percentage(span: timedelta) -> float:
        return round(100 * span / max(end - start, timedelta(days=1)), 2)

    rows = {
        reader: Row(
            [
                Bar(
                    progress,
                    compute_percentage(progress.start - start),
                    compute_percentage(progress.end - progress.start),
                )
                for progress in sessions
            ],
            next(
                (
                    progress
                    for progress in progress_by_reader[reader]
                    if progress.state != "closed" or progress.finished < progress.total
                ),
                None,
            ),
        )
        for reader, sessions in visible_sessions.items()
    }
    return Timeline(start, end, compute_percentage(now - start), rows)
