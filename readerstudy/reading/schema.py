"""The JSON that the viewer sends and receives. `make api-types` generates the viewer's types from these serializers.

Responses are built through them, so a value that is not declared here never reaches a reader.
"""

from typing import Any

from django.urls import reverse
from drf_spectacular.extensions import OpenApiSerializerFieldExtension
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from imaging.patient_axes import NORMAL_AXES
from readerstudy.design.conditions import get_trigger_values
from readerstudy.design.item_kinds import get_item_kind
from readerstudy.design.item_kinds.annotations import AnnotationKind
from readerstudy.models import Item, ReadingSession
from readerstudy.reading.display_checks import DIGIT_GREYS, RENDERERS
from readerstudy.reading.hanging import get_compared_labels


def _build_vector_field(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.FloatField(), min_length=3, max_length=3, **options)


def _build_length_field(**options: Any) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=1, max_value=100_000, help_text="In CSS pixels", **options)


class Voxel(serializers.Serializer):
    """A position in voxels of the image as shown, from 0."""

    slice = serializers.FloatField()
    row = serializers.FloatField()
    column = serializers.FloatField()


class Mark(Voxel):
    """An unrated point on a lesion, in voxels of the image as shown, from 0."""

    item = serializers.SlugField(help_text="The key of a markable item")
    viewport = serializers.IntegerField(required=False, help_text="The viewport's position; 0 if omitted")


class Annotation(serializers.Serializer):
    """A mark or a shape in the answer to an item that is drawn. An empty list of them means no findings."""

    viewport = serializers.IntegerField(help_text="The viewport's position, from 0")
    points = Voxel(many=True, help_text="For a box or an ellipse, two opposite corners of the bounding box")
    rating = serializers.IntegerField(required=False, help_text="The confidence in a mark")
    plane = serializers.ChoiceField(list(NORMAL_AXES), required=False, help_text="The plane of a shape")
    measures = serializers.DictField(
        child=serializers.FloatField(),
        required=False,
        help_text="Computed by the server: length_mm, angle_degrees, or area_mm2, mean, sd and voxel_count",
    )


