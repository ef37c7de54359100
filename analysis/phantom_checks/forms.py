from typing import Any

from django import forms

from analysis.phantom.protocols import (
    CHECKS,
    DEFAULT_PROTOCOL,
    DEGRADATIONS,
    KVP_RANGE,
    PROTOCOLS,
    SCANS,
    SEVERITIES,
    VISUAL_CALLS,
)
from analysis.phantom.verdicts import get_measurement, get_scans
from readerstudy.core.uploads import FilesField


class UploadForm(forms.Form):
    name = forms.CharField(max_length=120, help_text="The scanner and the date, say.")
    scan = FilesField(
        allow_empty_file=True,
        help_text="One series: its DICOM files, an archive of them, or a NIfTI file.",
    )
    protocol = forms.ChoiceField(choices=PROTOCOLS, initial=DEFAULT_PROTOCOL)
    model = forms.ChoiceField(label="Correction model", required=False)
    degradation = forms.ChoiceField(
        choices=DEGRADATIONS, required=False, help_text="Added to the scan, so that the model has something to correct."
    )
    severity = forms.ChoiceField(choices=SEVERITIES, required=False)
    kvp = forms.FloatField(
        label="Tube voltage (kVp)",
        required=False,
        min_value=KVP_RANGE[0],
        max_value=KVP_RANGE[1],
        help_text="Only for a file that does not record it, such as NIfTI.",
    )
    degraded_scan = FilesField(
        required=False,
        help_text="For a model that runs elsewhere: the degraded.nii.gz of readerstudy phantom --degradation.",
    )
    corrected_scan = FilesField(required=False, allow_empty_file=True, help_text="That model's result.")

    def __init__(self, *args: Any, models: dict[str, str], **options: Any) -> None:
        super().__init__(*args, **options)
        choices = [(sha256, f"{name} ({sha256[:8]})") for sha256, name in models.items()]
        self.fields["model"].choices = [("", "None: the scan as acquired"), *choices]  # type: ignore[attr-defined]


class CallsForm(forms.Form):
    """One choice field per visual call and scan, initialized to the current value in `result`."""

    def __init__(self, *args: Any, result: dict, **options: Any) -> None:
        super().__init__(*args, **options)
        self.calls = [(scan, check_name) for check_name in VISUAL_CALLS for scan in get_scans(result)]
        for scan, check_name in self.calls:
            self.fields[f"{scan}_{check_name}"] = forms.TypedChoiceField(
                label=f"{CHECKS[check_name].label}, {SCANS[scan].lower()}",
                choices=VISUAL_CALLS[check_name],
                coerce=int if check_name == "resolution" else str,
                initial=get_measurement(get_scans(result)[scan], check_name),
            )
        self.fields["comment"] = forms.CharField(required=False, max_length=1000)
        self.fields["seen_call_count"] = forms.IntegerField(
            required=False, widget=forms.HiddenInput, initial=len(result.get("calls", ()))
        )

    def get_calls(self) -> dict[tuple[str, str], int | str]:
        return {(scan, check_name): self.cleaned_data[f"{scan}_{check_name}"] for scan, check_name in self.calls}
