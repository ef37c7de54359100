import uuid
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

from django.db import models
from django.db.models.functions import Cast
from django.utils import timezone

from readerstudy.models.cases import Case, Series
from readerstudy.models.design import Arm, Item
from readerstudy.models.people import Member

READING_ORDER = ("session__reader__number", "session__number", "position")


def format_arm_keys(arm_keys: Sequence[str]) -> dict[str, str | None]:
    """Return a read's `arm_keys` as the `arm` and `right_arm` fields of audit events, exports and the API.

    `right_arm` joins all keys after the first with spaces. Signed events use this format, so it cannot change.
    """
    return {"arm": " ".join(arm_keys[:1]), "right_arm": " ".join(arm_keys[1:]) or None}


class ReadingSession(models.Model):
    class Kind(models.TextChoices):
        PRACTICE = "practice"
        READING = "reading"
        COMPARISON = "comparison"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    reader = models.ForeignKey(Member, models.PROTECT, related_name="sessions")
    number = models.PositiveSmallIntegerField(help_text="From 1; practice is 0")
    kind = models.CharField(max_length=10, choices=Kind, default=Kind.READING)
    washout_after = models.PositiveSmallIntegerField(null=True, help_text="The last earlier session with its cases")
    opens_at = models.DateTimeField(null=True, help_text="Known once the session before it has closed")
    closed_at = models.DateTimeField(null=True)
    opening_mailed_at = models.DateTimeField(null=True)
    overdue_mailed_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["reader", "number"], name="one_session_per_number")]

    @property
    def title(self) -> str:
        return f"Session {self.number}" if self.number else "Practice"


class ReadQuerySet(models.QuerySet["Read"]):
    def due(self) -> "ReadQuerySet":
        """Return the reads of cases that are not excluded."""
        return self.filter(case__excluded_reason="")

    def unfinished(self) -> "ReadQuerySet":
        return self.due().filter(finished=False)

    def iterate_rows(self, *fields: Any) -> Iterator[tuple[Any, ...]]:
        """Yield `(arm_keys, *fields)` for each read, in `READING_ORDER`, from one query and without model instances.

        `arm_keys` are the keys of `Read.arms`. A field under `viewports__` has the first viewport's value.
        """
        reads = self.order_by(*READING_ORDER, "session_id", "viewports__position")
        rows = reads.values_list(Cast("id", models.TextField()), "viewports__series__arm__key", *fields)
        for _, group in groupby(rows.iterator(), itemgetter(0)):
            viewport_rows = list(group)
            arm_keys = dict.fromkeys(row[1] for row in viewport_rows if row[1])
            yield tuple(arm_keys), *viewport_rows[0][2:]


class Read(models.Model):
    """One reader's assessment of one case. Its random id is the only identifier sent to the reader's browser."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    session = models.ForeignKey(ReadingSession, models.PROTECT, related_name="reads")
    case = models.ForeignKey(Case, models.PROTECT, related_name="reads")
    position = models.PositiveIntegerField()
    repeat = models.PositiveSmallIntegerField(default=0)
    last_seen_at = models.DateTimeField(null=True)
    seconds = models.FloatField(default=0)
    slices_seen = models.JSONField(default=list)
    screen = models.JSONField(null=True, help_text="The image's width and height on the display, in device pixels")
    locked_at = models.DateTimeField(null=True, help_text="When its answers were locked, to show the overlay")
    # Both are denormalized from the answers and notes, so that progress is a single COUNT query.
    finished = models.BooleanField(default=False)
    unreadable_reason = models.TextField(blank=True)

    objects = ReadQuerySet.as_manager()

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["session", "position"], name="one_read_per_position")]

    @cached_property
    def shown_series(self) -> list[Series]:
        """The series of each viewport, by position. They share the case's display grid."""
        return [viewport.series for viewport in self.viewports.all()]

    @property
    def arms(self) -> list[Arm]:
        """The distinct arms of the viewports, by position."""
        return list(dict.fromkeys(series.arm for series in self.shown_series))

    @property
    def arm_fields(self) -> dict[str, str | None]:
        return format_arm_keys([arm.key for arm in self.arms])

    @property
    def is_side_by_side(self) -> bool:
        return len(self.arms) > 1


class ViewportManager(models.Manager["Viewport"]):
    def get_queryset(self) -> models.QuerySet["Viewport"]:
        """Return viewports joined with their series, arm and series type, so that `read.viewports` is one query."""
        return super().get_queryset().select_related("series__arm", "series__series_type")


class Viewport(models.Model):
    """One image of a read. Its id is sequential and could reveal the schedule, so only `position` is exposed."""

    # The index of the unique constraint serves lookups by read.
    read = models.ForeignKey(Read, models.PROTECT, related_name="viewports", db_index=False)
    series = models.ForeignKey(Series, models.PROTECT, related_name="viewports")
    position = models.PositiveSmallIntegerField(help_text="In the layout, from 0 on the left")

    objects = ViewportManager()

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["read", "position"], name="one_viewport_per_position")]


class Version(models.Model):
    """An append-only row. The highest `version` is current, and a null `value` in a subclass retracts the answer."""

    version = models.PositiveIntegerField()
    request_id = models.UUIDField(default=uuid.uuid4, help_text="Lets a browser send an answer again, harmlessly")
    saved_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True


class Answer(Version):
    read = models.ForeignKey(Read, models.PROTECT, related_name="answers")
    item = models.ForeignKey(Item, models.PROTECT, related_name="answers")
    value = models.JSONField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["read", "item", "version"], name="one_answer_per_version")]


class Note(Version):
    """A comment, or the reason why the case is unreadable."""

    read = models.ForeignKey(Read, models.PROTECT, related_name="notes")
    key = models.CharField(max_length=20)
    value = models.JSONField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["read", "key", "version"], name="one_note_per_version")]
