from django.urls import include, path

from readerstudy.cases import api, views
from readerstudy.cases.overlays import api as overlays_api
from readerstudy.cases.overlays import views as overlays_views

study_pages = [
    path("cases/", views.list_cases, name="cases"),
    path("cases/overlays/", overlays_views.show_overlays, name="overlays"),
    path("cases/overlays/remove/", overlays_views.confirm_removal, name="remove-overlays"),
    path("cases/<slug:label>/", views.show_case, name="case"),
    path("cases/<slug:label>/remove/", views.confirm_case_removal, name="remove-case"),
    path("cases/<slug:label>/exclude/", views.confirm_case_exclusion, name="exclude-case"),
    path("cases/<slug:label>/include/", views.undo_case_exclusion, name="include-case"),
    path("cases/<slug:label>/blank/", views.blank_pixels, name="blank-case"),
    path("cases/<slug:label>/patient/", views.update_patient, name="case-patient"),
    path("cases/<slug:label>/practice/", views.update_practice, name="practice-case"),
    path("series/<uuid:series_id>.png", views.show_slice_png, name="picture"),
]

study_endpoints = [
    path("cases/", api.Cases.as_view(), name="api-cases"),
    path("cases/<slug:label>/", api.handle_case, name="api-case"),
    path("overlays/", overlays_api.handle_overlays, name="api-overlays"),
    path("cases/<slug:label>/removal/", api.preview_removal, name="api-case-removal"),
    path("cases/<slug:label>/exclusion/", api.handle_exclusion, name="api-exclusion"),
    path("cases/<slug:label>/blanking/", api.blank_pixels, name="api-blanking"),
    path("cases/<slug:label>/patient/", api.handle_patient, name="api-case-patient"),
    path("cases/<slug:label>/practice/", api.update_practice, name="api-practice"),
]

urlpatterns = [
    path("studies/<uuid:study_id>/", include(study_pages)),
    path("api/studies/<uuid:study_id>/", include(study_endpoints)),
]
