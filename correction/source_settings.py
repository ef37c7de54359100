"""The valid `ArmSource.settings` of each method. The API's serializers extend these."""

from typing import Any

from rest_framework import serializers

from correction.engine.core.model_card import MAX_STEPS, MAX_TEXT_LENGTHS
from correction.modalities import get_profile
from correction.runners.records import MAX_VERSION_LENGTH
from readerstudy.common.errors import InputError
from readerstudy.models import ArmSource

MAX_SEED = 2**32 - 1


class ModelSettingsSerializer(serializers.Serializer):
    """Only a native model has `steps` and `seed`."""

    model_sha256 = serializers.RegexField(r"^[0-9a-f]{64}\Z")
    steps = serializers.IntegerField(min_value=1, max_value=MAX_STEPS, required=False)
    seed = serializers.IntegerField(min_value=0, max_value=MAX_SEED, required=False)


class SimulatorSettingsSerializer(serializers.Serializer):
    severity = serializers.CharField()
    seed = serializers.IntegerField(min_value=0, max_value=MAX_SEED)


class ImportedSettingsSerializer(serializers.Serializer):
    model_name = serializers.CharField(max_length=MAX_TEXT_LENGTHS["name"])
    model_version = serializers.CharField(max_length=MAX_VERSION_LENGTH)


SERIALIZER_CLASSES: dict[ArmSource.Method, type[serializers.Serializer]] = {
    ArmSource.Method.MODEL: ModelSettingsSerializer,
    ArmSource.Method.SIMULATOR: SimulatorSettingsSerializer,
    ArmSource.Method.IMPORTED: ImportedSettingsSerializer,
}


def validate_source_settings(method: ArmSource.Method, settings: Any, modality: str) -> dict[str, Any]:
    serializer = SERIALIZER_CLASSES[method](data=settings)
    if not isinstance(settings, dict) or settings.keys() - serializer.fields.keys():
        raise InputError(f"The settings of the method {method} are {', '.join(serializer.fields)}.")
    if not serializer.is_valid():
        name, messages = next(iter(serializer.errors.items()))
        raise InputError(f"{name}: {messages[0]}")
    severities = get_profile(modality).severities
    if method is ArmSource.Method.SIMULATOR and (severity := settings["severity"]) not in severities:
        raise InputError(f"Unknown severity {severity!r} for {modality}: choose from {', '.join(severities)}.")
    return dict(serializer.validated_data)
