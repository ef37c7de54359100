import re
from collections.abc import Sequence
from typing import Any

from django import forms

from readerstudy.design.item_kinds import MAX_TEXT_LENGTH, get_item_kind
from readerstudy.models import Case, Item

EXPECTED_FIELD_PREFIX = "expected-"


class LabelListField(forms.CharField):
    """Case labels separated by whitespace, commas or semicolons, as pasted from a spreadsheet."""

    def prepare_value(self, value: Any) -> Any:
        return " ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return re.findall(r"[^\s,;]+", super().clean(value))


class SamePatientForm(forms.Form):
    same_patient_as = LabelListField(
        label="Other cases of this patient", required=False, help_text="Their labels, separated by spaces"
    )
    based_on = forms.CharField(required=False, widget=forms.HiddenInput)


class ExclusionForm(forms.Form):
    reason = forms.CharField(max_length=200, help_text="It appears in the case flow. Do not name the patient.")
    based_on = forms.CharField(required=False, widget=forms.HiddenInput)


class BlankingForm(forms.Form):
    left = forms.FloatField(label="Left, %", min_value=0, max_value=100)
    top = forms.FloatField(label="Top, %", min_value=0, max_value=100)
    right = forms.FloatField(label="Right, %", min_value=0, max_value=100)
    bottom = forms.FloatField(label="Bottom, %", min_value=0, max_value=100)
    slice_number = forms.IntegerField(
        label="Slice", required=False, min_value=1, widget=forms.NumberInput({"placeholder": "All"})
    )
    series_type = forms.CharField(required=False, widget=forms.HiddenInput)
    based_on = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, *args: Any, series_type_names: Sequence[str] = (), **options: Any) -> None:
        super().__init__(*args, **options)
        if len(series_type_names) > 1:
            self.fields["series_type"].widget = forms.Select(choices=[(name, name) for name in series_type_names])


class PracticeForm(forms.Form):
    arm = forms.ChoiceField(label="Practice case, shown in the arm", required=False)
    feedback = forms.CharField(
        max_length=MAX_TEXT_LENGTH,
        required=False,
        widget=forms.Textarea({"rows": 3}),
        help_text="Shown once the reader has scored the case, with any expected answers below.",
    )

    def __init__(self, case: Case, data: Any = None) -> None:
        initial = {"arm": case.practice_arm.key if case.practice_arm else "", "feedback": case.feedback}
        super().__init__(
            data, initial=initial | {EXPECTED_FIELD_PREFIX + key: value for key, value in case.expected.items()}
        )
        arm_field: Any = self.fields["arm"]
        arm_field.choices = [("", "None: an ordinary case"), *case.study.arms.values_list("key", "name")]
        for item in case.study.items.exclude(role=Item.Role.PREFERENCE):
            if field := get_item_kind(item).build_form_field():
                self.fields[EXPECTED_FIELD_PREFIX + item.key] = field

    def clean(self) -> dict[str, Any]:
        cleaned_data = self.cleaned_data
        expected_answers = {
            key.removeprefix(EXPECTED_FIELD_PREFIX): cleaned_data.pop(key)
            for key in list(cleaned_data)
            if key.startswith(EXPECTED_FIELD_PREFIX)
        }
        return cleaned_data | {"expected": {key: value for key, value in expected_answers.items() if value is not None}}
