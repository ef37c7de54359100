from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from tqdm import tqdm

from correction import arms, registry
from correction.cli.common import build_int_parser
from readerstudy.cases.derived_series import get_derivation_jobs
from readerstudy.design.studies import get_study_by_name
from readerstudy.jobs import job_queue
from readerstudy.management.base import DatabaseCommand
from readerstudy.models import Job


class Command(DatabaseCommand):
    help = "Make a draft study's corrected arm, and the arms chained to it, in this process."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("study", help="the study's id or name")
        parser.add_argument("--arm", help="the key of the arm to make, if the study has several corrected arms")
        parser.add_argument(
            "--input-arm", help="the key of the arm to correct (default: the arm's own input, else the original)"
        )
        parser.add_argument(
            "--model", help="the name or SHA-256 of a stored model (default: the arm's own, else the bundled one)"
        )
        parser.add_argument("--steps", type=build_int_parser(1), help="(default: the arm's own, else the model's)")

    def handle(
        self,
        *,
        study: str,
        arm: str | None,
        input_arm: str | None,
        model: str | None,
        steps: int | None,
        **options: Any,
    ) -> None:
        target_study, sha256 = get_study_by_name(study), model and registry.find_card(model).sha256
        if not arms.start_correction(
            target_study, None, arm=arm, input_arm=input_arm, model_sha256=sha256, steps=steps
        ):
            self.stdout.write("The arm is set up. It will be made when its input arm is.")
        queued_jobs = get_derivation_jobs(target_study).filter(state=Job.State.QUEUED)
        # A finished job enqueues the next arm's, so the queue is read again after each.
        for job in tqdm(iter(queued_jobs.first, None), unit="case", leave=False, disable=None):
            job_queue.run_job(job.id)
            job.refresh_from_db()
            if job.is_stopped:
                raise CommandError(f"{job.title}: {job.message}")
