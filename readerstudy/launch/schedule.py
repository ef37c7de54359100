"""A study's schedule: planned from its design, then stored as sessions, reads and viewports."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter
from uuid import UUID, uuid4

from django.db.models import Max

from readerstudy.cases.erased import list_erased_cases
from readerstudy.core import database, patient_groups
from readerstudy.launch.randomization import Session, Slot, assign_case_groups, build_reader_schedule, expand_units
from readerstudy.models import Arm, Item, Member, Read, ReadingSession, Role, Series, Study, Viewport
from readerstudy.reading.sessions import get_active_readers, schedule_next_session

# Fills the position of an erased read in a stored schedule, so that the later reads retain theirs.
ERASED_SLOT = Slot("", ())


@dataclass(frozen=True)
class ReaderPlan:
    reader: Member
    sessions: list[Session]


@dataclass(frozen=True, slots=True)
class ReadRow:
    id: UUID
    position: int
    case_id: UUID
    repeat: int
    series_ids: list[UUID]


@dataclass(frozen=True)
class SessionRows:
    session: ReadingSession
    reads: list[ReadRow]


@dataclass(frozen=True)
class DraftSchedule:
    """A draft's unsaved schedule. `groups` has each case's group by label."""

    readers: list[Member]
    groups: dict[str, int]
    cases_by_unit: dict[str, list[str]]
    sessions: list[SessionRows]


def count_sessions(study: Study) -> int:
    """Return the session count per reader, excluding practice. For a draft without cases, assume none is empty."""
    if not study.is_draft:
        return study.members.aggregate(most=Max("sessions__number"))["most"] or 0
    readers, groups = _allocate_groups(study)
    if groups:
        readers = readers or [Member(number=group + 1, group=group) for group in range(study.groups)]
        return max(len(plan.sessions) for plan in _build_reader_plans(study, readers, groups))
    roles = set(study.items.values_list("role", flat=True))
    arm_count = study.arms.exclude(overlay=Arm.Overlay.SEQUENTIAL).count()
    single_pass_count = arm_count + bool(study.repeat_percent) if roles - {Item.Role.PREFERENCE} else 0
    return (single_pass_count + (Item.Role.PREFERENCE in roles)) * study.sessions_per_pass


def get_randomization_units(study: Study) -> dict[str, list[str]]:
    """Return the labels of each patient with several cases, keyed by the first. Launching freezes the result."""
    if study.is_draft:
        return {labels[0]: labels for labels in patient_groups.list_patient_groups(study, study.cases.analysed())}
    cases_by_unit: dict[str, list[str]] = {}
    for case in sorted(
        [*study.cases.exclude(randomization_unit=""), *list_erased_cases(study)], key=attrgetter("label")
    ):
        if case.randomization_unit:
            cases_by_unit.setdefault(case.randomization_unit, []).append(case.label)
    return cases_by_unit


def _map_cases_to_units(cases_by_unit: dict[str, list[str]]) -> dict[str, str]:
    return {label: unit for unit, labels in cases_by_unit.items() for label in labels}


def _insert_aided_reads(sessions: list[Session], arms: list[Arm]) -> list[Session]:
    """Return `sessions` with each single read followed by that of the arm that is read straight after it, if any."""
    aided_keys = {(arm.images_from,): arm.key for arm in arms if arm.overlay == Arm.Overlay.SEQUENTIAL}

    def expand_slot(slot: Slot) -> list[Slot]:
        return [slot, slot._replace(arms=(aided_keys[slot.arms],))] if slot.arms in aided_keys else [slot]

    return [[new_slot for slot in session for new_slot in expand_slot(slot)] for session in sessions]


def _build_reader_plans(study: Study, readers: list[Member], groups: dict[str, int]) -> Iterator[ReaderPlan]:
    cases_by_unit, arms = get_randomization_units(study), list(study.arms.all())
    units = _map_cases_to_units(cases_by_unit)
    for plan in _build_unit_plans(study, readers, {units.get(label, label): group for label, group in groups.items()}):
        sessions = expand_units(plan.sessions, cases_by_unit, seed=study.seed, reader=plan.reader.number or 0)
        yield ReaderPlan(plan.reader, _insert_aided_reads(sessions, arms))


def _build_unit_plans(study: Study, readers: list[Member], groups: dict[str, int]) -> Iterator[ReaderPlan]:
    arms = list(study.arms.all())
    has_single_reads = study.items.exclude(role=Item.Role.PREFERENCE).exists()
    return (
        ReaderPlan(
            reader,
            build_reader_schedule(
                seed=study.seed,
                reader=reader.number or 0,
                rotation=reader.turn,
                cases=[case for case, group in groups.items() if group == reader.group],
                arms=[arm.key for arm in arms if has_single_reads and arm.overlay != Arm.Overlay.SEQUENTIAL],
                sessions_per_pass=study.sessions_per_pass,
                repeat_percent=study.repeat_percent,
                side_by_side=[arm.key for arm in arms if arm.side_by_side],
            ),
        )
        for reader in readers
    )


def _allocate_groups(study: Study) -> tuple[list[Member], dict[str, int]]:
    """Return a draft's unsaved readers with `group` and `turn` assigned, and each case's group by label."""
    readers = list(get_active_readers(study))
    for rank, reader in enumerate(readers):
        reader.turn, reader.group = divmod(rank, study.groups)
    units = {label: label for label in study.cases.analysed().values_list("label", flat=True)}
    units |= _map_cases_to_units(get_randomization_units(study))
    groups = assign_case_groups(seed=study.seed, cases=sorted(set(units.values())), group_count=study.groups)
    return readers, {label: groups[unit] for label, unit in units.items()}


def get_schedule(study: Study) -> Iterator[ReaderPlan]:
    """Return the stored schedule or, for a draft, its preview. Practice sessions are omitted."""
    return _build_reader_plans(study, *_allocate_groups(study)) if study.is_draft else _load_reader_plans(study)


def _load_reader_plans(study: Study) -> Iterator[ReaderPlan]:
    readers = {reader.number: reader for reader in study.members.filter(role=Role.READER)}
    reads = Read.objects.filter(session__reader__study=study, session__number__gt=0)
    rows = reads.iterate_rows("session__reader__number", "session__number", "position", "case__label", "repeat")
    for reader_number, reader_rows in groupby(rows, itemgetter(1)):
        sessions: list[Session] = []
        for arm_keys, _, session_number, position, case, repeat in reader_rows:
            sessions += [[] for _ in range(session_number - len(sessions))]
            sessions[-1] += [ERASED_SLOT] * (position - 1 - len(sessions[-1])) + [Slot(case, arm_keys, repeat)]
        yield ReaderPlan(readers[reader_number], sessions)


def _load_series_ids(study: Study, *, common: bool) -> dict[tuple[str, str], list[UUID]]:
    """Return the ids of the series that are `common` or not, in series type order, by case label and arm key."""
    all_series = Series.objects.filter(case__study=study, series_type__common=common).order_by("series_type__position")
    series_ids: dict[tuple[str, str], list[UUID]] = defaultdict(list)
    for case, arm, series_id in all_series.values_list("case__label", "arm__key", "id"):
        series_ids[case, arm].append(series_id)
    return series_ids


def _build_session_rows(study: Study, readers: list[Member], groups: dict[str, int]) -> Iterator[SessionRows]:
    """Yield the sessions of `readers`. A label in `groups` whose case is erased leaves a gap in the positions."""
    case_ids = dict(study.cases.values_list("label", "id"))
    series_ids, common_series_ids = _load_series_ids(study, common=False), _load_series_ids(study, common=True)
    practice_rows = study.cases.for_practice().values_list("label", "practice_arm__key")
    practice_slots = [Slot(case, (arm,)) for case, arm in practice_rows]
    for plan in _build_reader_plans(study, readers, groups):
        last_session_by_case: dict[str, int] = {}
        for session_number, slots in enumerate([practice_slots, *plan.sessions]):
            if not slots:
                continue
            if len(slots[0].arms) > 1:
                session_kind = ReadingSession.Kind.COMPARISON
            elif session_number:
                session_kind = ReadingSession.Kind.READING
            else:
                session_kind = ReadingSession.Kind.PRACTICE
            session = ReadingSession(
                reader=plan.reader,
                number=session_number,
                kind=session_kind,
                washout_after=max((last_session_by_case.get(slot.case, 0) for slot in slots), default=0) or None,
            )
            last_session_by_case |= {slot.case: session_number for slot in slots}
            reads = [
                ReadRow(
                    uuid4(),
                    position,
                    case_ids[slot.case],
                    slot.repeat,
                    [series_id for arm in slot.arms for series_id in series_ids[slot.case, arm]]
                    + common_series_ids[slot.case, slot.arms[0]],
                )
                for position, slot in enumerate(slots, start=1)
                if slot.case in case_ids
            ]
            yield SessionRows(session, reads)


def insert_reads(session: ReadingSession, reads: Sequence[ReadRow]) -> None:
    read_values = ((read.id, session.id, read.position, read.case_id, read.repeat) for read in reads)
    database.insert_rows(Read, ("id", "session", "position", "case", "repeat"), read_values)
    viewport_values = ((read.id, *viewport) for read in reads for viewport in enumerate(read.series_ids))
    database.insert_rows(Viewport, ("read", "position", "series"), viewport_values)


def build_draft_schedule(study: Study) -> DraftSchedule:
    readers, groups = _allocate_groups(study)
    sessions = list(_build_session_rows(study, readers, groups))
    return DraftSchedule(readers, groups, get_randomization_units(study), sessions)


def store_allocation(study: Study, schedule: DraftSchedule) -> None:
    """Store each reader's group and rotation, and each case's group and randomization unit."""
    Member.objects.bulk_update(schedule.readers, ["group", "turn"])
    for group in range(study.groups):
        labels = [label for label, case_group in schedule.groups.items() if case_group == group]
        study.cases.filter(label__in=labels).update(group=group)
    for unit, labels in schedule.cases_by_unit.items():
        study.cases.filter(label__in=labels).update(randomization_unit=unit)


def store_reader_sessions(study: Study, reader: Member) -> None:
    """Create the sessions, reads and viewports of a `reader` who is added after launch.

    Excluded and erased cases retain their Latin-square positions, so that the reader is counterbalanced.
    """
    groups = {label: group for label, group in study.cases.values_list("label", "group") if group is not None}
    groups |= {case.label: case.group for case in list_erased_cases(study) if case.group is not None}
    for rows in _build_session_rows(study, [reader], groups):
        rows.session.save(force_insert=True)
        insert_reads(rows.session, rows.reads)
    schedule_next_session(reader)
