"""The series that a case needs before launch: one for each arm and series type, or one for a common type.

A common series is stored in one arm, and an arm with `images_from` has no series. Launch adds rows for the other arms.
"""

from dataclasses import dataclass
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet

from readerstudy.common.table_columns import compute_column_key
from readerstudy.models import Arm, Series, SeriesType, Study

KEY_SEPARATOR = "/"


@dataclass(frozen=True)
class SeriesSlot:
    """One series of a case.

    key: `ARM`, or `ARM/TYPE` if arms have several series types, or `/TYPE` for a common type.
    arm: the arm that stores it.
    """

    key: str
    name: str
    arm: Arm
    series_type: SeriesType


def list_series_slots(study: Study) -> list[SeriesSlot]:
    arms, series_types = list(study.arms.filter(images_from="")), list(study.series_types.all())
    arm_types = [series_type for series_type in series_types if not series_type.common]
    slots = []
    for arm in arms:
        for series_type in arm_types:
            if len(arm_types) == 1:
                slots.append(SeriesSlot(arm.key, arm.name, arm, series_type))
            else:
                key = arm.key + KEY_SEPARATOR + compute_column_key(series_type.name)
                slots.append(SeriesSlot(key, f"{arm.name} ({series_type.name})", arm, series_type))
    for series_type in series_types:
        if series_type.common:
            key = KEY_SEPARATOR + compute_column_key(series_type.name)
            slots.append(SeriesSlot(key, series_type.name, arms[0], series_type))
    return slots


def map_series_to_slots(study: Study) -> dict[tuple[UUID, UUID], SeriesSlot]:
    """Return the slots by arm id and series type id. A common slot has an entry for every arm."""
    arm_ids = list(study.arms.values_list("id", flat=True))
    return {
        (arm_id, slot.series_type.id): slot
        for slot in list_series_slots(study)
        for arm_id in (arm_ids if slot.series_type.common else [slot.arm.id])
    }


def get_slot_names(study: Study) -> dict[str, str]:
    """Return the name of each slot, and of each arm that has slots, by key."""
    slots = list_series_slots(study)
    return {slot.arm.key: slot.arm.name for slot in slots} | {slot.key: slot.name for slot in slots}


def get_slot_arm_key(slot_key: str) -> str:
    """Return the arm key in `slot_key`, or "" for a common slot."""
    return slot_key.partition(KEY_SEPARATOR)[0]


def select_slot_series(series: QuerySet[Series]) -> QuerySet[Series]:
    """Return `series` without the rows that launch adds, by series type and then by arm."""
    earlier_copies = Series.objects.filter(
        case=OuterRef("case"),
        series_type=OuterRef("series_type"),
        series_type__common=True,
        arm__images_from="",
        arm__position__lt=OuterRef("arm__position"),
    )
    return series.filter(~Exists(earlier_copies), arm__images_from="").order_by(
        "series_type__position", "arm__position"
    )
