from django.urls import path

from analysis.archive import api, views

STUDY = "studies/<uuid:study_id>/"
urlpatterns = [
    path("studies/import/", views.import_archive, name="import-archive"),
    path(f"{STUDY}export/archive.zip", views.download_archive, name="archive"),
    path(f"{STUDY}imported/", views.show_imported_study, name="imported-study"),
    path(f"{STUDY}imported/files/<path:name>", views.download_imported_file, name="imported-file"),
    path("api/studies/import/", api.import_archive, name="api-import-archive"),
    path(f"api/{STUDY}archive.zip", api.download_archive, name="api-archive"),
    path(f"api/{STUDY}imported/", api.describe_imported_study, name="api-imported-study"),
    path(f"api/{STUDY}imported/files/<path:name>", api.download_imported_file, name="api-imported-file"),
]
