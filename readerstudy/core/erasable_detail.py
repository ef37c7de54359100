"""Loads the patient data of audit events, which is stored apart from their signed detail. See `audit.record`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

from django.db.models import F

from readerstudy.core.database import cast_to_text, create_json_parser
from readerstudy.models import ErasableDetail

# In an event's signed detail: the salted hash of each `ErasableDetail`, by case label.
HASHES_KEY = "erasable"
EVENT_BATCH_SIZE = 2000


class EventRow(Protocol):
    """An `AuditEvent`, or a named tuple of its fields."""

    @property
    def id(self) -> int: ...

    @property
    def action(self) -> str: ...

    @property
    def detail(self) -> Any: ...


EventRowT = TypeVar("EventRowT", bound=EventRow)


class DetailRow(NamedTuple):
    case_label: str
    salt: str
    content: dict[str, Any]


def iter_detail_rows(
    events: Iterable[EventRowT], *, skipped_actions: Collection[str] = ()
) -> Iterator[tuple[EventRowT, list[DetailRow]]]:
    """Yield each of `events` with its erasable rows. Rows that refer to another study's case are omitted."""
    event_iterator = iter(events)
    while batch := list(islice(event_iterator, EVENT_BATCH_SIZE)):
        event_ids = [event.id for event in batch if event.action not in skipped_actions]
        details = ErasableDetail.objects.filter(event__in=event_ids, case__study=F("event__study"))
        rows = details.values_list("event", "case__label", "salt", cast_to_text("content"))
        rows_by_event, parse_json = defaultdict(list), create_json_parser()
        for event_id, case_label, salt, content in rows:
            rows_by_event[event_id].append(DetailRow(case_label, salt, parse_json(content)))
        for event in batch:
            yield event, rows_by_event[event.id]


def merge_detail(signed_detail: dict[str, Any], rows: Iterable[DetailRow]) -> dict[str, Any]:
    """Return `signed_detail` with the content of `rows` in place of its hashes. Nested mappings are combined."""
    detail = {key: value for key, value in signed_detail.items() if key != HASHES_KEY}
    for row in rows:
        for key, value in row.content.items():
            is_nested = isinstance(value, dict) and isinstance(detail.get(key), dict)
            detail[key] = detail[key] | value if is_nested else value
    return detail


def iter_full_details(
    events: Iterable[EventRowT], *, skipped_actions: Collection[str] = ()
) -> Iterator[tuple[EventRowT, dict[str, Any]]]:
    """Yield each of `events` with its signed and erasable detail merged. The keys of erased content are absent.

    skipped_actions: the actions whose erasable detail is not loaded, to save time.
    """
    for event, rows in iter_detail_rows(events, skipped_actions=skipped_actions):
        yield event, merge_detail(event.detail, rows)
