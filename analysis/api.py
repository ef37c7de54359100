from typing import Any
from uuid import UUID

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from analysis import erasure, plans, runs
from analysis.models import Run
from analysis.report.files import FILE_BUILDERS
from analysis.stats import Plan
from analysis.views import results
from readerstudy.accounts.access import get_authenticated_user, get_reviewable_study_or_404, get_unblinded_study_or_404
from readerstudy.core.api_helpers import FILE_RESPONSE, get_validated_data


class PlanSerializer(serializers.Serializer):
    number = serializers.IntegerField(min_value=0, help_text="In a change: the number of the plan that it is based on")
    settings = serializers.DictField(help_text="In a change: only those that change")
    reason = serializers.CharField(write_only=True, allow_blank=True, max_length=1000, default="")


class RunSerializer(serializers.ModelSerializer):
    erased_cases = serializers.SerializerMethodField(help_text="If any, the run can no longer be reproduced")

    def get_erased_cases(self, run: Run) -> list[str]:
        return erasure.get_erased_labels_by_run(run.study).get(str(run.id), [])

    class Meta:
        model = Run
        fields = ["id", "created_at", "interim", "erased_cases", "plan"]


@extend_schema(request=PlanSerializer, responses=PlanSerializer)
@api_view(["GET", "POST"])
def plan(request: Request, study_id: UUID) -> Response:
    """After launch, a change needs a reason, which the report shows."""
    study = get_unblinded_study_or_404(request, study_id)
    if request.method == "POST":
        validated_data = get_validated_data(PlanSerializer, request)
        updated_plan = Plan.from_dict(plans.get_current_plan(study).to_dict() | validated_data["settings"])
        plans.change_plan(
            study,
            get_authenticated_user(request),
            updated_plan,
            base_version=validated_data["number"],
            reason=validated_data["reason"],
        )
    return Response(
        {"number": plans.get_latest_version_number(study), "settings": plans.get_current_plan(study).to_dict()}
    )


class Runs(ListAPIView):
    serializer_class = RunSerializer
    queryset = Run.objects.none()

    def get_queryset(self) -> Any:
        return get_reviewable_study_or_404(self.request, self.kwargs["study_id"]).runs.defer(
            "ratings", "cases", "extra_tables", "results"
        )

    @extend_schema(request=None, responses={201: RunSerializer})
    def post(self, request: Request, study_id: UUID) -> Response:
        """Analyse the ratings as they now are. Fetching a file before reading ends is an early look, on the record."""
        study = get_unblinded_study_or_404(request, study_id)
        return Response(
            RunSerializer(
                runs.get_or_create_run(study, get_authenticated_user(request), plans.get_current_plan(study))
            ).data,
            201,
        )


@extend_schema(
    parameters=[
        OpenApiParameter("name", location="path", enum=[*FILE_BUILDERS, *runs.STORED_FILES, *runs.EXTRA_TABLE_BUILDERS])
    ],
    responses={(200, "application/json"): dict, **FILE_RESPONSE},
)
@api_view(["GET"])
def run_file(request: Request, study_id: UUID, run_id: UUID, name: str) -> HttpResponse:
    return results.download_run_file(request, study_id, run_id, name)
