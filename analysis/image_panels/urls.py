from django.urls import path

from analysis.image_panels import api, views

PAGE = "studies/<uuid:study_id>/results/<uuid:run_id>/manuscript/"
API = "api/studies/<uuid:study_id>/runs/<uuid:run_id>/manuscript/"
urlpatterns = [
    path(PAGE, views.choose_panels, name="panels"),
    path(f"{PAGE}panel.png", views.show_panel, name="panel"),
    path(f"{PAGE}manuscript.zip", views.download_manuscript, name="manuscript"),
    path(API, api.export_manuscript, name="api-manuscript"),
    path(f"{API}panel.png", api.get_panel, name="api-panel"),
    path(f"{API}suggestions/", api.list_panel_suggestions, name="api-panel-suggestions"),
]
