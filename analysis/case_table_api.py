from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view, parser_classes
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from analysis import case_tables
from readerstudy.accounts.access import get_authenticated_user, get_coordinated_study_or_404, get_unblinded_study_or_404
from readerstudy.cases.case_tables import truth_changes, uploads
from readerstudy.cases.case_tables.forms import ColumnChangeSerializer, ColumnChoicesSerializer, build_choices
from readerstudy.cases.case_tables.matching import MATCH_MODES
from readerstudy.common.errors import InputError
from readerstudy.common.tables import read_bytes
from readerstudy.core.api_helpers import get_validated_data


def _build_text_list(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), **options)


class TruthReasonSerializer(serializers.Serializer):
    reason = serializers.CharField(
        default="",
        allow_blank=True,
        max_length=truth_changes.MAX_REASON_LENGTH,
        help_text="Required for a change of truth after launch",
    )


class CaseTruthSerializer(TruthReasonSerializer):
    case = serializers.CharField(help_text="Its label")
    item = serializers.CharField(help_text="A lesion item's key")
    truth = serializers.ChoiceField(list(truth_changes.TRUTH_VALUES))


class CaseTableUploadSerializer(ColumnChoicesSerializer, TruthReasonSerializer):
    file = serializers.FileField()
    match_by = serializers.ChoiceField(list(MATCH_MODES), required=False, help_text="Inferred unless ambiguous")
    digest = serializers.CharField(default="", help_text="The preview's. Required to save a table that has warnings")


class CaseTableSerializer(serializers.Serializer):
    columns = ColumnChangeSerializer(many=True)
    columns_not_kept = _build_text_list()
    unchanged_columns = _build_text_list(help_text="Stored columns that the table does not have")
    match_by = serializers.CharField(allow_blank=True)
    matched_count = serializers.IntegerField()
    unmatched_rows = _build_text_list()
    keeps_unmatched_rows = serializers.BooleanField(help_text="They apply when their cases are imported")
    cases_without_row = _build_text_list()
    errors = _build_text_list()  # type: ignore[assignment]
    warnings = _build_text_list()
    requires_reason = serializers.BooleanField()
    digest = serializers.CharField()


class StoredColumnSerializer(serializers.Serializer):
    name = serializers.CharField()
    in_use = serializers.BooleanField()
    usage = serializers.CharField()
    summary = serializers.CharField(allow_blank=True)
    pending_count = serializers.IntegerField(help_text="Values for cases that are not imported yet")


class StoredColumnsSerializer(serializers.Serializer):
    columns = StoredColumnSerializer(many=True)


class ColumnPurgeSerializer(TruthReasonSerializer):
    name = serializers.CharField()
    confirm = serializers.BooleanField(default=False, help_text="If false, the 400 reply says what would be deleted")


def _build_upload(validated_data: dict[str, Any]) -> uploads.Upload:
    content, file_name = read_bytes(validated_data["file"])
    return uploads.Upload(content, file_name, build_choices(validated_data), validated_data.get("match_by", ""))


@extend_schema(request=CaseTableUploadSerializer, responses=CaseTableSerializer)
@api_view(["POST"])
@parser_classes([MultiPartParser])
def preview_case_table(request: Request, study_id: UUID) -> Response:
    """What saving this table would do. Nothing is stored."""
    study = get_unblinded_study_or_404(request, study_id)
    upload = _build_upload(get_validated_data(CaseTableUploadSerializer, request))
    preview = uploads.build_preview(study, upload, case_tables.list_planned_subgroups(study))
    return Response(CaseTableSerializer(preview).data)


@extend_schema(request=CaseTableUploadSerializer, responses=CaseTableSerializer)
@api_view(["POST"])
@parser_classes([MultiPartParser])
def case_table(request: Request, study_id: UUID) -> Response:
    """Save truth and subgroups, a row per case. Stored columns and cases that the table lacks stay as they are."""
    study, validated_data = (
        get_unblinded_study_or_404(request, study_id),
        get_validated_data(CaseTableUploadSerializer, request),
    )
    upload, planned_subgroups = _build_upload(validated_data), case_tables.list_planned_subgroups(study)
    preview = uploads.save_upload(
        study,
        get_authenticated_user(request),
        upload,
        planned_subgroups,
        digest=validated_data["digest"],
        reason=validated_data["reason"],
    )
    return Response(CaseTableSerializer(preview).data)


@extend_schema(responses=StoredColumnsSerializer)
@api_view(["GET"])
def list_columns(request: Request, study_id: UUID) -> Response:
    columns = case_tables.describe_columns(get_unblinded_study_or_404(request, study_id))
    return Response(StoredColumnsSerializer({"columns": columns}).data)


@extend_schema(request=ColumnPurgeSerializer, responses={204: None})
@api_view(["POST"])
def purge_column(request: Request, study_id: UUID) -> Response:
    """Delete a stored column for good."""
    study, validated_data = (
        get_coordinated_study_or_404(request, study_id),
        get_validated_data(ColumnPurgeSerializer, request),
    )
    if not validated_data["confirm"]:
        column = case_tables.get_stored_column(study, validated_data["name"])
        raise InputError(f"{case_tables.describe_purge(column)} To purge it, set confirm to true.")
    case_tables.purge_column(
        study, get_authenticated_user(request), validated_data["name"], reason=validated_data["reason"]
    )
    return Response(status=204)


@extend_schema(request=CaseTruthSerializer, responses={204: None})
@api_view(["POST"])
def change_truth(request: Request, study_id: UUID) -> Response:
    """Change the stored truth of one case for one item."""
    study = get_unblinded_study_or_404(request, study_id)
    fields = get_validated_data(CaseTruthSerializer, request)
    truth_changes.change_case_truth(study, get_authenticated_user(request), **fields)
    return Response(status=204)