class AnswerValueField(serializers.JSONField):
    """The value of an item or a note. `save_answer` validates it, because its type depends on the item."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_null=True, **options)


class AnswerValueSchema(OpenApiSerializerFieldExtension):
    """Declares the OpenAPI type of `AnswerValueField`. drf-spectacular registers the class when it is defined."""

    target_class = AnswerValueField

    def map_serializer_field(self, auto_schema: Any, direction: Any) -> dict[str, Any]:
        entries = [auto_schema.resolve_serializer(serializer, direction).ref for serializer in (Mark, Annotation)]
        lists = [{"type": "array", "items": entry} for entry in ({"type": "integer"}, *entries)]
        return {"anyOf": [{"type": "number"}, {"type": "string"}, *lists]}


class NewAnswer(serializers.Serializer):
    item = serializers.SlugField(help_text="An item's key, or comment, unreadable or marks")
    value = AnswerValueField(help_text="Null takes the answer back")
    base_version = serializers.IntegerField(min_value=0, help_text="The version that this replaces; 0 for none")
    request_id = serializers.UUIDField(help_text="A request that is sent again with the same id is stored once")


class Screen(serializers.Serializer):
    width = serializers.IntegerField(min_value=0, max_value=100_000)
    height = serializers.IntegerField(min_value=0, max_value=100_000)


class Activity(serializers.Serializer):
    seconds = serializers.FloatField(min_value=0, max_value=60)
    slices = serializers.ListField(child=serializers.IntegerField(min_value=0), max_length=10_000, required=False)
    screen = Screen(required=False, help_text="The image's size in device pixels")


class DisplayReport(serializers.Serializer):
    missed_greys = serializers.ListField(
        child=serializers.ChoiceField(list(DIGIT_GREYS)),
        help_text="The grey levels of the patches whose digit the reader did not read correctly",
    )
    screen_width = _build_length_field()
    screen_height = _build_length_field()
    window_width = _build_length_field()
    window_height = _build_length_field()
    pixel_ratio = serializers.FloatField(min_value=0.1, max_value=20, help_text="Device pixels per CSS pixel")
    card_width = _build_length_field(required=False)
    renderer = serializers.ChoiceField(RENDERERS)

    def validate_missed_greys(self, greys: list[int]) -> list[int]:
        return sorted(set(greys))


class DisplayCheckResult(serializers.Serializer):
    passed = serializers.BooleanField()
    problems = serializers.ListField(child=serializers.CharField())


class SavedAnswer(serializers.Serializer):
    value = AnswerValueField()
    version = serializers.IntegerField(help_text="0, with a null value, if no answer has been saved")


class PracticeFeedback(serializers.Serializer):
    text = serializers.CharField(allow_blank=True)
    expected = serializers.DictField(child=AnswerValueField(), help_text="The right answers, by item key")


class Receipt(SavedAnswer):
    item = serializers.SlugField()
    feedback = PracticeFeedback(required=False, help_text="Only for a practice case that is finished")


class StaleAnswer(SavedAnswer):
    item = serializers.SlugField()
    detail = serializers.CharField()


class ReadAddresses(serializers.Serializer):
    page_url = serializers.CharField()
    api_url = serializers.CharField()
    pixels_urls = serializers.ListField(child=serializers.CharField(), help_text="One per viewport, from left to right")


class GreyWindow(serializers.Serializer):
    name = serializers.CharField()
    center = serializers.FloatField()
    width = serializers.FloatField()


class VoxelSteps(serializers.Serializer):
    column = _build_vector_field()
    row = _build_vector_field()
    slice = _build_vector_field()


class BlindedImage(serializers.Serializer):
    slices = serializers.IntegerField()
    rows = serializers.IntegerField()
    columns = serializers.IntegerField()
    spacing = _build_vector_field(help_text="Millimetres between slices, rows and columns")
    steps = VoxelSteps(help_text="From one voxel to the next, in millimetres to the patient's left, back and top")
    unit = serializers.CharField(allow_blank=True)
    is_projection = serializers.BooleanField(help_text="True for a radiograph, which has no plane or patient axes")
    first_slice = serializers.IntegerField()
    windows = GreyWindow(many=True, help_text="The first is the default")


class Placement(serializers.Serializer):
    """A rigid transform from an image's millimetres to those of the read's first image."""

    origin = _build_vector_field(help_text="The position of the first voxel")
    axes = serializers.ListField(child=_build_vector_field(), help_text="The directions of its three axes")


class BlindedViewport(serializers.Serializer):
    label = serializers.CharField(allow_blank=True)  # type: ignore[assignment]
    compared_index = serializers.IntegerField(
        allow_null=True, help_text="Which of the compared images it belongs to, from 0. Null if it is not compared"
    )
    series_index = serializers.IntegerField(help_text="Viewports with one index have one series type, and one window")
    is_common = serializers.BooleanField(help_text="Whether its series is common to all arms")
    image = BlindedImage()
    placement = Placement()


class VoxelPosition(serializers.Serializer):
    slice = serializers.FloatField()
    row = serializers.FloatField()
    column = serializers.FloatField()


class OverlayBox(serializers.Serializer):
    label = serializers.CharField(allow_blank=True)  # type: ignore[assignment]
    score = serializers.FloatField(allow_null=True)
    lower = VoxelPosition()
    upper = VoxelPosition()


class OverlayMask(serializers.Serializer):
    start = VoxelPosition()
    size = VoxelPosition()
    bits = serializers.CharField(help_text="Base64 of a zlib stream of one bit per voxel, high bit first")


class ShownOverlay(serializers.Serializer):
    """An aided read's overlay, in voxels of the first viewport."""

    score = serializers.FloatField(allow_null=True)
    boxes = OverlayBox(many=True)
    mask = OverlayMask(allow_null=True)


