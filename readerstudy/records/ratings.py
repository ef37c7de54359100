"""A study's reads and answers as tuples, for exports and statistical analysis."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils.crypto import salted_hmac

from readerstudy.core.database import ROW_BATCH_SIZE
from readerstudy.design.item_kinds import ItemKind, get_item_kind
from readerstudy.models import AnnotationSet, Answer, Item, Member, Note, Read, Study
from readerstudy.models.cases import format_case_uid
from readerstudy.models.people import PROFILE_FIELDS, format_reader_label
from readerstudy.models.reading import ReadQuerySet, format_arm_keys
from readerstudy.records.current_answers import AnsweredRead, iterate_answered_reads, select_analysed_reads

Row = tuple[Any, ...]

RATING_COLUMNS = ("reader", "case", "arm", "item", "score", "session", "position", "seconds", "repeat")
VERSION_COLUMNS = (*RATING_COLUMNS, "version", "saved_at")
RANK_COLUMNS = (*RATING_COLUMNS, "image")
READ_COLUMNS = (
    *("reader", "case", "arm", "right_arm", "session", "position", "repeat", "finished", "in_analysis", "seconds"),
    *("slices", "slices_seen", "which_slices", "display_width", "display_height", "unreadable", "comment"),
)
PREFERENCE_COLUMNS = ("reader", "case", "item", "left_arm", "right_arm", "score", "preferred_arm", "strength")


def _select_reads(study: Study) -> ReadQuerySet:
    if study.is_draft:  # Any reads are staged by a launch that may yet fail.
        return Read.objects.none()
    return Read.objects.filter(session__reader__study=study)


def _iterate_answers(study: Study, items: QuerySet[Item]) -> Iterator[tuple[AnsweredRead, ItemKind, Any]]:
    """Yield the read, item kind and value of each answer to `items` that counts, in reading order."""
    kinds_by_key = {item.key: get_item_kind(item) for item in items}
    for read in iterate_answered_reads(study) if kinds_by_key else ():
        yield from [(read, kinds_by_key[key], value) for key, value in read.values.items() if key in kinds_by_key]


def _build_row(read: AnsweredRead, arm: str, item: Item, score: Any) -> Row:
    return read.reader, read.case, arm, item.key, score, read.session, read.position, read.seconds, read.repeat


def _build_score_rows(study: Study, items: QuerySet[Item]) -> list[Row]:
    return [
        _build_row(read, read.arm_keys[0], kind.item, score)
        for read, kind, value in _iterate_answers(study, items)
        if (score := kind.compute_score(value)) is not None
    ]


def build_rating_rows(study: Study) -> list[Row]:
    """Return the current analysed quality and lesion scores, in `RATING_COLUMNS`."""
    return _build_score_rows(study, study.items.filter(role__in=Item.ANALYSED))


def build_measurement_rows(study: Study) -> list[Row]:
    """Return the current measurements, in `RATING_COLUMNS`. A read with nothing to measure has no row."""
    return _build_score_rows(study, study.items.filter(role=Item.Role.MEASUREMENT))


def list_not_applicable(study: Study, items: QuerySet[Item]) -> list[tuple[str, str, str, str]]:
    """Return (reader, case, arm, item key) for each of `items` that a first read hid, or had nothing to measure for."""
    kinds = [get_item_kind(item) for item in items if item.condition_item or item.role == Item.Role.MEASUREMENT]
    return [
        (read.reader, read.case, arm, kind.item.key)
        for read in (iterate_answered_reads(study, repeat=0) if kinds else ())
        for kind in kinds
        if read.values and (len(read.arm_keys) > 1) == (kind.item.role == Item.Role.PREFERENCE)
        if kind.item.key in read.hidden_keys
        or (read.values.get(kind.item.key) == [] and kind.compute_score([]) is None)
        for arm in read.arm_keys
    ]


def build_rank_rows(study: Study) -> list[Row]:
    """Return one row per ranking and arm, in `RANK_COLUMNS`. The score is the rank, and 1 is best."""
    return [
        (*_build_row(read, arm, kind.item, rank), image_number)
        for read, kind, ranks in _iterate_answers(study, study.items.filter(kind=Item.Kind.RANKING))
        for image_number, (arm, rank) in enumerate(zip(read.arm_keys, ranks, strict=True), start=1)
    ]


def _compute_reader_uid(reader: Member) -> str:
    """Return an id that is equal for one account in every study. Without the server's secret key, it names no one."""
    account = f"user {reader.user_id}" if reader.user_id else f"member {reader.pk}"
    return "r" + salted_hmac("reader_uid", account, algorithm="sha256").hexdigest()[:15]


def append_context_columns(
    study: Study, columns: Sequence[str], rows: Iterable[Row]
) -> tuple[list[str], Iterator[Row]]:
    """Return `columns` and `rows` with `case_uid` and `reader_uid`, and each of `PROFILE_FIELDS` that any reader has.

    Each of `rows` must start with the labels of its reader and its case.
    """
    uids = {label: format_case_uid(uid) for label, uid in study.cases.values_list("label", "uid")}
    readers = list(study.members.exclude(number=None))
    fields = [field for field in PROFILE_FIELDS if any(getattr(reader, field) not in (None, "") for reader in readers)]
    profiles = {
        reader.label: [_compute_reader_uid(reader), *(getattr(reader, field) for field in fields)] for reader in readers
    }
    return (
        [*columns, "case_uid", "reader_uid", *(f"reader_{field}" for field in fields)],
        ((*row, uids[row[1]], *profiles[row[0]]) for row in rows),
    )


