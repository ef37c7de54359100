"""The study editor's form for one series type."""

from typing import Any

from django import forms

from readerstudy.design.windows import CT_WINDOW_SETS, format_windows, parse_windows, serialize_presets
from readerstudy.models.design import MAX_LABEL_LENGTH


class WindowsField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return format_windows(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return parse_windows(super().to_python(value) or "")

    def has_changed(self, initial: Any, data: Any) -> bool:
        return self.to_python(data) != (initial or [])


class SeriesTypeForm(forms.Form):
    name = forms.CharField(max_length=MAX_LABEL_LENGTH)
    preset = forms.ChoiceField(
        label="CT preset",
        required=False,
        choices=[
            ("", "Choose…"),
            *(
                (format_windows(serialize_presets(presets)), key.capitalize())
                for key, presets in CT_WINDOW_SETS.items()
            ),
        ],
        widget=forms.Select({"data-fills": "windows"}),
    )
    windows = WindowsField(required=False, widget=forms.Textarea({"rows": 1}))
    common = forms.BooleanField(label="Common to all arms", required=False)

    def clean(self) -> dict[str, Any]:
        # The preset only fills in the windows, in the browser.
        self.cleaned_data.pop("preset", None)
        return self.cleaned_data
