import secrets
import uuid
from datetime import timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxLengthValidator, MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models

from imaging.modalities import CT, MODALITIES, AcquiredWindow, PercentileWindow, Window, WindowPreset

MAX_LABEL_LENGTH = 100
MAX_MARKS = 200
# The name is in every page, email, calendar and report, so this labels them all.
REHEARSAL_NAME_PREFIX = "Rehearsal"
# Keys of the notes that a reader can add to any read, in addition to item answers.
NOTE_KEYS = ("comment", "unreadable")
# The key of a read's annotations in the API and the audit log.
MARKS_KEY = "marks"
# Columns of the exported tables, and names that results use.
RESERVED_KEYS = (
    *NOTE_KEYS,
    MARKS_KEY,
    "all",
    "all_lesions",
    "all_reads",
    "reader",
    "case",
    "arm",
    "item",
    "age",
    "sex",
    "truth",
    "patient",
)

key_validator = RegexValidator(r"^[a-z][a-z0-9_]*\Z", "Start with a letter; use lower-case letters, digits and _.")


def random_seed() -> int:
    return secrets.randbelow(2**53)


def build_range_validators(minimum: int, maximum: int) -> list[Any]:
    return [MinValueValidator(minimum), MaxValueValidator(maximum)]


class Study(models.Model):
    class State(models.TextChoices):
        DRAFT = "draft"
        OPEN = "open", "Open for reading"
        FINISHED = "finished"
        IMPORTED = "imported", "Imported, read-only"

    class Grid(models.TextChoices):
        FIT = "fit", "Fitted to each case: all of its anatomy, at full resolution"
        PAPER = "paper", "The paper's: 1×1×2.5 mm, 256×256×50 (cuts off what lies outside)"
        NATIVE = "native", "No resampling: each arm keeps its own voxels, which may tell the arms apart"

    class TruthRule(models.TextChoices):
        ADJUDICATOR = "adjudicator", "An adjudicator decides"
        MAJORITY = "majority", "The majority decides, and an adjudicator breaks ties"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=200, help_text="Readers see the name.")
    instructions = models.TextField(
        "instructions for readers", blank=True, max_length=10_000, validators=[MaxLengthValidator(10_000)]
    )
    modality = models.CharField(
        max_length=2, choices={code: modality.label for code, modality in MODALITIES.items()}, default=CT.code
    )
    washout_days = models.PositiveSmallIntegerField(
        default=14,
        validators=build_range_validators(0, 3650),
        help_text="The least time between a reader's looks at one case.",
    )
    days_per_session = models.PositiveSmallIntegerField(
        default=14, validators=build_range_validators(1, 3650), help_text="A session is due this long after it opens."
    )
    sessions_per_pass = models.PositiveSmallIntegerField(
        default=1,
        validators=build_range_validators(1, 50),
        help_text="Readers pass through the cases once per arm. Split each pass to make sessions shorter.",
    )
    repeat_percent = models.PositiveSmallIntegerField(
        "hidden repeats, % of cases",
        default=0,
        validators=build_range_validators(0, 100),
        help_text="These cases are read twice in one arm. Any repeats add one pass, so that they keep washout.",
    )
    groups = models.PositiveSmallIntegerField(
        "split-plot groups",
        default=1,
        validators=build_range_validators(1, 50),
        help_text="1 is fully crossed. With more, each group of readers reads its own share of the cases.",
    )
    grid = models.CharField("grid on which a case's arms are shown", max_length=10, choices=Grid, default=Grid.FIT)
    pairing_days = models.PositiveSmallIntegerField(
        "pairing window, days",
        default=2,
        validators=build_range_validators(0, 3650),
        help_text="The most days between a case's original scan and its reference.",
    )
    seed = models.PositiveBigIntegerField(
        default=random_seed,
        validators=build_range_validators(0, 2**53),
        help_text="Decides the schedule. Keep it from the readers.",
    )
    truth_rule = models.CharField(max_length=20, choices=TruthRule, default=TruthRule.ADJUDICATOR)
    simulated = models.BooleanField(default=False, help_text="The scores come from a simulation, not from people")
    is_rehearsal = models.BooleanField(default=False, help_text="A trial run, with no washout. Implies `simulated`")
    screening = models.JSONField(
        default=dict, blank=True, help_text="Before the import: `screened_count`, and `exclusions` with their counts"
    )
    state = models.CharField(max_length=10, choices=State, default=State.DRAFT)
    created_at = models.DateTimeField(auto_now_add=True)
    launched_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)

    def clean(self) -> None:
        if self.is_rehearsal and not self.name.startswith(REHEARSAL_NAME_PREFIX):
            raise ValidationError({"name": f"A rehearsal's name must start with “{REHEARSAL_NAME_PREFIX}”."})

    @property
    def is_draft(self) -> bool:
        return self.state == self.State.DRAFT

    @property
    def is_imported(self) -> bool:
        """Whether the study was imported from an archive. It then has only members, audit events and that file."""
        return self.state == self.State.IMPORTED

    @property
    def washout(self) -> timedelta:
        """A rehearsal has none, but keeps `washout_days` so that its protocol is the real study's."""
        return timedelta(days=0 if self.is_rehearsal else self.washout_days)

    def label_file_name(self, name: str) -> str:
        """Return the name of a download, with a prefix if it is from a rehearsal."""
        return f"rehearsal-{name}" if self.is_rehearsal else name

    def get_arm_names(self) -> dict[str, str]:
        """Return the name of each arm by key, in the design's order."""
        return dict(self.arms.values_list("key", "name"))

    def lock_for_update(self) -> "Study":
        """Lock the study's row and return a reloaded instance. Call it first in any transaction that changes a study.

        Acquiring this lock before all others serializes a study's transactions, as on SQLite, and prevents deadlock.
        """
        return Study.objects.select_for_update(no_key=True).get(id=self.id)


