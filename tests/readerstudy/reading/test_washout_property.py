from datetime import timedelta
from unittest import mock

from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.django import TestCase

from readerstudy.jobs import job_queue
from readerstudy.models import Arm, Read, ReadingSession, Role, Series
from readerstudy.reading import blinded
from readerstudy.reading.sessions import SessionLockedError, close_session
from tests.factories import (
    add_case,
    create_study_fixture,
    create_user,
    join_study,
    make_head_volume,
    score_read,
    start_launch,
)

variants = st.fixed_dictionaries({"sessions_per_pass": st.integers(1, 2), "repeat_percent": st.sampled_from([0, 40])})
steps = st.lists(st.tuples(st.sampled_from(["look", "finish", "finish", "wait"]), st.integers(0, 999)), max_size=25)


def create_small_study(reader_count, case_count, arm_count, **design):
    study_fixture = create_study_fixture(case_count=0, reader_count=1, launch=False, **design)
    study = study_fixture.study
    study.items.exclude(key="edh").delete()
    study.arms.all().delete()
    for position in range(arm_count):
        Arm.objects.create(study=study, key=f"arm{position}", position=position)
    for number in range(1, reader_count):
        join_study(study, create_user(f"more{number}"), Role.READER)
    for number in range(case_count):
        add_case(study, f"C{number}", **{arm.key: make_head_volume(shape=(2, 8, 8)) for arm in study.arms.all()})
    job_queue.run_job(start_launch(study, study_fixture.coordinator).id)
    study.refresh_from_db()
    return study


class WashoutTest(TestCase):
    @settings(max_examples=15)
    @given(st.integers(1, 3), st.integers(1, 5), st.integers(2, 4), st.integers(1, 20), variants, steps)
    def test_no_order_of_events_shows_a_case_again_within_the_washout(
        self, reader_count, case_count, arm_count, washout_days, variant, steps
    ):
        create_small_study(reader_count, case_count, arm_count, washout_days=washout_days, **variant)
        reads = list(Read.objects.order_by("session__reader__number", "session__number", "position"))
        now, view_times = timezone.now(), {}

        def view_read(read):
            blinded.stream_pixels(read, position=0)
            previous_views = view_times.setdefault((read.session.reader_id, read.case_id), {})
            assert all(
                now - viewed_at >= timedelta(days=washout_days)
                for read_id, viewed_at in previous_views.items()
                if read_id != read.id
            )
            previous_views[read.id] = now

        def complete_session(session):
            for read in session.reads.unfinished():
                view_read(read)
                score_read(read)
            close_session(session)

        with mock.patch("django.utils.timezone.now", side_effect=lambda: now):
            for action, number in steps:
                try:
                    if action == "wait":
                        now += timedelta(hours=number)
                    elif action == "look":
                        view_read(reads[number % len(reads)])
                    else:
                        complete_session(reads[number % len(reads)].session)
                except SessionLockedError:
                    pass
            # After any sequence of steps, advancing the clock must be enough to finish every session.
            for session in ReadingSession.objects.filter(closed_at=None).only("id"):
                now += timedelta(days=washout_days)
                complete_session(session)
        assert sum(map(len, view_times.values())) == len(reads) >= reader_count * Series.objects.count()
