import uuid
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, TypedDict

from django.db import models

from readerstudy.models.design import Study
from readerstudy.models.people import User


class Job(models.Model):
    """A background job. This row is authoritative; a broker message only notifies a worker.

    A job can be a chain of steps, each on the queue of its kind. `kind` and `parameters` are those of the current step,
    so a chain has one id and one state, and a retry resumes at the step that stopped.
    """

    class Kind(StrEnum):
        """The values are stored in `kind`. Each has a handler, registered with `job_queue.register_handler`."""

        LAUNCH = "launch"
        MEASURE = "measure"
        SCAN_IMPORT = "scan import"
        PAIR_IN_PACS = "pair in PACS"
        RETRIEVE_FROM_PACS = "retrieve from PACS"
        STORE_IMPORT = "store import"
        CORRECT = "correct"
        CORRECT_STAGED_VOLUME = "correct staged volume"
        CHECK_IMPORTED = "check imported"
        SIMULATE = "simulate"
        PHANTOM = "phantom"
        DELETE_STUDY = "delete study"
        DEGRADE_STAGED_VOLUME = "degrade staged volume"
        SCREEN = "screen"
        WRITE_SCREENING_INPUTS = "write screening inputs"

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"

    ACTIVE = (State.QUEUED, State.RUNNING)
    STOPPED = (State.FAILED, State.CANCELLED)

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    kind = models.CharField(max_length=40)
    title = models.CharField(max_length=200)
    study = models.ForeignKey(Study, models.PROTECT, null=True, related_name="jobs")
    user = models.ForeignKey(User, models.PROTECT, null=True, related_name="jobs")
    parameters = models.JSONField(default=dict)
    next_steps = models.JSONField(default=list, help_text="The JobSteps that follow the current step")
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    progress = models.FloatField(default=0)
    message = models.TextField(blank=True)
    claim = models.UUIDField(null=True, help_text="Names the one run that may finish the job")
    attempts = models.PositiveSmallIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)
    heartbeat_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["created_at"]

    @property
    def is_active(self) -> bool:
        return self.state in self.ACTIVE

    @property
    def is_stopped(self) -> bool:
        return self.state in self.STOPPED


class JobStep(TypedDict):
    """One step of a job. `parameters` are the keyword arguments of the handler of `kind`."""

    kind: Job.Kind
    parameters: Mapping[str, Any]
