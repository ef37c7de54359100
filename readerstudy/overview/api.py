"""Studies, their design, launch and records."""

from typing import Any
from uuid import UUID

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.core.api_consequences import build_preview_response, document_preview
from readerstudy.core.api_helpers import FILE_RESPONSE, get_validated_data
from readerstudy.design import studies
from readerstudy.design.api import (
    ProtocolParser,
    StudySerializer,
    build_study_response,
)
from readerstudy.design.protocol_templates import DEFAULT_TEMPLATE, TEMPLATES, build_protocol
from readerstudy.models import Member
from readerstudy.overview import views as study_pages
from readerstudy.overview.discarding import describe_draft_discard, discard_draft
from readerstudy.reading.consequences import describe_reading_end
from readerstudy.reading.sessions import end_reading


class NewStudySerializer(serializers.Serializer):
    name = serializers.CharField(max_length=200)
    template = serializers.ChoiceField(list(TEMPLATES), default=DEFAULT_TEMPLATE)
    protocol = serializers.DictField(default=dict, help_text="Parts of a protocol, laid over the template")
    simulated = serializers.BooleanField(default=False, help_text="Label every output: a script will give the scores")


class Studies(ListAPIView):
    serializer_class = StudySerializer
    parser_classes = [ProtocolParser]
    queryset = Member.objects.none()

    def get_queryset(self) -> Any:
        return access.get_active_memberships(self.request)

    @extend_schema(request=NewStudySerializer, responses={201: StudySerializer})
    def post(self, request: Request) -> Response:
        user, validated_data = access.get_study_creator_or_404(request), get_validated_data(NewStudySerializer, request)
        study = studies.create_study(
            user,
            build_protocol(validated_data["template"], validated_data["protocol"]),
            name=validated_data["name"],
            simulated=validated_data["simulated"],
        )
        return build_study_response(request, study.id, 201)


@extend_schema(methods=["GET"], responses=StudySerializer)
@extend_schema(methods=["DELETE"], responses={204: None}, description="Discard a draft and delete its images.")
@api_view(["GET", "DELETE"])
def handle_study(request: Request, study_id: UUID) -> Response:
    if request.method == "DELETE":
        discard_draft(access.get_coordinated_study_or_404(request, study_id), access.get_authenticated_user(request))
        return Response(status=204)
    return build_study_response(request, study_id)


@document_preview
@api_view(["GET"])
def preview_discard(request: Request, study_id: UUID) -> Response:
    return build_preview_response(describe_draft_discard(access.get_coordinated_study_or_404(request, study_id)))


@document_preview
@extend_schema(methods=["POST"], request=None, responses=StudySerializer)
@api_view(["GET", "POST"])
def end_study(request: Request, study_id: UUID) -> Response:
    """End reading early. Every session closes with the answers that it has."""
    study = access.get_coordinated_study_or_404(request, study_id)
    if request.method != "POST":
        return build_preview_response(describe_reading_end(study))
    end_reading(study, access.get_authenticated_user(request))
    return build_study_response(request, study_id)


@extend_schema(responses=FILE_RESPONSE)
@api_view(["GET"])
def download_calendar(request: Request, study_id: UUID) -> HttpResponse:
    return study_pages.download_calendar(request, study_id)
