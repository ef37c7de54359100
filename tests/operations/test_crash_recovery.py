"""SIGKILL at random times, while readers score and coordinators import, correct and launch.

READERSTUDY_TEST_KILLS is the number of kills per configuration. READERSTUDY_TEST_SEED seeds their targets and timing.
"""

import gzip
import io
import json
import os
import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count
from threading import Event

import nibabel
import psutil
import pytest
from django.db import connection

from correction import arms, registry
from readerstudy.cases.importing import batches, uploads
from readerstudy.core import storage
from readerstudy.design import studies
from readerstudy.jobs import job_queue
from readerstudy.models import Job, Role, Series, Study
from readerstudy.records import integrity
from readerstudy.records.backups.archive import get_image_records, is_intact
from tests.factories import add_case, create_study_fixture, create_user, join_study, make_head_volume, start_launch
from tests.operations.http_clients import SimulatedReader, get_stored_answers, run_in_threads
from tests.services import find_free_port, wait_until

pytestmark = pytest.mark.slow

KILL_COUNT = int(os.environ.get("READERSTUDY_TEST_KILLS", 7))
SEED = int(os.environ.get("READERSTUDY_TEST_SEED", 0))
# A database trigger inserts a row into job_ends whenever a job becomes done or failed.
CREATE_TRIGGER_SQL = {
    "sqlite": [
        """CREATE TRIGGER note_end AFTER UPDATE OF state ON readerstudy_job WHEN NEW.state IN ('done', 'failed')
        BEGIN INSERT INTO job_ends VALUES (NEW.id); END"""
    ],
    "postgresql": [
        """CREATE FUNCTION note_end() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO job_ends VALUES (NEW.id); RETURN NEW; END'""",
        """CREATE TRIGGER note_end AFTER UPDATE OF state ON readerstudy_job FOR EACH ROW
        WHEN (NEW.state IN ('done', 'failed')) EXECUTE FUNCTION note_end()""",
    ],
}
DROP_TRIGGER_SQL = {"sqlite": "DROP TRIGGER note_end", "postgresql": "DROP FUNCTION note_end CASCADE"}
AUDIT_ACTION_BY_JOB_KIND = {"store import": "cases imported", "launch": "study launched"}
TARGET_WEIGHTS = {"gunicorn": 3, "web process": 3, "general": 4, "broker": 3}
seeds = count(1000)


class SimulatedCoordinator:
    """Each `run_step` starts the next job of `workflow` if the previous job has ended."""

    def __init__(self, username, workflow):
        self.user, self.workflow = create_user(username, may_create_studies=True), workflow
        self.jobs, self.job = iter(()), None

    def run_step(self):
        if self.job and Job.objects.filter(id=self.job.id, state__in=Job.ACTIVE).exists():
            return
        has_failed = self.job and Job.objects.filter(id=self.job.id, state="failed").exists()
        self.job = None if has_failed else next(self.jobs, None)
        if self.job is None:
            self.jobs = self.workflow(studies.create_study(self.user, name="Another"), self.user)


def import_and_launch(study, user):
    files = {}
    for name in (f"{case}/{arm.key}.nii.gz" for case in "ab" for arm in study.arms.all()):
        volume = make_head_volume(next(seeds), shape=(12, 128, 128), spacing=(5, 1.5, 1.5))
        files[name] = gzip.compress(nibabel.Nifti1Image(volume.voxels.T, volume.affine).to_bytes(), 1)
    listing = json.dumps([[name, len(content)] for name, content in files.items()])
    batch = uploads.begin_upload(study, user, io.BytesIO(listing.encode()), None)
    uploads.receive_chunk(batch, 0, b"".join(files.values()))
    uploads.finish_upload(batch, user, unsorted=False)
    yield batch.job
    batches.export_links(batch, user)
    batches.confirm_import(batch, user)
    yield batch.job
    join_study(study, create_user(f"reader-{next(seeds)}"), Role.READER)
    yield start_launch(study, user)


def correct_case(study, user):
    with storage.block_deletion():
        add_case(study, "C001", motion=make_head_volume(next(seeds), shape=(3, 64, 64), spacing=(5, 3, 3)))
    model = next(card for card in registry.list_cards() if card.modality == "CT")
    arms.start_correction(study, user, model_sha256=model.sha256)
    yield study.jobs.get()


class Installation:
    """The processes under test. SQLite: one `serve`. PostgreSQL: a web-only `serve`, a `worker` and Redis."""

    def __init__(self, site):
        self.site, self.port, self.stacks, self.processes = site, find_free_port(), {}, {}
        self.commands = {"serve": ["--queue", "none"], "worker": []} if site.redis else {"serve": []}

    def start_process(self, command):
        stack = self.stacks[command] = ExitStack()
        started_command = stack.enter_context(self.site.start_command(command, *self.commands[command], port=self.port))
        self.processes[command] = psutil.Process(started_command.process.pid)

    def find_children(self, argument):
        matching_children = []
        for child in (child for parent in self.processes.values() for child in parent.children()):
            with suppress(psutil.Error):
                if argument in child.cmdline():
                    matching_children.append(child)
        return matching_children

    def kill_target(self, target, choose):
        if target == "broker":
            self.site.redis.kill()
            time.sleep(choose([0, 0.5, 2]))
            self.site.redis.start()
        elif target in self.commands:
            self.processes[target].kill()
            self.stacks[target].close()
            self.start_process(target)
        elif target == "web process":
            choose(
                wait_until(
                    lambda: [
                        web_process
                        for gunicorn in self.find_children("gunicorn")
                        for web_process in gunicorn.children()
                    ],
                    target,
                )
            ).kill()
        else:
            wait_until(lambda: self.find_children(target), target)[0].kill()

    def stop_processes(self):
        for stack in self.stacks.values():
            stack.close()


