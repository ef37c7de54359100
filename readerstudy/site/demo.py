"""Two example studies of synthetic heads, created with the same functions and commands as real studies."""

import io
import random
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

from django.core.management import call_command
from django.db import transaction

from imaging.files import read_volume, write_volume
from readerstudy.cases.importing.local import import_from_path
from readerstudy.common.errors import InputError
from readerstudy.common.tables import read_table
from readerstudy.design import studies
from readerstudy.jobs import job_queue
from readerstudy.launch import launching
from readerstudy.members import membership
from readerstudy.models import Item, Member, Role, Study, User
from readerstudy.reading.answers import save_answer
from readerstudy.reading.sessions import close_session, get_active_readers

ACCOUNTS = {"demo-coordinator": Role.COORDINATOR, "demo-reader": Role.READER, "demo-statistician": Role.STATISTICIAN}
OPEN_STUDY_NAME, FINISHED_STUDY_NAME = "Demo: open for reading", "Demo: finished, with simulated scores"
INSTRUCTIONS = (
    "These heads are generated, and some of the scans have simulated motion.\n\n"
    "Scroll through each case, then type 1 to 5 for each item. Press ? in the viewer for all the keys."
)
SIMULATED_READER_COUNT = 3
# Correcting a slab takes seconds, so the open study has one motion-corrupted slab per head and one iteration.
OPEN_HEAD_OPTIONS, CORRECTION_STEPS = {"cases": 3, "seed": 2, "moving_fraction": 0}, 1
FINISHED_HEAD_OPTIONS = {"cases": 12, "seed": 1, "slices": 4, "moving_fraction": 0}
FINISHED_INSTRUCTIONS = (
    "Nobody read these cases, and no model made the corrected arm: it is the mean of the other two arms."
)
# Simulated readers: the mean quality score and the standard deviation of lesion scores, by arm.
MEAN_QUALITY_SCORES = {"motion": 2.3, "corrected": 3.0, "reference": 4.0}
LESION_SCORE_SD = {"motion": 1.25, "corrected": 1.15, "reference": 0.6}

Truth = dict[str, dict[str, str]]


def reset_passwords() -> dict[str, str]:
    passwords = {username: secrets.token_urlsafe(9) for username in ACCOUNTS}
    for username, password in passwords.items():
        user, _ = User.objects.get_or_create(
            username=username, defaults={"may_create_studies": ACCOUNTS[username] == Role.COORDINATOR}
        )
        user.set_password(password)
        user.save()
    return passwords


def create_studies(report_progress: Callable[[str], object]) -> None:
    """Create the demo studies, resuming any incomplete one. Call `reset_passwords` first to create the accounts."""
    coordinator = User.objects.get(username="demo-coordinator")
    simulated_usernames = [f"simulated-reader-{index + 1}" for index in range(SIMULATED_READER_COUNT)]
    study = _get_or_create_study(
        coordinator,
        simulated_usernames,
        name=FINISHED_STUDY_NAME,
        instructions=FINISHED_INSTRUCTIONS,
        simulated=True,
        washout_days=0,
    )
    if study.state != Study.State.FINISHED:
        report_progress(f"Generating and importing {FINISHED_HEAD_OPTIONS['cases']} heads, and simulating scores")
        truth = _import_and_launch(study, coordinator, FINISHED_HEAD_OPTIONS)
        with transaction.atomic():
            for reader in get_active_readers(Study.objects.get(id=study.id)):
                _simulate_reading(reader, truth)
    study = _get_or_create_study(coordinator, ["demo-reader"], name=OPEN_STUDY_NAME, instructions=INSTRUCTIONS)
    if study.is_draft:
        report_progress(f"Generating, importing and correcting {OPEN_HEAD_OPTIONS['cases']} heads to read")
        _import_and_launch(study, coordinator, OPEN_HEAD_OPTIONS)


@transaction.atomic
def _get_or_create_study(coordinator: User, reader_usernames: list[str], **settings: Any) -> Study:
    if (
        existing_study := Study.objects.filter(members__user=coordinator, name=settings["name"])
        .order_by("created_at")
        .first()
    ):
        return existing_study
    study = studies.create_study(coordinator, **settings)
    for username, role in {
        "demo-statistician": Role.STATISTICIAN,
        **dict.fromkeys(reader_usernames, Role.READER),
    }.items():
        member = membership.add_member(study, name=username, role=role, actor=coordinator)
        membership.accept_invitation(
            membership.create_invitation_token(member), User.objects.get_or_create(username=username)[0]
        )
    return study


def _import_and_launch(study: Study, coordinator: User, head_options: dict[str, int]) -> Truth:
    """Generate and import heads, launch `study`, and return each case's ground truth by label."""
    with tempfile.TemporaryDirectory() as directory:
        call_command("generate_heads", directory, **head_options, stdout=io.StringIO())
        truth_by_fingerprint = {
            read_volume(Path(directory, row["case"], "reference.nii")).compute_fingerprint(): row
            for _, row in read_table(Path(directory, "truth.csv"), required=["case"]).iterate_rows()
        }
        Path(directory, "truth.csv").unlink()
        if study.simulated:
            for case_directory in Path(directory).iterdir():
                _write_blended_arm(case_directory)
        if study.is_draft:
            job_queue.cancel_jobs(study.jobs.all())
            import_from_path(study, Path(directory), user=coordinator)
    if study.is_draft:
        if study.cases.exclude(series__arm__key="corrected").exists():
            call_command("correct_study", str(study.id), steps=CORRECTION_STEPS)
        job = launching.enqueue_launch(
            study, coordinator, acknowledged=[warning.key for warning in launching.get_launch_warnings(study)]
        )
        job_queue.run_job(job.id)
        job.refresh_from_db()
        if job.is_stopped:
            raise InputError(job.message)
    reference_rows = study.arms.get(key="reference").series.values_list("case__label", "fingerprint")
    return {label: truth_by_fingerprint[fingerprint] for label, fingerprint in reference_rows}


def _write_blended_arm(case_directory: Path) -> None:
    motion_volume, reference_volume = (read_volume(case_directory / f"{arm}.nii") for arm in ("motion", "reference"))
    write_volume(
        motion_volume.replace_voxels((motion_volume.voxels + reference_volume.voxels) // 2),
        case_directory / "corrected.nii",
    )


def _simulate_reading(reader: Member, truth: Truth) -> None:
    reader_rng = random.Random(reader.number)
    reader_bias, items = reader_rng.gauss(0, 0.25), list(reader.study.items.all())
    for session in reader.sessions.all():
        for read in session.reads.select_related("case").prefetch_related("viewports"):
            case, arm = read.case.label, read.arms[0].key
            for item in items:
                case_effect = random.Random(f"{case} {item.key}").gauss(0, 0.6)
                if item.role == Item.Role.QUALITY:
                    score = MEAN_QUALITY_SCORES[arm] + case_effect + reader_rng.gauss(reader_bias, 0.6)
                else:
                    score = (
                        1.5
                        + 3 * int(truth[case][item.key])
                        + case_effect
                        + reader_rng.gauss(reader_bias, LESION_SCORE_SD[arm])
                    )
                save_answer(read, item=item.key, value=min(5, max(1, round(score))), base_version=0, request_id=uuid4())
        close_session(session)
