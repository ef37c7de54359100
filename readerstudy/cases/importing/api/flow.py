from uuid import UUID

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view, parser_classes
from rest_framework.parsers import FormParser, MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.cases.importing import flow, flow_views, screening_counts
from readerstudy.cases.importing.api.imports import build_text_list_field
from readerstudy.cases.importing.screening_counts import ScreeningCountsSerializer
from readerstudy.core.api_consequences import (
    IF_MATCH,
    AcknowledgementSerializer,
    build_versioned_response,
    get_base_version,
)
from readerstudy.core.api_helpers import FILE_RESPONSE, get_validated_data
from readerstudy.core.api_parsers import BoundedJSONParser


class StageSerializer(serializers.Serializer):
    title = serializers.CharField()
    count = serializers.IntegerField()
    excluded = serializers.DictField(child=serializers.IntegerField(), help_text="Before the next stage, by reason")
    notes = build_text_list_field()


class FlowSerializer(serializers.Serializer):
    stages = StageSerializer(many=True)
    outside_window = serializers.DictField(
        child=serializers.IntegerField(), help_text="Days between the original and the reference scan, by case"
    )


class ExcludedSerializer(serializers.Serializer):
    excluded = build_text_list_field()


@extend_schema(responses=FlowSerializer)
@api_view(["GET"])
def get_flow_stages(request: Request, study_id: UUID) -> Response:
    study = access.get_unblinded_study_or_404(request, study_id)
    days_by_label = flow.find_cases_outside_window(study)
    data = FlowSerializer({"stages": flow.compute_stages(study), "outside_window": days_by_label}).data
    return build_versioned_response(data, flow.compute_window_version(days_by_label))


@extend_schema(request=ScreeningCountsSerializer, responses=ScreeningCountsSerializer)
@extend_schema(methods=["PUT"], parameters=[IF_MATCH])
@api_view(["GET", "PUT"])
def handle_screening_counts(request: Request, study_id: UUID) -> Response:
    """The counts from screening done before the import, which head the case flow."""
    study = access.get_coordinated_study_or_404(request, study_id)
    if request.method == "PUT":
        user, counts = access.get_authenticated_user(request), get_validated_data(ScreeningCountsSerializer, request)
        study = screening_counts.save_screening_counts(study, user, **counts, based_on=get_base_version(request))
    version = screening_counts.compute_screening_version(study)
    return build_versioned_response(screening_counts.get_screening_counts(study), version)


@extend_schema(responses=FILE_RESPONSE)
@api_view(["GET"])
def download_flow_chart(request: Request, study_id: UUID) -> HttpResponse:
    return flow_views.download_flow_chart(request, study_id)


@extend_schema(parameters=[IF_MATCH], request=AcknowledgementSerializer, responses=ExcludedSerializer)
@api_view(["POST"])
@parser_classes([BoundedJSONParser, FormParser, MultiPartParser])
def exclude_cases_outside_window(request: Request, study_id: UUID) -> Response:
    """Exclude every case whose original and reference scans lie further apart than the study's `pairing_days`."""
    study = access.get_coordinated_study_or_404(request, study_id)
    acknowledgements, base_version = (
        get_validated_data(AcknowledgementSerializer, request)["acknowledged"],
        get_base_version(request),
    )
    labels = flow.exclude_outside_window(
        study, access.get_authenticated_user(request), acknowledged=acknowledgements, based_on=base_version
    )
    return Response({"excluded": labels})
