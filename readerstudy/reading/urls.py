from django.urls import include, path

from readerstudy.reading import api, sessions_api, views

study_endpoints = [
    path("sessions/", sessions_api.Sessions.as_view(), name="api-sessions"),
    path("unreadable/", sessions_api.Unreadable.as_view(), name="api-unreadable"),
]

urlpatterns = [
    path("sessions/<uuid:session_id>/", views.show_session, name="session"),
    path("sessions/<uuid:session_id>/close/", views.close_session, name="close-session"),
    path("sessions/<uuid:session_id>/display-check/", views.show_display_check, name="display-check"),
    path("reads/<uuid:read_id>/", views.show_read, name="read"),
    path("api/studies/<uuid:study_id>/", include(study_endpoints)),
    path("api/reads/<uuid:read_id>/", api.get_read, name="api-read"),
    path("api/reads/<uuid:read_id>/pixels/", api.get_pixels, name="api-pixels"),
    path("api/reads/<uuid:read_id>/right-pixels/", api.get_right_pixels, name="api-right-pixels"),
    path(
        "api/reads/<uuid:read_id>/viewports/<int:position>/pixels/", api.get_viewport_pixels, name="api-viewport-pixels"
    ),
    path("api/reads/<uuid:read_id>/answers/", api.post_answer, name="api-answers"),
    path("api/reads/<uuid:read_id>/lock/", api.lock_answers, name="api-lock"),
    path("api/reads/<uuid:read_id>/activity/", api.post_activity, name="api-activity"),
    path("api/sessions/<uuid:session_id>/reads/", sessions_api.Reads.as_view(), name="api-reads"),
    path("api/sessions/<uuid:session_id>/close/", sessions_api.close_session, name="api-close-session"),
    path("api/sessions/<uuid:session_id>/display-check/", sessions_api.post_display_check, name="api-display-check"),
]
