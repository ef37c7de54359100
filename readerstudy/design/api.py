"""The endpoints for a study's protocol, and for copying a study."""

import io
from typing import IO, Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view, parser_classes
from rest_framework.parsers import BaseParser
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.common.errors import InputError
from readerstudy.core.api_consequences import IF_MATCH, build_versioned_response, get_base_version
from readerstudy.core.api_parsers import BoundedJSONParser
from readerstudy.core.concurrency import check_version, compute_version, lock_study
from readerstudy.design import protocol, studies
from readerstudy.design.protocol_arms import ARM_FIELDS
from readerstudy.design.protocol_items import ITEM_FIELDS
from readerstudy.design.series_types import SERIES_TYPE_FIELDS
from readerstudy.design.windows import CT_WINDOW_SETS
from readerstudy.models import Arm, Item, Role, SeriesType, Study


class ProtocolParser(BaseParser):
    """Parses JSON as large as a protocol file. A subclass of `JSONParser` would get Django's limit of 2.5 MB."""

    media_type = BoundedJSONParser.media_type

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        return BoundedJSONParser().parse(io.BytesIO(protocol.read_protocol_bytes(stream)))


class StudySerializer(serializers.Serializer):
    """What every member may know, readers included."""

    id = serializers.UUIDField(source="study.id")
    name = serializers.CharField(source="study.name")
    instructions = serializers.CharField(source="study.instructions", allow_blank=True)
    state = serializers.ChoiceField(Study.State.choices, source="study.state")
    simulated = serializers.BooleanField(source="study.simulated")
    is_rehearsal = serializers.BooleanField(source="study.is_rehearsal")
    your_role = serializers.CharField(source="role")


class ArmSerializer(serializers.ModelSerializer):
    class Meta:
        model = Arm
        fields = ARM_FIELDS


class ItemSerializer(serializers.ModelSerializer):
    scale = serializers.ListField(child=serializers.CharField(), required=False)
    condition_answers = serializers.ListField(child=serializers.CharField(), required=False)

    class Meta:
        model = Item
        fields = ITEM_FIELDS


class SeriesTypeSerializer(serializers.ModelSerializer):
    windows = serializers.JSONField(
        required=False,
        help_text=f"One of {', '.join(CT_WINDOW_SETS)}; or a list, default first, in which each has a name and either "
        "center and width, or the percentiles low and high",
    )

    class Meta:
        model = SeriesType
        fields = SERIES_TYPE_FIELDS


class ProtocolSerializer(serializers.ModelSerializer):
    """A study's design, as in a protocol file. Other apps add sections, such as the analysis plan."""

    is_schema_only = True

    arms = ArmSerializer(many=True, required=False)
    series_types = SeriesTypeSerializer(many=True, required=False)
    items = ItemSerializer(many=True, required=False)
    examples = serializers.DictField(
        child=serializers.DictField(child=serializers.CharField()),
        required=False,
        help_text="PNG or JPEG images in base64, by item key and then by scale point",
    )

    class Meta:
        model = Study
        fields = (*protocol.SETTINGS, "truth_rule", "examples", "arms", "series_types", "items")
        extra_kwargs = {"name": {"required": False}, "seed": {"write_only": True, "required": False}}


def build_study_response(request: Request, study_id: UUID, status: int = 200) -> Response:
    return Response(StudySerializer(access.get_member_or_404(request, study_id, tuple(Role))).data, status)


def _compute_protocol_version(study: Study) -> str:
    return compute_version([protocol.export_protocol(study), protocol.compute_design_hash(study)])


@extend_schema(request=ProtocolSerializer, responses=ProtocolSerializer)
@extend_schema(methods=["PATCH"], parameters=[IF_MATCH])
@api_view(["GET", "PATCH"])
@parser_classes([ProtocolParser])
def handle_protocol(request: Request, study_id: UUID) -> Response:
    """PATCH changes the parts that it gives. `arms`, `series_types` and `items` are each given whole."""
    if request.method != "PATCH":
        study = access.get_reviewable_study_or_404(request, study_id)
    else:
        study = access.get_coordinated_study_or_404(request, study_id)
        if not isinstance(request.data, dict):
            raise InputError("A protocol is a JSON object.")
        with lock_study(study) as study:
            check_version(get_base_version(request), _compute_protocol_version(study), "the protocol")
            study = protocol.apply_protocol(study, request.data, access.get_authenticated_user(request))
    return build_versioned_response(protocol.export_protocol(study), _compute_protocol_version(study))


@extend_schema(request=None, responses={201: StudySerializer})
@api_view(["POST"])
def copy_study(request: Request, study_id: UUID) -> Response:
    new_study = studies.copy_study(
        access.get_coordinated_study_or_404(request, study_id), access.get_authenticated_user(request)
    )
    return build_study_response(request, new_study.id, 201)
