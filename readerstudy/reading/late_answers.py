"""Answers that arrived after their session had closed. They exist only in the audit trail, and are not analysed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from readerstudy.core import audit
from readerstudy.core.erasable_detail import iter_full_details
from readerstudy.models import Study

LATE_ANSWER_COLUMNS = ("reader", "session", "case", "arm", "item", "value", "arrived_at")


@dataclass(frozen=True)
class LateAnswer:
    reader: str
    session: int
    case: str
    arm: str
    item: str
    item_label: str
    value: Any
    at: datetime


def list_late_answers(study: Study) -> list[LateAnswer]:
    """Return the unerased late answers of `study` in arrival order. For a note, `item_label` is its key."""
    item_labels = dict(study.items.values_list("key", "label"))
    events = study.events.filter(action=audit.Action.LATE_ANSWER_RECEIVED)
    return [
        LateAnswer(
            **{name: detail[name] for name in ("reader", "session", "case", "arm", "item", "value")},
            item_label=item_labels.get(detail["item"], detail["item"]),
            at=event.at,
        )
        for event, detail in iter_full_details(events)
        if "value" in detail
    ]


def build_late_answer_rows(study: Study) -> Iterator[tuple[Any, ...]]:
    """Yield one row in `LATE_ANSWER_COLUMNS` per late answer. A list is encoded as JSON."""
    for answer in list_late_answers(study):
        value = json.dumps(answer.value) if isinstance(answer.value, list) else answer.value
        yield answer.reader, answer.session, answer.case, answer.arm, answer.item, value, answer.at.isoformat()
