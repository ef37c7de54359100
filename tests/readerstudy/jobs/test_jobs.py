from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.jobs import job_queue
from readerstudy.models import AuditEvent, Job

pytestmark = pytest.mark.postgresql

interruptions = []


def run_example_job(context, *, fail=None):
    while interruptions:
        interruptions.pop()(context)
    with context.finish_atomically():
        audit.record(audit.Action.EXPORT_DOWNLOADED, study=None, user=None)
        if fail:
            raise {"input": InputError, "bug": KeyError}[fail]("Doe^Jane")


@pytest.fixture
def job(db):
    job_queue.register_handler("example", f"{__name__}.run_example_job")
    return job_queue.enqueue_job("example", "Example", study=None, user=None)


def get_job_outcome(job):
    job.refresh_from_db()
    return job.state, AuditEvent.objects.filter(action=audit.Action.EXPORT_DOWNLOADED).count()


def expire_heartbeats():
    Job.objects.update(heartbeat_at=timezone.now() - timedelta(minutes=2))


def test_a_job_that_is_delivered_twice_runs_once(job):
    job_queue.run_job(job.id)
    job_queue.run_job(job.id)
    assert get_job_outcome(job) == ("done", 1)


def test_a_job_cancelled_while_it_runs_stores_nothing_and_can_be_retried(job):
    interruptions.append(lambda context: job_queue.cancel_jobs(Job.objects.all()))
    job_queue.run_job(job.id)
    assert get_job_outcome(job) == ("cancelled", 0)
    job_queue.retry_jobs(Job.objects.all())
    job_queue.run_queued_jobs()
    assert get_job_outcome(job) == ("done", 1)


def test_a_worker_whose_heartbeat_expired_cannot_finish_a_second_time(job):
    def rerun_in_another_worker(context):
        expire_heartbeats()
        job_queue.run_maintenance()
        job_queue.run_job(job.id)

    interruptions.append(rerun_in_another_worker)
    job_queue.run_job(job.id)
    assert get_job_outcome(job) == ("done", 1)
    assert job.attempts == 2


def test_maintenance_does_not_requeue_a_running_job(job):
    interruptions.append(lambda context: job_queue.run_maintenance())
    job_queue.run_job(job.id)
    assert get_job_outcome(job) == ("done", 1)


def test_a_job_fails_after_the_maximum_number_of_attempts(job):
    Job.objects.update(state="running", attempts=job_queue.MAX_ATTEMPTS)
    expire_heartbeats()
    job_queue.run_maintenance()
    assert get_job_outcome(job) == ("failed", 0)


@pytest.mark.parametrize(("fail", "is_message_exposed"), [("input", True), ("bug", False)])
def test_a_failure_stores_no_result_and_exposes_only_user_facing_messages(job, fail, is_message_exposed):
    Job.objects.update(parameters={"fail": fail})
    job_queue.run_job(job.id)
    assert get_job_outcome(job) == ("failed", 0)
    assert ("Doe^Jane" in job.message) == is_message_exposed


def test_cancelling_from_a_page_never_redirects_to_an_external_url(job, study_fixture, client):
    Job.objects.filter(id=job.id).update(study=study_fixture.study)
    client.force_login(study_fixture.coordinator)
    response = client.post(reverse("readerstudy:cancel-job", args=[job.id]), {"next": "//example.org/"})
    assert (response.url, get_job_outcome(job)) == ("/", ("cancelled", 0))


@pytest.fixture
def chain(db):
    """A job with a step on the GPU queue, then one on the general queue."""
    job_queue.register_handler("example", f"{__name__}.run_example_job")
    job_queue.register_handler("gpu example", f"{__name__}.run_example_job", queue="gpu")
    steps = [{"kind": kind, "parameters": {}} for kind in ("gpu example", "example")]
    return job_queue.enqueue_chain(steps, "Chain", study=None, user=None)


def test_each_step_of_a_chain_runs_once_on_its_own_queue(chain, monkeypatch, django_capture_on_commit_callbacks):
    notified_queues = []
    monkeypatch.setattr(job_queue, "notify_worker", notified_queues.append)
    with django_capture_on_commit_callbacks(execute=True):
        for queue in ("general", "gpu", "gpu"):
            job_queue.run_job(chain.id, queue=queue)
    assert (get_job_outcome(chain), chain.attempts, notified_queues) == (("queued", 1), 0, ["general"])
    job_queue.run_job(chain.id, queue="general")
    assert get_job_outcome(chain) == ("done", 2)


def test_a_failed_step_stops_its_chain_and_a_retry_resumes_there(chain):
    Job.objects.update(parameters={"fail": "input"})
    job_queue.run_queued_jobs()
    assert (get_job_outcome(chain), chain.kind) == (("failed", 0), "gpu example")
    Job.objects.update(parameters={})
    job_queue.retry_jobs(Job.objects.all())
    job_queue.run_queued_jobs()
    assert get_job_outcome(chain) == ("done", 2)


def test_a_chain_cancelled_during_a_step_does_not_advance(chain):
    interruptions.append(lambda context: job_queue.cancel_jobs(Job.objects.all()))
    job_queue.run_queued_jobs()
    assert (get_job_outcome(chain), chain.kind) == (("cancelled", 0), "gpu example")


@pytest.mark.parametrize("finished_step_count", [0, 1])
def test_a_chain_whose_worker_crashed_repeats_only_the_interrupted_step(chain, finished_step_count):
    for _ in range(finished_step_count):
        job_queue.run_job(chain.id)
    Job.objects.update(state="running", attempts=1)
    expire_heartbeats()
    job_queue.run_maintenance()
    job_queue.run_queued_jobs()
    assert get_job_outcome(chain) == ("done", 2)
