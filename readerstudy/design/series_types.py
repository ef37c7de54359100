"""The `series_types` section of a protocol."""

from collections.abc import Iterable
from typing import Any

from django.db import models
from django.db.models.functions import Cast

from imaging.modalities import get_modality
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import compute_column_key
from readerstudy.design.protocol_fields import MAX_ROWS, assign_fields
from readerstudy.design.windows import serialize_presets, validate_windows
from readerstudy.models import Arm, SeriesType, Study

SERIES_TYPE_FIELDS = ("name", "windows", "common")
# The number of panes in the viewer.
MAX_VIEWPORTS = 12


def _get_default_entry(modality_code: str) -> dict[str, Any]:
    modality = get_modality(modality_code)
    name = "Image" if modality.is_projection else modality.label
    return {"name": name, "windows": serialize_presets(modality.window_presets)}


def create_default_series_type(study: Study) -> None:
    study.series_types.create(position=0, **_get_default_entry(study.modality))


def serialize_series_types(series_types: Iterable[SeriesType]) -> list[dict[str, Any]]:
    return [{name: getattr(series_type, name) for name in SERIES_TYPE_FIELDS} for series_type in series_types]


def build_series_types(study: Study, entries: Any, old_modality: str) -> list[SeriesType]:
    """Return validated, unsaved series types. A name or windows at the default of `old_modality` follow a change."""
    if not isinstance(entries, list) or not 1 <= len(entries) <= MAX_ROWS["series_types"]:
        raise InputError(f"A study has 1 to {MAX_ROWS['series_types']} series types.")
    old_defaults, defaults = _get_default_entry(old_modality), _get_default_entry(study.modality)
    series_types: list[SeriesType] = []
    for position, entry in enumerate(entries):
        field_path = f"Series type {position + 1}, "
        if isinstance(entry, dict):
            entry = entry | {name: defaults[name] for name in defaults if entry.get(name) == old_defaults[name]}
            windows = entry.get("windows") or (series_types[0].windows if series_types else None)
            try:
                entry["windows"] = validate_windows(windows, get_modality(study.modality))
            except InputError as error:
                raise InputError(f"{field_path}windows: {error}") from None
        series_types.append(SeriesType(study=study, position=position))
        assign_fields(series_types[-1], entry, SERIES_TYPE_FIELDS, field_path)
    _match_stored_types(study, series_types)
    return series_types


def _match_stored_types(study: Study, series_types: list[SeriesType]) -> None:
    """Set each id to that of the stored type with the same name or, for a renamed type, with the same position."""
    stored_types, names = list(study.series_types.all()), {series_type.name for series_type in series_types}
    ids_by_name = {stored_type.name: stored_type.id for stored_type in stored_types}
    ids_by_position = {
        stored_type.position: stored_type.id for stored_type in stored_types if stored_type.name not in names
    }
    for series_type in series_types:
        series_type.id = ids_by_name.get(series_type.name) or ids_by_position.get(series_type.position, series_type.id)


def validate_series_types(series_types: list[SeriesType], arms: list[Arm]) -> None:
    if series_types[0].common:
        raise InputError("The first series type is the one that readers score, so it cannot be common to all arms.")
    if len(series_types) == 1:
        return
    keys = [compute_column_key(series_type.name) for series_type in series_types]
    arm_aliases = {compute_column_key(alias) for arm in arms for alias in (arm.key, arm.name)}
    for series_type, key in zip(series_types, keys, strict=True):
        if not key or "/" in key or keys.count(key) > 1 or key in arm_aliases:
            raise InputError(
                f"The series type “{series_type.name}” names a folder at import, so its name must have no slash, and "
                "differ from the names of the arms and of the other series types."
            )
    compared_count = max(1, sum(arm.side_by_side for arm in arms))
    viewport_count = sum(1 if series_type.common else compared_count for series_type in series_types)
    if viewport_count > MAX_VIEWPORTS:
        raise InputError(f"A side-by-side read would have {viewport_count} images; the limit is {MAX_VIEWPORTS}.")


def check_series_type_changes(study: Study, series_types: list[SeriesType]) -> None:
    common_by_id = {series_type.id: series_type.common for series_type in series_types}
    for stored_type in study.series_types.all():
        if common_by_id.get(stored_type.id) != stored_type.common and stored_type.series.exists():
            raise InputError(
                f"The series type “{stored_type.name}” has images, so it cannot be removed, and whether it is common "
                "to all arms cannot change."
            )


def save_series_types(study: Study, series_types: list[SeriesType]) -> None:
    study.series_types.exclude(id__in=[series_type.id for series_type in series_types]).delete()
    study.series_types.update(name=Cast("id", models.TextField()))  # Temporary names let types swap names.
    for series_type in series_types:
        series_type._state.adding = False  # Try UPDATE first, then INSERT.
        series_type.save()
