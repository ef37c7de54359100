"""The endpoint that checks and launches a study."""

from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.core.api_consequences import (
    IF_MATCH,
    ConsequenceSerializer,
    build_versioned_response,
    get_base_version,
)
from readerstudy.core.api_helpers import get_validated_data
from readerstudy.jobs.api import JobSerializer
from readerstudy.launch import launching
from readerstudy.launch.consequences import describe_launch
from readerstudy.launch.screenings import list_arm_screenings
from readerstudy.models import Screening


class FindingSerializer(serializers.Serializer):
    key = serializers.CharField()
    kind = serializers.CharField()
    text = serializers.CharField()
    cases = serializers.DictField(child=serializers.CharField(allow_blank=True), help_text="A remark, by label")


class ArmScreeningsSerializer(serializers.Serializer):
    arm = serializers.CharField(source="arm.key")
    verdict = serializers.ChoiceField(Screening.Verdict.choices, allow_null=True)
    screenings: Any = serializers.PrimaryKeyRelatedField(many=True, read_only=True, pk_field=serializers.UUIDField())


class ReadinessSerializer(serializers.Serializer):
    """Obstacles must be removed. Findings may be acknowledged instead."""

    obstacles = serializers.ListField(child=serializers.CharField())
    findings = FindingSerializer(many=True)
    screening = ArmScreeningsSerializer(many=True, help_text="The verdict of each corrected arm")
    consequences = ConsequenceSerializer(many=True)


class LaunchSerializer(serializers.Serializer):
    acknowledged = serializers.ListField(child=serializers.CharField(), default=list, help_text="Each finding's key")


@extend_schema(methods=["GET"], responses=ReadinessSerializer)
@extend_schema(methods=["POST"], parameters=[IF_MATCH], request=LaunchSerializer, responses={202: JobSerializer})
@api_view(["GET", "POST"])
def launch_study(request: Request, study_id: UUID) -> Response:
    study = access.get_coordinated_study_or_404(request, study_id)
    if request.method != "POST":
        readiness = {
            "obstacles": launching.get_launch_errors(study),
            "findings": launching.get_launch_warnings(study),
            "screening": list_arm_screenings(study),
            "consequences": describe_launch(study),
        }
        return build_versioned_response(ReadinessSerializer(readiness).data, launching.compute_launch_version(study))
    base_version = get_base_version(request)
    job = launching.enqueue_launch(
        study,
        access.get_authenticated_user(request),
        base_version=base_version,
        **get_validated_data(LaunchSerializer, request),
    )
    return Response(JobSerializer(job).data, 202)
