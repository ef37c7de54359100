"""The endpoints for follow-up studies, rehearsals and reopening."""

from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.core.api_consequences import build_preview_response, document_preview
from readerstudy.core.api_helpers import get_validated_data
from readerstudy.design.api import StudySerializer, build_study_response
from readerstudy.follow_up import copying, reopening
from readerstudy.follow_up.forms import MAX_REASON_LENGTH
from readerstudy.members.api import InvitationSerializer, build_invitation_response


class FollowUpSerializer(serializers.Serializer):
    name = serializers.CharField(max_length=200)
    labels = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="The cases to take. Default: all but the excluded"
    )
    arms = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="The keys of the arms to take images of. Default: all"
    )


class ReopeningSerializer(serializers.Serializer):
    reason = serializers.CharField(max_length=MAX_REASON_LENGTH)
    name = serializers.CharField(max_length=100, help_text="The new reader's")
    email = serializers.EmailField(max_length=254, allow_blank=True, default="")


@extend_schema(request=FollowUpSerializer, responses={201: StudySerializer})
@api_view(["POST"])
def create_follow_up(request: Request, study_id: UUID) -> Response:
    """Create a draft with this study's protocol and chosen cases, with their labels, truth and images."""
    source, user = access.get_coordinated_study_or_404(request, study_id), access.get_authenticated_user(request)
    study = copying.create_follow_up(source, user, **get_validated_data(FollowUpSerializer, request))
    return build_study_response(request, study.id, 201)


@extend_schema(request=None, responses={201: StudySerializer})
@api_view(["POST"])
def create_rehearsal(request: Request, study_id: UUID) -> Response:
    """Create a draft with this study's protocol and cases, no washout, and labelled outputs."""
    source, user = access.get_coordinated_study_or_404(request, study_id), access.get_authenticated_user(request)
    return build_study_response(request, copying.create_rehearsal(source, user).id, 201)


@document_preview
@extend_schema(methods=["POST"], request=ReopeningSerializer, responses={201: InvitationSerializer})
@api_view(["GET", "POST"])
def reopen_study(request: Request, study_id: UUID) -> Response:
    """Reopen a finished study, and invite one more reader."""
    study, user = access.get_coordinated_study_or_404(request, study_id), access.get_authenticated_user(request)
    if request.method != "POST":
        return build_preview_response(reopening.describe_reopening(study))
    reader = reopening.reopen_study(study, user, **get_validated_data(ReopeningSerializer, request))
    return build_invitation_response(request, reader)
