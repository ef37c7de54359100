"""The item kinds whose answer is drawn on the image: a list of annotations, which is empty for "no findings".

An annotation has `viewport` and `points`, and a mark's `rating` or a shape's `plane`. `readerstudy.reading.annotations`
checks the points against the image, and adds a shape's `measures`.
"""

import math
from abc import abstractmethod
from statistics import fmean
from typing import Any

from django.core.exceptions import ValidationError

from imaging.patient_axes import NORMAL_AXES
from readerstudy.common.errors import InputError
from readerstudy.design.item_kinds.base import YES_NO_CHOICES, ItemKind, is_number, validate_scale
from readerstudy.models import Item
from readerstudy.models.design import MAX_MARKS

AXES = ("slice", "row", "column")
MAX_COORDINATE = 1e6
MAX_OUTLINE_POINTS = 200
MAX_RATING = 100
MAX_SHAPES = 20
# The measures of which several shapes have a total. The others have a mean.
ADDITIVE_MEASURES = ("length_mm", "area_mm2")


def is_voxel(value: Any) -> bool:
    return all(is_number(value.get(axis)) and abs(value[axis]) < MAX_COORDINATE for axis in AXES)


def round_voxel(voxel: dict[str, Any]) -> dict[str, float]:
    return {axis: round(float(voxel[axis]), 2) + 0.0 for axis in AXES}


class AnnotationKind(ItemKind):
    default_max_count = 1
    min_point_count = max_point_count = 2
    field_names: tuple[str, ...]

    @property
    def max_count(self) -> int:
        return self.item.max_count or self.default_max_count

    @property
    def condition_choices(self) -> dict[int, str]:
        return YES_NO_CHOICES

    def get_condition_values(self, value: list[Any]) -> list[int]:
        return [int(bool(value))]

    def validate_answer(self, value: Any) -> list[dict[str, Any]]:
        if not isinstance(value, list) or len(value) > self.max_count or not all(isinstance(v, dict) for v in value):
            raise InputError(f"{self.item.label} takes a list of up to {self.max_count} annotations.")
        return [self._validate_annotation(annotation) for annotation in value]

    def _validate_annotation(self, annotation: dict[str, Any]) -> dict[str, Any]:
        if unknown_names := set(annotation) - {"viewport", "points", *self.field_names}:
            raise InputError(f"An annotation of {self.item.label} has no field {min(unknown_names)}.")
        points, minimum, maximum = annotation.get("points"), self.min_point_count, self.max_point_count
        if (
            not isinstance(points, list)
            or not minimum <= len(points) <= maximum
            or not all(isinstance(point, dict) and is_voxel(point) for point in points)
        ):
            count = minimum if minimum == maximum else f"{minimum} to {maximum}"
            raise InputError(f"An annotation of {self.item.label} has {count} points, each with slice, row and column.")
        fields = {"viewport": annotation.get("viewport", 0), "points": list(map(round_voxel, points))}
        return fields | self.validate_fields(annotation)

    @abstractmethod
    def validate_fields(self, annotation: dict[str, Any]) -> dict[str, Any]:
        """Return the stored form of the `field_names` of `annotation`, or raise InputError."""

    def build_form_field(self) -> None:
        return None

    def export_answer(self, value: list[dict[str, Any]]) -> Any:
        return self.compute_score(value) if value else "no findings"


class MarksKind(AnnotationKind):
    """Points, each rated on `Item.scale` or from `minimum` to `maximum`. Without either, they have no rating.

    The score is the highest rating, and one below the lowest rating for "no findings".
    """

    parameter_fields = ("scale", "minimum", "maximum", "max_count")
    roles = (Item.Role.LESION, Item.Role.OTHER)
    default_max_count = MAX_MARKS
    min_point_count = max_point_count = 1
    field_names = ("rating",)

    @property
    def ratings(self) -> range:
        if self.item.minimum is None or self.item.maximum is None:
            return range(1, len(self.item.scale) + 1)
        return range(int(self.item.minimum), int(self.item.maximum) + 1)

    @property
    def score_bounds(self) -> tuple[int, int]:
        return self.ratings[0] - 1, self.ratings[-1]

    def validate_parameters(self) -> None:
        item = self.item
        if item.direction == Item.Direction.LOWER:
            raise ValidationError({"direction": "A higher rating of a mark means more confidence."})
        if item.scale != []:
            validate_scale(item.scale)
            item.minimum = item.maximum = None
        elif (item.minimum, item.maximum) != (None, None):
            minimum, maximum = item.minimum or 0, item.maximum or 0
            if not 1 <= minimum < maximum <= MAX_RATING or minimum % 1 or maximum % 1:
                raise ValidationError({"minimum": f"Marks are rated in whole numbers within 1 to {MAX_RATING}."})
        elif item.role == Item.Role.LESION:
            raise ValidationError({"scale": "Give the labels of a mark's confidence, or a minimum and a maximum."})

    def validate_fields(self, annotation: dict[str, Any]) -> dict[str, Any]:
        rating: Any = annotation.get("rating")
        if not self.ratings:
            if rating is not None:
                raise InputError(f"A mark of {self.item.label} has no rating.")
            return {}
        if not is_number(rating) or rating not in self.ratings:
            raise InputError(
                f"A mark of {self.item.label} takes a rating from {self.ratings[0]} to {self.ratings[-1]}."
            )
        return {"rating": int(rating)}

    def compute_score(self, value: list[dict[str, Any]]) -> int:
        if not self.ratings:
            return len(value)
        return max((mark["rating"] for mark in value), default=self.score_bounds[0])


class ShapeItemKind(AnnotationKind):
    """Shapes on one slice each. The score is their `measure`: see `ADDITIVE_MEASURES`."""

    parameter_fields: tuple[str, ...] = ("max_count",)
    roles = (Item.Role.MEASUREMENT, Item.Role.OTHER)
    # A client may send back the `measures` that it received. They are always recomputed.
    field_names = ("plane", "measures")

    @property
    @abstractmethod
    def measure(self) -> str:
        """The key of the score in a shape's `measures`."""

    def validate_parameters(self) -> None:
        if self.max_count > MAX_SHAPES:
            raise ValidationError({"max_count": f"An item takes up to {MAX_SHAPES} shapes."})

    def validate_fields(self, annotation: dict[str, Any]) -> dict[str, Any]:
        if annotation.get("plane") not in list(NORMAL_AXES):
            raise InputError(f"A shape of {self.item.label} needs a plane: {', '.join(NORMAL_AXES)}.")
        return {"plane": annotation["plane"]}

    def compute_score(self, value: list[dict[str, Any]]) -> float | None:
        measures = [shape["measures"][self.measure] for shape in value]
        if not measures:
            return None
        return round(math.fsum(measures) if self.measure in ADDITIVE_MEASURES else fmean(measures), 6)


class LineKind(ShapeItemKind):
    measure = "length_mm"


class AngleKind(ShapeItemKind):
    min_point_count = max_point_count = 3
    measure = "angle_degrees"


class RegionKind(ShapeItemKind):
    """A box or an ellipse."""

    parameter_fields = ("max_count", "measure")

    @property
    def measure(self) -> str:
        return self.item.measure or Item.Measure.MEAN.value


class OutlineKind(RegionKind):
    min_point_count, max_point_count = 3, MAX_OUTLINE_POINTS
