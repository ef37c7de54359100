"""Assigns scans that were given for a whole arm to its series types."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from readerstudy.cases.importing.staged_state import Scan
from readerstudy.design.series_slots import SeriesSlot, get_slot_arm_key


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _is_named(scan: Scan, slot: SeriesSlot) -> bool:
    """Return whether the scan's description or file name has the words of the slot's series type, or them joined."""
    type_words = _split_words(slot.series_type.name)
    scan_words = {*_split_words(scan.description), *_split_words(PurePosixPath(scan.source).name)}
    return scan_words.issuperset(type_words) or "".join(type_words) in scan_words


def assign_scans_to_slots(scans: Sequence[Scan], slots: Sequence[SeriesSlot]) -> list[Scan]:
    """Return `scans` with a slot key as each `arm`.

    A scan that has only an arm's key goes to the one series type that it names. Otherwise it is a candidate for each
    series type that it could be, and the coordinator chooses.
    """
    assigned_scans = []
    for scan in scans:
        arm_slots = [slot for slot in slots if get_slot_arm_key(slot.key) == scan.arm]
        if len(arm_slots) < 2:
            assigned_scans.append(scan)
            continue
        named_slots = [slot for slot in arm_slots if _is_named(scan, slot)]
        assigned_scans += [replace(scan, arm=slot.key) for slot in named_slots or arm_slots]
    return assigned_scans
