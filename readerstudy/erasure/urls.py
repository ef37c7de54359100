from django.urls import include, path

from readerstudy.erasure import api, views

study_pages = [
    path("cases/<slug:label>/erase/", views.confirm_patient_erasure, name="erase-patient"),
    path("cases/<slug:label>/other-patient/", views.confirm_other_patient, name="other-patient"),
    path("delete/", views.confirm_study_deletion, name="delete-study"),
]

study_endpoints = [
    path("cases/<slug:label>/erasure/", api.erase_patient, name="api-erasure"),
    path("cases/<slug:label>/other-patient/", api.confirm_other_patient, name="api-other-patient"),
    path("deletion/", api.delete_study, name="api-study-deletion"),
]

urlpatterns = [
    path("studies/<uuid:study_id>/", include(study_pages)),
    path("api/studies/<uuid:study_id>/", include(study_endpoints)),
]