@pytest.mark.extended_on_postgresql
def test_kills_lose_no_answer_and_end_each_job_once(site, request):
    study_fixture, rng, installation = create_study_fixture(reader_count=3), random.Random(SEED), Installation(site)
    setup_job = Job.objects.get()
    cursor = connection.cursor()
    request.addfinalizer(
        lambda: [cursor.execute(sql) for sql in (DROP_TRIGGER_SQL[connection.vendor], "DROP TABLE job_ends")]
    )
    for sql in ["CREATE TABLE job_ends (job text)", *CREATE_TRIGGER_SQL[connection.vendor]]:
        cursor.execute(sql)
    request.addfinalizer(installation.stop_processes)
    for command in installation.commands:
        installation.start_process(command)
    readers = [SimulatedReader(f"//:{installation.port}", user) for user in study_fixture.readers]
    coordinators = [SimulatedCoordinator(f"importer-{number}", import_and_launch) for number in range(3)]
    coordinators.append(SimulatedCoordinator("corrector", correct_case))
    target_kinds = ["gunicorn", "web process", "general", "gpu", *installation.commands]
    if site.redis:
        target_kinds.append("broker")
    targets = [
        *target_kinds,
        *rng.choices(target_kinds, [TARGET_WEIGHTS.get(kind, 1) for kind in target_kinds], k=KILL_COUNT),
    ][:KILL_COUNT]
    rng.shuffle(targets)

    # Readers send without delay while the web server is the target, so that the kill occurs during a save.
    full_speed_event = Event()
    steps = [lambda reader=reader: (reader.run_step(), full_speed_event.wait(1)) for reader in readers]
    steps += [lambda coordinator=coordinator: (coordinator.run_step(), time.sleep(0.3)) for coordinator in coordinators]

    with run_in_threads(steps, interval_seconds=0) as check_threads:

        def wait_for_progress(get_count, description):
            initial_count = get_count()
            wait_until(lambda: check_threads() or get_count() - initial_count, description, timeout_seconds=400)

        for target in targets:
            # Wait until the target is busy before killing it.
            if target in ("gunicorn", "web process", "serve"):
                full_speed_event.set()
                wait_for_progress(lambda: sum(len(reader.acknowledged_answers) for reader in readers), "an answer")
            else:
                # Wait for a completed job first, or each kill would hit a new worker that is still importing modules.
                queue_jobs = job_queue.get_queue_jobs("gpu" if target == "gpu" else "general")
                wait_for_progress(queue_jobs.filter(state="done").count, f"a job to end before killing {target}")
                wait_until(queue_jobs.filter(state="running").exists, "the next job")
            time.sleep(rng.uniform(0, 0.2))
            installation.kill_target(target, rng.choice)
            full_speed_event.clear()
    wait_until(lambda: not Job.objects.filter(state__in=Job.ACTIVE).exists(), "the last jobs")

    assert get_stored_answers() == sorted(answer for reader in readers for answer in reader.acknowledged_answers)
    assert [error for study in Study.objects.all() for error in integrity.verify_study(study)] == []
    ended_jobs = list(Job.objects.exclude(id=setup_job.id))
    cursor.execute("SELECT job FROM job_ends")
    assert Counter(job.replace("-", "") for (job,) in cursor.fetchall()) == Counter(job.id.hex for job in ended_jobs)
    for job in ended_jobs:
        assert job.state == "done" or job.message.startswith("The worker died"), (job.kind, job.message)
        results = job.study.events.filter(action=AUDIT_ACTION_BY_JOB_KIND.get(job.kind))
        if job.kind == "correct":
            results = Series.objects.filter(case__study=job.study, arm__key="corrected")
        assert job.kind == "scan import" or results.count() == (job.state == "done")
    images = get_image_records(Series.objects)
    assert all(is_intact(path, record) for path, record in images.items())
    installation.stop_processes()
    wait_until(
        lambda: job_queue.run_maintenance() or not any(site.home.glob("scratch/[!.]*")), "scratch directory cleanup"
    )
    assert set(site.home.glob("volumes/*")) == set(images)
    assert not any(site.home.glob("*/.writing-*"))
    print("Kills:", Counter(targets), "Answers:", len(get_stored_answers()))
    print("Jobs:", Counter((job.kind, job.state, f"{job.attempts} runs") for job in ended_jobs))
