from typing import Any
from uuid import UUID

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from imaging.blanking import Rectangle
from readerstudy.accounts import access
from readerstudy.cases import case_operations
from readerstudy.cases.blanking import BLANKING_WARNING, blank_case, compute_images_version
from readerstudy.cases.consequences import describe_blanking_of_copies, describe_case_exclusion, describe_case_removal
from readerstudy.cases.shared_patients import declare_same_patient, list_same_patient_labels
from readerstudy.core.api_consequences import (
    IF_MATCH,
    AcknowledgementSerializer,
    build_preview_response,
    build_versioned_response,
    document_preview,
    get_base_version,
)
from readerstudy.core.api_helpers import get_validated_data
from readerstudy.core.concurrency import compute_version
from readerstudy.core.consequences import Consequence, check_acknowledged
from readerstudy.models import Case, Series


class SeriesSerializer(serializers.ModelSerializer):
    arm = serializers.CharField(source="arm.key")
    series_type = serializers.CharField(source="series_type.name")
    shape = serializers.ListField(child=serializers.IntegerField(), source="image.shape")
    spacing = serializers.ListField(child=serializers.FloatField(), source="image.spacing")

    class Meta:
        model = Series
        fields = ["arm", "series_type", "shape", "spacing", "days_from_first_scan", "provenance"]


class CaseSerializer(serializers.ModelSerializer):
    """A series' shape and spacing (mm) are in the order slices, rows, columns."""

    practice_arm = serializers.CharField(source="practice_arm.key", allow_null=True)
    series = SeriesSerializer(source="ordered_series", many=True)

    class Meta:
        model = Case
        fields = ["label", "age", "sex", "group", "excluded_reason", "practice_arm", "feedback", "expected", "series"]


class ExclusionSerializer(AcknowledgementSerializer):
    reason = serializers.CharField(max_length=200)


class PracticeSerializer(serializers.Serializer):
    arm = serializers.CharField(allow_blank=True, help_text="Empty for an ordinary case")
    feedback = serializers.CharField(allow_blank=True, default="")
    expected = serializers.DictField(default=dict, help_text="The right answers, by item key")


class SamePatientSerializer(serializers.Serializer):
    same_patient_as = serializers.ListField(child=serializers.CharField(), help_text="The labels of the other cases")


class BlankingSerializer(serializers.Serializer):
    """Edges are in percent of the displayed slice, from its top left corner."""

    left = serializers.FloatField(min_value=0, max_value=100)
    top = serializers.FloatField(min_value=0, max_value=100)
    right = serializers.FloatField(min_value=0, max_value=100)
    bottom = serializers.FloatField(min_value=0, max_value=100)
    series_type = serializers.CharField(default="", help_text="Its name. Required if the study has several")
    slice_number = serializers.IntegerField(min_value=1, allow_null=True, default=None, help_text="Null for all slices")


class Cases(ListAPIView):
    serializer_class = CaseSerializer
    queryset = Case.objects.none()

    def get_queryset(self) -> Any:
        study = access.get_unblinded_study_or_404(self.request, self.kwargs["study_id"])
        return study.cases.select_related("practice_arm").prefetch_related("series__arm", "series__series_type")


def _build_case_response(case: Case) -> Response:
    return build_versioned_response(CaseSerializer(case).data, case_operations.compute_case_version(case))


@extend_schema(methods=["GET"], responses=CaseSerializer)
@extend_schema(methods=["DELETE"], parameters=[IF_MATCH], responses={204: None})
@api_view(["GET", "DELETE"])
def handle_case(request: Request, study_id: UUID, label: str) -> Response:
    if request.method == "DELETE":
        case = access.get_editable_case_or_404(request, study_id, label)
        with case_operations.lock_case(case, get_base_version(request)):
            case_operations.remove_case(case, access.get_authenticated_user(request))
        return Response(status=204)
    study = access.get_unblinded_study_or_404(request, study_id)
    return _build_case_response(get_object_or_404(study.cases, label=label))


@document_preview
@api_view(["GET"])
def preview_removal(request: Request, study_id: UUID, label: str) -> Response:
    case = access.get_editable_case_or_404(request, study_id, label)
    return build_preview_response(describe_case_removal(case.study, case))


@document_preview
@extend_schema(methods=["PUT"], parameters=[IF_MATCH], request=ExclusionSerializer, responses=CaseSerializer)
@extend_schema(methods=["DELETE"], parameters=[IF_MATCH], responses={200: CaseSerializer})
@api_view(["GET", "PUT", "DELETE"])
def handle_exclusion(request: Request, study_id: UUID, label: str) -> Response:
    case, user = access.get_editable_case_or_404(request, study_id, label), access.get_authenticated_user(request)
    if request.method == "PUT":
        validated_data = get_validated_data(ExclusionSerializer, request)
        with case_operations.lock_case(case, get_base_version(request)) as study:
            check_acknowledged(describe_case_exclusion(study, case), validated_data["acknowledged"])
            case_operations.exclude_case(case, user, reason=validated_data["reason"])
    elif request.method == "DELETE":
        with case_operations.lock_case(case, get_base_version(request)):
            case_operations.include_case(case, user)
    else:
        return build_preview_response(describe_case_exclusion(case.study, case))
    return _build_case_response(case)


@document_preview
@extend_schema(methods=["POST"], parameters=[IF_MATCH], request=BlankingSerializer, responses=CaseSerializer)
@api_view(["GET", "POST"])
def blank_pixels(request: Request, study_id: UUID, label: str) -> Response:
    """Overwrite a rectangle with air in every arm of a draft's case."""
    case = access.get_editable_case_or_404(request, study_id, label)
    if request.method != "POST":
        consequences = [Consequence(BLANKING_WARNING), *describe_blanking_of_copies(case)]
        preview = build_preview_response(consequences if case.study.is_draft else [])
        return build_versioned_response(preview.data, compute_images_version(case))
    edges = get_validated_data(BlankingSerializer, request)
    series_type = edges.pop("series_type")
    slice_number, base_version = edges.pop("slice_number"), get_base_version(request)
    blank_case(
        case,
        access.get_authenticated_user(request),
        Rectangle(**edges),
        slice_number=slice_number,
        series_type=series_type,
        based_on=base_version,
    )
    return _build_case_response(case)


@extend_schema(parameters=[IF_MATCH], request=PracticeSerializer, responses=CaseSerializer)
@api_view(["PUT"])
def update_practice(request: Request, study_id: UUID, label: str) -> Response:
    case, validated_data = (
        access.get_editable_case_or_404(request, study_id, label),
        get_validated_data(PracticeSerializer, request),
    )
    with case_operations.lock_case(case, get_base_version(request)):
        case_operations.set_practice_case(case, access.get_authenticated_user(request), **validated_data)
    return _build_case_response(case)


@extend_schema(request=SamePatientSerializer, responses=SamePatientSerializer)
@extend_schema(methods=["PUT"], parameters=[IF_MATCH])
@api_view(["GET", "PUT"])
def handle_patient(request: Request, study_id: UUID, label: str) -> Response:
    """The study's other cases of this case's patient. PUT declares them, whatever the scans say."""
    case, user = access.get_editable_case_or_404(request, study_id, label), access.get_authenticated_user(request)
    if request.method == "PUT":
        labels = get_validated_data(SamePatientSerializer, request)["same_patient_as"]
        declare_same_patient(case, labels, user, base_version=get_base_version(request))
    labels = list_same_patient_labels(case)
    return build_versioned_response({"same_patient_as": labels}, compute_version(labels))
