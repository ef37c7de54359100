import uuid

from django.db import models
from django.urls import reverse
from django.utils import timezone

from readerstudy.models.jobs import Job
from readerstudy.models.people import User


class Screening(models.Model):
    """One screening of a model for harm, on uploaded scans. Like a model, it belongs to no study."""

    class Verdict(models.TextChoices):
        HELPS = "helps"
        NO_EFFECT = "no_effect", "No effect"
        HARMS = "harms"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    model_sha256 = models.CharField(max_length=64, blank=True, help_text="Empty for finished images")
    model_name = models.CharField(max_length=200)
    model_version = models.CharField(max_length=100, blank=True)
    steps = models.PositiveIntegerField(null=True, help_text="For a bundled model, or one made by train")
    modality = models.CharField(max_length=16)
    degradation = models.CharField(max_length=20)
    severity = models.CharField(max_length=20)
    seed = models.PositiveBigIntegerField()
    scan_count = models.PositiveIntegerField()
    scan_identifiers = models.JSONField(
        default=dict, help_text="The scans' `fingerprints` and hashed `identities`, until `images_deleted_at`"
    )
    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    job = models.OneToOneField(Job, models.PROTECT, related_name="+", help_text="The latest")
    verdict = models.CharField(max_length=10, choices=Verdict, blank=True)
    result = models.JSONField(default=dict, help_text="A correction.screening.results.ScreeningRecord")
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)
    images_deleted_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at"]

    def get_absolute_url(self) -> str:
        return reverse("correction:screening", args=[self.id])

    @property
    def awaits_results(self) -> bool:
        """Whether the inputs of a screening of finished images are written, and its results can be uploaded."""
        has_inputs = self.job.state == Job.State.DONE or self.job.kind == Job.Kind.SCREEN
        is_open = not (self.finished_at or self.images_deleted_at or self.job.is_active)
        return not self.model_sha256 and has_inputs and is_open