class Arm(models.Model):
    class Role(models.TextChoices):
        ORIGINAL = "original"
        CORRECTED = "corrected"
        REFERENCE = "reference"
        OTHER = "other"

    class Overlay(models.TextChoices):
        NONE = "", "None"
        SEPARATE = "separate", "In separate sessions"
        SEQUENTIAL = "sequential", "Straight after the unaided read"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    study = models.ForeignKey(Study, models.PROTECT, related_name="arms")
    key = models.CharField(max_length=40, validators=[key_validator])
    name = models.CharField(max_length=MAX_LABEL_LENGTH)
    role = models.CharField(max_length=20, choices=Role, default=Role.OTHER)
    side_by_side = models.BooleanField(
        default=False, help_text="One of the arms that readers compare or rank on one screen"
    )
    overlay = models.CharField(
        max_length=10, choices=Overlay, blank=True, default="", help_text="When the arm is read with its overlays"
    )
    images_from = models.CharField(
        max_length=40,
        blank=True,
        default="",
        help_text="For an arm with overlays: the key of the arm whose images it shows",
    )
    position = models.PositiveSmallIntegerField()

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["study", "key"], name="one_arm_per_key")]

    def clean(self) -> None:
        if self.key == "all":
            raise ValidationError({"key": "This key is reserved."})


class ArmSource(models.Model):
    """How an arm's series are derived from those of `input_arm`. An arm without a source is imported.

    A case's imported series takes precedence, so a derived arm can also contain imported series.
    With the method IMPORTED, the series are made elsewhere, and are checked against their inputs at import.
    """

    class Method(models.TextChoices):
        MODEL = "model"
        SIMULATOR = "simulator"
        IMPORTED = "imported"

    arm = models.OneToOneField(Arm, models.CASCADE, primary_key=True, related_name="source")
    input_arm = models.ForeignKey(Arm, models.CASCADE, related_name="+")
    method = models.CharField(max_length=20, choices=Method)
    settings = models.JSONField(help_text="See correction.source_settings. For a simulator, those of its latest start")


