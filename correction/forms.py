from collections.abc import Sequence
from typing import Any

from django import forms
from django.utils.text import capfirst

from correction import registry
from correction.engine.core.model_card import MAX_MODEL_BYTES, MAX_STEPS, MAX_TEXT_LENGTHS, MODEL_TOO_LARGE
from correction.modalities import get_profile
from correction.runners.onnx_settings import SETTING_HELP
from correction.runners.records import MAX_VERSION_LENGTH
from correction.source_settings import MAX_SEED
from imaging.modalities import MODALITIES
from readerstudy.models import Arm


class ArmForm(forms.Form):
    """The input arm can be chosen only if `input_arms` is not empty."""

    based_on = forms.CharField(required=False, widget=forms.HiddenInput)
    arm = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, *args: Any, input_arms: Sequence[Arm], input_label: str = "Start from", **options: Any) -> None:
        super().__init__(*args, **options)
        if input_arms:
            choices = [(arm.key, arm.name) for arm in input_arms]
            self.fields["input_arm"] = forms.ChoiceField(label=input_label, required=False, choices=choices)
            self.order_fields(["input_arm"])


class CorrectionForm(ArmForm):
    model_sha256 = forms.ChoiceField(label="Model")
    steps = forms.IntegerField(
        required=False, min_value=1, max_value=MAX_STEPS, widget=forms.NumberInput({"placeholder": "default"})
    )
    seed = forms.IntegerField(required=False, initial=0, min_value=0, max_value=MAX_SEED)

    def __init__(self, *args: Any, modality: str, has_default_model: bool = True, **options: Any) -> None:
        super().__init__(*args, **options)
        names = {
            card.sha256: f"{card.name} {card.version}".strip()
            for card in registry.list_cards()
            if card.modality in (modality, registry.ANY_MODALITY)
        }
        # Keep a protocol's model selected even if it is missing, so that another is never used by accident.
        if initial_sha256 := self.initial.get("model_sha256"):
            names.setdefault(initial_sha256, "Missing")
        field: Any = self.fields["model_sha256"]
        field.choices = [(sha256, f"{name} ({sha256[:8]})") for sha256, name in names.items()]
        if not has_default_model:
            field.choices = [("", "Choose a model"), *field.choices]


class DeclarationForm(ArmForm):
    model_name = forms.CharField(label="Made by", max_length=MAX_TEXT_LENGTHS["name"])
    model_version = forms.CharField(label="Version", max_length=MAX_VERSION_LENGTH)


class SimulationForm(forms.Form):
    based_on = forms.CharField(required=False, widget=forms.HiddenInput)
    severity = forms.ChoiceField(initial="mixed")
    seed = forms.IntegerField(initial=0, min_value=0, max_value=MAX_SEED)

    def __init__(self, *args: Any, modality: str, **options: Any) -> None:
        super().__init__(*args, **options)
        field: Any = self.fields["severity"]
        field.choices = list(get_profile(modality).severities.items())


class ModelForm(forms.Form):
    file = forms.FileField(
        label="Model file",
        widget=forms.FileInput(
            {"accept": ".safetensors,.onnx", "data-max-bytes": MAX_MODEL_BYTES, "data-size-error": MODEL_TOO_LARGE}
        ),
    )
    name = forms.CharField(required=False, max_length=MAX_TEXT_LENGTHS["name"], help_text="Default: the file's name")
    version = forms.CharField(required=False, max_length=MAX_VERSION_LENGTH)
    modality = forms.ChoiceField(
        required=False, choices={"": "Any", **{code: modality.label for code, modality in MODALITIES.items()}}
    )
    description = forms.CharField(required=False, max_length=MAX_TEXT_LENGTHS["description"])
    settings_file = forms.FileField(
        required=False, widget=forms.FileInput({"accept": ".json"}), help_text="NET.json. The fields below override it"
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for name, help_text in SETTING_HELP.items():
            field_class = forms.BooleanField if name == "standardize" else forms.CharField
            self.fields[name] = field_class(required=False, help_text=capfirst(help_text))
