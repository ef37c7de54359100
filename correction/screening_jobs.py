"""The job handlers of screenings. Only workers import this module, because it imports torch."""

import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from django.utils import timezone

from correction.engine.evaluation.cases import ScreeningSettings
from correction.engine.evaluation.screening import screen_models
from correction.engine.evaluation.trials import CaseTrials
from correction.engine.simulation.severities import Degradation
from correction.jobs import exit_after_cuda_failure, load_stored_runner
from correction.runners.base import ModelRunner, RunOptions
from correction.screening import operations, running
from correction.screening.staging import ScreeningFiles
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.jobs.job_queue import JobContext
from readerstudy.models import Screening


class _ScreeningRun:
    def __init__(self, context: JobContext, screening_id: str) -> None:
        self.context, self.screening = context, Screening.objects.get(id=screening_id)
        if self.screening.job_id != context.job.id:
            raise InputError("A later upload has replaced this job.")
        self.files, self.scan_index = ScreeningFiles(self.screening.id), 0
        degradation = Degradation(self.screening.degradation)
        self.settings = ScreeningSettings(degradation, self.screening.severity, self.screening.seed)

    def report_progress(self, model_fraction: float = 0) -> None:
        """Report the current scan, and raise if the job is cancelled. The model runs several times for each scan."""
        scan_count = self.screening.scan_count
        self.context.report_progress(self.scan_index / scan_count, f"Scan {self.scan_index + 1} of {scan_count}")

    def iterate_trials(self, runners: list[ModelRunner]) -> Iterator[CaseTrials]:
        cases = self.files.load_cases(self.screening.modality)
        for scan_index, trials in enumerate(running.iterate_trials(cases, self.settings, runners, None)):
            self.scan_index = scan_index
            self.report_progress()
            yield trials


@exit_after_cuda_failure()
def write_inputs(context: JobContext, *, screening_id: str) -> None:
    run = _ScreeningRun(context, screening_id)
    with (
        tempfile.TemporaryDirectory(prefix="readerstudy-") as directory,
        storage.atomic_write(run.files.inputs_path) as file,
    ):
        running.write_inputs(run.iterate_trials([]), Path(directory))
        with zipfile.ZipFile(file, "w") as archive:
            for path in sorted(Path(directory).iterdir()):
                archive.write(path, path.name)


@exit_after_cuda_failure()
def screen_model(context: JobContext, *, screening_id: str, result_prefix: str = "") -> None:
    """Run the screening's model or, if it has none, read the finished images that are staged with `result_prefix`."""
    run = _ScreeningRun(context, screening_id)
    screening, runners = run.screening, []
    if screening.model_sha256:
        runners = [load_stored_runner(screening.model_sha256, RunOptions(steps=screening.steps, seed=screening.seed))]
        model = running.wrap_runner(runners[0], run.report_progress)
    else:
        model = running.wrap_finished_images(
            lambda name: run.files.load_volume(result_prefix + name, screening.modality)
        )
    name = f"{screening.model_name} {screening.model_version}".strip()
    result = screen_models(run.iterate_trials(runners), {name: model})[name]
    screening.result = running.build_model_record(
        result, run.settings, name=name, sha256=screening.model_sha256, modality=screening.modality
    )
    screening.verdict, screening.finished_at = result.assessment.verdict or "", timezone.now()
    with context.finish_atomically():
        screening.save(update_fields=["result", "verdict", "finished_at"])
        operations.record_event(audit.Action.SCREENING_FINISHED, screening, screening.user)
    run.files.delete_files()
