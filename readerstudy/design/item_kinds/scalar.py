"""The item kinds whose answer is one number or one text."""

import math
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from readerstudy.common.errors import InputError
from readerstudy.design.item_kinds.base import YES_NO_CHOICES, ItemKind, is_number, validate_scale, validate_text
from readerstudy.models import Item

SCORE_ROLES = (*Item.ANALYSED, Item.Role.OTHER)


class NumericKind(ItemKind):
    """A kind whose answers are stored as numbers."""

    def build_bounds_error(self, noun: str) -> InputError:
        minimum, maximum = self.score_bounds
        return InputError(f"{self.item.label} takes a {noun} from {minimum:g} to {maximum:g}.")


class DiscreteKind(NumericKind):
    """A kind whose answer is one key of `choices`."""

    @property
    def score_bounds(self) -> tuple[int, int]:
        return min(self.choices), max(self.choices)

    def validate_answer(self, value: Any) -> int:
        if not is_number(value) or value not in self.choices:
            raise self.build_bounds_error("whole number")
        return int(value)

    def build_form_field(self) -> forms.Field:
        choices = [("", ""), *self.choices.items()]
        return forms.TypedChoiceField(
            label=self.item.label, required=False, choices=choices, coerce=int, empty_value=None
        )


class ScaleKind(DiscreteKind):
    """A kind whose choices are the labels in `Item.scale`, numbered from 1."""

    parameter_fields = ("scale",)

    def validate_parameters(self) -> None:
        validate_scale(self.item.scale)


class LikertKind(ScaleKind):
    roles = (*SCORE_ROLES, Item.Role.PREFERENCE)

    def export_answer(self, value: int) -> int:
        return value


class ChoiceKind(ScaleKind):
    def export_answer(self, value: int) -> str:
        return self.choices[value]


class YesNoKind(DiscreteKind):
    roles = SCORE_ROLES

    @property
    def choices(self) -> dict[int, str]:
        return YES_NO_CHOICES

    def validate_parameters(self) -> None:
        """No-op: this kind has no parameters."""

    def export_answer(self, value: int) -> int:
        return value


class NumberKind(NumericKind):
    parameter_fields = ("minimum", "maximum")
    roles = (*SCORE_ROLES, Item.Role.MEASUREMENT)

    @property
    def score_bounds(self) -> tuple[Any, Any]:
        return self.item.minimum, self.item.maximum

    def validate_parameters(self) -> None:
        minimum, maximum = self.score_bounds
        if not all(isinstance(bound, float) and math.isfinite(bound) for bound in (minimum, maximum)):
            raise ValidationError({"minimum": "A number needs a minimum and a maximum."})
        if minimum >= maximum:
            raise ValidationError({"minimum": "The minimum must be below the maximum."})

    def validate_answer(self, value: Any) -> float:
        minimum, maximum = self.score_bounds
        if not is_number(value) or not minimum <= value <= maximum:
            raise self.build_bounds_error("number")
        return int(value) if value == int(value) else value

    def build_form_field(self) -> forms.Field:
        minimum, maximum = self.score_bounds
        return forms.FloatField(label=self.item.label, required=False, min_value=minimum, max_value=maximum)

    def export_answer(self, value: float) -> float:
        return value


class TextKind(ItemKind):
    def validate_parameters(self) -> None:
        """No-op: this kind has no parameters."""

    def validate_answer(self, value: Any) -> str | None:
        return validate_text(value, self.item.label)

    def build_form_field(self) -> None:
        return None

    def export_answer(self, value: str) -> str:
        return value
