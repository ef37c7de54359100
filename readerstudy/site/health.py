"""The health endpoint for load balancers and monitors. It exposes no study data."""

from http import HTTPStatus

from django.contrib.auth.decorators import login_not_required
from django.db import Error
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from readerstudy.core import disk
from readerstudy.jobs import job_queue


def _get_storage_status() -> str:
    try:
        return "ok" if disk.get_free_bytes() >= disk.MIN_FREE_BYTES else "full"
    except OSError:
        return "down"


@login_not_required
@require_safe
def check_health(request: HttpRequest) -> JsonResponse:
    """Return HTTP 503 if the database or storage fails. Stalled queues return 200: reading needs no workers."""
    try:
        stalled_queues = job_queue.find_stalled_queues()
        report = {"database": "ok"} | {
            f"{name}_queue": "stalled" if name in stalled_queues else "ok" for name in job_queue.QUEUES
        }
    except Error:
        report = {"database": "down"}
    report["storage"] = _get_storage_status()
    is_healthy = report["database"] == report["storage"] == "ok"
    return JsonResponse(report, status=HTTPStatus.OK if is_healthy else HTTPStatus.SERVICE_UNAVAILABLE)
