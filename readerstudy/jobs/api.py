from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.jobs import job_queue
from readerstudy.models import Job


class JobSerializer(serializers.ModelSerializer):
    class Meta:
        model = Job
        fields = ["id", "kind", "title", "state", "progress", "message", "created_at", "ended_at"]


class Jobs(ListAPIView):
    serializer_class = JobSerializer
    queryset = Job.objects.none()

    def get_queryset(self) -> Any:
        return access.get_coordinated_study_or_404(self.request, self.kwargs["study_id"]).jobs.all()


def _build_job_response(request: Request, job_id: UUID) -> Response:
    return Response(JobSerializer(access.get_job_or_404(request, job_id)).data)


@extend_schema(responses=JobSerializer)
@api_view(["GET"])
def get_job(request: Request, job_id: UUID) -> Response:
    return _build_job_response(request, job_id)


@extend_schema(request=None, responses=JobSerializer)
@api_view(["POST"])
def cancel_job(request: Request, job_id: UUID) -> Response:
    job_queue.cancel_jobs(Job.objects.filter(id=access.get_job_or_404(request, job_id).id))
    return _build_job_response(request, job_id)


@extend_schema(request=None, responses=JobSerializer)
@api_view(["POST"])
def retry_job(request: Request, job_id: UUID) -> Response:
    job_queue.retry_jobs(Job.objects.filter(id=access.get_job_or_404(request, job_id).id))
    return _build_job_response(request, job_id)
