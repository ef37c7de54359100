"""The fields of the column chooser, in pages and in the API."""

import base64
import binascii
from typing import Any

from django import forms
from django.http import QueryDict
from rest_framework import serializers

from readerstudy.cases.case_tables.columns import BLANK_TRUTH_CHOICES, ColumnChoices
from readerstudy.cases.case_tables.matching import MATCH_MODES
from readerstudy.cases.case_tables.truth_changes import MAX_REASON_LENGTH, TRUTH_VALUES
from readerstudy.cases.case_tables.uploads import Upload
from readerstudy.common.errors import InputError

USE_PREFIX = "use:"
# In base64 this fits Django's limit of 2.5 MB on a form's fields.
MAX_FILE_BYTES = 1_500_000


class UploadForm(forms.Form):
    """The first request sends `file`. Requests from the preview send `content` (base64) and `file_name`."""

    file = forms.FileField(required=False)
    content = forms.CharField(required=False)
    file_name = forms.CharField(required=False, max_length=255)
    match_by = forms.ChoiceField(required=False, choices=MATCH_MODES.items())


class TruthForm(forms.Form):
    case = forms.CharField(max_length=100)
    item = forms.CharField(max_length=100)
    truth = forms.ChoiceField(choices=[(name, name) for name in TRUTH_VALUES])
    reason = forms.CharField(required=False, max_length=MAX_REASON_LENGTH)


def encode_content(content: bytes) -> str:
    return base64.b64encode(content).decode()


def build_upload(cleaned_data: dict[str, Any], post_data: QueryDict) -> Upload:
    if file := cleaned_data["file"]:
        if file.size > MAX_FILE_BYTES:
            raise InputError(f"{file.name} is larger than {MAX_FILE_BYTES / 1e6:g} MB. Save only its table, as CSV.")
        return Upload(file.read(), file.name)
    try:
        content = base64.b64decode(cleaned_data["content"].encode())
    except binascii.Error:
        content = b""
    if not content:
        raise InputError("Choose a file to upload.")
    return Upload(content, cleaned_data["file_name"], parse_choices(post_data), cleaned_data["match_by"])


def parse_choices(post_data: QueryDict) -> ColumnChoices:
    """Parse the fields of `cases/_column_chooser.html` from `post_data`."""
    uses = {name.removeprefix(USE_PREFIX): str(use) for name, use in post_data.items() if name.startswith(USE_PREFIX)}
    blank_truth = post_data.get("blank_truth", "")
    return ColumnChoices(
        {heading: use for heading, use in uses.items() if use},
        blank_truth if blank_truth in BLANK_TRUTH_CHOICES else "",
    )


class ColumnChoicesSerializer(serializers.Serializer):
    columns = serializers.JSONField(
        default=dict,
        help_text="A JSON object with a use by heading: case, truth:ITEM_KEY, age, sex, patient, subgroup or ignore",
    )
    blank_truth = serializers.ChoiceField(
        BLANK_TRUTH_CHOICES, required=False, help_text="What an empty truth cell means. Required for ones and blanks"
    )

    def validate_columns(self, columns: Any) -> dict[str, str]:
        if not isinstance(columns, dict) or not all(isinstance(use, str) for use in columns.values()):
            raise serializers.ValidationError('Expected a JSON object of uses by heading, as in {"Site": "subgroup"}.')
        return columns


def build_choices(validated_data: dict[str, Any]) -> ColumnChoices:
    return ColumnChoices(validated_data["columns"], validated_data.get("blank_truth", ""))


class ColumnChangeSerializer(serializers.Serializer):
    """The counts are of the analysed cases, once the table is saved."""

    heading = serializers.CharField(source="column.heading")
    use = serializers.CharField(source="column.use", allow_blank=True, help_text="Empty if you must choose")
    error = serializers.CharField(source="column.error", allow_blank=True)
    positive_count = serializers.IntegerField(allow_null=True)
    negative_count = serializers.IntegerField(allow_null=True)
    unknown_count = serializers.IntegerField(allow_null=True)
    added_count = serializers.IntegerField()
    replaced_cases = serializers.ListField(child=serializers.CharField())
    removed_cases = serializers.ListField(child=serializers.CharField())
