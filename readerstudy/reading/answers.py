"""Saving answers, notes and annotations. Storage is append-only: each amendment is a new version."""

from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from readerstudy.common.errors import InputError
from readerstudy.core import audit, database
from readerstudy.design.conditions import select_asked_items
from readerstudy.design.item_kinds import validate_text
from readerstudy.models import AnnotationSet, Answer, CaseAnswer, Item, Note, Read
from readerstudy.models.design import MARKS_KEY, NOTE_KEYS
from readerstudy.reading.aided import check_answers_editable
from readerstudy.reading.annotations import create_annotation_set, validate_item_answer, validate_marks
from readerstudy.reading.sessions import SessionLockedError, check_session_open, record_read_event, track_read_access

AnswerVersion = Answer | Note | AnnotationSet

LATE_ANSWER_NOTICE = "The late answer is in the study's records, where the coordinator can see it, but is not analysed."


class StaleAnswerError(Exception):
    """The request's `base_version` is not the current version, or its `request_id` is already stored."""

    def __init__(self, current: AnswerVersion | CaseAnswer | None) -> None:
        self.current = current


def get_read_items(read: Read) -> QuerySet[Item]:
    items = Item.objects.filter(study_id=read.session.reader.study_id)
    return (items.filter if read.is_side_by_side else items.exclude)(role=Item.Role.PREFERENCE)


def _load_items(read: Read) -> dict[str, Item]:
    return {item.key: item for item in get_read_items(read)}


def get_current_answers(read: Read) -> dict[str, AnswerVersion]:
    """Return the latest version of each answer, each note and the marks, by key."""
    annotation_sets = read.annotation_sets.select_related("item").order_by("version")
    return {
        **{answer.item.key: answer for answer in read.answers.select_related("item").order_by("version")},
        **{note.key: note for note in read.notes.order_by("version")},
        **{annotation_set.key: annotation_set for annotation_set in annotation_sets},
    }


def _validate_value(read: Read, items: dict[str, Item], key: str, value: Any) -> Any:
    if key not in (*items, *NOTE_KEYS, MARKS_KEY):
        raise InputError("This read has no such item.")
    if value is None:
        return None
    if key == MARKS_KEY:
        return validate_marks(value, read, items)
    if key in NOTE_KEYS:
        return validate_text(value, "A note")
    return validate_item_answer(items[key], value, read.shown_series)


def _is_annotation_key(items: dict[str, Item], key: str) -> bool:
    return key == MARKS_KEY or (key in items and items[key].kind in Item.ANNOTATION_KINDS)


def _get_versions(read: Read, items: dict[str, Item], key: str) -> QuerySet[Any]:
    if _is_annotation_key(items, key):
        return read.annotation_sets.filter(item=items.get(key))
    return read.notes.filter(key=key) if key in NOTE_KEYS else read.answers.filter(item__key=key)


def save_answer(read: Read, *, item: str, value: Any, base_version: int, request_id: UUID) -> AnswerVersion:
    """Save a new version for `item`, an item key, one of `NOTE_KEYS` or `MARKS_KEY`. A `value` of None retracts it.

    An item whose condition is not met is saved too: the answer that reveals it may still be in a browser's outbox.
    """
    try:
        return _add_version(read, item, value, base_version, request_id)
    except (StaleAnswerError, SessionLockedError) as error:
        # A client that lost the response retries with the same `request_id`, possibly after the session has closed.
        items = _load_items(read)
        if saved_answer := _get_versions(read, items, item).filter(request_id=request_id).first():
            return saved_answer
        if isinstance(error, SessionLockedError) and read.last_seen_at:
            _record_late_answer(read, item, _validate_value(read, items, item, value), request_id)
            raise SessionLockedError(f"{error} {LATE_ANSWER_NOTICE}") from error
        raise


def _record_late_answer(read: Read, key: str, value: Any, request_id: UUID) -> None:
    """Record in the audit log an answer received after the session closed, once per `request_id`."""
    with database.acquire_write_lock(), transaction.atomic():
        events = read.session.reader.study.lock_for_update().events
        if not events.filter(action=audit.Action.LATE_ANSWER_RECEIVED, detail__request_id=str(request_id)).exists():
            record_read_event(
                read,
                audit.Action.LATE_ANSWER_RECEIVED,
                item=key,
                erasable={read.case: {"value": value}},
                request_id=str(request_id),
            )


def _create_version(read: Read, items: dict[str, Item], key: str, value: Any, **version_fields: Any) -> AnswerVersion:
    if _is_annotation_key(items, key):
        return create_annotation_set(read, items.get(key), value, items, **version_fields)
    if key in NOTE_KEYS:
        return read.notes.create(key=key, value=value, **version_fields)
    return read.answers.create(item=items[key], value=value, **version_fields)


def _update_progress(read: Read, items: dict[str, Item]) -> None:
    """Set `finished` and `unreadable_reason` from the current answers and notes."""
    values = dict(read.answers.order_by("version").values_list("item__key", "value"))
    values.update(read.notes.order_by("version").values_list("key", "value"))
    for key, item in items.items():
        if item.kind in Item.ANNOTATION_KINDS and (
            latest := _get_versions(read, items, key).order_by("version").last()
        ):
            values[key] = latest.value
    read.unreadable_reason = values.get("unreadable") or ""
    asked_items = select_asked_items(items.values(), values)
    has_required_answers = all(values.get(key) is not None for key, item in asked_items.items() if item.required)
    read.finished = bool(read.unreadable_reason) or has_required_answers
    read.save(update_fields=["finished", "unreadable_reason"])


def _add_version(read: Read, key: str, value: Any, base_version: int, request_id: UUID) -> AnswerVersion:
    """Insert and return version `base_version + 1` of `key`. Raise StaleAnswerError if it is stale or a duplicate.

    Queries load tuples instead of model instances, to minimize the time under the write lock.
    """
    # Measuring a shape loads a volume, so it precedes the lock. The items cannot change once a read has been opened.
    is_validated_early = isinstance(value, list) and read.last_seen_at is not None
    if is_validated_early:
        check_session_open(read.session)
        value = _validate_value(read, _load_items(read), key, value)
    with track_read_access(read):
        items = _load_items(read)
        if not is_validated_early:
            value = _validate_value(read, items, key, value)
        versions = _get_versions(read, items, key)
        request_ids_by_version = dict(versions.values_list("version", "request_id"))
        if base_version != max(request_ids_by_version, default=0) or request_id in request_ids_by_version.values():
            raise StaleAnswerError(versions.order_by("version").last())
        check_answers_editable(read)
        saved_answer = _create_version(read, items, key, value, version=base_version + 1, request_id=request_id)
        _update_progress(read, items)
        record_read_event(
            read,
            audit.Action.ANSWER_CHANGED if base_version else audit.Action.ANSWERED,
            item=key,
            version=base_version + 1,
            erasable={read.case: {"value": value}},
        )
        return saved_answer
