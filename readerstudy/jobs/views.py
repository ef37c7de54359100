from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from readerstudy.accounts import access
from readerstudy.jobs import job_queue
from readerstudy.models import Job


def _redirect_to_next(request: HttpRequest) -> HttpResponse:
    next_url = request.POST.get("next", "")
    return redirect(next_url if next_url.startswith("/") and url_has_allowed_host_and_scheme(next_url, None) else "/")


@require_POST
def cancel_job(request: HttpRequest, job_id: UUID) -> HttpResponse:
    job_queue.cancel_jobs(Job.objects.filter(id=access.get_job_or_404(request, job_id).id))
    return _redirect_to_next(request)


@require_POST
def retry_job(request: HttpRequest, job_id: UUID) -> HttpResponse:
    job_queue.retry_jobs(Job.objects.filter(id=access.get_job_or_404(request, job_id).id))
    return _redirect_to_next(request)
