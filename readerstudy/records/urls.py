from django.urls import include, path

from readerstudy.records import api, views
from readerstudy.records.hits import views as hit_views
from readerstudy.records.images import views as image_views

study_pages = [
    path("records/", views.show_records, name="records"),
    path("records/verify/", views.verify_integrity, name="verify"),
    path("records/<slug:name>.csv", views.download_export, name="export"),
    path("results/hits/", hit_views.list_cases, name="hits"),
    path("results/hits/<slug:label>/", hit_views.show_case, name="case-hits"),
    path("results/hits/<uuid:series_id>/<int:position>.png", hit_views.show_slice, name="hits-slice"),
    path("export/", image_views.show_export_page, name="export-page"),
    path("export/images.zip", image_views.download_images, name="images"),
]

study_endpoints = [
    path("events/", api.Events.as_view(), name="api-events"),
    path("events/faults/", api.verify_integrity, name="api-verify"),
    path("tables/<slug:name>.csv", api.download_export, name="api-export"),
    path("images.zip", image_views.download_images_api, name="api-images"),
]

urlpatterns = [
    path("studies/<uuid:study_id>/", include(study_pages)),
    path("api/studies/<uuid:study_id>/", include(study_endpoints)),
]
