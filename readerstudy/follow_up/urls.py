from django.urls import include, path

from readerstudy.follow_up import api, views

study_pages = [
    path("follow-up/", views.create_follow_up, name="follow-up"),
    path("rehearsal/", views.create_rehearsal, name="rehearsal"),
    path("reopen/", views.reopen_study, name="reopen"),
]

study_endpoints = [
    path("follow-up/", api.create_follow_up, name="api-follow-up"),
    path("rehearsal/", api.create_rehearsal, name="api-rehearsal"),
    path("reopen/", api.reopen_study, name="api-reopen"),
]

urlpatterns = [
    path("studies/<uuid:study_id>/", include(study_pages)),
    path("api/studies/<uuid:study_id>/", include(study_endpoints)),
]
