from typing import Any

from django import forms

from readerstudy.cases.forms import LabelListField
from readerstudy.models import Study

MAX_REASON_LENGTH = 1000


class FollowUpForm(forms.Form):
    name = forms.CharField(max_length=200, help_text="Readers see the name.")
    arms = forms.MultipleChoiceField(
        label="Arms whose images are taken",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="An arm that you leave out stays in the design, empty: fill it with a new model, or remove it.",
    )
    labels = LabelListField(
        label="Cases",
        widget=forms.Textarea({"rows": 5}),
        help_text="Delete labels or paste your own list. An excluded case that you add arrives excluded.",
    )

    def __init__(self, source: Study, data: Any = None) -> None:
        arm_names = source.get_arm_names()
        labels = list(source.cases.included().values_list("label", flat=True))
        name = f"Follow-up of {source.name}"[:200]
        super().__init__(data, initial={"name": name, "arms": list(arm_names), "labels": labels})
        arms_field: Any = self.fields["arms"]
        arms_field.choices = list(arm_names.items())


class ReopeningForm(forms.Form):
    name = forms.CharField(label="New reader's name", max_length=100)
    email = forms.EmailField(label="Email (optional)", max_length=254, required=False)
    reason = forms.CharField(max_length=MAX_REASON_LENGTH, widget=forms.Textarea({"rows": 2}))
