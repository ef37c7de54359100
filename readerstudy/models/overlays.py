import uuid

from django.db import models

from readerstudy.models.cases import Case
from readerstudy.models.design import Arm


class Overlay(models.Model):
    """What an aided arm shows for one case. Positions are those of the arm's scan of the first series type."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    case = models.ForeignKey(Case, models.CASCADE, related_name="overlays")
    arm = models.ForeignKey(Arm, models.CASCADE, related_name="overlays")
    score = models.FloatField(null=True)
    boxes = models.JSONField(default=list, help_text="Each has a label, a score, and 8 corners in patient LPS mm")
    mask = models.JSONField(null=True, help_text="See imaging.masks")
    display = models.JSONField(null=True, help_text="The boxes and the mask on the display grid, made at launch")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["case", "arm"], name="one_overlay_per_case_and_arm")]