class SeriesType(models.Model):
    """A named kind of series in a study. All arms share its windows, so these cannot reveal an arm."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    study = models.ForeignKey(Study, models.PROTECT, related_name="series_types")
    name = models.CharField(max_length=MAX_LABEL_LENGTH)
    windows = models.JSONField(help_text="Default first. Each has a name, and center and width or two percentiles")
    common = models.BooleanField("common to all arms", default=False, help_text="A case has one, such as a prior scan")
    position = models.PositiveSmallIntegerField()

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["study", "name"], name="one_series_type_per_name")]

    @property
    def window_presets(self) -> tuple[WindowPreset, ...]:
        return tuple(map(build_window_preset, self.windows))


def build_window_preset(entry: dict[str, Any]) -> WindowPreset:
    if "center" in entry:
        return Window(**entry)
    return PercentileWindow(**entry) if "low" in entry else AcquiredWindow(**entry)


class Item(models.Model):
    """One question. Preference items apply to side-by-side reads, and all other items to single reads."""

    class Role(models.TextChoices):
        QUALITY = "quality", "Image quality"
        LESION = "lesion", "Lesion presence"
        MEASUREMENT = "measurement", "Measurement"
        OTHER = "other", "Other"
        PREFERENCE = "preference", "Side by side"

    class Kind(models.TextChoices):
        """Each has a class in `readerstudy.design.item_kinds`."""

        LIKERT = "likert"
        YES_NO = "yes_no", "Yes or no"
        CHOICE = "choice"
        NUMBER = "number"
        TEXT = "text"
        MULTIPLE_CHOICE = "multiple_choice", "Multiple choice"
        MARKS = "marks"
        LINE = "line"
        ANGLE = "angle"
        BOX = "box"
        ELLIPSE = "ellipse"
        OUTLINE = "outline"
        RANKING = "ranking"

    class Measure(models.TextChoices):
        MEAN = "mean"
        SD = "sd", "SD"
        AREA = "area_mm2", "Area"

    class Direction(models.TextChoices):
        HIGHER = "higher"
        LOWER = "lower"

    ANALYSED = (Role.QUALITY, Role.LESION)
    # Their answers are stored as annotation sets.
    ANNOTATION_KINDS = (Kind.MARKS, Kind.LINE, Kind.ANGLE, Kind.BOX, Kind.ELLIPSE, Kind.OUTLINE)

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    study = models.ForeignKey(Study, models.PROTECT, related_name="items")
    key = models.CharField(max_length=40, validators=[key_validator])
    label = models.CharField(max_length=MAX_LABEL_LENGTH)
    role = models.CharField(max_length=20, choices=Role, default=Role.OTHER)
    kind = models.CharField(max_length=20, choices=Kind, default=Kind.LIKERT)
    scale = models.JSONField(default=list, blank=True, help_text="The labels of the values 1, 2, 3, ...")
    minimum = models.FloatField(null=True, blank=True)
    maximum = models.FloatField(null=True, blank=True)
    direction = models.CharField(
        "better or present",
        max_length=10,
        choices=Direction,
        default=Direction.HIGHER,
        help_text="The end of the scale that is better or, for a lesion, means present",
    )
    required = models.BooleanField(default=True)
    help_text = models.TextField(blank=True, max_length=1000, validators=[MaxLengthValidator(1000)])
    heading = models.CharField(max_length=MAX_LABEL_LENGTH, blank=True, help_text="Replaces the name of the role")
    condition_item = models.CharField(
        "ask only if the item", max_length=40, blank=True, help_text="The key of an earlier item"
    )
    condition_answers = models.JSONField(
        "has one of the answers", default=list, blank=True, help_text="Labels of the answers to condition_item"
    )
    max_count = models.PositiveSmallIntegerField(
        "most marks or shapes",
        null=True,
        blank=True,
        validators=build_range_validators(1, MAX_MARKS),
        help_text=f"If null, {MAX_MARKS} marks or 1 shape",
    )
    measure = models.CharField(
        "score of a region", max_length=10, choices=Measure, blank=True, help_text="If blank, the mean"
    )
    position = models.PositiveSmallIntegerField()

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["study", "key"], name="one_item_per_key")]

    @property
    def is_markable(self) -> bool:
        """Whether readers can add unrated points for this item to a read's `MARKS_KEY` list."""
        return self.role == self.Role.LESION and self.kind not in self.ANNOTATION_KINDS

    def clean(self) -> None:
        if self.key in RESERVED_KEYS:
            raise ValidationError({"key": "This key is reserved."})