def build_other_answer_rows(study: Study) -> list[Row]:
    """Return the current answers to items with role OTHER, in `RATING_COLUMNS`. Choice values become labels."""
    return [
        _build_row(read, read.arm_keys[0], kind.item, kind.export_answer(value))
        for read, kind, value in _iterate_answers(study, study.items.filter(role=Item.Role.OTHER))
    ]


def _load_versions(study: Study) -> dict[UUID, list[Row]]:
    """Return (item key, value, version, saved_at) for every version of every answer, by read id."""
    versions_by_read = defaultdict(list)
    answers = Answer.objects.filter(read__session__reader__study=study).order_by("version", "id")
    for read_id, *fields in answers.values_list("read", "item__key", "value", "version", "saved_at").iterator():
        versions_by_read[read_id].append(tuple(fields))
    annotation_sets = AnnotationSet.objects.filter(item__study=study).order_by("version", "id")
    for entry in annotation_sets.select_related("item").prefetch_related("annotations").iterator(ROW_BATCH_SIZE):
        versions_by_read[entry.read_id].append((entry.key, entry.value, entry.version, entry.saved_at))
    return versions_by_read


def iterate_version_rows(study: Study) -> Iterator[Row]:
    """Yield every saved answer version, including those excluded from analysis, in `VERSION_COLUMNS`."""
    versions_by_read = _load_versions(study)
    rows = _select_reads(study).iterate_rows(
        "id", "session__reader__number", "case__label", "session__number", "position", "seconds", "repeat"
    )
    for arm_keys, read_id, reader, case, session, position, seconds, repeat in rows:
        for key, value, version, saved_at in versions_by_read.get(read_id, ()):
            cell = json.dumps(value) if isinstance(value, list) else value
            yield (
                *(format_reader_label(reader), case, arm_keys[0], key, cell),
                *(session, position, round(seconds, 1), repeat, version, saved_at.isoformat()),
            )


def build_preference_rows(study: Study) -> list[Row]:
    """Return unblinded side-by-side answers in `PREFERENCE_COLUMNS`. `strength` is the distance from the midpoint."""
    rows = []
    items = study.items.filter(role=Item.Role.PREFERENCE, kind=Item.Kind.LIKERT)
    for read, kind, score in _iterate_answers(study, items):
        left_arm, right_arm = read.arm_keys
        offset = score - sum(kind.score_bounds) / 2
        if offset > 0:
            preferred_arm = right_arm
        elif offset < 0:
            preferred_arm = left_arm
        else:
            preferred_arm = ""
        rows.append((read.reader, read.case, kind.item.key, left_arm, right_arm, score, preferred_arm, abs(offset)))
    return rows


def _get_comments(study: Study) -> dict[UUID, Any]:
    notes = Note.objects.filter(read__session__reader__study=study, key="comment")
    return dict(notes.order_by("version").values_list("read", "value"))


def _format_ranges(indices: list[int]) -> str:
    """Format sorted 0-based `indices` as 1-based ranges, as the viewer numbers slices: "1 to 20; 24"."""
    index_set = set(indices)
    ranges = zip(
        (i for i in indices if i - 1 not in index_set), (i for i in indices if i + 1 not in index_set), strict=True
    )
    return "; ".join(f"{first + 1} to {last + 1}" if last > first else f"{first + 1}" for first, last in ranges)


def _get_counted_read_ids(study: Study) -> set[UUID]:
    """Return the ids of reads that contribute an answer to the analysis, including unfinished reads."""
    finished_ids = select_analysed_reads(study).filter(finished=True).values_list("id", flat=True)
    return {*finished_ids, *(read.id for read in iterate_answered_reads(study, finished=False) if read.values)}


def build_read_rows(study: Study) -> list[Row]:
    """Return one row for each scheduled read, in `READ_COLUMNS`."""
    comments, counted_read_ids = _get_comments(study), _get_counted_read_ids(study)
    rows = _select_reads(study).iterate_rows(
        *("id", "session__reader__number", "case__label", "session__number", "position", "repeat", "finished"),
        *("seconds", "viewports__series__display__shape__0", "slices_seen", "screen", "unreadable_reason"),
    )
    return [
        (
            format_reader_label(reader),
            case,
            *format_arm_keys(arm_keys).values(),
            *order_columns,
            int(finished),
            int(read_id in counted_read_ids),
            round(seconds, 1),
            slice_count,
            len(viewed_slices),
            _format_ranges(viewed_slices),
            screen and screen["width"],
            screen and screen["height"],
            unreadable_reason,
            comments.get(read_id),
        )
        for (
            arm_keys,
            read_id,
            reader,
            case,
            *order_columns,
            finished,
            seconds,
            slice_count,
            viewed_slices,
            screen,
            unreadable_reason,
        ) in rows
    ]
