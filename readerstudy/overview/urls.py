from django.urls import include, path

from readerstudy.overview import api, views

study_pages = [
    path("", views.show_overview, name="study"),
    path("sessions.ics", views.download_calendar, name="calendar"),
    path("design/discard/", views.discard_study, name="discard"),
    path("end/", views.end_study, name="end"),
]

study_endpoints = [
    path("", api.handle_study, name="api-study"),
    path("removal/", api.preview_discard, name="api-study-removal"),
    path("end/", api.end_study, name="api-end"),
    path("calendar.ics", api.download_calendar, name="api-calendar"),
]

urlpatterns = [
    path("studies/<uuid:study_id>/", include(study_pages)),
    path("", views.list_studies, name="home"),
    path("api/studies/<uuid:study_id>/", include(study_endpoints)),
    path("api/studies/", api.Studies.as_view(), name="api-studies"),
]
