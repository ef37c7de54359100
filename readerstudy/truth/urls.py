from django.urls import path

from readerstudy.case_tasks.urls import build_task_patterns
from readerstudy.truth import api, views
from readerstudy.truth.tasks import AdjudicationTask, ExpertTask

STUDY = "studies/<uuid:study_id>/"
urlpatterns = [
    path(f"{STUDY}lesions/", views.show_lesions, name="lesions"),
    path(f"api/{STUDY}lesions/", api.handle_lesions, name="api-lesions"),
    path(f"{STUDY}verdicts/", views.show_verdicts, name="verdicts"),
    path(f"{STUDY}verdicts/rule/", views.change_truth_rule, name="truth-rule"),
    path(f"api/{STUDY}verdicts/", api.handle_verdicts, name="api-verdicts"),
    *build_task_patterns(ExpertTask),
    *build_task_patterns(AdjudicationTask),
]
