from collections.abc import Callable
from typing import Any
from uuid import UUID

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.generics import ListAPIView
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from correction import arms, registry, sources
from correction.engine.core.model_card import MAX_MODEL_BYTES, MAX_STEPS, MODEL_TOO_LARGE
from correction.engine.simulation.severities import SEVERITIES
from correction.runners.onnx_settings import SETTING_HELP
from correction.source_settings import MAX_SEED, ImportedSettingsSerializer
from correction.sources import CORRECTION, SIMULATION, Derivation
from readerstudy.accounts import access
from readerstudy.core.api_consequences import build_preview_response, document_preview
from readerstudy.core.api_helpers import get_validated_data
from readerstudy.core.middleware import limit_upload_size
from readerstudy.jobs.api import JobSerializer
from readerstudy.models import ArmSource, Job

ARM_HELP = "The key of the arm. Required if the study has several corrected arms"
ARM_PARAMETER = OpenApiParameter("arm", description=ARM_HELP)


class ModelSerializer(serializers.Serializer):
    sha256 = serializers.CharField()
    name = serializers.CharField()
    kind = serializers.CharField(help_text="native, onnx or program")
    version = serializers.CharField(allow_blank=True)
    modality = serializers.CharField(allow_blank=True, help_text="Empty if the model takes any")
    preset = serializers.CharField(allow_blank=True)
    default_steps = serializers.IntegerField(allow_null=True)
    onnx_settings = serializers.DictField(required=False)
    description = serializers.CharField(allow_blank=True)
    credits = serializers.CharField(allow_blank=True)


class ModelFileSerializer(serializers.Serializer):
    """A file made by `train`, or an .onnx file. All other fields are for an .onnx file."""

    file = serializers.FileField()
    name = serializers.CharField(required=False, allow_blank=True)
    version = serializers.CharField(required=False, allow_blank=True)
    modality = serializers.CharField(required=False, allow_blank=True, help_text="CT or MR. By default, any")
    description = serializers.CharField(required=False, allow_blank=True)
    settings_file = serializers.FileField(required=False, help_text="NET.json. The other fields override it")

    def get_fields(self) -> dict[str, serializers.Field]:
        fields = super().get_fields()
        for name, help_text in SETTING_HELP.items():
            field_class = serializers.BooleanField if name == "standardize" else serializers.CharField
            fields[name] = field_class(required=False, help_text=help_text)
        return fields


class CorrectionSerializer(serializers.Serializer):
    """By default, what the arm was begun with; for a new arm, the bundled model, its own steps, and seed 0."""

    arm = serializers.CharField(default=None, allow_null=True, help_text=ARM_HELP)
    input_arm = serializers.CharField(
        default=None, allow_null=True, help_text="The key of the arm to correct. For a new arm, the original by default"
    )
    model_sha256 = serializers.CharField(default=None, allow_null=True)
    steps = serializers.IntegerField(min_value=1, max_value=MAX_STEPS, default=None, allow_null=True)
    seed = serializers.IntegerField(min_value=0, max_value=MAX_SEED, default=None, allow_null=True)


class DeclarationSerializer(ImportedSettingsSerializer):
    arm = serializers.CharField(default=None, allow_null=True, help_text=ARM_HELP)
    input_arm = serializers.CharField(
        default=None, allow_null=True, help_text="The key of the arm that the model was given. The original by default"
    )


class SimulationSerializer(serializers.Serializer):
    severity = serializers.ChoiceField(list(SEVERITIES), default="mixed")
    seed = serializers.IntegerField(min_value=0, max_value=MAX_SEED, default=0)


class ArmSourceSerializer(serializers.ModelSerializer):
    arm = serializers.CharField(source="arm.key")
    input_arm = serializers.CharField(source="input_arm.key")

    class Meta:
        model = ArmSource
        fields = ["arm", "input_arm", "method", "settings"]


class Models(ListAPIView):
    serializer_class = ModelSerializer
    parser_classes = [MultiPartParser]

    def get_queryset(self) -> Any:
        access.get_study_creator_or_404(self.request)
        return registry.list_cards()

    @extend_schema(request=ModelFileSerializer, responses={201: ModelSerializer})
    def post(self, request: Request) -> Response:
        user = access.get_study_creator_or_404(request)
        card = registry.add_model(user=user, **get_validated_data(ModelFileSerializer, request))
        return Response(ModelSerializer(card).data, 201)


class ArmSources(ListAPIView):
    """The source of each derived arm. An arm that is not listed is imported."""

    serializer_class = ArmSourceSerializer
    queryset = ArmSource.objects.none()

    def get_queryset(self) -> Any:
        return sources.list_sources(access.get_coordinated_study_or_404(self.request, self.kwargs["study_id"]))


def _build_derived_arm_view(
    derivation: Derivation, serializer_class: type[serializers.Serializer], start_jobs: Callable[..., list[Job]]
) -> Any:
    @extend_schema(methods=["POST"], request=serializer_class, responses={202: JobSerializer(many=True)})
    @extend_schema(methods=["DELETE"], parameters=[ARM_PARAMETER], responses={204: None})
    @api_view(["POST", "DELETE"])
    def view(request: Request, study_id: UUID) -> Response:
        """POST starts a job for each case that lacks the arm. DELETE deletes the arm's derived series."""
        study, user = access.get_coordinated_study_or_404(request, study_id), access.get_authenticated_user(request)
        if request.method == "DELETE":
            arms.discard_derived_series(study, user, derivation, request.query_params.get("arm"))
            return Response(status=204)
        jobs = start_jobs(study, user, **get_validated_data(serializer_class, request))
        return Response(JobSerializer(jobs, many=True).data, 202)

    return view


@extend_schema(request=DeclarationSerializer, responses={202: JobSerializer(many=True)})
@api_view(["POST"])
def declare_arm(request: Request, study_id: UUID) -> Response:
    """Declare that an arm holds a model's finished images. Each image that it already has gets a job that checks it."""
    study, user = access.get_coordinated_study_or_404(request, study_id), access.get_authenticated_user(request)
    jobs = arms.declare_imported_arm(study, user, **get_validated_data(DeclarationSerializer, request))
    return Response(JobSerializer(jobs, many=True).data, 202)


@extend_schema(parameters=[ARM_PARAMETER])
@document_preview
@api_view(["GET"])
def preview_discard(request: Request, study_id: UUID, derivation: Derivation) -> Response:
    study = access.get_coordinated_study_or_404(request, study_id)
    return build_preview_response(arms.describe_discard(study, derivation, request.query_params.get("arm")))


models = limit_upload_size(MAX_MODEL_BYTES, MODEL_TOO_LARGE)(Models.as_view())
correction = _build_derived_arm_view(CORRECTION, CorrectionSerializer, arms.start_correction)
simulation = _build_derived_arm_view(SIMULATION, SimulationSerializer, arms.start_simulation)
