"""The `items` section of a protocol."""

from collections import Counter
from collections.abc import Iterable
from typing import Any
from uuid import uuid4

from django.db import models
from django.db.models.functions import Cast

from readerstudy.common.errors import InputError
from readerstudy.design.conditions import clean_conditions
from readerstudy.design.item_kinds import PARAMETER_FIELDS, get_item_kind
from readerstudy.design.item_kinds.lists import MAX_RANKED_ARMS
from readerstudy.design.protocol_fields import build_rows
from readerstudy.models import Arm, Item, Read, Study

SCALE_FIELDS = ("kind", *PARAMETER_FIELDS)
PRESENTATION_FIELDS = ("help_text", "heading", "condition_item", "condition_answers")
ITEM_FIELDS = ("key", "label", "role", *SCALE_FIELDS, "direction", "required", *PRESENTATION_FIELDS)


def serialize_items(items: Iterable[Item]) -> list[dict[str, Any]]:
    return [{name: getattr(item, name) for name in ITEM_FIELDS} for item in items]


def build_items(study: Study, entries: Any) -> list[Item]:
    """Return validated, unsaved items for `entries`. An item that is already stored reuses its id."""
    items = build_rows(study, "items", Item, ITEM_FIELDS, entries)
    clean_conditions(items)
    _match_renamed_items(study, items)
    return items


def _match_renamed_items(study: Study, items: list[Item]) -> None:
    """Set the id of each of `items` to that of the stored item with its label, to preserve truth if its key changes."""
    stored_items = list(study.items.all())
    label_counts = Counter(item.label for item in stored_items), Counter(item.label for item in items)
    ids_by_label = {
        item.label: item.id for item in stored_items if all(counts[item.label] == 1 for counts in label_counts)
    }
    matched_ids = set(ids_by_label.values())
    for item in items:
        item.id = ids_by_label.get(item.label) or (uuid4() if item.id in matched_ids else item.id)


def _validate_side_by_side_arms(items: list[Item], arm_count: int) -> None:
    kinds = {item.kind for item in items if item.role == Item.Role.PREFERENCE}
    if kinds == {Item.Kind.RANKING}:
        if not 2 <= arm_count <= MAX_RANKED_ARMS:
            raise InputError(f"A ranking needs 2 to {MAX_RANKED_ARMS} arms marked side by side, not {arm_count}.")
    elif arm_count != (2 if kinds else 0):
        raise InputError(
            "Side-by-side reads need exactly two arms marked for them, and a side-by-side item. "
            f"With rankings alone, they take up to {MAX_RANKED_ARMS} arms."
        )


def validate_items(items: list[Item], arms: list[Arm]) -> None:
    _validate_side_by_side_arms(items, sum(arm.side_by_side for arm in arms))
    for is_side_by_side in _get_side_by_side_flags(items):
        read_items = [item for item in items if (item.role == Item.Role.PREFERENCE) == is_side_by_side]
        if not any(item.required and not item.condition_item for item in read_items):
            qualifier = "side-by-side " if is_side_by_side else ""
            raise InputError(f"At least one {qualifier}item must be required, with no condition.")


def has_locked_items(study: Study) -> bool:
    """Return whether any read has been opened. In-flight answers must refer to the items that were displayed."""
    return Read.objects.filter(session__reader__study=study, last_seen_at__isnull=False).exists()


def check_removed_items(study: Study, items: list[Item]) -> None:
    if item := study.items.exclude(id__in=[item.id for item in items]).exclude(truth_column=None).first():
        raise InputError(
            f"The item “{item.label}” has a stored truth. To remove the item, first purge its truth under Analysis "
            "plan. To rename it, change its key and its label in separate saves."
        )


def check_items_unlocked(study: Study, items: list[Item]) -> None:
    """Raise InputError unless the items of the launched `study` can be replaced by `items`."""
    if has_locked_items(study):
        raise InputError("The items are locked, since a reader has begun.")
    if _get_side_by_side_flags(items) != _get_side_by_side_flags(study.items.all()):
        raise InputError("The schedule is stored, so single reads cannot be added or dropped.")


def _get_side_by_side_flags(items: Iterable[Item]) -> set[bool]:
    """Return the `is_side_by_side` values of the reads that `items` require."""
    return {item.role == Item.Role.PREFERENCE for item in items}


def _get_item_scales(items: Iterable[Item]) -> dict[str, str]:
    return {item.key: repr([getattr(item, name) for name in SCALE_FIELDS]) for item in items}


def _prune_expected_answers(study: Study, unchanged_scales: set[tuple[str, str]]) -> None:
    """Delete the expected answers of practice cases for items that are not in `unchanged_scales`."""
    for case in study.cases.exclude(expected={}):
        case.expected = {key: case.expected[key] for key, _ in sorted(unchanged_scales) if key in case.expected}
        case.save(update_fields=["expected"])


def save_items(study: Study, items: list[Item]) -> None:
    """Replace the study's stored items with `items`."""
    old_scales = _get_item_scales(study.items.all())
    study.items.exclude(id__in=[item.id for item in items]).delete()
    study.items.update(key=Cast("position", models.TextField()))  # Temporary keys let items swap keys.
    for item in items:
        item._state.adding = False  # Try UPDATE first, then INSERT.
        item.save()
        item.examples.exclude(value__in=get_item_kind(item).choices).delete()
    _prune_expected_answers(study, old_scales.items() & _get_item_scales(items).items())
