from typing import Any
from uuid import UUID

from django.http import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view, parser_classes
from rest_framework.generics import ListAPIView
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from correction.engine.core.model_card import MAX_STEPS, MAX_TEXT_LENGTHS
from correction.engine.simulation.severities import DEGRADATIONS, SEVERITIES
from correction.runners.records import MAX_VERSION_LENGTH
from correction.screening import operations
from correction.screening.views import build_file_response, get_screening_or_404, limit_upload
from correction.source_settings import MAX_SEED
from imaging.modalities import MODALITIES
from readerstudy.accounts import access
from readerstudy.core.api_helpers import FILE_RESPONSE, get_validated_data
from readerstudy.jobs.api import JobSerializer
from readerstudy.models import Screening


class ScreeningSerializer(serializers.ModelSerializer):
    """`verdict` is empty until `finished_at` is set."""

    job = JobSerializer()
    awaits_results = serializers.BooleanField()

    class Meta:
        model = Screening
        exclude = ["result", "scan_identifiers", "user"]


class StartedScreeningSerializer(ScreeningSerializer):
    left_out = serializers.ListField(child=serializers.CharField(), help_text="A message for each unused series")


class NewScreeningSerializer(serializers.Serializer):
    """Give `model_sha256` or, for finished images, `model_name` and `model_version`."""

    scans = serializers.ListField(child=serializers.FileField(allow_empty_file=True), min_length=1)
    model_sha256 = serializers.CharField(default="")
    model_name = serializers.CharField(default="", max_length=MAX_TEXT_LENGTHS["name"])
    model_version = serializers.CharField(default="", max_length=MAX_VERSION_LENGTH)
    steps = serializers.IntegerField(min_value=1, max_value=MAX_STEPS, default=None, allow_null=True)
    modality = serializers.ChoiceField(list(MODALITIES), default="")
    degradation = serializers.ChoiceField(list(DEGRADATIONS), default="motion")
    severity = serializers.ChoiceField(list(SEVERITIES), default="mixed")
    seed = serializers.IntegerField(min_value=0, max_value=MAX_SEED, default=0)


class ScreeningResultsSerializer(serializers.Serializer):
    results = serializers.ListField(child=serializers.FileField(), min_length=1)


class Screenings(ListAPIView):
    serializer_class = ScreeningSerializer
    parser_classes = [MultiPartParser]
    queryset = Screening.objects.none()

    def get_queryset(self) -> Any:
        access.get_study_creator_or_404(self.request)
        return operations.list_screenings()

    @extend_schema(request=NewScreeningSerializer, responses={202: StartedScreeningSerializer})
    def post(self, request: Request) -> Response:
        user = access.get_study_creator_or_404(request)
        screening, messages = operations.start_screening(
            user=user, **get_validated_data(NewScreeningSerializer, request)
        )
        return Response(ScreeningSerializer(screening).data | {"left_out": messages}, 202)


screenings = limit_upload(Screenings.as_view())


@extend_schema(responses=ScreeningSerializer)
@api_view(["GET"])
def get_screening(request: Request, screening_id: UUID) -> Response:
    return Response(ScreeningSerializer(get_screening_or_404(request, screening_id)).data)


@limit_upload
@extend_schema(request=ScreeningResultsSerializer, responses={202: ScreeningSerializer})
@api_view(["POST"])
@parser_classes([MultiPartParser])
def submit_results(request: Request, screening_id: UUID) -> Response:
    screening = get_screening_or_404(request, screening_id, require_owner=True)
    operations.submit_results(screening, **get_validated_data(ScreeningResultsSerializer, request))
    return Response(ScreeningSerializer(get_screening_or_404(request, screening_id)).data, 202)


@extend_schema(responses={204: None})
@api_view(["DELETE"])
def delete_images(request: Request, screening_id: UUID) -> Response:
    """Delete the staged scans and the gallery. The verdict and the figures stay."""
    screening = get_screening_or_404(request, screening_id, require_owner=True)
    operations.delete_images(screening, screening.user)
    return Response(status=204)


@extend_schema(responses=FILE_RESPONSE)
@api_view(["GET"])
def download_file(request: Request, screening_id: UUID, name: str) -> HttpResponseBase:
    """`report.html`, `figures.csv` or `verdicts.json`; or `inputs.zip`, while `awaits_results` is true."""
    return build_file_response(request, screening_id, name)
