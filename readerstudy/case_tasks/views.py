"""A task's list of cases, and its viewer page."""

from collections import defaultdict
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.csrf import ensure_csrf_cookie

from readerstudy.case_tasks.payload import get_case_or_404, get_task_or_404, serialize_case
from readerstudy.case_tasks.tasks import CaseTask


def list_cases(request: HttpRequest, study_id: UUID, task_class: type[CaseTask]) -> HttpResponse:
    task = get_task_or_404(request, task_class, study_id)
    values_by_case: dict[UUID, dict[str, Any]] = defaultdict(dict)
    for case_id, key, value in task.select_answers().values_list("case", "key", "value"):
        values_by_case[case_id][key] = value
    rows = [
        {
            "label": case.label,
            "url": task.build_url("{}-case", case.label),
            "is_unreadable": bool(values_by_case[case.id].get("unreadable")),
            "is_finished": task.is_finished(case, values_by_case[case.id]),
        }
        for case in task.select_cases()
    ]
    context = {"study": task.study, "task": task, "rows": rows, "session_urls": [task.overview_url]}
    return render(request, "case_tasks/cases.html", context)


@ensure_csrf_cookie
def show_case(request: HttpRequest, study_id: UUID, label: str, task_class: type[CaseTask]) -> HttpResponse:
    task = get_task_or_404(request, task_class, study_id)
    return render(request, "reading/read.html", {"read": serialize_case(task, get_case_or_404(task, label))})
