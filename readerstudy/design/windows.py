"""The windows of a series type: built-in sets, validation, and their text form in the study editor."""

import re
from collections.abc import Iterable
from typing import Any

from imaging.modalities import CT, Modality, Window, WindowPreset
from readerstudy.common.errors import InputError
from readerstudy.models import Study

WindowEntry = dict[str, Any]

# The viewer has a key for each.
MAX_WINDOWS = 5
MAX_NAME_LENGTH = 20
MIN_WIDTH, MAX_MAGNITUDE = 2, 2**16
_LUNG, _SOFT_TISSUE, _BONE = Window("Lung", -600, 1500), Window("Soft tissue", 40, 400), Window("Bone", 400, 1800)
CT_WINDOW_SETS: dict[str, tuple[WindowPreset, ...]] = {
    "head": CT.window_presets,
    "chest": (_LUNG, Window("Mediastinum", 50, 350), _BONE),
    "abdomen": (_SOFT_TISSUE, Window("Liver", 60, 150), _LUNG, _BONE),
    "bone": (_BONE, _SOFT_TISSUE, Window("Temporal bone", 700, 4000)),
    "angiography": (Window("Vessels", 200, 700), Window("Calcium", 300, 1200), _SOFT_TISSUE),
}
_NUMBER = r"(-?\d+(?:\.\d+)?)"
_FIXED_PATTERN = re.compile(rf"(.+?)\s+W\s*{_NUMBER}[\s,/]*[LC]\s*{_NUMBER}", re.IGNORECASE)
_PERCENTILE_PATTERN = re.compile(rf"(.+?)\s+{_NUMBER}\s*%?\s*-\s*{_NUMBER}\s*%")


def has_body_windows(study: Study) -> bool:
    """Return whether a series type of `study` has the windows of a chest or an abdomen."""
    body_presets = CT_WINDOW_SETS["chest"], CT_WINDOW_SETS["abdomen"]
    return any(series_type.window_presets in body_presets for series_type in study.series_types.all())


def serialize_presets(presets: Iterable[WindowPreset]) -> list[WindowEntry]:
    return [preset._asdict() for preset in presets]


def validate_windows(value: Any, modality: Modality) -> list[WindowEntry]:
    """Return the entries of `value`: a list of entries, a key of `CT_WINDOW_SETS`, or empty for the default."""
    if value in (None, "", []):
        return serialize_presets(modality.window_presets)
    if isinstance(value, str):
        if value not in CT_WINDOW_SETS or not modality.is_hounsfield:
            raise InputError(f"there is no preset “{value}” for this modality. CT has {', '.join(CT_WINDOW_SETS)}.")
        return serialize_presets(CT_WINDOW_SETS[value])
    if not isinstance(value, list) or len(value) > MAX_WINDOWS:
        raise InputError(f"expected a list of at most {MAX_WINDOWS} windows, or the name of a preset.")
    for entry in value:
        _validate_entry(entry, modality)
    if len({entry["name"] for entry in value}) < len(value):
        raise InputError("two windows have the same name.")
    return value


def _validate_entry(entry: Any, modality: Modality) -> None:
    name = entry.get("name") if isinstance(entry, dict) else None
    if not isinstance(name, str) or not 0 < len(name.strip()) <= MAX_NAME_LENGTH or ";" in name:
        raise InputError(
            f"each window needs a name of at most {MAX_NAME_LENGTH} characters, with no semicolon, as in "
            "“Lung W1500 L-600”."
        )
    numbers = {key: number for key, number in entry.items() if key != "name"}
    if not all(type(number) in (int, float) and abs(number) <= MAX_MAGNITUDE for number in numbers.values()):
        raise InputError(f"the values of “{name}” must be numbers from -{MAX_MAGNITUDE} to {MAX_MAGNITUDE}.")
    if numbers.keys() == {"center", "width"}:
        if not modality.unit:
            raise InputError(f"these images have no fixed unit, so give “{name}” as percentiles, such as 0.5-99.5%.")
        if numbers["width"] < MIN_WIDTH:
            raise InputError(f"the width of “{name}” must be at least {MIN_WIDTH}.")
    elif numbers.keys() == {"low", "high"}:
        if not 0 <= numbers["low"] < numbers["high"] <= 100:
            raise InputError(f"the percentiles of “{name}” must ascend, from 0 to 100.")
    elif numbers or not modality.is_projection:
        raise InputError(f"“{name}” needs a width and a center, as in “Lung W1500 L-600”, or two percentiles.")


def format_windows(entries: Iterable[WindowEntry]) -> str:
    """Return text such as “Lung W1500 L-600; Standard 0.5-99.5%”, which `parse_windows` reads."""

    def format_entry(entry: WindowEntry) -> str:
        if "center" in entry:
            return f"{entry['name']} W{entry['width']:.10g} L{entry['center']:.10g}"
        return f"{entry['name']} {entry['low']:.10g}-{entry['high']:.10g}%" if "low" in entry else entry["name"]

    return "; ".join(map(format_entry, entries))


def parse_windows(text: str) -> list[WindowEntry] | str:
    """Return the unvalidated entries in `text`, or the key of `CT_WINDOW_SETS` that it consists of."""
    if text.strip().lower() in CT_WINDOW_SETS:
        return text.strip().lower()
    entries: list[WindowEntry] = []
    for part in filter(None, map(str.strip, re.sub("[−–]", "-", text).split(";"))):
        if match := _FIXED_PATTERN.fullmatch(part):
            entries.append({"name": match[1], "center": float(match[3]), "width": float(match[2])})
        elif match := _PERCENTILE_PATTERN.fullmatch(part):
            entries.append({"name": match[1], "low": float(match[2]), "high": float(match[3])})
        else:
            entries.append({"name": part})
    return entries
