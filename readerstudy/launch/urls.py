from django.urls import include, path

from readerstudy.launch import api, views

study_pages = [
    path("schedule/", views.show_schedule, name="schedule"),
    path("launch/", views.launch_study, name="launch"),
]

study_endpoints = [
    path("launch/", api.launch_study, name="api-launch"),
]

urlpatterns = [
    path("studies/<uuid:study_id>/", include(study_pages)),
    path("api/studies/<uuid:study_id>/", include(study_endpoints)),
]
