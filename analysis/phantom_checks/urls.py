from django.urls import path

from analysis.phantom_checks import views

app_name = "phantom"
urlpatterns = [
    path("phantom/", views.list_checks, name="list"),
    path("phantom/<uuid:check_id>/", views.show_check, name="check"),
    path("phantom/<uuid:check_id>/calls/", views.record_calls, name="calls"),
    path("phantom/<uuid:check_id>/withdraw/", views.withdraw_check, name="withdraw"),
    path("phantom/<uuid:check_id>/report.html", views.show_report, name="report"),
    path("phantom/<uuid:check_id>/phantom.json", views.download_result, name="json"),
]
