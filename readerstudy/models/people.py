import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from django.contrib.auth.models import AbstractUser
from django.core.validators import MaxValueValidator
from django.db import models

MAX_EXPERIENCE_YEARS = 70
# The fields of `Member` that describe a reader. Exports prefix them with "reader_".
PROFILE_FIELDS = ("site", "speciality", "experience_years")

UNKNOWN_USER_PSEUDONYM = "Another user"

_pseudonyms: ContextVar[Mapping[str, str] | None] = ContextVar("pseudonyms", default=None)


@contextmanager
def pseudonymize_users(pseudonyms_by_username: Mapping[str, str]) -> Iterator[None]:
    """Make `str(user)` a pseudonym within the block. Text for a report must therefore never use `user.username`."""
    token = _pseudonyms.set(pseudonyms_by_username)
    try:
        yield
    finally:
        _pseudonyms.reset(token)


class User(AbstractUser):
    may_create_studies = models.BooleanField(default=False)
    time_zone = models.CharField(max_length=64, blank=True)

    def __str__(self) -> str:
        pseudonyms = _pseudonyms.get()
        return self.username if pseudonyms is None else pseudonyms.get(self.username, UNKNOWN_USER_PSEUDONYM)


class ApiToken(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="api_tokens")
    name = models.CharField(max_length=100)
    secret_hash = models.CharField(max_length=64, unique=True)
    is_from_password_session = models.BooleanField(default=True, help_text="Refused while single sign-on is required")
    created_at = models.DateTimeField(auto_now_add=True)


class CacheEntry(models.Model):
    """The table of Django's database cache, which shares rate limits and used two-factor codes between processes."""

    cache_key = models.CharField(max_length=255, primary_key=True)
    value = models.TextField()
    expires = models.DateTimeField(db_index=True)


class Role(models.TextChoices):
    READER = "reader"
    STATISTICIAN = "statistician"
    COORDINATOR = "coordinator"
    REVIEWER = "reviewer"
    EXPERT = "expert"
    ADJUDICATOR = "adjudicator"


# The roles that set the truth. They see no reader's answers.
PANEL_ROLES = (Role.EXPERT, Role.ADJUDICATOR)


def format_reader_label(number: int) -> str:
    """Return the pseudonym of reader `number` in ratings and results, such as "R1"."""
    return f"R{number}"


class Member(models.Model):
    """A study membership. It is created at invitation, so that a reader can be scheduled before having an account."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    study = models.ForeignKey("Study", models.PROTECT, related_name="members")
    user = models.ForeignKey(User, models.PROTECT, null=True, related_name="memberships")
    role = models.CharField(max_length=20, choices=Role)
    name = models.CharField(max_length=100)
    email = models.EmailField(blank=True)
    site = models.CharField(max_length=100, blank=True, help_text="The hospital or centre where the reader works")
    speciality = models.CharField(max_length=100, blank=True)
    experience_years = models.PositiveSmallIntegerField(
        "years of experience", null=True, blank=True, validators=[MaxValueValidator(MAX_EXPERIENCE_YEARS)]
    )
    number = models.PositiveIntegerField(null=True, help_text="A reader's number within the study")
    group = models.PositiveSmallIntegerField(default=0, help_text="In a split-plot design, from 0")
    turn = models.PositiveIntegerField(default=0, help_text="A reader's place in their group's rotation of arms")
    in_analysis = models.BooleanField(default=True)
    awaits_approval = models.BooleanField(
        default=False,
        help_text="The reader may know these scans from another study, and cannot read until a coordinator approves",
    )
    # Removal only deactivates the row, so that an unblinded user can never rejoin as a reader.
    active = models.BooleanField(default=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["number", "created_at"]
        constraints = [
            models.UniqueConstraint(fields=["study", "user"], name="one_role_per_study"),
            models.UniqueConstraint(fields=["study", "number"], name="one_reader_per_number"),
        ]

    @property
    def label(self) -> str:
        return format_reader_label(self.number) if self.number else ""

    @property
    def role_with_article(self) -> str:
        return f"{'an' if self.role in PANEL_ROLES else 'a'} {self.role}"


class Invitation(models.Model):
    """A single-use token for joining as `member` or, if that is null, for an account that may create studies."""

    token_hash = models.CharField(max_length=64, unique=True)
    member = models.OneToOneField(Member, models.CASCADE, null=True, related_name="invitation")
    expires_at = models.DateTimeField()
