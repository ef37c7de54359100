import uuid

from django.db import models

from readerstudy.models.cases import Case
from readerstudy.models.design import Study
from readerstudy.models.jobs import Job
from readerstudy.models.people import User


class ImportBatch(models.Model):
    """One import. Patient identifiers exist only in its staging directory, never in this row or its job."""

    class State(models.TextChoices):
        UPLOADING = "uploading"
        PICKING = "picking", "Choosing series"
        RETRIEVING = "retrieving"
        SCANNING = "scanning"
        PREVIEW = "preview", "Waiting for you"
        STORING = "storing", "Importing"
        IMPORTED = "imported"
        DISCARDED = "discarded"
        FAILED = "failed"

    OPEN = (State.UPLOADING, State.PICKING, State.RETRIEVING, State.SCANNING, State.PREVIEW, State.STORING)

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    study = models.ForeignKey(Study, models.PROTECT, related_name="imports")
    user = models.ForeignKey(User, models.PROTECT, null=True, related_name="imports")
    state = models.CharField(max_length=10, choices=State, default=State.UPLOADING)
    job = models.ForeignKey(Job, models.PROTECT, null=True, related_name="+")
    server = models.CharField(max_length=100, blank=True, help_text="The PACS' name; empty for files")
    outcome = models.TextField(blank=True)
    last_label_number = models.PositiveIntegerField(default=0, help_text="No label up to this one is given again")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-created_at"]

    @property
    def is_open(self) -> bool:
        return self.state in self.OPEN


class LabelCode(models.Model):
    """The letters that make one study's case labels unique on the server. The row outlives its study."""

    code = models.CharField(max_length=8, unique=True, blank=True)
    study = models.OneToOneField(Study, models.SET_NULL, null=True, related_name="label_code")


class CaseOrigin(models.Model):
    """The day of a case's first scan, which only a later import can unmask. See `identity.compute_day_mask`."""

    case = models.OneToOneField(Case, models.CASCADE, primary_key=True, related_name="origin")
    masked_first_day = models.BigIntegerField(null=True)


class Collected(models.Model):
    """A scan screened by an import, for the case flow: it was imported as `case`, or skipped for `reason`.

    If both are empty, its case was removed. `key` is a keyed hash that deduplicates scans across imports.
    """

    study = models.ForeignKey(Study, models.PROTECT, related_name="collected")
    key = models.CharField(max_length=64)
    case = models.ForeignKey(Case, models.SET_NULL, null=True, related_name="+")
    reason = models.CharField(max_length=200, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["study", "key"], name="one_collected_per_key")]
