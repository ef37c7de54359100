"""One class per item kind: its design rules, answer validation, score, form field and export format.

To add a kind, add it to `Item.Kind`, write its class and run `make api-types`. mypy then requires every abstract method
and a case in `get_item_kind`, and tsc requires an entry in frontend/src/item-kinds.ts.
"""

from typing import Any, assert_never

from readerstudy.design.item_kinds.annotations import AngleKind, LineKind, MarksKind, OutlineKind, RegionKind
from readerstudy.design.item_kinds.base import MAX_TEXT_LENGTH, PARAMETER_FIELDS, ItemKind, is_number, validate_text
from readerstudy.design.item_kinds.lists import MultipleChoiceKind, RankingKind
from readerstudy.design.item_kinds.scalar import ChoiceKind, LikertKind, NumberKind, TextKind, YesNoKind
from readerstudy.models import Item

__all__ = [
    "MAX_TEXT_LENGTH",
    "PARAMETER_FIELDS",
    "ItemKind",
    "get_item_kind",
    "get_score_bounds",
    "is_number",
    "validate_text",
]


def get_item_kind(item: Item) -> ItemKind:
    kind = Item.Kind(item.kind)
    match kind:
        case Item.Kind.LIKERT:
            return LikertKind(item)
        case Item.Kind.YES_NO:
            return YesNoKind(item)
        case Item.Kind.CHOICE:
            return ChoiceKind(item)
        case Item.Kind.NUMBER:
            return NumberKind(item)
        case Item.Kind.TEXT:
            return TextKind(item)
        case Item.Kind.MULTIPLE_CHOICE:
            return MultipleChoiceKind(item)
        case Item.Kind.RANKING:
            return RankingKind(item)
        case Item.Kind.MARKS:
            return MarksKind(item)
        case Item.Kind.LINE:
            return LineKind(item)
        case Item.Kind.ANGLE:
            return AngleKind(item)
        case Item.Kind.BOX | Item.Kind.ELLIPSE:
            return RegionKind(item)
        case Item.Kind.OUTLINE:
            return OutlineKind(item)
        case _:
            assert_never(kind)


def get_score_bounds(item: Item) -> tuple[Any, Any]:
    """Return the minimum and maximum score of a quality, lesion or side-by-side Likert `item`."""
    return get_item_kind(item).score_bounds
