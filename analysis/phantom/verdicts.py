"""Computes verdicts from measurements and visual calls. A `result` is the content of phantom.json."""

from collections.abc import Mapping

from analysis.phantom.limits import ACR_LIMITS, Limit
from analysis.phantom.protocols import CHECKS, SCANS

_ARTIFACT_VERDICTS = {"none": "pass", "minor": "minor", "major": "fail"}
_SEVERITY = {"not_applicable": 0, "pass": 0, "incomplete": 0, "minor": 1, "fail": 2}


def get_scans(result: dict) -> dict[str, dict]:
    """Return the measurements of `result` by scan name. Those of the acquired scan are at its top level."""
    return {"acquired": result} | {scan: result[scan] for scan in SCANS if scan in result}


def get_measurement(measurements: dict, check: str) -> float | str | None:
    key = CHECKS[check].key
    return measurements[key][check] if key == "ct_numbers" else measurements[key]


def get_limit(result: dict, check: str) -> Limit:
    return Limit(**result["limits"].get(check, {"check": check}))


def get_unjudged_checks(result: dict) -> list[str]:
    """Return the checks with no applicable limit: the ACR's requires another tube voltage, and the site has none."""
    return [limit.check for limit in ACR_LIMITS if limit.kvp_min and limit.check not in result["limits"]]


def apply_verdicts(result: dict, calls: Mapping[tuple[str, str], int | str] | None = None) -> dict:
    """Return a copy of `result` with verdicts. `calls`, keyed by (scan, check), override the suggested values."""
    unjudged_checks = get_unjudged_checks(result)
    scans = {scan: dict(measurements) for scan, measurements in get_scans(result).items()}
    for (scan, check), value in (calls or {}).items():
        scans[scan][CHECKS[check].key] = value
    for measurements in scans.values():
        measurements["verdicts"] = {
            check: _get_verdict(result, check, get_measurement(measurements, check)) for check in CHECKS
        }
        best_verdict = "incomplete" if unjudged_checks else "pass"
        measurements["overall"] = max(best_verdict, *measurements["verdicts"].values(), key=_SEVERITY.__getitem__)
    return scans["acquired"] | {"not_judged": unjudged_checks} | _compare_scans(scans)


def _compare_scans(scans: dict[str, dict]) -> dict:
    """Return the entries of phantom.json for the degraded and the corrected scan."""

    def list_worse_checks(scan: str, baseline_scan: str) -> list[str]:
        verdicts, baseline_verdicts = scans[scan]["verdicts"], scans[baseline_scan]["verdicts"]
        return [check for check in CHECKS if _SEVERITY[verdicts[check]] > _SEVERITY[baseline_verdicts[check]]]

    entries: dict = {scan: measurements for scan, measurements in scans.items() if scan != "acquired"}
    if "corrected" in scans:
        entries["worsened"] = list_worse_checks("corrected", "acquired")
    if {"degraded", "corrected"} <= scans.keys():
        not_restored = entries["not_restored"] = entries["worsened"]
        # Motion smooths noise and so can improve a verdict. A model that only undoes that has not worsened it.
        entries["worsened"] = [check for check in list_worse_checks("corrected", "degraded") if check in not_restored]
        entries["restored"] = [
            check for check in list_worse_checks("degraded", "acquired") if check not in not_restored
        ]
    return entries


def _get_verdict(result: dict, check: str, value: float | str | None) -> str:
    return _ARTIFACT_VERDICTS[value] if isinstance(value, str) else get_limit(result, check).get_verdict(value)
