from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.core.api_consequences import build_preview_response, document_preview
from readerstudy.core.api_helpers import get_validated_data
from readerstudy.core.view_helpers import build_public_url
from readerstudy.models import Read, ReadingSession, Role
from readerstudy.reading import display_checks, progress, reminders, sessions
from readerstudy.reading.consequences import describe_session_close
from readerstudy.reading.schema import DisplayCheckResult, DisplayReport


class SessionSerializer(serializers.Serializer):
    """`start`, `due` and `end` are projections until they happen."""

    id = serializers.UUIDField(source="session.id")
    reader = serializers.CharField(source="session.reader.label")
    number = serializers.IntegerField(source="session.number")
    kind = serializers.CharField(source="session.kind")
    state = serializers.CharField(help_text="open, washout, waiting or closed")
    finished = serializers.IntegerField()
    total = serializers.IntegerField()
    start = serializers.DateTimeField()
    due = serializers.DateTimeField()
    end = serializers.DateTimeField()
    overdue = serializers.BooleanField()
    reminder = serializers.SerializerMethodField(help_text="Text to send to a joined reader of an open session")

    def get_reminder(self, session_progress: progress.SessionProgress) -> str | None:
        site_url = build_public_url(self.context["request"])
        return (
            reminders.build_reminder(session_progress.session, site_url).body
            if session_progress.needs_reminder
            else None
        )


class ReadInSessionSerializer(serializers.ModelSerializer):
    class Meta:
        model = Read
        fields = ["id", "position", "finished"]


class UnreadableSerializer(serializers.Serializer):
    case = serializers.CharField(source="case.label")
    arm = serializers.CharField(source="arm_fields.arm")
    right_arm = serializers.CharField(source="arm_fields.right_arm", allow_null=True)
    reader = serializers.CharField(source="session.reader.label")
    reason = serializers.CharField(source="unreadable_reason")


class Sessions(ListAPIView):
    """A reader's own sessions, or for staff everyone's."""

    serializer_class = SessionSerializer
    queryset = ReadingSession.objects.none()

    def get_queryset(self) -> Any:
        member = access.get_member_or_404(self.request, self.kwargs["study_id"])
        progress_by_reader = progress.compute_reader_progress(
            member.study, member if member.role == Role.READER else None
        )
        return [
            session_progress for reader_sessions in progress_by_reader.values() for session_progress in reader_sessions
        ]


class Reads(ListAPIView):
    """The reads of the caller's open session, in order."""

    serializer_class = ReadInSessionSerializer
    queryset = Read.objects.none()

    def get_queryset(self) -> Any:
        session = access.get_session_or_404(self.request, self.kwargs["session_id"])
        sessions.check_session_open(session)
        return session.reads.due()


class Unreadable(ListAPIView):
    """The cases that readers could not read, and why."""

    serializer_class = UnreadableSerializer
    queryset = Read.objects.none()

    def get_queryset(self) -> Any:
        return progress.get_unreadable_reads(access.get_unblinded_study_or_404(self.request, self.kwargs["study_id"]))


@document_preview
@extend_schema(methods=["POST"], request=None, responses={204: None})
@api_view(["GET", "POST"])
def close_session(request: Request, session_id: UUID) -> Response:
    session = access.get_session_or_404(request, session_id)
    if request.method != "POST":
        sessions.check_session_open(session)
        return build_preview_response(describe_session_close(session))
    sessions.close_session(session)
    return Response(status=204)


@extend_schema(request=DisplayReport, responses=DisplayCheckResult, tags=["reading"])
@api_view(["POST"])
def post_display_check(request: Request, session_id: UUID) -> Response:
    """Record a check of the display on which the caller reads an open session. A failed check blocks nothing."""
    session = access.get_session_or_404(request, session_id)
    report = display_checks.DisplayReport(**get_validated_data(DisplayReport, request))
    return Response(DisplayCheckResult(display_checks.record_display_check(session, report)).data)
