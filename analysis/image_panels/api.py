from dataclasses import asdict
from uuid import UUID

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from analysis import history, runs
from analysis.image_panels import views
from analysis.image_panels.parameters import PanelSerializer, build_panel_request
from analysis.image_panels.suggestions import list_suggestions
from readerstudy.accounts.access import get_authenticated_user
from readerstudy.core.api_helpers import FILE_RESPONSE, get_validated_data

PARAMETER_TYPES: dict[type, type] = {serializers.IntegerField: int, serializers.BooleanField: bool}


class PanelSuggestionSerializer(serializers.Serializer):
    case = serializers.CharField()
    item = serializers.CharField()
    baseline = serializers.CharField()
    candidate = serializers.CharField()
    change = serializers.FloatField(help_text="The readers' mean change in points; positive is better")


class ManuscriptSerializer(serializers.Serializer):
    panels = PanelSerializer(many=True, required=False)


@extend_schema(responses=PanelSuggestionSerializer(many=True))
@api_view(["GET"])
def list_panel_suggestions(request: Request, study_id: UUID, run_id: UUID) -> Response:
    """The cases whose scores changed most between the compared arms, either way."""
    run = views.get_run_or_404(request, study_id, run_id)
    history.record_results_view(run.study, get_authenticated_user(request), "image panels")
    return Response(list(map(asdict, list_suggestions(runs.build_report_context(run)))))


@extend_schema(
    parameters=[
        OpenApiParameter(
            name, PARAMETER_TYPES.get(type(field), str), required=field.required, description=field.help_text or ""
        )
        for name, field in PanelSerializer().fields.items()
    ],
    responses=FILE_RESPONSE,
)
@api_view(["GET"])
def get_panel(request: Request, study_id: UUID, run_id: UUID) -> HttpResponse:
    """One image panel, as a PNG file at 300 dpi."""
    return views.build_panel_response(request, views.get_run_or_404(request, study_id, run_id))


@extend_schema(request=ManuscriptSerializer, responses=FILE_RESPONSE)
@api_view(["POST"])
def export_manuscript(request: Request, study_id: UUID, run_id: UUID) -> HttpResponse:
    """The run's manuscript.zip, with a figure for each of `panels`."""
    run = views.get_run_or_404(request, study_id, run_id)
    entries = get_validated_data(ManuscriptSerializer, request).get("panels", [])
    return views.build_manuscript_response(request, run, list(map(build_panel_request, entries)))
