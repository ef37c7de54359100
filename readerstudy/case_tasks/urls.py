from django.urls import URLPattern, path

from readerstudy.case_tasks import api, views
from readerstudy.case_tasks.regions import RegionsTask
from readerstudy.case_tasks.tasks import CaseTask


def build_task_patterns(task_class: type[CaseTask]) -> list[URLPattern]:
    """Return the routes of a task. They must be included in the `readerstudy` namespace."""
    name, kwargs = task_class.name, {"task_class": task_class}
    page = f"studies/<uuid:study_id>/{name}/"
    endpoint = f"api/{page}<str:label>/"
    return [
        path(page, views.list_cases, kwargs, name=name),
        path(f"{page}<str:label>/", views.show_case, kwargs, name=f"{name}-case"),
        path(endpoint, api.get_case, kwargs, name=f"api-{name}-case"),
        path(f"{endpoint}viewports/<int:position>/pixels/", api.get_pixels, kwargs, name=f"api-{name}-pixels"),
        path(f"{endpoint}answers/", api.post_answer, kwargs, name=f"api-{name}-answers"),
        path(f"{endpoint}activity/", api.post_activity, kwargs, name=f"api-{name}-activity"),
    ]


urlpatterns = build_task_patterns(RegionsTask)
