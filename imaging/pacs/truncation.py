"""Detects a result limit that a server applies without a warning."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from statistics import median_low

from imaging.pacs.client import Filters, ResponseError
from imaging.scan_results import Exam

SECONDS_PER_DAY = 86_400


class TruncationDetector:
    """Repeats a search on subranges of date and time. A truncated search lacks a match that a subrange returns."""

    def __init__(self) -> None:
        # A lower bound on the server's result limit. A smaller result needs no further query.
        self._min_result_limit = 2

    def is_truncated(
        self, filters: Filters, exams_by_uid: Mapping[str, Exam], search_uids: Callable[[Filters], Iterable[str]]
    ) -> bool:
        """`exams_by_uid` is the result for `filters`, and `search_uids` returns the UIDs that match other filters."""
        if len(exams_by_uid) < self._min_result_limit:
            return False

        def has_further_matches(range_filters: Filters) -> bool:
            return any(uid not in exams_by_uid for uid in search_uids({**filters, **range_filters}))

        date_ranges = _split_date_range(filters.get("StudyDate", ""), exams_by_uid.values())
        if any(has_further_matches({"StudyDate": date_range}) for date_range in date_ranges):
            return True
        # A server may reject StudyTime as a matching key, which does not indicate truncation.
        with suppress(ResponseError):
            if any(map(has_further_matches, _build_time_range_filters(exams_by_uid.values()))):
                return True
        self._min_result_limit = len(exams_by_uid)
        return False


def _split_date_range(date_range: str, exams: Iterable[Exam]) -> list[str]:
    """Return the parts of `date_range` ("" for all dates) before, on and after the median date of `exams`."""
    first_date, separator, last_date = date_range.partition("-")
    exam_dates = sorted(exam_date for exam in exams if (exam_date := exam.date) and date.min < exam_date < date.max)
    if not exam_dates or (first_date and not separator):
        return []
    previous_date, median_date, next_date = (
        (exam_dates[len(exam_dates) // 2] + timedelta(day_offset)).isoformat().replace("-", "")
        for day_offset in (-1, 0, 1)
    )
    if not first_date <= median_date <= (last_date or median_date):
        return []
    date_ranges = (first_date, previous_date), (median_date, median_date), (next_date, last_date)
    return [f"{start}-{end}" for start, end in date_ranges if not end or start <= end]


def _build_time_range_filters(exams: Collection[Exam]) -> list[dict[str, str]]:
    """Return filters for the times before, at and after the median time of `exams`, if they all share one date."""
    exam_date, *other_dates = {exam.date for exam in exams}
    if other_dates or not exam_date:
        return []
    median_second = median_low(exam.second for exam in exams)
    time_ranges = (0, median_second - 1), (median_second, median_second), (median_second + 1, SECONDS_PER_DAY - 1)
    return [
        {
            "StudyDate": f"{exam_date:%Y%m%d}-{exam_date:%Y%m%d}",
            "StudyTime": "-".join(time.strftime("%H%M%S", time.gmtime(second)) for second in (start, end)),
        }
        for start, end in time_ranges
        if start <= end
    ]
