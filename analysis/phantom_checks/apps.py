from typing import Any

from django.apps import AppConfig


def _delete_stale_volumes(**signal: Any) -> None:
    from analysis.phantom_checks import staging  # Imports models, which are not loaded yet.

    staging.delete_stale_volumes()


class PhantomChecksConfig(AppConfig):
    name = "analysis.phantom_checks"

    def ready(self) -> None:
        from readerstudy.core.signals import maintenance_requested
        from readerstudy.jobs import job_queue
        from readerstudy.models import Job

        job_queue.register_handler(Job.Kind.PHANTOM, "analysis.phantom_checks.pipeline.run_check")
        maintenance_requested.connect(_delete_stale_volumes)
