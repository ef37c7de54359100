"""Plan versions and analysis runs, retained so that every result can be traced to its inputs."""

import hashlib
import uuid
from typing import Any

from django.db import models
from django.utils import timezone

from readerstudy.models import Study, User

RUNS_STATE_NAME = "list of analysis runs"


class PlanVersion(models.Model):
    class Stage(models.TextChoices):
        DRAFT = "draft"
        FROZEN = "frozen"
        AMENDED = "amended"

    study = models.ForeignKey(Study, models.PROTECT, related_name="plan_versions")
    number = models.PositiveIntegerField()
    stage = models.CharField(max_length=10, choices=Stage)
    settings = models.JSONField(help_text="An `analysis.stats.Plan`")
    reason = models.TextField(blank=True)
    user = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["study", "number"], name="one_plan_per_number")]


def serialize_plan_versions(study: Any) -> list[Any]:
    """Return the plan versions of `study` for `signed_state`. Must also accept a migration's historical `Study`."""
    rows = study.plan_versions.order_by("number").values_list(
        "number", "stage", "settings", "reason", "user", "created_at"
    )
    return [[*row[:-1], row[-1].timestamp()] for row in rows]


class Run(models.Model):
    """One analysis, with the inputs needed to reproduce it. `ratings`, `cases` and `results` are gzipped CSV."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    study = models.ForeignKey(Study, models.PROTECT, related_name="runs")
    inputs_hash = models.CharField(max_length=64, help_text="Of everything below that the results depend on")
    plan = models.JSONField()
    versions = models.JSONField()
    ratings = models.BinaryField()
    cases = models.BinaryField()
    extra_tables = models.JSONField(default=dict, help_text="Further input tables as CSV text, by file name")
    results = models.BinaryField()
    ratings_hash = models.CharField(max_length=64)
    interim = models.CharField(max_length=100, blank=True, help_text="How far reading had come, if it had not ended")
    current_as_of = models.BigIntegerField(help_text="The study's newest audit event when these were last its inputs")
    user = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", help_text="Null for a command")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-created_at"]
        constraints = [models.UniqueConstraint(fields=["study", "inputs_hash"], name="one_run_per_inputs")]


def serialize_runs(study: Any) -> list[Any]:
    """Return the runs of `study` for `signed_state`, with tables hashed. Also accepts a migration's `Study`."""
    return [
        [
            *(str(run.id), run.created_at.timestamp(), run.user_id, run.current_as_of, run.interim),
            *(run.plan, run.versions, run.inputs_hash, run.ratings_hash),
            *(hashlib.sha256(table).hexdigest() for table in (run.ratings, run.cases, run.results)),
            # Runs from release 0.1.0 have no `extra_tables`, and their signature must not change.
            *sorted(getattr(run, "extra_tables", {}).items()),
        ]
        for run in study.runs.order_by("id").iterator(chunk_size=1)
    ]
