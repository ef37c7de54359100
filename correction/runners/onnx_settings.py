"""How a scan is prepared for an ONNX network. The JSON file, the options and the upload form share these fields."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from readerstudy.common.bounded_json import parse_json
from readerstudy.common.errors import InputError

MAX_SETTINGS_BYTES = 2**16
MAX_TILE_SIDE = 4096
MIN_SPACING_MM, MAX_SPACING_MM = 0.05, 50
SETTING_HELP = {
    "input_range": "LOW,HIGH: the scan values that map to the network range, such as -1000,2000",
    "input_percentiles": "LOW,HIGH: the percentiles of each scan that map to the network range, such as 0.5,99.5",
    "network_range": "LOW,HIGH: the network's own range (default: 0,1)",
    "standardize": "scale each scan to mean 0 and standard deviation 1",
    "spacing_mm": "ROW,COLUMN or SLICE,ROW,COLUMN: the voxel size that the network expects",
    "tile": "H,W or D,H,W: the tile size, if the network's size is free (default: whole slices or volumes)",
    "overlap": "the fraction by which tiles overlap, 0 to 0.75 (default: 0.25)",
    "size_multiple": "pad free sizes to a multiple of this, such as 16 for a U-Net (default: 1)",
}
SEQUENCE_LENGTHS = {
    "input_range": (2,),
    "input_percentiles": (2,),
    "network_range": (2,),
    "spacing_mm": (2, 3),
    "tile": (2, 3),
}


@dataclass(frozen=True)
class OnnxSettings:
    """See `SETTING_HELP`. By default the network gets the scan's own values and voxels."""

    input_range: list[float] | None = None
    input_percentiles: list[float] | None = None
    network_range: list[float] | None = None
    standardize: bool = False
    spacing_mm: list[float] | None = None
    tile: list[int] | None = None
    overlap: float = 0.25
    size_multiple: int = 1

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults."""
        defaults = asdict(OnnxSettings())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _parse_value(name: str, value: Any) -> Any:
    """Return `value` as the type of the setting `name`. Numbers can be text, separated by commas."""
    error = InputError(f"The ONNX setting {name} is invalid: got {str(value)[:60]}; expected {SETTING_HELP[name]}.")
    if name == "standardize":
        if type(value) is not bool:
            raise error
        return value
    try:
        numbers = [float(part) for part in value.split(",")] if isinstance(value, str) else value
    except ValueError:
        raise error from None
    numbers = numbers if isinstance(numbers, list) else [numbers]
    if len(numbers) not in SEQUENCE_LENGTHS.get(name, (1,)) or not all(map(_is_number, numbers)):
        raise error
    numbers = [int(number) if number == int(number) else number for number in numbers]
    is_increasing, is_size = numbers[0] < numbers[-1], all(number in range(1, MAX_TILE_SIDE + 1) for number in numbers)
    is_valid = {
        "input_range": is_increasing,
        "input_percentiles": is_increasing and numbers[0] >= 0 and numbers[-1] <= 100,
        "network_range": is_increasing,
        "spacing_mm": all(MIN_SPACING_MM <= number <= MAX_SPACING_MM for number in numbers),
        "tile": is_size,
        "overlap": 0 <= numbers[0] <= 0.75,
        "size_multiple": is_size,
    }
    if not is_valid[name]:
        raise error
    return numbers if name in SEQUENCE_LENGTHS else numbers[0]


def parse_onnx_settings(values: Mapping[str, Any]) -> OnnxSettings:
    """Validate `values`, in which None and "" select the default."""
    names = [field.name for field in fields(OnnxSettings)]
    if unknown_names := values.keys() - names:
        raise InputError(f"There is no ONNX setting {min(unknown_names)[:60]!r}. The settings are {', '.join(names)}.")
    settings = OnnxSettings(
        **{name: _parse_value(name, value) for name, value in values.items() if value not in (None, "")}
    )
    has_range = bool(settings.input_range or settings.input_percentiles)
    if sum(map(bool, (settings.input_range, settings.input_percentiles, settings.standardize))) > 1:
        raise InputError("Set only one of the ONNX settings input_range, input_percentiles and standardize.")
    if settings.network_range and not has_range:
        raise InputError("The ONNX setting network_range needs input_range or input_percentiles.")
    return settings


def parse_settings_file(content: bytes, file_name: str) -> dict[str, Any]:
    """Return the unvalidated settings in the JSON `content`."""
    if len(content) > MAX_SETTINGS_BYTES:
        raise InputError(f"{file_name} is larger than {MAX_SETTINGS_BYTES // 1024} KiB.")
    try:
        values = parse_json(content)
    except ValueError as error:
        raise InputError(f"{file_name} is not valid JSON: {error}.") from error
    if not isinstance(values, dict):
        raise InputError(f"{file_name} must hold a JSON object of ONNX settings.")
    return values


def load_onnx_settings(network_path: Path, overrides: Mapping[str, Any]) -> OnnxSettings:
    """Return the settings in NET.json beside NET.onnx, if that file exists, updated with `overrides`."""
    path, values = network_path.with_suffix(".json"), {}
    if path.is_file():
        with path.open("rb") as file:
            values = parse_settings_file(file.read(MAX_SETTINGS_BYTES + 1), str(path))
    return parse_onnx_settings({**values, **overrides})
