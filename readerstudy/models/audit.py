from django.db import models
from django.utils import timezone

from readerstudy.models.cases import Case
from readerstudy.models.design import Study
from readerstudy.models.people import User


class AuditEvent(models.Model):
    study = models.ForeignKey(Study, models.PROTECT, null=True, related_name="events")
    user = models.ForeignKey(User, models.PROTECT, null=True, related_name="events")
    action = models.CharField(max_length=40)
    detail = models.JSONField(default=dict)
    at = models.DateTimeField(default=timezone.now)
    digest = models.CharField(max_length=64, help_text="Keyed hash of this event and the one before")

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["study", "action"], name="events_by_action")]


class ErasableDetail(models.Model):
    """One case's patient data in an event. The event signs only its salted hash, so deleting it breaks no signature.

    Delete it with `audit.erase_details`. Events from release 0.1.0 have none: see `erasure.redaction`.
    """

    event = models.ForeignKey(AuditEvent, models.CASCADE, related_name="erasable_details", db_index=False)
    case = models.ForeignKey(Case, models.PROTECT, related_name="audit_details")
    salt = models.CharField(max_length=32, help_text="Random, so that guesses cannot be tested once the row is deleted")
    content = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["event", "case"], name="one_detail_per_event_and_case")]


class AuditHead(models.Model):
    """The signed head of one study's event chain, which makes truncation of the chain detectable."""

    id = models.UUIDField(primary_key=True, help_text="The study's id, or zeros for events of no study")
    seal = models.CharField(max_length=64, blank=True)
