"""The endpoints for the audit trail, the integrity check and the exported tables."""

from typing import Any
from uuid import UUID

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.core.api_helpers import FILE_RESPONSE
from readerstudy.core.erasable_detail import iter_full_details
from readerstudy.models import AuditEvent
from readerstudy.records import integrity, views
from readerstudy.records.exports import EXPORTS, redact_detail


class EventSerializer(serializers.ModelSerializer):
    user = serializers.CharField(source="user.username", allow_null=True)
    detail = serializers.SerializerMethodField()

    class Meta:
        model = AuditEvent
        fields = ["at", "user", "action", "detail", "digest"]

    def get_detail(self, event: AuditEvent) -> dict[str, Any]:
        return redact_detail(event.detail)


class FaultsSerializer(serializers.Serializer):
    faults = serializers.ListField(child=serializers.CharField())


class Events(ListAPIView):
    """The audit trail, oldest first."""

    serializer_class = EventSerializer
    queryset = AuditEvent.objects.none()

    def get_queryset(self) -> Any:
        return access.get_reviewable_study_or_404(self.request, self.kwargs["study_id"]).events.select_related("user")

    def paginate_queryset(self, queryset: Any) -> list[Any]:
        """Return the page's events, with their erasable detail merged in. They must not be saved."""
        events: list[AuditEvent] = list(super().paginate_queryset(queryset) or [])
        for event, detail in iter_full_details(events):
            event.detail = detail
        return events


@extend_schema(responses=FaultsSerializer)
@api_view(["GET"])
def verify_integrity(request: Request, study_id: UUID) -> Response:
    """Signs of tampering with the audit trail or the answers."""
    return Response({"faults": integrity.verify_study(access.get_reviewable_study_or_404(request, study_id))})


@extend_schema(parameters=[OpenApiParameter("name", location="path", enum=list(EXPORTS))], responses=FILE_RESPONSE)
@api_view(["GET"])
def download_export(request: Request, study_id: UUID, name: str) -> HttpResponse:
    return views.download_export(request, study_id, name)
