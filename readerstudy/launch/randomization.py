"""Seeded crossover randomization. The functions are pure, so that a schedule can be previewed and reproduced."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

NO_ARM = ""


class Slot(NamedTuple):
    """One scheduled read: a case's label, and the keys of the arms shown, from left to right."""

    case: str
    arms: tuple[str, ...]
    repeat: int = 0


Session = list[Slot]


def _shuffle_by_hash(names: Iterable[str], *key: object) -> list[str]:
    """Return `names` sorted by a hash of `key` and the name. Unlike a PRNG, this is stable on every platform."""
    return sorted(names, key=lambda name: hashlib.sha256(repr((*key, name)).encode()).digest())


def assign_case_groups(*, seed: int, cases: Sequence[str], group_count: int) -> dict[str, int]:
    """Return the split-plot group index of each case."""
    return {case: index % group_count for index, case in enumerate(_shuffle_by_hash(cases, seed, "groups"))}


def _choose_layout(seed: int, arms: Sequence[str], case_index: int, rotation: int) -> tuple[str, ...]:
    """Return `arms` in screen order, as one row of a Latin square.

    Each block of `len(arms)` cases has its own random square, so that every arm takes every position once per block,
    and once per case among `len(arms)` readers with consecutive rotations, without keeping the same neighbours.
    """
    # Two arms have only one square.
    cycle = _shuffle_by_hash(arms, seed, "layout", case_index // len(arms)) if len(arms) > 2 else sorted(arms)
    shift = (case_index + rotation) % len(arms)
    return (*cycle[shift:], *cycle[:shift])


def build_reader_schedule(
    *,
    seed: int,
    reader: int,
    rotation: int,
    cases: Sequence[str],
    arms: Sequence[str],
    sessions_per_pass: int = 1,
    repeat_percent: int = 0,
    side_by_side: Sequence[str] = (),
) -> list[Session]:
    """Return one reader's sessions, each in reading order. A case occurs at most once per pass, and so per session.

    There is one pass per arm. Cases are divided into blocks, each a Latin square with its own arm order, so that arms
    are balanced within every session and no arm systematically follows another. `rotation` rotates the squares, so
    that readers see a case in different arms in the same pass; `reader` seeds the order within a session. The result
    is independent of the other readers.

    A nonzero `repeat_percent` adds the symbol `NO_ARM` to the squares, and so one more pass: at that symbol, a repeated
    case repeats an arm and any other case is skipped. `side_by_side` arms add a final pass, in the layouts of
    `_choose_layout`.
    """
    symbols = [*arms, NO_ARM] if repeat_percent and arms else list(arms)
    repeated_cases = (
        _shuffle_by_hash(cases, seed, "repeats")[: math.ceil(len(cases) * repeat_percent / 100)] if arms else []
    )
    repeat_arms = {case: sorted(arms)[(rank + rotation) % len(arms)] for rank, case in enumerate(repeated_cases)}
    block_size = len(symbols) or 2
    sessions: dict[tuple[int, int], dict[str, Slot]] = {}
    for index, case in enumerate(_shuffle_by_hash(cases, seed, "cases")):
        block, row = divmod(index, block_size)
        cycle = _shuffle_by_hash(symbols, seed, "arms", block // 2)[:: -1 if block % 2 else 1]
        arm_sequence = [
            cycle[(row + rotation + pass_index) % block_size] or repeat_arms.get(case, NO_ARM)
            for pass_index in range(len(cycle))
        ]
        slots = {
            pass_index: Slot(case, (arm,), arm_sequence[:pass_index].count(arm))
            for pass_index, arm in enumerate(arm_sequence)
            if arm
        }
        if side_by_side:
            slots[len(arm_sequence)] = Slot(case, _choose_layout(seed, side_by_side, index, rotation))
        for pass_index, slot in slots.items():
            sessions.setdefault((pass_index, block % sessions_per_pass), {})[case] = slot
    return [
        [sessions[key][case] for case in _shuffle_by_hash(sessions[key], seed, "order", reader, *key)]
        for key in sorted(sessions)
    ]


def expand_units(
    sessions: list[Session], cases_by_unit: Mapping[str, Sequence[str]], *, seed: int, reader: int
) -> list[Session]:
    """Replace each slot of a unit in `cases_by_unit` with a slot per case, and shuffle the sessions that changed.

    A patient's cases thus share their sessions and arms, so that the washout and the crossover hold for the patient.
    """
    expanded_sessions = []
    for session_index, slots in enumerate(sessions):
        case_slots = [slot._replace(case=case) for slot in slots for case in cases_by_unit.get(slot.case, [slot.case])]
        if len(case_slots) > len(slots):
            slots_by_case: dict[str, Session] = {}
            for slot in case_slots:
                slots_by_case.setdefault(slot.case, []).append(slot)
            cases = _shuffle_by_hash(slots_by_case, seed, "units", reader, session_index)
            case_slots = [slot for case in cases for slot in slots_by_case[case]]
        expanded_sessions.append(case_slots)
    return expanded_sessions
