"""The item kinds whose answer is a list of whole numbers."""

from typing import Any

from django import forms

from readerstudy.common.errors import InputError
from readerstudy.design.item_kinds.base import ItemKind, is_number, validate_scale
from readerstudy.models import Item

MAX_RANKED_ARMS = 5


def _is_number_list(value: Any) -> bool:
    return isinstance(value, list) and all(map(is_number, value))


class MultipleChoiceKind(ItemKind):
    """The answer is a sorted list of keys of `choices`. An empty list means that none applies."""

    parameter_fields = ("scale",)

    def validate_parameters(self) -> None:
        validate_scale(self.item.scale)

    def validate_answer(self, value: Any) -> list[int]:
        if not _is_number_list(value) or not set(value) <= set(self.choices):
            raise InputError(f"{self.item.label} takes a list of whole numbers from 1 to {len(self.choices)}.")
        return sorted(set(map(int, value)))

    def get_condition_values(self, value: list[int]) -> list[int]:
        return value

    def build_form_field(self) -> forms.Field:
        return forms.TypedMultipleChoiceField(
            label=self.item.label, required=False, choices=self.choices, coerce=int, empty_value=None
        )

    def export_answer(self, value: list[int]) -> str:
        return "; ".join(self.choices[choice] for choice in value) or "(none)"


class RankingKind(ItemKind):
    """The answer is the rank of each arm on the screen, in the order of the layout. Rank 1 is best."""

    roles = (Item.Role.PREFERENCE,)

    def validate_parameters(self) -> None:
        """No-op: this kind has no parameters."""

    def validate_answer(self, value: Any) -> list[int]:
        arm_count = self.item.study.arms.filter(side_by_side=True).count()
        if not _is_number_list(value) or sorted(value) != list(range(1, arm_count + 1)):
            raise InputError(f"{self.item.label} takes a list with each of the ranks 1 to {arm_count} once.")
        return list(map(int, value))

    def build_form_field(self) -> None:
        return None

    def export_answer(self, value: list[int]) -> str:
        return " ".join(map(str, value))
