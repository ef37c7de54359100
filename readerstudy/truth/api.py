"""The endpoints for a study's lesions, and for its experts' verdicts."""

from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view, parser_classes
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.cases.case_tables.matching import MATCH_MODES
from readerstudy.cases.overlays.store import MAX_UPLOAD_BYTES
from readerstudy.core.api_helpers import get_validated_data
from readerstudy.core.middleware import limit_upload_size
from readerstudy.truth import lesions, panel, uploads
from readerstudy.truth.parsing import Coordinates

REASON_HELP = "Required for a change after launch. The report shows it"


class LesionUploadSerializer(serializers.Serializer):
    table = serializers.FileField(required=False, help_text="Centres and radii, as CSV or Excel")
    masks = serializers.ListField(child=serializers.FileField(), default=list, help_text="Each named after its case")
    coordinates = serializers.ChoiceField(
        [entry.value for entry in Coordinates], required=False, help_text="Required for a table with x, y and z"
    )
    item = serializers.CharField(default="", help_text="The key of a marks item. Optional if the study has one")
    arm = serializers.CharField(default="", help_text="The arm whose scans the positions are in. Default: reference")
    match_by = serializers.ChoiceField(list(MATCH_MODES), required=False)
    others_are_lesion_free = serializers.BooleanField(default=False, help_text="Applies to cases with no truth yet")
    reason = serializers.CharField(default="", help_text=REASON_HELP)


class LesionUploadResultSerializer(serializers.Serializer):
    cases = serializers.ListField(child=serializers.CharField(), help_text="The labels of the changed cases")
    unmatched = serializers.ListField(child=serializers.CharField(), help_text="The names that match no case")


class LesionPositionSerializer(serializers.Serializer):
    arm = serializers.CharField()
    series_type = serializers.CharField()
    center = serializers.ListField(child=serializers.FloatField(), help_text="x, y and z in patient LPS mm")


class LesionSerializer(serializers.Serializer):
    number = serializers.IntegerField()
    radius_mm = serializers.FloatField()
    weight = serializers.FloatField()
    positions = LesionPositionSerializer(many=True)


class CaseTruthSerializer(serializers.Serializer):
    case = serializers.CharField()
    item = serializers.CharField()
    is_positive = serializers.BooleanField()
    lesions = LesionSerializer(many=True)


@limit_upload_size(MAX_UPLOAD_BYTES, uploads.UPLOAD_SIZE_ERROR)
@extend_schema(methods=["GET"], responses=CaseTruthSerializer(many=True))
@extend_schema(methods=["POST"], request=LesionUploadSerializer, responses=LesionUploadResultSerializer)
@api_view(["GET", "POST"])
@parser_classes([MultiPartParser])
def handle_lesions(request: Request, study_id: UUID) -> Response:
    """Each case's truth and lesions. POST replaces those of the cases that it gives."""
    study, user = access.get_unblinded_study_or_404(request, study_id), access.get_authenticated_user(request)
    if request.method == "POST":
        result = uploads.upload_lesions(study, user, **get_validated_data(LesionUploadSerializer, request))
        return Response(LesionUploadResultSerializer(result).data)
    truths = lesions.load_truths(study)
    rows = [{"case": label, "item": key, **vars(truths[label, key])} for label, key in sorted(truths)]
    return Response(CaseTruthSerializer(rows, many=True).data)


class TruthSerializer(serializers.Serializer):
    is_positive = serializers.BooleanField()
    lesions = LesionSerializer(many=True)


class VerdictSerializer(serializers.Serializer):
    case = serializers.CharField()
    item = serializers.CharField(source="item.key")
    status = serializers.CharField(help_text=f"One of: {', '.join(panel.Status)}")
    opinions = TruthSerializer(many=True)
    truth = TruthSerializer(allow_null=True)


class PanelSerializer(serializers.Serializer):
    version = serializers.CharField()
    verdicts = VerdictSerializer(many=True)


class StoreVerdictsSerializer(serializers.Serializer):
    reason = serializers.CharField(default="", help_text=REASON_HELP)
    base_version = serializers.CharField(required=False, help_text="The `version` that was read")


class StoredVerdictsSerializer(serializers.Serializer):
    cases = serializers.ListField(child=serializers.CharField(), help_text="The labels of the changed cases")


@extend_schema(methods=["GET"], responses=PanelSerializer)
@extend_schema(methods=["POST"], request=StoreVerdictsSerializer, responses=StoredVerdictsSerializer)
@api_view(["GET", "POST"])
def handle_verdicts(request: Request, study_id: UUID) -> Response:
    """The experts' opinions, and the verdict on each case and item. POST stores the decided ones as the truth."""
    study, user = access.get_unblinded_study_or_404(request, study_id), access.get_authenticated_user(request)
    if request.method == "POST":
        options = get_validated_data(StoreVerdictsSerializer, request)
        return Response({"cases": panel.store_verdicts(study, user, **options)})
    verdicts = panel.list_verdicts(study)
    return Response(PanelSerializer({"version": panel.compute_verdicts_version(verdicts), "verdicts": verdicts}).data)
