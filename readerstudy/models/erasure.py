import hashlib
import uuid

from django.db import models

from readerstudy.models.reading import ReadingSession


class ErasedIdentifier(models.Model):
    """A keyed hash of an erased patient's id, scan or source name. See `readerstudy.cases.erased`.

    It has no reference to a study or case, no timestamp and no sequential id, so it cannot be linked to an erasure.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    digest = models.CharField(max_length=64, db_index=True)
    name_check = models.CharField(max_length=2, blank=True)
    birth_check = models.CharField(max_length=2, blank=True)


class ErasedRead(models.Model):
    """A read of an erased case, so that a viewer that still displays it gets HTTP 410 instead of 404."""

    id_hash = models.CharField(primary_key=True, max_length=64, help_text="The id itself is erased")
    session = models.ForeignKey(ReadingSession, models.PROTECT, related_name="+")

    @staticmethod
    def compute_id_hash(read_id: uuid.UUID) -> str:
        return hashlib.sha256(read_id.bytes).hexdigest()
