"""Background jobs that complete exactly once, even if a worker or the broker fails."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any

from django.db import Error, connection, transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone
from django.utils.module_loading import import_string

from readerstudy.common.errors import InputError
from readerstudy.core import database, disk, scratch
from readerstudy.core.signals import maintenance_requested
from readerstudy.models import Job, JobStep, Study, User

HEARTBEAT_INTERVAL = timedelta(seconds=5)
HEARTBEAT_TIMEOUT = timedelta(seconds=60)
STALL_TIMEOUT = timedelta(minutes=2)
PROGRESS_INTERVAL_SECONDS = 1
MAX_ATTEMPTS = 3
# Model inference has its own queue, so that it can run on a GPU host and does not delay imports.
GENERAL_QUEUE, GPU_QUEUE = QUEUES = ("general", "gpu")

logger = logging.getLogger(__name__)
_handlers: dict[str, str] = {}
_queues: dict[str, str] = {}
# Network-bound job kinds. Workers run them in threads, so that an unresponsive server blocks no other job.
network_kinds: set[str] = set()


def register_handler(
    kind: Job.Kind, handler_path: str, *, queue: str = GENERAL_QUEUE, uses_network: bool = False
) -> None:
    """Register `handler(context, **parameters)` for `kind` by dotted path, so that only workers import it."""
    _handlers[kind], _queues[kind] = handler_path, queue
    if uses_network:
        network_kinds.add(kind)


class ClaimLostError(Exception):
    """The job was cancelled or claimed by another worker."""


class JobContext:
    """One attempt at a job. It is passed to the job's handler as the first argument."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._reported_at = 0.0

    def _update_job(self, **values: Any) -> bool:
        claimed_job = Job.objects.filter(id=self.job.id, claim=self.job.claim, state=Job.State.RUNNING)
        with database.acquire_write_lock():
            return bool(claimed_job.update(**values))

    def report_progress(self, fraction: float, message: str = "") -> None:
        """Store progress, at most once per `PROGRESS_INTERVAL_SECONDS`. Raise ClaimLostError if the claim is lost."""
        if time.monotonic() - self._reported_at >= PROGRESS_INTERVAL_SECONDS:
            self._reported_at = time.monotonic()
            if not self._update_job(progress=fraction, message=message):
                raise ClaimLostError

    @contextmanager
    def write_atomically(self) -> Iterator[None]:
        """Open a transaction that holds the lock of the job's study. Raise ClaimLostError if the claim is lost."""
        with database.acquire_write_lock(), transaction.atomic():
            if self.job.study:
                self.job.study.lock_for_update()
            if not self._update_job(heartbeat_at=timezone.now()):
                raise ClaimLostError
            yield

    @contextmanager
    def finish_atomically(self, message: str = "") -> Iterator[None]:
        """Open one transaction that stores the results and ends the step. Raise ClaimLostError if the claim is lost."""
        with self.write_atomically():
            self._finish_step(message)
            yield

    def _finish_step(self, message: str = "") -> None:
        """Queue the job's next step, or set DONE if it has none. Do nothing if the claim is lost."""
        if not self.job.next_steps:
            self._update_job(state=Job.State.DONE, progress=1, message=message, ended_at=timezone.now())
            return
        step, *next_steps = self.job.next_steps
        with database.acquire_write_lock(), transaction.atomic():
            _notify_worker_on_commit(_queues[step["kind"]])
            self._update_job(**step, next_steps=next_steps, attempts=0, **_build_queued_fields())

    def _fail_job(self, message: str) -> None:
        self._update_job(state=Job.State.FAILED, message=message, ended_at=timezone.now())

    def _send_heartbeats(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(HEARTBEAT_INTERVAL.total_seconds()):
            with suppress(Error):  # The database may recover before the next heartbeat.
                self._update_job(heartbeat_at=timezone.now())
            connection.close()

    def run_handler(self) -> None:
        from readerstudy.core import storage  # Deferred, because it imports numpy and would slow start-up.

        stop_event = threading.Event()
        threading.Thread(target=self._send_heartbeats, args=[stop_event], daemon=True).start()
        try:
            with storage.block_deletion():
                import_string(_handlers[self.job.kind])(self, **self.job.parameters)
                self._finish_step()
        except ClaimLostError:
            pass
        except InputError as error:
            self._fail_job(str(error).replace("\0", ""))
        except Exception as error:
            logger.exception("Job %s failed", self.job.id)
            _delete_unused_files()  # On a full disk, this frees space to store the failure.
            self._fail_job(format_failure_message(error))
        finally:
            stop_event.set()
        _delete_unused_files()


def format_failure_message(error: Exception) -> str:
    if disk.is_disk_full(error):
        return disk.DISK_FULL_MESSAGE
    # Omit the exception's message, which may contain a file name that identifies a patient.
    cause = getattr(error, "strerror", None) or type(error).__name__
    return f"Stopped by an error ({cause}). The worker's log has the details."


def _delete_unused_files() -> None:
    from readerstudy.core import volume_cleanup

    volume_cleanup.delete_unreferenced_files()


def get_queue_jobs(queue: str) -> QuerySet[Job]:
    return Job.objects.filter(kind__in=[kind for kind in _queues if _queues[kind] == queue])


def get_queued_jobs(queue: str) -> QuerySet[Job]:
    return get_queue_jobs(queue).filter(state=Job.State.QUEUED)


def find_stalled_queues() -> list[str]:
    """Return the queues with an active job older than `STALL_TIMEOUT` and no worker heartbeat within that time."""
    cutoff = timezone.now() - STALL_TIMEOUT
    has_recent_heartbeat = Q(claim__isnull=False, heartbeat_at__gt=cutoff)
    return [
        queue
        for queue in QUEUES
        if get_queue_jobs(queue).filter(state__in=Job.ACTIVE, heartbeat_at__lt=cutoff).exists()
        and not get_queue_jobs(queue).filter(has_recent_heartbeat).exists()
    ]


def enqueue_job(kind: Job.Kind, title: str, *, study: Study | None, user: User | None, **parameters: Any) -> Job:
    return enqueue_chain([JobStep(kind=kind, parameters=parameters)], title, study=study, user=user)


@transaction.atomic
def enqueue_chain(steps: Sequence[JobStep], title: str, *, study: Study | None, user: User | None) -> Job:
    """Enqueue one job that runs `steps` in order. A step starts only after the previous one has succeeded."""
    step, *next_steps = steps
    _notify_worker_on_commit(_queues[step["kind"]])
    return Job.objects.create(
        title=title, study=study, user=user, **step, next_steps=next_steps, **_build_queued_fields()
    )


def _build_queued_fields() -> dict[str, Any]:
    """Return the field values that reset a job to QUEUED."""
    return {
        "state": Job.State.QUEUED,
        "claim": None,
        "heartbeat_at": timezone.now(),
        "progress": 0,
        "message": "",
        "ended_at": None,
    }


def _notify_worker_on_commit(queue: str) -> None:
    """Notify a worker on commit if `queue` is empty. Call it before enqueuing: one message drains the whole queue."""
    if not get_queued_jobs(queue).exists():
        transaction.on_commit(lambda: notify_worker(queue))


def notify_worker(queue: str) -> None:
    from readerstudy.jobs.celery_app import TASK_NAME, app

    try:
        app.send_task(TASK_NAME, [queue], queue=queue, retry=False, ignore_result=True)
    except Exception as error:
        logger.warning("The broker cannot be reached (%s). Jobs will start at the next poll.", type(error).__name__)


def run_job(job_id: uuid.UUID | str, *, queue: str | None = None) -> None:
    """Claim the queued job `job_id` and run its current step in this process.

    No-op if another worker has claimed the job or, if `queue` is set, has advanced it to a step on another queue.
    """
    claim = uuid.uuid4()
    candidate_jobs = get_queue_jobs(queue) if queue else Job.objects.all()
    with ExitStack() as stack:
        # Create the locked scratch directory before setting `claim`, so that `requeue_orphaned_jobs` detects a crash
        # immediately. On OSError, detection falls back to `HEARTBEAT_TIMEOUT`.
        with suppress(OSError):
            stack.enter_context(scratch.create_locked_directory(claim))
        candidate_jobs.filter(id=job_id, state=Job.State.QUEUED).update(
            state=Job.State.RUNNING, claim=claim, attempts=F("attempts") + 1, heartbeat_at=timezone.now()
        )
        if job := Job.objects.filter(id=job_id, claim=claim).first():
            JobContext(job).run_handler()


def run_queued_jobs() -> None:
    """Run every queued job in this process."""
    while job := Job.objects.filter(state=Job.State.QUEUED).first():
        run_job(job.id)


def cancel_jobs(jobs: QuerySet[Job]) -> None:
    jobs.filter(state__in=Job.ACTIVE).update(state=Job.State.CANCELLED, message="", ended_at=timezone.now())


def retry_jobs(jobs: QuerySet[Job]) -> None:
    _requeue_jobs(jobs.filter(state__in=Job.STOPPED), attempts=0)


def _requeue_jobs(jobs: QuerySet[Job], **values: Any) -> None:
    if not jobs.exists():
        return
    with transaction.atomic():
        # Skip locked rows: another transaction is finishing or cancelling them.
        kinds_by_id = dict(jobs.select_for_update(skip_locked=True, of=["self"]).values_list("id", "kind"))
        for queue in {_queues[kind] for kind in kinds_by_id.values()}:
            _notify_worker_on_commit(queue)
        Job.objects.filter(id__in=kinds_by_id).update(**_build_queued_fields(), **values)


def requeue_orphaned_jobs(*, is_shutdown: bool = False) -> None:
    """Requeue RUNNING jobs whose scratch lock is released or whose heartbeat is older than `HEARTBEAT_TIMEOUT`.

    Jobs with `attempts >= MAX_ATTEMPTS` become FAILED. If `is_shutdown` is true, the attempt is not counted.
    """
    now, abandoned_claims = timezone.now(), scratch.find_abandoned_directories()
    orphaned_jobs = Job.objects.filter(
        Q(claim__in=abandoned_claims) | Q(heartbeat_at__lt=now - HEARTBEAT_TIMEOUT), state=Job.State.RUNNING
    )
    if is_shutdown:
        _requeue_jobs(orphaned_jobs, attempts=F("attempts") - 1)
    elif orphaned_jobs.exists():
        orphaned_jobs.filter(attempts__gte=MAX_ATTEMPTS).update(
            state=Job.State.FAILED,
            ended_at=now,
            message=f"The worker died {MAX_ATTEMPTS} times on this job. It may be out of memory.",
        )
        _requeue_jobs(orphaned_jobs)
    scratch.delete_directories(abandoned_claims)


def run_maintenance() -> None:
    """Requeue orphaned jobs, delete unreferenced files, and send `maintenance_requested`."""
    requeue_orphaned_jobs()
    _delete_unused_files()
    maintenance_requested.send(Job)
