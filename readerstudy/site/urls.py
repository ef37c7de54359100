from django.urls import URLPattern, URLResolver, include, path

from readerstudy.accounts.urls import allauth_patterns
from readerstudy.site import health
from readerstudy.site.api_schema import SchemaView

handler400 = "readerstudy.core.error_handlers.handle_bad_request"
handler404 = "readerstudy.core.error_handlers.handle_not_found"
handler500 = "readerstudy.core.error_handlers.handle_server_error"

core_patterns: list[URLPattern | URLResolver] = [
    path("health/", health.check_health, name="health"),
    path("api/schema/", SchemaView.as_view(), name="api-schema"),
    path("", include("readerstudy.accounts.urls")),
    path("", include("readerstudy.jobs.urls")),
    path("", include("readerstudy.design.urls")),
    path("", include("readerstudy.reading.urls")),
    path("", include("readerstudy.cases.urls")),
    path("", include("readerstudy.launch.urls")),
    path("", include("readerstudy.case_tasks.urls")),
    path("", include("readerstudy.truth.urls")),
    path("", include("readerstudy.members.urls")),
    path("", include("readerstudy.follow_up.urls")),
    path("", include("readerstudy.records.urls")),
    path("", include("readerstudy.erasure.urls")),
    path("", include("readerstudy.overview.urls")),
]

urlpatterns = [
    path("", include((core_patterns, "readerstudy"))),
    *allauth_patterns,
    path("", include("readerstudy.cases.importing.urls")),
    path("", include("correction.urls")),
    path("", include("analysis.urls")),
    path("", include("analysis.phantom_checks.urls")),
]
