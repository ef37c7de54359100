"""The `arm_sources` section of a protocol. It names a model by its hash, so it never contains a command."""

from typing import Any

from correction import sources
from correction.source_settings import validate_source_settings
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.models import ArmSource, Study, User

ENTRY_FIELDS = ("arm", "input_arm", "method", "settings")


def export_sources(study: Study) -> list[dict[str, Any]]:
    return [
        {"arm": source.arm.key, "input_arm": source.input_arm.key, "method": source.method, "settings": source.settings}
        for source in sources.list_sources(study)
    ]


def _validate_entries(entries: Any) -> None:
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict)
        and entry.keys() == set(ENTRY_FIELDS)
        and all(isinstance(entry[name], str) and entry[name] for name in ENTRY_FIELDS[:3])
        for entry in entries
    ):
        raise InputError(f"expected a list of objects with the fields {', '.join(ENTRY_FIELDS)}.")
    if len({entry["arm"] for entry in entries}) < len(entries):
        raise InputError("an arm is listed twice.")


def _replace_sources(study: Study, entries: list[dict[str, Any]]) -> None:
    current_entries = export_sources(study)
    for source, current_entry in zip(sources.list_sources(study), current_entries, strict=True):
        if current_entry in entries:
            continue
        if not sources.is_source_in_use(source):
            source.delete()
        elif any(entry["arm"] == source.arm.key for entry in entries):
            raise InputError(f"the arm “{source.arm.name}” was begun with another source. Discard it first.")
    for entry in (entry for entry in entries if entry not in current_entries):
        if entry["method"] not in ArmSource.Method.values:
            raise InputError(f"method must be one of {', '.join(ArmSource.Method.values)}.")
        method = ArmSource.Method(entry["method"])
        derivation = sources.SIMULATION if method is ArmSource.Method.SIMULATOR else sources.CORRECTION
        arm = sources.get_target_arm(study, derivation, entry["arm"])
        ArmSource.objects.create(
            arm=arm,
            input_arm=sources.resolve_input_arm(arm, derivation, entry["input_arm"]),
            method=method,
            settings=validate_source_settings(method, entry["settings"], study.modality),
        )


def import_sources(study: Study, entries: Any, user: User) -> None:
    """Store `entries` as the sources of a draft, and start no job. A source that has made series is never removed."""
    previous_entries = export_sources(study)
    try:
        _validate_entries(entries)
        _replace_sources(study, entries)
    except InputError as error:
        raise InputError(f"arm_sources: {error}") from error
    if (new_entries := export_sources(study)) != previous_entries:
        if not study.is_draft:
            raise InputError("The study has been launched, so its arm sources cannot change.")
        audit.record(audit.Action.ARM_SOURCES_CHANGED, study=study, user=user, arm_sources=new_entries)
