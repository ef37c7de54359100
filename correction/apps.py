from typing import TYPE_CHECKING, Any

from django.apps import AppConfig

if TYPE_CHECKING:
    from correction.registry import Card


def _check_before_launch(study: Any, **_: Any) -> None:
    from correction.arms import check_before_launch

    check_before_launch(study)


def _list_models() -> list["Card"]:
    from correction.registry import list_cards

    return list_cards()


def _delete_stale_files(**_: Any) -> None:
    from correction.screening.staging import delete_stale_files

    delete_stale_files()


def _erase_case_from_screenings(case: Any, user: Any, **_: Any) -> None:
    from correction.screening.operations import erase_case_from_screenings

    erase_case_from_screenings(case, user)


class CorrectionConfig(AppConfig):
    name = "correction"

    def ready(self) -> None:
        from readerstudy.common import diagnostics
        from readerstudy.core import correctors
        from readerstudy.core.signals import case_erasure_requested, launch_validation_requested, maintenance_requested
        from readerstudy.design import protocol
        from readerstudy.jobs import job_queue
        from readerstudy.models import Job

        launch_validation_requested.connect(_check_before_launch)
        case_erasure_requested.connect(_erase_case_from_screenings)
        maintenance_requested.connect(_delete_stale_files)
        diagnostics.register_check("gpu", "correction.gpu_check.check_gpu")
        correctors.register_command_backend("correction.cli.phantom.PhantomBackend")
        correctors.register_model_provider(_list_models)
        protocol.register_section(
            "arm_sources", "correction.protocol_sources.export_sources", "correction.protocol_sources.import_sources"
        )
        job_queue.register_handler(Job.Kind.CHECK_IMPORTED, "readerstudy.cases.derived_series.run_check_job")
        handler_paths = {
            Job.Kind.CORRECT: "correction.jobs.correct_case",
            Job.Kind.SIMULATE: "correction.jobs.simulate_case",
            Job.Kind.CORRECT_STAGED_VOLUME: "correction.jobs.correct_staged_volume",
            Job.Kind.DEGRADE_STAGED_VOLUME: "correction.jobs.degrade_staged_volume",
            Job.Kind.SCREEN: "correction.screening_jobs.screen_model",
            Job.Kind.WRITE_SCREENING_INPUTS: "correction.screening_jobs.write_inputs",
        }
        for kind, handler_path in handler_paths.items():
            job_queue.register_handler(kind, handler_path, queue=job_queue.GPU_QUEUE)
