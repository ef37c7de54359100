from django.urls import URLPattern, URLResolver, include, path

from readerstudy.cases.importing import flow_views, views
from readerstudy.cases.importing.api import flow as flow_api
from readerstudy.cases.importing.api import imports as api
from readerstudy.cases.importing.api import pacs as pacs_api
from readerstudy.cases.importing.pacs import views as pacs_views

app_name = "importing"

batch_patterns = [
    path("", views.show_import, name="batch"),
    path("chunks/<int:number>/", views.upload_chunk, name="chunk"),
    path("finish/", views.finish_upload, name="finish-upload"),
    path("scans/<int:number>.png", views.get_thumbnail, name="thumbnail"),
    path("cases/<int:number>/", views.record_decision, name="decide"),
    path("pacs/", pacs_views.submit_query_form, name="pacs-step"),
    path("inbox/delete/", pacs_views.delete_inbox_series, name="inbox-delete"),
    path("portable/", views.pair_scans, name="pair"),
    path("columns/", views.choose_columns, name="columns"),
    path("labels/", views.download_links, name="links"),
    path("confirm/", views.confirm_import, name="confirm"),
    path("discard/", views.discard_import, name="discard"),
]

batch_api_patterns = [
    path("", api.get_or_discard_import, name="api-import"),
    path("removal/", api.preview_discard, name="api-removal"),
    path("preview/", api.get_preview, name="api-preview"),
    path("scans/<int:number>.png", api.get_thumbnail, name="api-thumbnail"),
    path("cases/<int:number>/", api.record_decision, name="api-decide"),
    path("portable/", api.pair_scans, name="api-pair"),
    path("columns/", api.choose_columns, name="api-columns"),
    path("search/", pacs_api.search_series, name="api-search"),
    path("picks/", pacs_api.get_or_update_selection, name="api-picks"),
    path("picks/pairs/", pacs_api.start_pairing, name="api-pick-pairs"),
    path("retrieve/", pacs_api.start_retrieval, name="api-retrieve"),
    path("inbox/delete/", pacs_api.delete_inbox_series, name="api-inbox-delete"),
    path("labels/", api.export_label_links, name="api-labels"),
    path("confirm/", api.confirm_import, name="api-confirm"),
]

page_patterns: list[URLPattern | URLResolver] = [
    path("", views.show_imports, name="start"),
    path("new/", views.begin_upload, name="begin-upload"),
    path("pacs/", pacs_views.begin_pacs_import, name="begin-pacs"),
    path("flow/", flow_views.show_flow, name="flow"),
    path("flow/screening/", flow_views.update_screening_counts, name="screening-counts"),
    path("flow.svg", flow_views.download_flow_chart, name="flow-svg"),
    path("flow/exclude-outside-window/", flow_views.exclude_cases_outside_window, name="exclude-outside"),
    path("<uuid:batch_id>/", include(batch_patterns)),
]

api_patterns: list[URLPattern | URLResolver] = [
    path("imports/", api.Imports.as_view(), name="api-imports"),
    path("imports/<uuid:batch_id>/", include(batch_api_patterns)),
    path("pacs/", pacs_api.list_servers_or_begin_import, name="api-pacs"),
    path("flow/", flow_api.get_flow_stages, name="api-flow"),
    path("flow/screening/", flow_api.handle_screening_counts, name="api-screening-counts"),
    path("flow/chart.svg", flow_api.download_flow_chart, name="api-flow-svg"),
    path("flow/exclude-outside-window/", flow_api.exclude_cases_outside_window, name="api-exclude-outside"),
]

urlpatterns = [
    path("studies/<uuid:study_id>/imports/", include(page_patterns)),
    path("api/studies/<uuid:study_id>/", include(api_patterns)),
]
