"""Conditional items: an item is asked only if an earlier item that is itself asked has one of certain answers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from readerstudy.common.errors import InputError
from readerstudy.design.item_kinds import get_item_kind
from readerstudy.models import Item


def clean_conditions(items: Sequence[Item]) -> None:
    """Validate each item's condition, and spell its `condition_answers` as the earlier item's labels."""
    earlier_items: dict[str, Item] = {}
    for item in items:
        if item.condition_item or item.condition_answers != []:
            item.condition_answers = _clean_answers(item, earlier_items.get(item.condition_item))
        earlier_items[item.key] = item


def _clean_answers(item: Item, parent: Item | None) -> list[str]:
    if parent is None:
        raise InputError(
            f"Item “{item.label}”: its condition must name the key of an earlier item, not “{item.condition_item}”."
        )
    if (parent.role == Item.Role.PREFERENCE) != (item.role == Item.Role.PREFERENCE):
        raise InputError(f"Item “{item.label}” cannot depend on “{parent.label}”: only one of them is side by side.")
    choices = get_item_kind(parent).condition_choices
    if not choices:
        raise InputError(f"Item “{item.label}” cannot depend on “{parent.label}”, which has no choices.")
    # A label takes precedence over a value's digits, since labels can be numerals.
    labels = {str(value): label for value, label in choices.items()}
    labels |= {label.casefold(): label for label in choices.values()}
    answers = item.condition_answers if isinstance(item.condition_answers, list) else []
    matches = {choices.get(answer) if type(answer) is int else labels.get(str(answer).casefold()) for answer in answers}
    if not matches or None in matches:
        raise InputError(
            f"Item “{item.label}”: its condition needs one or more of the answers to “{parent.label}”: "
            f"{'; '.join(choices.values())}."
        )
    return [label for label in dict.fromkeys(choices.values()) if label in matches]


def get_trigger_values(item: Item, parent: Item) -> list[int]:
    """Return the condition values of `parent` for which `item` is asked."""
    choices = get_item_kind(parent).condition_choices
    return [value for value, label in choices.items() if label in item.condition_answers]


def select_asked_items(items: Iterable[Item], values: Mapping[str, Any]) -> dict[str, Item]:
    """Return by key those of `items`, given in design order, that are asked when the answers by key are `values`."""
    asked_items: dict[str, Item] = {}
    for item in items:
        if item.condition_item:
            parent, value = asked_items.get(item.condition_item), values.get(item.condition_item)
            if parent is None or value is None:
                continue
            if set(get_item_kind(parent).get_condition_values(value)).isdisjoint(get_trigger_values(item, parent)):
                continue
        asked_items[item.key] = item
    return asked_items
