"""The ACR's acceptance limits, and site-specific overrides."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from analysis.phantom.protocols import CHECKS, PROTOCOLS
from readerstudy.common.errors import InputError
from readerstudy.common.tables import Table, compute_column_key, read_table
from readerstudy.core import home

SITE_LIMITS_FILE = "acr_limits.csv"
_NUMERIC_COLUMNS = ("kvp_min", "kvp_max", "min", "max", "minor_max")
_COLUMNS = ("check", "protocol", *_NUMERIC_COLUMNS)


@dataclass(frozen=True)
class Limit:
    """Acceptance limits: `min` to `max` passes, and above `max` up to `minor_max` is minor. None means unbounded."""

    check: str
    protocol: str | None = None
    kvp_min: float | None = None
    kvp_max: float | None = None
    min: float | None = None
    max: float | None = None
    minor_max: float | None = None
    source: str = "ACR"

    @property
    def kvp_range(self) -> tuple[float, float]:
        return self.kvp_min or 0, self.kvp_max or math.inf

    def is_applicable(self, protocol: str, kvp: float | None) -> bool:
        low, high = self.kvp_range
        matches_kvp = (low, high) == (0, math.inf) if kvp is None else low <= kvp <= high
        return matches_kvp and self.protocol in (None, protocol)

    def get_verdict(self, value: float | None) -> str:
        """Return "pass", "minor", "fail" or "not_applicable". A `value` of None fails if there is a bound."""
        if self.min is None and self.max is None:
            return "not_applicable"
        if value is None or (self.min is not None and value < self.min):
            return "fail"
        if self.max is None or value <= self.max:
            return "pass"
        return "minor" if self.minor_max is not None and value <= self.minor_max else "fail"


ACR_LIMITS = (
    Limit("water", min=-7, max=7),
    Limit("air", kvp_min=120, kvp_max=130, min=-1005, max=-970),
    Limit("bone", kvp_min=120, kvp_max=130, min=850, max=970),
    Limit("polyethylene", kvp_min=120, kvp_max=130, min=-107, max=-84),
    Limit("acrylic", kvp_min=120, kvp_max=130, min=110, max=135),
    Limit("cnr", "adult-head", min=1.0),
    Limit("cnr", "adult-abdomen", min=1.0),
    Limit("cnr", "paediatric-head", min=0.7),
    Limit("cnr", "paediatric-abdomen", min=0.4),
    Limit("uniformity", max=5, minor_max=7),
    Limit("resolution", "adult-abdomen", min=6),
    Limit("resolution", "chest-hr", min=8),
)


def load_limits(path: Path | None = None) -> tuple[Limit, ...]:
    """Return the site's limits from `path` (default: `SITE_LIMITS_FILE` in the home directory), then the ACR's."""
    if path is None:
        path = home.HOME / SITE_LIMITS_FILE
        if not path.exists():
            return ACR_LIMITS
    table = read_table(path, required=["check", "min", "max"])
    for key, heading in table.headings.items():
        # Extra columns are allowed, but ignoring a misspelled known column would apply a limit too broadly.
        if key not in _COLUMNS and re.search("kv|volt|min|max|prot", key):
            raise InputError(f"{path}: the column “{heading}” is not one of {', '.join(_COLUMNS)}.")
    columns = {key: table.parse_numbers(key) for key in _NUMERIC_COLUMNS if key in table.columns}
    limits: dict[int, Limit] = {}
    for index, (row_number, cells) in enumerate(table.iterate_rows()):
        bounds = {key: column[index] for key, column in columns.items() if not math.isnan(column[index])}
        limit = _parse_site_limit(table, row_number, cells, bounds)
        for other_row_number, other_limit in limits.items():
            has_kvp_overlap = max(limit.kvp_range[0], other_limit.kvp_range[0]) <= min(
                limit.kvp_range[1], other_limit.kvp_range[1]
            )
            if has_kvp_overlap and (limit.check, limit.protocol) == (other_limit.check, other_limit.protocol):
                raise table.build_error(
                    row_number, f"row {other_row_number} already sets {limit.check} for this protocol and kVp."
                )
        limits[row_number] = limit
    return (*sorted(limits.values(), key=lambda limit: limit.protocol is None), *ACR_LIMITS)


def select_limits(limits: tuple[Limit, ...], protocol: str, kvp: float | None) -> dict[str, Limit]:
    """Return, by check name, the first of `limits` that applies to `protocol` and `kvp`."""
    return {limit.check: limit for limit in reversed(limits) if limit.is_applicable(protocol, kvp)}


def _parse_site_limit(table: Table, row_number: int, cells: dict[str, str], bounds: dict[str, float]) -> Limit:
    check = compute_column_key(cells["check"])
    protocol = compute_column_key(cells.get("protocol", "")).replace("_", "-") or None
    if check not in (checks := [name for name in CHECKS if name != "artifacts"]):
        raise table.build_error(row_number, f"the check “{cells['check']}” is not one of {', '.join(checks)}.")
    if protocol and protocol not in PROTOCOLS:
        raise table.build_error(row_number, f"the protocol “{cells['protocol']}” is not one of {', '.join(PROTOCOLS)}.")
    for low, high in (("kvp_min", "kvp_max"), ("min", "max"), ("max", "minor_max")):
        if bounds.get(low, -math.inf) > bounds.get(high, math.inf):
            raise table.build_error(row_number, f"{low} is above {high}.")
    if "minor_max" in bounds and "max" not in bounds:
        raise table.build_error(row_number, "minor_max needs a max.")
    return Limit(check, protocol, source="site", **bounds)
