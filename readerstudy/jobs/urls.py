from django.urls import include, path

from readerstudy.jobs import api, views

study_endpoints = [
    path("jobs/", api.Jobs.as_view(), name="api-jobs"),
]

urlpatterns = [
    path("jobs/<uuid:job_id>/cancel/", views.cancel_job, name="cancel-job"),
    path("jobs/<uuid:job_id>/retry/", views.retry_job, name="retry-job"),
    path("api/studies/<uuid:study_id>/", include(study_endpoints)),
    path("api/jobs/<uuid:job_id>/", api.get_job, name="api-job"),
    path("api/jobs/<uuid:job_id>/cancel/", api.cancel_job, name="api-cancel-job"),
    path("api/jobs/<uuid:job_id>/retry/", api.retry_job, name="api-retry-job"),
]
