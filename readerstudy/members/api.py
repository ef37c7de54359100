from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.core.api_consequences import AcknowledgementSerializer, build_preview_response, document_preview
from readerstudy.core.api_helpers import get_validated_data
from readerstudy.core.concurrency import lock_study
from readerstudy.core.consequences import check_acknowledged
from readerstudy.core.view_helpers import build_public_url
from readerstudy.launch import known_scans
from readerstudy.members import membership, profiles
from readerstudy.members.consequences import describe_member_removal
from readerstudy.models import Member
from readerstudy.models.people import PROFILE_FIELDS


class MemberSerializer(serializers.ModelSerializer):
    account = serializers.CharField(source="user.username", read_only=True, allow_null=True)

    class Meta:
        model = Member
        fields = [
            "id",
            "name",
            "email",
            "role",
            *PROFILE_FIELDS,
            "label",
            "account",
            "group",
            "active",
            "in_analysis",
            "awaits_approval",
        ]
        read_only_fields = ["id", "group", "active", "in_analysis", "awaits_approval"]


class InvitationSerializer(serializers.Serializer):
    member = MemberSerializer()
    link = serializers.CharField()
    emailed = serializers.BooleanField()
    email_error = serializers.CharField(allow_blank=True, help_text="The cause, if sending the email failed")


class RemovalSerializer(serializers.Serializer):
    keep_scores = serializers.BooleanField(default=True, help_text="Whether a reader's scores so far still count")


class WithdrawalSerializer(RemovalSerializer, AcknowledgementSerializer):
    pass


class KnownCasesSerializer(serializers.Serializer):
    known_cases = serializers.ListField(child=serializers.CharField())


class SuccessorSerializer(RemovalSerializer):
    name = serializers.CharField(max_length=100)
    email = serializers.EmailField(max_length=254, allow_blank=True, default="")


class ProfileSerializer(serializers.ModelSerializer):
    class Meta:
        model = Member
        fields = PROFILE_FIELDS


class AcceptanceSerializer(serializers.ModelSerializer):
    token = serializers.CharField(help_text="The last part of the invitation's link")

    class Meta:
        model = Member
        fields = ("token", *PROFILE_FIELDS)


def build_invitation_response(request: Request, member: Member) -> Response:
    """Send an invitation to `member`, and return it."""
    return Response(
        InvitationSerializer(membership.send_invitation(member, site_url=build_public_url(request))).data, 201
    )


class Members(ListAPIView):
    serializer_class = MemberSerializer
    queryset = Member.objects.none()

    def get_queryset(self) -> Any:
        return access.get_coordinated_study_or_404(self.request, self.kwargs["study_id"]).members.select_related("user")

    @extend_schema(responses={201: InvitationSerializer})
    def post(self, request: Request, study_id: UUID) -> Response:
        study = access.get_coordinated_study_or_404(request, study_id)
        member = membership.add_member(
            study, actor=access.get_authenticated_user(request), **get_validated_data(MemberSerializer, request)
        )
        return build_invitation_response(request, member)


@extend_schema(request=None, responses={201: InvitationSerializer})
@api_view(["POST"])
def resend_invitation(request: Request, study_id: UUID, member_id: UUID) -> Response:
    return build_invitation_response(
        request, access.get_managed_member_or_404(request, study_id, member_id, active=True)
    )


@document_preview
@extend_schema(methods=["POST"], request=WithdrawalSerializer, responses={204: None})
@api_view(["GET", "POST"])
def remove_member(request: Request, study_id: UUID, member_id: UUID) -> Response:
    member = access.get_managed_member_or_404(request, study_id, member_id, active=True)
    if request.method != "POST":
        return build_preview_response(describe_member_removal(member.study, member))
    validated_data = get_validated_data(WithdrawalSerializer, request)
    with lock_study(member.study) as study:
        check_acknowledged(describe_member_removal(study, member), validated_data["acknowledged"])
        membership.remove_member(
            member, actor=access.get_authenticated_user(request), keep_scores=validated_data["keep_scores"]
        )
    return Response(status=204)


@document_preview
@extend_schema(methods=["POST"], request=SuccessorSerializer, responses={201: InvitationSerializer})
@api_view(["GET", "POST"])
def replace_reader(request: Request, study_id: UUID, member_id: UUID) -> Response:
    reader, user = (
        access.get_managed_member_or_404(request, study_id, member_id, active=True),
        access.get_authenticated_user(request),
    )
    if request.method != "POST":
        return build_preview_response(describe_member_removal(reader.study, reader, is_replaced=True))
    return build_invitation_response(
        request, membership.replace_reader(reader, actor=user, **get_validated_data(SuccessorSerializer, request))
    )


@extend_schema(request=None, responses=KnownCasesSerializer)
@api_view(["GET", "POST"])
def approve_reader(request: Request, study_id: UUID, member_id: UUID) -> Response:
    """The cases that a reader may know from another study. POST accepts them, and unlocks the reader's sessions."""
    reader = access.get_managed_member_or_404(request, study_id, member_id, active=True)
    known_cases = known_scans.find_unacknowledged_cases(reader.study).get(reader, [])
    if request.method == "POST":
        known_scans.approve_reader(reader, actor=access.get_authenticated_user(request))
    return Response({"known_cases": known_cases})


@extend_schema(request=AcceptanceSerializer, responses={204: None})
@api_view(["POST"])
def accept_invitation(request: Request) -> Response:
    profile = get_validated_data(AcceptanceSerializer, request)
    membership.accept_invitation(profile.pop("token"), access.get_authenticated_user(request), profile)
    return Response(status=204)


@extend_schema(request=ProfileSerializer, responses=MemberSerializer)
@api_view(["PATCH"])
def update_profile(request: Request, study_id: UUID, member_id: UUID) -> Response:
    """Set or correct a reader's site, speciality and years of experience."""
    reader = access.get_managed_member_or_404(request, study_id, member_id)
    values = get_validated_data(ProfileSerializer, request)
    profiles.update_profile(reader, values, actor=access.get_authenticated_user(request))
    return Response(MemberSerializer(reader).data)


@extend_schema(request=RemovalSerializer, responses=MemberSerializer)
@api_view(["POST"])
def set_analysis_inclusion(request: Request, study_id: UUID, member_id: UUID) -> Response:
    """Put a reader's scores into the analysis, or leave them out."""
    reader = access.get_managed_member_or_404(request, study_id, member_id)
    membership.set_analysis_inclusion(
        reader,
        in_analysis=get_validated_data(RemovalSerializer, request)["keep_scores"],
        actor=access.get_authenticated_user(request),
    )
    return Response(MemberSerializer(reader).data)
