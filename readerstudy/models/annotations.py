from typing import Any

from django.db import models

from readerstudy.models.design import MARKS_KEY, Item
from readerstudy.models.reading import Read, Version, Viewport


class AnnotationSet(Version):
    """One version of the annotations that answer `item`, or of the read's unrated lesion marks if `item` is null.

    An empty set retracts the answer, unless `no_findings` is true.
    """

    read = models.ForeignKey(Read, models.PROTECT, related_name="annotation_sets")
    item = models.ForeignKey(Item, models.PROTECT, null=True, related_name="annotation_sets")
    no_findings = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["read", "version"], condition=models.Q(item=None), name="one_mark_list_per_version"
            ),
            models.UniqueConstraint(fields=["read", "item", "version"], name="one_annotation_answer_per_version"),
        ]

    @property
    def key(self) -> str:
        return self.item.key if self.item else MARKS_KEY

    @property
    def value(self) -> list[dict[str, Any]] | None:
        """The annotations as sent to readers and signed in audit events. Must not contain patient coordinates."""
        serialize = Annotation.serialize if self.item_id else Annotation.serialize_lesion_mark
        return list(map(serialize, self.annotations.all())) or ([] if self.no_findings else None)


class AnnotationManager(models.Manager["Annotation"]):
    def get_queryset(self) -> models.QuerySet["Annotation"]:
        """Return annotations joined with `item` and `viewport`, so that `AnnotationSet.value` needs one query."""
        return super().get_queryset().select_related("item", "viewport")


class Annotation(models.Model):
    """A point or shape that a reader drew in a viewport. Coordinates are lists of vertices, of which a point has one.

    `patient_points` could reveal the arm, because each arm's scan has its own patient coordinates.
    """

    annotation_set = models.ForeignKey(AnnotationSet, models.PROTECT, related_name="annotations")
    position = models.PositiveSmallIntegerField(help_text="In its set, from 0")
    viewport = models.ForeignKey(Viewport, models.PROTECT, related_name="annotations")
    item = models.ForeignKey(Item, models.PROTECT, related_name="annotations")
    voxel_points = models.JSONField(help_text="Each has slice, row and column on the display grid, as signed")
    patient_points = models.JSONField(
        null=True, help_text="Each is [x, y, z] in the source scan's LPS mm. Null until the grid transform is known"
    )
    plane = models.CharField(max_length=10, blank=True, help_text="The plane of a shape")
    rating = models.PositiveSmallIntegerField(null=True, help_text="The confidence in a mark; higher is more confident")
    measures = models.JSONField(default=dict, help_text="A shape's result of imaging.shapes.measure_shape")

    objects = AnnotationManager()

    class Meta:
        ordering = ["position"]
        constraints = [
            models.UniqueConstraint(fields=["annotation_set", "position"], name="one_annotation_per_position")
        ]

    @property
    def voxel(self) -> dict[str, float]:
        return self.voxel_points[0]

    def serialize(self) -> dict[str, Any]:
        optional_fields = {"plane": self.plane, "rating": self.rating, "measures": self.measures}
        fields = {"viewport": self.viewport.position, "points": self.voxel_points}
        return fields | {name: value for name, value in optional_fields.items() if value}

    def serialize_lesion_mark(self) -> dict[str, Any]:
        """Return the entry of a `MARKS_KEY` list. Released events signed it without `viewport`, so 0 is omitted."""
        position = self.viewport.position
        return {"item": self.item.key, **self.voxel} | ({"viewport": position} if position else {})
