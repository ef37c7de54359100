"""A reader's site, speciality and years of experience."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction

from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.concurrency import check_version, compute_version
from readerstudy.models import Member, Role, User
from readerstudy.models.people import PROFILE_FIELDS


def get_profile(reader: Member) -> dict[str, Any]:
    return {field: getattr(reader, field) for field in PROFILE_FIELDS}


def compute_profile_version(reader: Member) -> str:
    return compute_version(get_profile(reader))


def omit_blank_values(profile: Mapping[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in profile.items() if value not in (None, "")}


@transaction.atomic
def update_profile(reader: Member, values: Mapping[str, Any], *, actor: User, base_version: str | None = None) -> None:
    """Set the `PROFILE_FIELDS` in `values`. Raise ConflictError if `base_version` is a stale profile version."""
    if not values:
        return
    if reader.role != Role.READER:
        raise InputError("Only a reader has a site, a speciality and years of experience.")
    study = reader.study.lock_for_update()
    reader.refresh_from_db(fields=PROFILE_FIELDS)
    check_version(base_version, compute_profile_version(reader), f"the details of {reader.name}")
    old_profile = get_profile(reader)
    for field, value in values.items():
        setattr(reader, field, _normalize_spelling(reader, field, value) if isinstance(value, str) else value)
    if changes := {field: value for field, value in get_profile(reader).items() if value != old_profile[field]}:
        reader.save(update_fields=changes)
        audit.record(audit.Action.READER_PROFILE_CHANGED, study=study, user=actor, reader=reader.label, **changes)


def _normalize_spelling(reader: Member, field: str, text: str) -> str:
    """Return another reader's spelling of `text`, so that letter case and whitespace do not split a subgroup."""
    text = " ".join(text.split())
    spellings = reader.study.members.exclude(id=reader.id).values_list(field, flat=True)
    return next((spelling for spelling in spellings if spelling.casefold() == text.casefold()), text)
