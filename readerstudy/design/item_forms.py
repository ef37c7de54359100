"""The study editor's form for one item."""

from typing import Any

from django import forms

from readerstudy.design.protocol_items import ITEM_FIELDS, PRESENTATION_FIELDS
from readerstudy.models import Item

OPTION_FIELDS = (*PRESENTATION_FIELDS, "max_count", "measure")


class LabelsField(forms.CharField):
    """A list of labels, entered as semicolon-separated text."""

    def prepare_value(self, value: Any) -> Any:
        return "; ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return [label.strip() for label in (super().to_python(value) or "").split(";") if label.strip()]

    def has_changed(self, initial: Any, data: Any) -> bool:
        return self.to_python(data) != (initial or [])


class BaseItemForm(forms.Form):
    """Divides the fields into the table's columns and a row of options that is hidden until it is used."""

    @property
    def column_fields(self) -> list[forms.BoundField]:
        return [field for field in self if field.name not in OPTION_FIELDS]

    @property
    def option_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in OPTION_FIELDS]

    @property
    def has_options(self) -> bool:
        return any(field.value() or field.errors for field in self.option_fields)


ItemForm = type(
    "ItemForm",
    (BaseItemForm,),
    forms.fields_for_model(Item, ITEM_FIELDS, widgets={"help_text": forms.Textarea({"rows": 1})})
    | {
        "scale": LabelsField(required=False, widget=forms.Textarea({"rows": 1})),
        "condition_item": forms.CharField(
            label="Ask only if the item",
            required=False,
            widget=forms.TextInput({"placeholder": "an earlier item's key", "list": "item-keys"}),
        ),
        "condition_answers": LabelsField(
            label="has one of the answers", required=False, widget=forms.TextInput({"placeholder": "label; label"})
        ),
        "direction": forms.TypedChoiceField(
            label="Better or present",
            choices=Item.Direction.choices,
            initial=Item.Direction.HIGHER,
            required=False,
            empty_value=Item.Direction.HIGHER.value,
        ),
    },
)
