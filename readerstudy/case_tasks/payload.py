"""A task's case in the format of a read, which is what the viewer takes."""

from typing import Any

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from django.urls import reverse

from readerstudy.accounts import access
from readerstudy.case_tasks.tasks import CaseTask
from readerstudy.models import Case, Read, ReadingSession
from readerstudy.reading.hanging import serialize_viewports
from readerstudy.reading.history import get_clinical_history
from readerstudy.reading.schema import BlindedRead


def get_task_or_404(request: HttpRequest, task_class: type[CaseTask], study_id: Any) -> CaseTask:
    return task_class(access.get_member_or_404(request, study_id, task_class.roles))


def get_case_or_404(task: CaseTask, label: str) -> Case:
    return get_object_or_404(task.select_cases(), label=label)


def _serialize_link(task: CaseTask, case: Case) -> dict[str, Any]:
    """Return the URLs and the images of `case`."""
    unsaved_read = Read(case=case)
    unsaved_read.shown_series = task.get_series(case)
    fields = serialize_viewports(unsaved_read)
    for viewport, series in zip(fields["viewports"], unsaved_read.shown_series, strict=True):
        viewport["label"] = task.get_viewport_label(series)
    return fields | {
        "page_url": task.build_url("{}-case", case.label),
        "api_url": task.build_url("api-{}-case", case.label),
        "pixels_urls": [
            task.build_url("api-{}-pixels", case.label, position) for position in range(len(fields["viewports"]))
        ],
    }


def serialize_case(task: CaseTask, case: Case) -> dict[str, Any]:
    cases = list(task.select_cases())
    index = cases.index(case)
    fields = {
        "id": case.id,
        **_serialize_link(task, case),
        "answers_url": task.build_url("api-{}-answers", case.label),
        "activity_url": task.build_url("api-{}-activity", case.label),
        "session_url": task.overview_url,
        "login_url": reverse("readerstudy:login"),
        "study_name": task.study.name,
        "instructions": task.instructions,
        "session_kind": ReadingSession.Kind.READING,
        "session_title": task.title,
        "position": index + 1,
        "count": len(cases),
        "previous": _serialize_link(task, cases[index - 1]) if index else None,
        "next": _serialize_link(task, cases[index + 1]) if index + 1 < len(cases) else None,
        "history": get_clinical_history(case),
        "overlay": task.get_overlay(case),
        "lock_url": None,
        "is_locked": False,
        "items": task.get_items(case),
        "answers": {answer.key: answer for answer in task.select_answers().filter(case=case)},
        "feedback": None,
    }
    return BlindedRead(fields).data
