"""The answers that count: the latest versions, in reads that are analysed, to the items that are asked."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet

from readerstudy.core.database import ROW_BATCH_SIZE, cast_to_text, create_json_parser
from readerstudy.design.conditions import select_asked_items
from readerstudy.models import AnnotationSet, Answer, Item, Read, Study
from readerstudy.models.people import format_reader_label
from readerstudy.models.reading import ReadQuerySet


@dataclass(frozen=True, slots=True)
class AnsweredRead:
    """`values` has the non-null answers by item key, in design order. `hidden_keys` are the items not asked."""

    id: UUID
    reader: str
    case: str
    arm_keys: tuple[str, ...]
    session: int
    position: int
    seconds: float
    repeat: int
    values: dict[str, Any]
    hidden_keys: frozenset[str]


def select_analysed_reads(study: Study) -> ReadQuerySet:
    return Read.objects.filter(
        session__reader__study=study,
        case__in=study.cases.analysed(),
        session__reader__in_analysis=True,
        unreadable_reason="",
    )


def select_current_annotation_sets(study: Study) -> QuerySet[AnnotationSet]:
    """Return the latest version of each drawn answer and of each read's lesion marks."""
    newer_sets = AnnotationSet.objects.filter(read=OuterRef("read"), version__gt=OuterRef("version"))
    annotation_sets = AnnotationSet.objects.filter(read__session__reader__study=study)
    answer_sets = annotation_sets.filter(~Exists(newer_sets.filter(item=OuterRef("item"))), item__isnull=False)
    return answer_sets | annotation_sets.filter(~Exists(newer_sets.filter(item=None)), item=None)


def _load_latest_values(study: Study, reads: ReadQuerySet) -> dict[str, dict[str, Any]]:
    """Return the latest value by item key, by read id as the database's text."""
    values_by_read: dict[str, dict[str, Any]] = defaultdict(dict)
    item_keys, parse_value = dict(study.items.values_list(cast_to_text("id"), "key")), create_json_parser()
    answers = Answer.objects.filter(read__in=reads).order_by("version")
    for read_id, item_id, value in answers.values_list(*map(cast_to_text, ("read", "item", "value"))).iterator():
        values_by_read[read_id][item_keys[item_id]] = parse_value(value)
    annotation_sets: Any = select_current_annotation_sets(study).filter(read__in=reads, item__isnull=False)
    annotation_sets = annotation_sets.select_related("item").prefetch_related("annotations")
    for annotation_set in annotation_sets.annotate(read_text=cast_to_text("read")).iterator(ROW_BATCH_SIZE):
        values_by_read[annotation_set.read_text][annotation_set.key] = annotation_set.value
    return values_by_read


def iterate_answered_reads(study: Study, **filters: Any) -> Iterator[AnsweredRead]:
    """Yield the analysed reads that match `filters`, in reading order, without stale answers to hidden items."""
    items: list[Item] = list(study.items.all())
    conditional_keys = frozenset(item.key for item in items if item.condition_item)
    reads = select_analysed_reads(study).filter(**filters)
    values_by_read = _load_latest_values(study, reads)
    rows = reads.iterate_rows(
        cast_to_text("id"), "session__reader__number", "case__label", "session__number", "position", "seconds", "repeat"
    )
    for arm_keys, read_id, reader, case, session, position, seconds, repeat in rows:
        values = values_by_read.get(read_id, {})
        asked_items = select_asked_items(items, values)
        yield AnsweredRead(
            id=UUID(read_id),
            reader=format_reader_label(reader),
            case=case,
            arm_keys=arm_keys,
            session=session,
            position=position,
            seconds=round(seconds, 1),
            repeat=repeat,
            values={key: values[key] for key in asked_items if values.get(key) is not None},
            hidden_keys=conditional_keys.difference(asked_items),
        )
