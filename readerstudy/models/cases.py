import uuid

from django.db import models

from readerstudy.models.design import Arm, SeriesType, Study
from readerstudy.models.patients import Patient


def format_case_uid(uid: uuid.UUID, prefix: str = "u") -> str:
    """Return 60 random bits of `uid` for exports. `prefix` stops spreadsheets from parsing them as a number."""
    return prefix + uid.hex[-15:]


class CaseQuerySet(models.QuerySet["Case"]):
    def included(self) -> "CaseQuerySet":
        return self.filter(excluded_reason="")

    def analysed(self) -> "CaseQuerySet":
        return self.included().filter(practice_arm=None)

    def for_practice(self) -> "CaseQuerySet":
        return self.included().exclude(practice_arm=None)


class Case(models.Model):
    """One patient's scans, with nothing that identifies the patient."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    study = models.ForeignKey(Study, models.PROTECT, related_name="cases")
    label = models.CharField(max_length=20)
    uid = models.UUIDField(default=uuid.uuid4, db_index=True, help_text="Shared by a case and its follow-up copies")
    patient = models.ForeignKey(
        Patient,
        models.PROTECT,
        null=True,
        related_name="cases",
        help_text="Null if the files have no patient id or name, as in NIfTI",
    )
    source_hash = models.CharField(max_length=64, blank=True, help_text="Keyed hash of the case's name at its source")
    age = models.FloatField(null=True, help_text="In years")
    sex = models.CharField(max_length=1, blank=True)
    group = models.PositiveSmallIntegerField(null=True, help_text="Set at launch, for the cases of the schedule")
    randomization_unit = models.CharField(
        max_length=20, blank=True, help_text="Set at launch if a patient has several cases: the first one's label"
    )
    excluded_reason = models.CharField(max_length=200, blank=True)
    practice_arm = models.ForeignKey(Arm, models.PROTECT, null=True, help_text="Set for a practice case: what it shows")
    feedback = models.TextField(blank=True)
    expected = models.JSONField(default=dict, help_text="A practice case's right answers, by item key")

    objects = CaseQuerySet.as_manager()

    class Meta:
        ordering = ["label"]
        constraints = [models.UniqueConstraint(fields=["study", "label"], name="one_case_per_label")]

    @property
    def ordered_series(self) -> list["Series"]:
        """The series by arm, then by series type. They are sorted in Python, so that prefetched rows are reused."""
        return sorted(self.series.all(), key=lambda series: (series.arm.position, series.series_type.position))


class Series(models.Model):
    """One volume per case, arm and series type. `image` and `display` are records of `readerstudy.core.storage`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    case = models.ForeignKey(Case, models.PROTECT, related_name="series")
    arm = models.ForeignKey(Arm, models.PROTECT, related_name="series")
    series_type = models.ForeignKey(SeriesType, models.PROTECT, related_name="series")
    image = models.JSONField()
    display = models.JSONField(null=True, help_text="The image on the case's common grid, made at launch")
    fingerprint = models.CharField(max_length=64, db_index=True)
    survey = models.JSONField(null=True, help_text="See imaging.survey")
    measures = models.JSONField(null=True, help_text="See imaging.image_measures. Set at launch")
    days_from_first_scan = models.IntegerField(null=True)
    made_from = models.ForeignKey("self", models.RESTRICT, null=True, related_name="derived")
    provenance = models.JSONField(default=dict, help_text="How a derived series was made")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["case", "arm", "series_type"], name="one_series_per_case_arm_and_type")
        ]
