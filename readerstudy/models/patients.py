import uuid

from django.db import models


class Patient(models.Model):
    """A hashed identity, shared by that patient's cases in all studies. See `readerstudy.cases.identity`.

    Different people can have one patient id, so the row is identified by the checksums too. As a result, one person
    has several rows if only some files have a name or birth date: `Identity.is_same_as` relates those.

    Rows are immutable and their ids are never exposed, so that no study affects or reveals another.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    id_hash = models.CharField(max_length=64, help_text="Keyed hash of the patient id, else of name and birth date")
    name_check = models.CharField(max_length=2, blank=True)
    birth_check = models.CharField(max_length=2, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["id_hash", "name_check", "birth_check"], name="one_patient_per_identity")
        ]
