from django.urls import include, path

from readerstudy.design import api, example_views, views

study_pages = [
    path("design/", views.edit_design, name="design"),
    path("design/protocol.json", views.download_protocol, name="protocol"),
    path("design/examples/", example_views.edit_examples, name="examples"),
    path("examples/<uuid:example_id>.png", example_views.get_example_image, name="example-image"),
    path("design/copy/", views.copy_study, name="copy"),
]

study_endpoints = [
    path("protocol/", api.handle_protocol, name="api-protocol"),
    path("copy/", api.copy_study, name="api-copy"),
]

urlpatterns = [
    path("studies/<uuid:study_id>/", include(study_pages)),
    path("studies/new/", views.create_study, name="new-study"),
    path("api/studies/<uuid:study_id>/", include(study_endpoints)),
]
