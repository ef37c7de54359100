import uuid

from django.db import models
from django.urls import reverse
from django.utils import timezone

from analysis.phantom.protocols import CHECKS, PROTOCOLS, SCANS, VISUAL_CALLS
from readerstudy.models import Job, User


class PhantomCheck(models.Model):
    """One scan of the ACR phantom, measured as acquired and, if a model was chosen, after its correction."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=120)
    protocol = models.CharField(max_length=30, choices=PROTOCOLS)
    model_sha256 = models.CharField(max_length=64, blank=True, db_index=True)
    model_name = models.CharField(max_length=200, blank=True)
    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    job = models.OneToOneField(Job, models.PROTECT, related_name="+")
    result = models.JSONField(default=dict, help_text="As measured: the calls never change it")
    figures = models.JSONField(default=list, help_text="Megabytes of pictures")
    created_at = models.DateTimeField(default=timezone.now)
    withdrawn_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at"]

    def get_absolute_url(self) -> str:
        return reverse("phantom:check", args=[self.id])


class VisualCall(models.Model):
    """A physicist's visual assessment and the suggested value. Append-only: the last row per scan and kind applies."""

    phantom_check = models.ForeignKey(PhantomCheck, models.PROTECT, related_name="calls")
    scan = models.CharField(max_length=10, choices=SCANS)
    kind = models.CharField(max_length=12, choices={kind: CHECKS[kind].label for kind in VISUAL_CALLS})
    suggested = models.JSONField()
    value = models.JSONField()
    comment = models.TextField(blank=True)
    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]

    @property
    def suggested_text(self) -> str:
        return VISUAL_CALLS[self.kind][self.suggested]

    @property
    def value_text(self) -> str:
        return VISUAL_CALLS[self.kind][self.value]