class NextRead(ReadAddresses):
    image = BlindedImage()
    viewports = BlindedViewport(many=True)


class ScalePoint(serializers.Serializer):
    value = serializers.IntegerField()
    label = serializers.CharField()  # type: ignore[assignment]
    example_url = serializers.CharField(required=False, help_text="An image that illustrates it")


class Condition(serializers.Serializer):
    item = serializers.SlugField(help_text="The key of an earlier item")
    answers = serializers.ListField(
        child=serializers.IntegerField(), help_text="Its values. For a drawn item, 1 is any annotation and 0 none"
    )


class AskedItem(serializers.Serializer):
    key = serializers.SlugField()
    label = serializers.CharField()  # type: ignore[assignment]
    help_text = serializers.CharField(allow_blank=True)  # type: ignore[assignment]
    group = serializers.SerializerMethodField()
    kind = serializers.ChoiceField(Item.Kind.choices)
    choices = serializers.SerializerMethodField(help_text="Empty if the answer is typed")
    required = serializers.BooleanField()  # type: ignore[assignment]
    minimum = serializers.FloatField(allow_null=True)
    maximum = serializers.FloatField(allow_null=True)
    markable = serializers.BooleanField(source="is_markable")
    max_count = serializers.SerializerMethodField(help_text="The most annotations; 0 unless the item is drawn")
    condition = serializers.SerializerMethodField(help_text="Null if the item is always asked")

    def get_group(self, item: Item) -> str:
        return item.heading or item.get_role_display()

    def get_max_count(self, item: Item) -> int:
        kind = get_item_kind(item)
        return kind.max_count if isinstance(kind, AnnotationKind) else 0

    @extend_schema_field(Condition(allow_null=True))
    def get_condition(self, item: Item) -> dict[str, Any] | None:
        if not item.condition_item:
            return None
        read_fields: Any = self.root.instance
        parent = next(other_item for other_item in read_fields["items"] if other_item.key == item.condition_item)
        return {"item": parent.key, "answers": get_trigger_values(item, parent)}

    @extend_schema_field(ScalePoint(many=True))
    def get_choices(self, item: Item) -> list[dict[str, Any]]:
        choices = get_item_kind(item).choices
        if item.kind == Item.Kind.RANKING:
            arm_count = item.study.arms.filter(side_by_side=True).count()
            choices = dict(enumerate(get_compared_labels(arm_count), start=1))
        points = {value: {"value": value, "label": label} for value, label in choices.items()}
        for example in item.examples.all():
            points[example.value]["example_url"] = reverse(
                "readerstudy:example-image", args=[item.study_id, example.id]
            )
        return list(points.values())


class BlindedRead(ReadAddresses):
    id = serializers.UUIDField()
    answers_url = serializers.CharField()
    activity_url = serializers.CharField()
    session_url = serializers.CharField()
    login_url = serializers.CharField()
    study_name = serializers.CharField()
    instructions = serializers.CharField(allow_blank=True)
    session_kind = serializers.ChoiceField(ReadingSession.Kind.choices)
    session_title = serializers.CharField()
    position = serializers.IntegerField(help_text="From 1")
    count = serializers.IntegerField()
    previous = ReadAddresses(allow_null=True)
    next = NextRead(allow_null=True)
    image = BlindedImage(help_text="That of the first viewport")
    viewports = BlindedViewport(many=True, help_text="In the order of `pixels_urls`")
    history = serializers.CharField(allow_blank=True, help_text="The case's clinical history")
    overlay = ShownOverlay(allow_null=True, help_text="Null except for an aided read")
    lock_url = serializers.CharField(allow_null=True, help_text="Set if the next read opens only after a POST to it")
    is_locked = serializers.BooleanField(help_text="Whether the answers can no longer change")
    items = AskedItem(many=True)
    answers = serializers.DictField(child=SavedAnswer(), help_text="By the key of an item or a note")
    feedback = PracticeFeedback(allow_null=True, help_text="Null except for a practice case that is finished")
