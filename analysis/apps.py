from typing import Any

from django.apps import AppConfig


class AnalysisConfig(AppConfig):
    name = "analysis"

    def ready(self) -> None:
        from analysis.models import RUNS_STATE_NAME
        from readerstudy.core import signed_state
        from readerstudy.core.signals import (
            answers_accessed,
            case_erasure_requested,
            launch_validation_requested,
            study_launched,
        )
        from readerstudy.design import protocol

        protocol.register_section("analysis_plan", "analysis.plans.export_plan", "analysis.plans.import_plan")
        signed_state.register_state("analysis plan", "analysis.models.serialize_plan_versions")
        signed_state.register_state(RUNS_STATE_NAME, "analysis.models.serialize_runs")
        launch_validation_requested.connect(validate_plan)
        study_launched.connect(freeze_plan)
        answers_accessed.connect(record_results_view)
        case_erasure_requested.connect(erase_case_from_runs)


# The receivers import lazily, because these modules load pandas, which most commands do not need.


def validate_plan(*, study: Any, **_: Any) -> None:
    """Load the plan before the launching transaction, which would otherwise hold its lock while pandas is imported."""
    from analysis import plans

    plans.get_current_plan(study)


def freeze_plan(*, study: Any, user: Any, **_: Any) -> None:
    from analysis import plans

    plans.freeze_plan(study, user)


def record_results_view(*, study: Any, user: Any, resource: str, **_: Any) -> None:
    from analysis import history

    history.record_results_view(study, user, resource)


def erase_case_from_runs(*, case: Any, user: Any, **_: Any) -> None:
    from analysis import erasure

    erasure.erase_case_from_runs(case, user)
