import uuid

from django.db import models

from readerstudy.models.cases import Case
from readerstudy.models.design import Item, Study

# The name of the column that declares which cases share a patient. Its values are compared within one study only.
PATIENT_COLUMN = "patient"

# A subgroup's name cannot contain a space, so no subgroup is ever shown to readers.
HISTORY_COLUMN = "clinical history"


class CaseColumn(models.Model):
    """A stored column of the case table: the truth of `item`, or else age, sex or a subgroup."""

    study = models.ForeignKey(Study, models.PROTECT, related_name="case_columns")
    item = models.OneToOneField(Item, models.PROTECT, null=True, related_name="truth_column")
    name = models.TextField(blank=True, help_text="`age`, `sex` or a subgroup's name. Empty for truth")

    class Meta:
        ordering = ["id"]


class CaseValue(models.Model):
    """One cell. A value for a case that is not imported yet has a `pending_hash` in place of its `case`."""

    column = models.ForeignKey(CaseColumn, models.CASCADE, related_name="case_values")
    case = models.ForeignKey(Case, models.CASCADE, null=True, related_name="case_values")
    pending_hash = models.CharField(max_length=64, blank=True, help_text="The case's `source_hash` or `patient_hash`")
    value = models.JSONField(help_text="1 or 0 for truth, years for age, else text")
    lesions = models.JSONField(
        null=True, help_text="For a positive truth of a marks item. See readerstudy.truth.lesions"
    )
    salt = models.UUIDField(
        default=uuid.uuid4, help_text="Signed with the value, so that no signature can test a guess after deletion"
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["column", "case"], name="one_value_per_column_and_case")]
