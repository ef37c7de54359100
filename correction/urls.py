from django.urls import include, path

from correction import api, views
from correction.sources import CORRECTION, SIMULATION

app_name = "correction"

study_urlpatterns = [
    path("", views.show_correction, name="study"),
    path("correct/", views.start_correction, name="correct"),
    path("correct/discard/", views.discard_arm, {"derivation": CORRECTION}, name="discard-corrected"),
    path("declare/", views.declare_arm, name="declare"),
    path("simulate/", views.start_simulation, name="simulate"),
    path("simulate/discard/", views.discard_arm, {"derivation": SIMULATION}, name="discard-simulated"),
    path("cancel/", views.cancel_jobs, name="cancel"),
    path("cases/<slug:label>/", views.review_correction, name="review"),
    *(
        path(f"cases/<slug:label>/{pane}.png", views.render_review_slice, {"pane": pane}, name=f"review-{pane}")
        for pane in ("before", "after", "difference")
    ),
]

urlpatterns = [
    path("studies/<uuid:study_id>/correction/", include(study_urlpatterns)),
    path("api/studies/<uuid:study_id>/correction/", api.correction, name="api-correction"),
    path("api/studies/<uuid:study_id>/correction/declaration/", api.declare_arm, name="api-declaration"),
    path("api/studies/<uuid:study_id>/simulation/", api.simulation, name="api-simulation"),
    *(
        path(
            f"api/studies/<uuid:study_id>/{name}/removal/",
            api.preview_discard,
            {"derivation": derivation},
            f"api-{name}-removal",
        )
        for name, derivation in (("correction", CORRECTION), ("simulation", SIMULATION))
    ),
    path("api/studies/<uuid:study_id>/arm-sources/", api.ArmSources.as_view(), name="api-arm-sources"),
    path("api/models/", api.models, name="api-models"),
    path("", include("correction.screening.urls")),
    path("models/", views.manage_models, name="models"),
    path("models/<slug:sha256>/", views.show_model, name="model"),
]
