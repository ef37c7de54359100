"""Celery integration. A message only notifies a worker, which then runs the queue's jobs from the database."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn
from uuid import UUID

from celery import signals
from django.db import close_old_connections, connection

from readerstudy.jobs import job_queue, worker_presence
from readerstudy.jobs.celery_app import TASK_NAME, app

MAINTENANCE_INTERVAL_SECONDS = 15
POLL_INTERVAL_SECONDS = 3
MAX_NETWORK_JOBS = 4
NETWORK_THREAD_NAME = "network-job"

_job_lock = threading.Lock()
_network_slots = threading.BoundedSemaphore(MAX_NETWORK_JOBS)


@app.task(name=TASK_NAME, ignore_result=True)
def drain_queue(queue: str) -> None:
    start_network_jobs(queue)
    with _job_lock:
        while job := job_queue.get_queued_jobs(queue).exclude(kind__in=job_queue.network_kinds).first():
            job_queue.run_job(job.id, queue=queue)
            close_old_connections()
            start_network_jobs(queue)


def start_network_jobs(queue: str) -> None:
    """Start a thread for each job of `job_queue.network_kinds` in `queue`, up to `MAX_NETWORK_JOBS` concurrently."""
    for job in job_queue.get_queued_jobs(queue).filter(kind__in=job_queue.network_kinds)[:MAX_NETWORK_JOBS]:
        if _network_slots.acquire(blocking=False):
            threading.Thread(
                target=_run_network_job, name=NETWORK_THREAD_NAME, args=[job.id, queue], daemon=True
            ).start()


def _run_network_job(job_id: UUID, queue: str) -> None:
    try:
        job_queue.run_job(job_id, queue=queue)
    finally:
        _network_slots.release()
        connection.close()


def _run_periodically(task: Callable[[], object], interval_seconds: float) -> NoReturn:
    while True:
        try:
            close_old_connections()
            task()
        except Exception:
            logging.getLogger(__name__).exception("The periodic task %r failed", task)
        time.sleep(interval_seconds)


@signals.celeryd_after_setup.connect
def start_periodic_tasks(**_: Any) -> None:
    """Start the maintenance and polling threads. Polling recovers from lost messages and distributes a backlog."""
    for queue in app.amqp.queues.consume_from:
        worker_presence.register_worker(queue)
    polling_tasks = [(partial(drain_queue, queue), POLL_INTERVAL_SECONDS) for queue in app.amqp.queues.consume_from]
    for task_arguments in [(job_queue.run_maintenance, MAINTENANCE_INTERVAL_SECONDS), *polling_tasks]:
        threading.Thread(target=_run_periodically, args=task_arguments, daemon=True).start()
