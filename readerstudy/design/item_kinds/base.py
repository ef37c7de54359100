"""The interface of an item kind, and the validation that several kinds share."""

from abc import ABC, abstractmethod
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from readerstudy.common.errors import InputError
from readerstudy.models import Item
from readerstudy.models.design import MAX_LABEL_LENGTH

MAX_SCALE_POINTS = 20
MAX_TEXT_LENGTH = 4000
# The fields of `Item` that only some kinds use.
PARAMETER_FIELDS = ("scale", "minimum", "maximum", "max_count", "measure")
YES_NO_CHOICES = {0: "no", 1: "yes"}


def is_number(value: Any) -> bool:
    """Return whether `value` is a JSON number. `isinstance` would accept a bool."""
    return type(value) in (int, float)


def validate_text(value: Any, field_label: str) -> str | None:
    """Return `value` stripped, or None if it is blank. `field_label` names it in the InputError."""
    if not isinstance(value, str) or len(value) > MAX_TEXT_LENGTH:
        raise InputError(f"{field_label} is text of at most {MAX_TEXT_LENGTH} characters.")
    # Databases reject NUL characters and lone surrogates.
    return value.replace("\0", "").encode(errors="replace").decode().strip() or None


def validate_scale(labels: Any) -> None:
    is_valid = (
        isinstance(labels, list)
        and 2 <= len(labels) <= MAX_SCALE_POINTS
        and all(isinstance(label, str) and 0 < len(label.strip()) <= MAX_LABEL_LENGTH for label in labels)
        and ";" not in "".join(labels)
    )
    if not is_valid:
        message = f"Give 2 to {MAX_SCALE_POINTS} labels of up to {MAX_LABEL_LENGTH} characters, with no semicolon."
        raise ValidationError({"scale": message})


class ItemKind(ABC):
    """The behaviour of `item` that depends on its kind."""

    parameter_fields: tuple[str, ...] = ()
    roles: tuple[Item.Role, ...] = (Item.Role.OTHER,)

    def __init__(self, item: Item) -> None:
        self.item = item

    @property
    def choices(self) -> dict[int, str]:
        """The labels by value: those of `Item.scale`, numbered from 1. Empty for free-form input."""
        return dict(enumerate(self.item.scale, start=1))

    @property
    def score_bounds(self) -> tuple[Any, Any]:
        """The minimum and maximum of `compute_score`, for a kind whose scores have a fixed range."""
        raise TypeError(f"Item {self.item.key} of kind {self.item.kind} has no range of scores.")

    @property
    def condition_choices(self) -> dict[int, str]:
        """The labels, by value, of the answers on which a later item can depend."""
        return self.choices

    def get_condition_values(self, value: Any) -> list[int]:
        """Return the keys of `condition_choices` that the stored `value` satisfies."""
        return [value]

    def compute_score(self, value: Any) -> float | None:
        """Return the score of the stored `value` in the ratings table, or None if it has none."""
        return value

    def clean_design(self) -> None:
        """Reset the item's fields that this kind does not use. Raise ValidationError for its parameters or role."""
        for name in PARAMETER_FIELDS:
            if name not in self.parameter_fields:
                setattr(self.item, name, Item._meta.get_field(name).get_default())  # type: ignore[union-attr]
        self.validate_parameters()
        if self.item.role in self.roles:
            return
        if self.item.role == Item.Role.PREFERENCE:
            message = "A side-by-side item is a Likert scale from the left image to the right, or a ranking."
            raise ValidationError({"kind": message})
        if self.roles == (Item.Role.OTHER,):
            raise ValidationError({"role": "Choices and text have no order to analyse: put them under Other."})
        role_names = " or ".join(role.label for role in self.roles)
        raise ValidationError({"role": f"An item of the kind {self.item.get_kind_display()} goes under {role_names}."})

    @abstractmethod
    def validate_parameters(self) -> None:
        """Raise ValidationError if the item's `parameter_fields` are invalid."""

    @abstractmethod
    def validate_answer(self, value: Any) -> Any:
        """Return the JSON `value` in its stored form, or raise InputError."""

    @abstractmethod
    def build_form_field(self) -> forms.Field | None:
        """Return the optional field for a practice case's expected answer, or None if the kind has none."""

    @abstractmethod
    def export_answer(self, value: Any) -> Any:
        """Return the cell for the stored `value` in other-answers.csv."""
