from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from readerstudy.jobs import job_queue
from readerstudy.launch import launching, randomization
from readerstudy.launch.schedule import get_schedule

designs = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 2**53),
        "cases": st.integers(1, 70).map(lambda count: [f"C{number}" for number in range(count)]),
        "arms": st.integers(1, 6).map(lambda count: list("abcdef"[:count])),
    }
)
reader_numbers = st.integers(1, 40)
PAPER_DESIGN = {
    "seed": 7,
    "cases": [f"C{number}" for number in range(67)],
    "arms": ["motion", "corrected", "reference"],
}


def build_reader_schedule(reader, **design):
    sessions = randomization.build_reader_schedule(reader=reader, rotation=reader, **design)
    return [[(slot.case, *slot.arms) for slot in session] for session in sessions]


@given(designs, reader_numbers)
def test_a_reader_reads_each_case_once_per_session_and_in_every_arm(design, reader):
    sessions = build_reader_schedule(reader=reader, **design)
    for session in sessions:
        assert sorted(case for case, _ in session) == sorted(design["cases"])
    expected_slots = [(case, arm) for case in design["cases"] for arm in design["arms"]]
    assert sorted(slot for session in sessions for slot in session) == sorted(expected_slots)


@given(designs, reader_numbers, st.integers(1, 4))
def test_arms_are_balanced_within_a_session(design, reader, parts):
    for session in build_reader_schedule(reader=reader, sessions_per_pass=parts, **design):
        counts = [sum(arm == design_arm for _, arm in session) for design_arm in design["arms"]]
        assert max(counts) - min(counts) <= 1


@given(designs, st.integers(1, 12))
def test_a_case_is_balanced_over_the_arms_among_the_readers_of_a_session(design, reader_count):
    schedules = [build_reader_schedule(reader=reader + 1, **design) for reader in range(reader_count)]
    for sessions in zip(*schedules, strict=True):
        counts = Counter(slot for session in sessions for slot in session)
        for case in design["cases"]:
            case_counts = [counts[case, arm] for arm in design["arms"]]
            assert max(case_counts) - min(case_counts) <= 1


@given(designs, reader_numbers)
def test_the_schedule_is_independent_of_the_input_order_of_cases_and_arms(design, reader):
    reversed_design = {**design, "cases": design["cases"][::-1], "arms": design["arms"][::-1]}
    assert build_reader_schedule(reader=reader, **design) == build_reader_schedule(reader=reader, **reversed_design)


@given(designs, reader_numbers, st.integers(1, 4), st.integers(1, 100))
def test_repeats_follow_their_first_read_and_never_share_a_session_with_it(design, reader, parts, percent):
    sessions = randomization.build_reader_schedule(
        reader=reader, rotation=reader, sessions_per_pass=parts, repeat_percent=percent, **design
    )
    read_counts = Counter()
    for session in sessions:
        assert len({slot.case for slot in session}) == len(session)
        for slot in session:
            assert slot.repeat == read_counts[slot.case, slot.arms]
            read_counts[slot.case, slot.arms] += 1
    assert len(read_counts) == len(design["cases"]) * len(design["arms"])
    assert read_counts.total() - len(read_counts) == -(-len(design["cases"]) * percent // 100)


def test_each_side_by_side_arm_is_on_the_left_for_half_the_cases():
    session = randomization.build_reader_schedule(
        reader=1, rotation=0, side_by_side=["motion", "corrected"], **PAPER_DESIGN
    )[-1]
    assert sorted(Counter(slot.arms for slot in session).values()) == [33, 34]


def test_the_order_differs_by_reader_session_and_seed():
    orders = {
        tuple(case for case, _ in session)
        for seed in (1, 2)
        for reader in range(1, 6)
        for session in build_reader_schedule(reader=reader, **{**PAPER_DESIGN, "seed": seed})
    }
    assert len(orders) == 2 * 5 * 3


def test_arms_are_interleaved_within_a_session():
    for session in build_reader_schedule(reader=1, **PAPER_DESIGN):
        arm_change_count = sum(previous_slot[1] != next_slot[1] for previous_slot, next_slot in pairwise(session))
        assert 33 < arm_change_count < 58  # expected: random about 45, blocked 2, round-robin 66


def test_each_arm_follows_each_other_arm_equally_often():
    sessions = [dict(session) for session in build_reader_schedule(reader=1, **PAPER_DESIGN)]
    transition_counts = Counter(
        (previous_session[case], next_session[case])
        for previous_session, next_session in pairwise(sessions)
        for case in PAPER_DESIGN["cases"]
    )
    assert len(transition_counts) == 6
    assert max(transition_counts.values()) - min(transition_counts.values()) <= 1


def test_launching_stores_the_schedule_that_was_previewed(draft):
    preview = list(get_schedule(draft.study))
    job_queue.run_job(launching.enqueue_launch(draft.study, draft.coordinator).id)
    draft.study.refresh_from_db()
    assert not draft.study.is_draft
    assert list(get_schedule(draft.study)) == preview
