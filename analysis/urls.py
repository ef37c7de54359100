from django.urls import include, path

from analysis import api, case_table_api
from analysis.views import case_tables, plan, power, results

app_name = "analysis"
STUDY = "studies/<uuid:study_id>/"
RUN = f"{STUDY}results/<uuid:run_id>/"
urlpatterns = [
    path(f"{STUDY}plan/", plan.edit_plan, name="plan"),
    path(f"{STUDY}plan/cases.csv", case_tables.download_case_table, name="case_table"),
    path(f"{STUDY}plan/cases/", case_tables.upload_case_table, name="upload_case_table"),
    path(f"{STUDY}plan/cases/truth/", case_tables.change_truth, name="change_truth"),
    path(f"{STUDY}plan/cases/purge/", case_tables.purge_column, name="purge_column"),
    path(f"{STUDY}results/", results.show_results, name="results"),
    path(RUN, results.show_run, name="run"),
    path(f"{RUN}repeat/", results.reproduce_run, name="repeat"),
    path(f"{RUN}files/<str:name>", results.download_run_file, name="file"),
    path(f"api/{STUDY}plan/", api.plan, name="api-plan"),
    path(f"api/{STUDY}case-table/", case_table_api.case_table, name="api-case-table"),
    path(f"api/{STUDY}case-table/preview/", case_table_api.preview_case_table, name="api-case-table-preview"),
    path(f"api/{STUDY}case-table/columns/", case_table_api.list_columns, name="api-case-table-columns"),
    path(f"api/{STUDY}case-table/truth/", case_table_api.change_truth, name="api-change-truth"),
    path(f"api/{STUDY}case-table/purge/", case_table_api.purge_column, name="api-purge-column"),
    path(f"api/{STUDY}runs/", api.Runs.as_view(), name="api-runs"),
    path(f"api/{STUDY}runs/<uuid:run_id>/<str:name>", api.run_file, name="api-file"),
    path("", include("analysis.archive.urls")),
    path("", include("analysis.image_panels.urls")),
    path("power/", power.calculate_power, name="power"),
]
