"""The endpoint for a study's overlays."""

from uuid import UUID

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view, parser_classes
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.cases.case_tables.matching import MATCH_MODES
from readerstudy.cases.overlays import store
from readerstudy.core.api_helpers import get_validated_data
from readerstudy.core.middleware import limit_upload_size

ARM_HELP = "The key of an arm with overlays. Optional if the study has one"


class OverlayUploadSerializer(serializers.Serializer):
    arm = serializers.CharField(default="", help_text=ARM_HELP)
    table = serializers.FileField(required=False, help_text="Scores and boxes, as CSV or Excel")
    masks = serializers.ListField(child=serializers.FileField(), default=list, help_text="Each named after its case")
    match_by = serializers.ChoiceField(list(MATCH_MODES), required=False)


class OverlayUploadResultSerializer(serializers.Serializer):
    cases = serializers.ListField(child=serializers.CharField(), help_text="The labels of the changed cases")
    unmatched = serializers.ListField(child=serializers.CharField(), help_text="The names that match no case")


class OverlaySummarySerializer(serializers.Serializer):
    arm = serializers.CharField()
    case = serializers.CharField()
    is_uploaded = serializers.BooleanField()
    score = serializers.FloatField(allow_null=True)
    box_count = serializers.IntegerField()
    has_mask = serializers.BooleanField()


@limit_upload_size(store.MAX_UPLOAD_BYTES, store.UPLOAD_SIZE_ERROR)
@extend_schema(methods=["GET"], responses=OverlaySummarySerializer(many=True))
@extend_schema(methods=["POST"], request=OverlayUploadSerializer, responses=OverlayUploadResultSerializer)
@extend_schema(methods=["DELETE"], parameters=[OpenApiParameter("arm", description=ARM_HELP)], responses={204: None})
@api_view(["GET", "POST", "DELETE"])
@parser_classes([MultiPartParser])
def handle_overlays(request: Request, study_id: UUID) -> Response:
    """The overlays of the aided arms. POST replaces those of the cases that it gives; DELETE removes an arm's."""
    study, user = access.get_coordinated_study_or_404(request, study_id), access.get_authenticated_user(request)
    if request.method == "POST":
        result = store.upload_overlays(study, user, **get_validated_data(OverlayUploadSerializer, request))
        return Response(OverlayUploadResultSerializer(result).data)
    if request.method == "DELETE":
        store.remove_overlays(study, user, arm=request.query_params.get("arm", ""))
        return Response(status=204)
    return Response(OverlaySummarySerializer(store.list_overlays(study), many=True).data)
