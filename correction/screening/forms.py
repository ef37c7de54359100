from typing import Any

from django import forms

from correction import registry
from correction.engine.core.model_card import MAX_STEPS, MAX_TEXT_LENGTHS
from correction.engine.simulation.severities import DEGRADATIONS, SEVERITIES
from correction.runners.records import MAX_VERSION_LENGTH
from correction.source_settings import MAX_SEED
from imaging.modalities import MODALITIES
from readerstudy.core.uploads import FilesField


class ScreeningForm(forms.Form):
    scans = FilesField(
        allow_empty_file=True,
        help_text="Clean scans, one for each patient, as NIfTI files or an archive. Or pairs from simulate_motion.",
    )
    model_sha256 = forms.ChoiceField(label="Model", required=False)
    steps = forms.IntegerField(
        required=False, min_value=1, max_value=MAX_STEPS, widget=forms.NumberInput({"placeholder": "Its own"})
    )
    model_name = forms.CharField(label="Model name", required=False, max_length=MAX_TEXT_LENGTHS["name"])
    model_version = forms.CharField(label="Model version", required=False, max_length=MAX_VERSION_LENGTH)
    modality = forms.ChoiceField(
        required=False, choices={"": "From the model or the scans"} | {code: m.label for code, m in MODALITIES.items()}
    )
    degradation = forms.ChoiceField(choices=DEGRADATIONS)
    severity = forms.ChoiceField(choices={name: name.replace("-", " ").capitalize() for name in SEVERITIES})
    seed = forms.IntegerField(min_value=0, max_value=MAX_SEED, initial=0)

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        choices = [(card.sha256, f"{card.name} {card.version} ({card.sha256[:8]})") for card in registry.list_cards()]
        self.fields["model_sha256"].choices = [*choices, ("", "Finished images that I will make")]  # type: ignore[attr-defined]


class ResultsForm(forms.Form):
    results = FilesField(
        help_text="A NIfTI file for each input, or an archive of them. Each name contains its input's."
    )
