"""Factories for the users, volumes and studies that tests share."""

from datetime import timedelta
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
from django.db.models import F

from imaging.volume import Volume
from readerstudy.cases import case_operations
from readerstudy.design import studies
from readerstudy.design.series_slots import list_series_slots
from readerstudy.jobs import job_queue
from readerstudy.launch import launching
from readerstudy.members import membership
from readerstudy.models import Case, Read, ReadingSession, Role, Series, User
from readerstudy.reading import aided
from readerstudy.reading.answers import get_read_items, save_answer
from readerstudy.reading.sessions import close_session

PASSWORD = "a long test password"


def make_head_volume(seed=0, shape=(6, 32, 32), spacing=(5.0, 4.0, 4.0)):
    """Return a CT volume: a cylinder of noisy brain in a skull, with a hemorrhage on the patient's left."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, count) for count in shape[1:]), indexing="ij")
    plane = np.select(
        [np.hypot(x - 0.4, y) < 0.15, np.hypot(x, y) < 0.75, np.hypot(x, y) < 0.85], [70, 30, 1000], -1000
    )
    noise = np.random.default_rng(seed).integers(-3, 4, shape) * (plane > -1000)
    return Volume((plane + noise).astype(np.int16), np.diag([*spacing[::-1], 1]), "CT")


def create_user(name, **fields):
    return User.objects.create_user(name, password=PASSWORD, **fields)


def join_study(study, user, role):
    coordinator = study.members.filter(role=Role.COORDINATOR).first().user
    member = membership.add_member(study, name=user.username, role=role, actor=coordinator)
    return membership.accept_invitation(membership.create_invitation_token(member), user)


def add_case(study, label, **volumes_by_arm):
    case = Case.objects.create(study=study, label=label)
    slots = {slot.key: slot for slot in list_series_slots(study)}
    for key, volume in volumes_by_arm.items():
        fields = case_operations.save_series_volume(volume)
        Series.objects.create(case=case, arm=slots[key].arm, series_type=slots[key].series_type, **fields)
    return case


def start_launch(study, user):
    return launching.enqueue_launch(
        study, user, acknowledged=[finding.key for finding in launching.get_launch_warnings(study)]
    )


def create_study_fixture(prefix="", *, case_count=3, reader_count=2, volume=make_head_volume, launch=True, **fields):
    """Create a study with a coordinator, a statistician and readers. `volume(seed)` returns each series' volume."""
    coordinator = create_user(f"{prefix}coordinator", may_create_studies=True)
    study = studies.create_study(coordinator, **{"name": f"{prefix}study", "seed": 1, **fields})
    statistician = create_user(f"{prefix}statistician")
    join_study(study, statistician, Role.STATISTICIAN)
    readers = [create_user(f"{prefix}reader{number + 1}") for number in range(reader_count)]
    for reader in readers:
        join_study(study, reader, Role.READER)
    arm_keys = [slot.key for slot in list_series_slots(study)]
    for index in range(case_count):
        add_case(
            study, f"C{index + 1:03}", **{arm: volume(3 * index + arm_index) for arm_index, arm in enumerate(arm_keys)}
        )
    if launch:
        job_queue.run_job(start_launch(study, coordinator).id)
        study.refresh_from_db()
    return SimpleNamespace(
        study=study, coordinator=coordinator, statistician=statistician, readers=readers, reader=readers[0]
    )


def get_session(user, number=1):
    return user.memberships.get().sessions.get(number=number)


def score_read(read, get_score=lambda read, item: 3):
    for item in get_read_items(read):
        save_answer(read, item=item.key, value=get_score(read, item), base_version=0, request_id=uuid4())


def finish_session(session, get_score=lambda read, item: 3):
    for read in session.reads.unfinished():
        score_read(read, get_score)
        if aided.is_followed_by_aided_read(read):
            aided.lock_answers(read)
    close_session(session)


def advance_days(days):
    Read.objects.update(last_seen_at=F("last_seen_at") - timedelta(days=days))
    for field in ("opens_at", "closed_at", "opening_mailed_at", "overdue_mailed_at"):
        ReadingSession.objects.update(**{field: F(field) - timedelta(days=days)})


def finish_study(study_fixture, get_score=lambda read, item: 3):
    """Complete every active reader's sessions, scoring each item with `get_score(read, item)`."""
    sessions = ReadingSession.objects.filter(reader__study=study_fixture.study, reader__active=True, closed_at=None)
    while sessions.exists():
        for session in sessions.exclude(opens_at=None).order_by("reader__number"):
            finish_session(session, get_score)
        advance_days(study_fixture.study.washout_days)
    study_fixture.study.refresh_from_db()
