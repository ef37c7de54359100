"""A reader's optional check of grey steps and display size. Checks are stored only as audit events."""

import math
import random
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from typing import Any

from django.utils import timezone

from readerstudy.core import audit
from readerstudy.models import AuditEvent, ReadingSession, Role, Study
from readerstudy.reading.sessions import lock_open_session

# The grey level of each patch's digit, by the patch's grey level. The contrast is 5% of the range at black and white,
# as in the SMPTE test pattern, and 2% between them.
DIGIT_GREYS = {0: 13, 64: 69, 128: 133, 192: 187, 255: 242}
RENDERERS = ("canvas", "cornerstone")
# In CSS pixels, in either orientation.
MIN_WINDOW_LONG_SIDE, MIN_WINDOW_SHORT_SIDE = 1280, 585
CARD_WIDTH_INCHES = 3.37  # ISO/IEC 7810 ID-1
DISPLAY_CHECK_COLUMNS = (
    *("reader", "session", "checked_at", "passed", "missed_greys", "screen_width", "screen_height"),
    *("window_width", "window_height", "pixel_ratio", "diagonal_inches", "renderer"),
)


@dataclass(frozen=True)
class Patch:
    grey: int
    digit_grey: int
    digit: int


@dataclass(frozen=True)
class DisplayReport:
    """What the browser reports. Lengths are in CSS pixels. The field names are keys of signed audit events."""

    missed_greys: list[int]
    screen_width: int
    screen_height: int
    window_width: int
    window_height: int
    pixel_ratio: float
    renderer: str
    card_width: int | None = None

    @property
    def diagonal_inches(self) -> float | None:
        if self.card_width is None:
            return None
        return round(math.hypot(self.screen_width, self.screen_height) * CARD_WIDTH_INCHES / self.card_width, 1)

    @property
    def is_window_large_enough(self) -> bool:
        short_side, long_side = sorted([self.window_width, self.window_height])
        return long_side >= MIN_WINDOW_LONG_SIDE and short_side >= MIN_WINDOW_SHORT_SIDE


@dataclass(frozen=True)
class DisplayCheck:
    """`reader` is a label, and `session` a number."""

    reader: str
    session: int
    checked_at: datetime
    report: DisplayReport

    @property
    def passed(self) -> bool:
        return not self.problems

    @property
    def problems(self) -> list[str]:
        report, problems = self.report, []
        if report.missed_greys:
            problems.append(
                f"{len(report.missed_greys)} of {len(DIGIT_GREYS)} digits were missed. "
                "Dim the room, or adjust the screen's brightness and contrast."
            )
        if not report.is_window_large_enough:
            problems.append(
                f"The window is {report.window_width}×{report.window_height}, and should be at least "
                f"{MIN_WINDOW_LONG_SIDE}×{MIN_WINDOW_SHORT_SIDE}. Enlarge it, or reduce the browser's zoom."
            )
        return problems


@dataclass(frozen=True)
class ReaderDisplayChecks:
    latest: DisplayCheck
    count: int
    failed_count: int


def generate_patches() -> list[Patch]:
    """Return the patches with random digits, so that a reader cannot pass from memory."""
    return [Patch(grey, digit_grey, random.randint(2, 9)) for grey, digit_grey in DIGIT_GREYS.items()]


def record_display_check(session: ReadingSession, report: DisplayReport) -> DisplayCheck:
    reader = session.reader
    detail = {"reader": reader.label, "session": session.number, **asdict(report)}
    with lock_open_session(session):
        audit.record(audit.Action.DISPLAY_CHECKED, study=reader.study, user=reader.user, **detail)
    return DisplayCheck(reader.label, session.number, timezone.now(), report)


def _parse_event(event: AuditEvent) -> DisplayCheck:
    report = DisplayReport(**{field.name: event.detail[field.name] for field in fields(DisplayReport)})
    return DisplayCheck(event.detail["reader"], event.detail["session"], event.at, report)


def _list_display_checks(study: Study, **filters: Any) -> list[DisplayCheck]:
    """Return the checks whose events match `filters`, oldest first."""
    return list(map(_parse_event, study.events.filter(action=audit.Action.DISPLAY_CHECKED, **filters)))


def get_latest_display_check(session: ReadingSession) -> DisplayCheck | None:
    reader = session.reader
    checks = _list_display_checks(reader.study, detail__reader=reader.label, detail__session=session.number)
    return checks[-1] if checks else None


def summarize_display_checks(study: Study) -> list[ReaderDisplayChecks]:
    """Return a summary for each reader who has made a check."""
    readers = study.members.filter(role=Role.READER).order_by("number")
    checks_by_reader: dict[str, list[DisplayCheck]] = {reader.label: [] for reader in readers}
    for check in _list_display_checks(study):
        checks_by_reader.setdefault(check.reader, []).append(check)
    return [
        ReaderDisplayChecks(checks[-1], len(checks), sum(not check.passed for check in checks))
        for checks in checks_by_reader.values()
        if checks
    ]


def build_display_check_rows(study: Study) -> Iterator[list[Any]]:
    for check in _list_display_checks(study):
        values = asdict(check.report) | {
            "reader": check.reader,
            "session": check.session,
            "checked_at": check.checked_at.isoformat(),
            "passed": int(check.passed),
            "missed_greys": " ".join(map(str, check.report.missed_greys)),
            "diagonal_inches": check.report.diagonal_inches,
        }
        yield [values[column] for column in DISPLAY_CHECK_COLUMNS]
