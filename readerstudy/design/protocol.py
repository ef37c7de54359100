"""A study's design as one JSON value. The editor, protocol files, copies and the API all use `apply_protocol`."""

import json
import re
from typing import IO, Any

from django.db import transaction
from django.utils.module_loading import import_string

from imaging.modalities import CT
from readerstudy.common.bounded_json import parse_json
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.concurrency import check_version, compute_version
from readerstudy.design import protocol_arms, protocol_items, series_types
from readerstudy.design.protocol_fields import assign_fields
from readerstudy.design.staged_launch import abort_staged_launch
from readerstudy.models import Arm, Item, Study, User

Protocol = dict[str, Any]

FORMAT = 1
MAX_FILE_BYTES = 16 * 10**6  # Example images take most of it.
ALWAYS_EDITABLE = ("name", "instructions", "days_per_session")
FIXED_AT_LAUNCH = (
    "modality",
    "washout_days",
    "sessions_per_pass",
    "repeat_percent",
    "groups",
    "grid",
    "pairing_days",
    "seed",
)
SETTINGS = ALWAYS_EDITABLE + FIXED_AT_LAUNCH
# In the detail of a "design changed" event: each renamed item's or arm's new key, by its old key.
RENAMED_ITEMS = "renamed_items"
RENAMED_ARMS = "renamed_arms"
INVALID_CHARACTER_PATTERN = re.compile(r"\\u0000|[\ud800-\udfff]")

_sections: dict[str, tuple[str, str]] = {}


def register_section(name: str, export_path: str, apply_path: str) -> None:
    """Register a protocol section by the dotted paths of its `export(study)` and `apply(study, data, user)`."""
    _sections[name] = (export_path, apply_path)


def serialize_design(study: Study) -> Protocol:
    return {
        **{name: getattr(study, name) for name in SETTINGS},
        "arms": protocol_arms.serialize_arms(study.arms.all()),
        "series_types": series_types.serialize_series_types(study.series_types.all()),
        "items": protocol_items.serialize_items(study.items.all()),
    }


def export_protocol(study: Study) -> Protocol:
    """Return the design and registered sections. Omit `seed`: protocols are shared, and it would unblind readers."""
    sections = {name: import_string(path)(study) for name, (path, _) in _sections.items()}
    return {
        "format": FORMAT,
        **{key: value for key, value in serialize_design(study).items() if key != "seed"},
        **sections,
    }


def read_protocol_bytes(file: IO[bytes]) -> bytes:
    content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InputError("A protocol file is at most 16 MB.")
    return content


def read_protocol_file(file: IO[bytes]) -> Protocol:
    content = read_protocol_bytes(file)
    try:
        protocol = parse_json(content)
    except ValueError as error:
        raise InputError(f"The protocol file is not JSON that can be read: {error}.") from error
    if not isinstance(protocol, dict) or "format" not in protocol:
        raise InputError("The file is not a study protocol.")
    return protocol


def compute_design_hash(study: Study) -> str:
    """Return a hash of the design, for optimistic locking."""
    return compute_version(serialize_design(study))


def _validate_design(study: Study, arms: list[Arm], items: list[Item]) -> None:
    protocol_arms.validate_arms(arms)
    protocol_items.validate_items(items, arms)
    if study.modality != CT.code and study.grid == Study.Grid.PAPER:
        raise InputError("The paper's grid is for head CT.")


def _check_changes_allowed(study: Study, changed_fields: list[str], arms: list[Arm], items: list[Item]) -> None:
    if "modality" in changed_fields and study.cases.exists():
        raise InputError("The modality cannot change once there are cases.")
    protocol_arms.check_arm_changes(study, arms)
    protocol_items.check_removed_items(study, items)
    if study.is_draft:
        return
    if fixed_fields := [name for name in changed_fields if name in (*FIXED_AT_LAUNCH, "arms", "series_types")]:
        raise InputError(f"The study has been launched, so its {fixed_fields[0].replace('_', ' ')} cannot change.")
    if "items" in changed_fields:
        protocol_items.check_items_unlocked(study, items)


@transaction.atomic
def apply_protocol(study: Study, protocol: Protocol, user: User, *, base_version: str | None = None) -> Study:
    """Atomically apply the fields present in `protocol`, and return the updated study.

    Raise ConflictError if `base_version` differs from the current `compute_design_hash`, to prevent lost updates.
    """
    if INVALID_CHARACTER_PATTERN.search(json.dumps(protocol, ensure_ascii=False)):
        raise InputError("The protocol holds a NUL or a broken Unicode character.")
    study = study.lock_for_update()
    check_version(base_version, compute_design_hash(study), "the design")
    old_design, updates = serialize_design(study), dict(protocol)
    if updates.pop("format", FORMAT) != FORMAT:
        raise InputError(f"This version reads protocols of format {FORMAT} only.")
    sections = {name: updates.pop(name) for name in _sections if name in updates}
    arms = protocol_arms.build_arms(study, updates.pop("arms", old_design["arms"]))
    items = protocol_items.build_items(study, updates.pop("items", old_design["items"]))
    type_entries = updates.pop("series_types", old_design["series_types"])
    assign_fields(study, updates, SETTINGS, "")
    types = series_types.build_series_types(study, type_entries, old_design["modality"])
    series_types.validate_series_types(types, arms)
    _validate_design(study, arms, items)
    new_design = {name: getattr(study, name) for name in SETTINGS} | {
        "arms": protocol_arms.serialize_arms(arms),
        "series_types": series_types.serialize_series_types(types),
        "items": protocol_items.serialize_items(items),
    }
    if changed_fields := [name for name in new_design if new_design[name] != old_design[name]]:
        abort_staged_launch(study)
        _check_changes_allowed(study, changed_fields, arms, items)
        series_types.check_series_type_changes(study, types)
        detail: dict[str, Any] = {name: new_design[name] for name in changed_fields}
        old_keys = dict(study.items.values_list("id", "key"))
        if new_keys := {old_keys[item.id]: item.key for item in items if old_keys.get(item.id, item.key) != item.key}:
            detail[RENAMED_ITEMS] = new_keys
        if new_keys := protocol_arms.match_renamed_arms(list(study.arms.all()), arms):
            detail[RENAMED_ARMS] = new_keys
        study.save()
        series_types.save_series_types(study, types)
        protocol_arms.save_arms(study, arms)
        protocol_items.save_items(study, items)
        audit.record(audit.Action.DESIGN_CHANGED, study=study, user=user, **detail)
    for name, data in sections.items():
        import_string(_sections[name][1])(study, data, user)
    return study
