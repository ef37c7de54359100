"""Previewing the schedule, launching, and the stored schedule."""

from collections import Counter
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from readerstudy.accounts import access
from readerstudy.core import audit
from readerstudy.core.view_helpers import flash_errors
from readerstudy.launch import launching
from readerstudy.launch.consequences import describe_launch
from readerstudy.launch.schedule import ERASED_SLOT, get_schedule
from readerstudy.launch.screenings import list_arm_screenings
from readerstudy.models import Job, Role

MAX_LISTED_SLOTS = 5


def show_schedule(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    if not study.is_draft:
        audit.record(audit.Action.SCHEDULE_UNBLINDED, study=study, user=access.get_authenticated_user(request))
    arms = list(study.arms.all())
    arm_names = {arm.key: arm.name for arm in arms}
    rows = []
    excluded_labels = set(study.cases.exclude(excluded_reason="").values_list("label", flat=True))
    for plan in get_schedule(study):
        for session_number, all_slots in enumerate(plan.sessions, start=1):
            slots = [slot for slot in all_slots if slot != ERASED_SLOT and slot.case not in excluded_labels]
            if not (slots and plan.reader.active):
                continue
            arm_counts = Counter(arm for slot in slots for arm in slot.arms)
            listed_slots = [
                slot._replace(arms=tuple(arm_names[key] for key in slot.arms)) for slot in slots[:MAX_LISTED_SLOTS]
            ]
            rows.append((plan.reader, session_number, [arm_counts[arm.key] for arm in arms], listed_slots))
    context = {
        "study": study,
        "arms": arms,
        "rows": rows,
        "launch_errors": launching.get_launch_errors(study) if study.is_draft else [],
        "findings": launching.get_launch_warnings(study) if study.is_draft else [],
        "arm_screenings": list_arm_screenings(study) if study.is_draft else [],
        "excluded_labels": sorted(excluded_labels),
        "withdrawn_readers": study.members.filter(role=Role.READER, active=False),
        "consequences": describe_launch(study),
        "version": study.is_draft and launching.compute_launch_version(study),
        "job": study.jobs.filter(kind=Job.Kind.LAUNCH).last(),
    }
    return render(request, "launch/schedule.html", context)


@require_POST
def launch_study(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    with flash_errors(request):
        acknowledged, base_version = request.POST.getlist("acknowledged"), request.POST.get("based_on")
        launching.enqueue_launch(
            study, access.get_authenticated_user(request), acknowledged=acknowledged, base_version=base_version
        )
    return redirect("readerstudy:schedule", study_id)
