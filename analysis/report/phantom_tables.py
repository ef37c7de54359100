"""The tables and text of a phantom check. A `result` is the content of phantom.json."""

from collections.abc import Callable, Mapping, Sequence

from analysis.phantom.limits import ACR_LIMITS, Limit
from analysis.phantom.protocols import CHECKS, DEGRADATIONS, PROTOCOLS, SCANS, VISUAL_CALLS
from analysis.phantom.verdicts import get_limit, get_measurement, get_scans, get_unjudged_checks
from analysis.report.elements import NO_VALUE, Cell, ReportTable

VERDICT_LABELS = {
    "pass": "Pass",
    "minor": "Minor",
    "fail": "Fail",
    "incomplete": "Incomplete",
    "not_applicable": NO_VALUE,
}

# The attribution of each recorded visual call, by (scan, check).
Attributions = Mapping[tuple[str, str], str]


def describe_outcome(result: dict) -> str:
    """Return text with the protocol, each scan's overall verdict, and the unjudged and worsened checks of `result`."""
    scans = get_scans(result)
    voltage = f", {result['kvp']:g} kVp" if result["kvp"] else ""
    sentences = [f"{PROTOCOLS[result['protocol']]} protocol{voltage}."]
    sentences += [f"{SCANS[scan]}: {measurements['overall']}." for scan, measurements in scans.items()]
    if unjudged_checks := get_unjudged_checks(result):
        sentences.append(f"Not judged: {_format_check_labels(unjudged_checks)}.")
    if worsened_checks := result.get("worsened"):
        sentences.append(f"Worse after correction: {_format_check_labels(worsened_checks)}.")
    elif "corrected" in scans:
        sentences.append("The correction makes no verdict worse.")
    for key, label in (("restored", "Restored"), ("not_restored", "Worse than as acquired")):
        if result.get(key):
            sentences.append(f"{label}: {_format_check_labels(result[key])}.")
    return " ".join(sentences)


def _format_check_labels(checks: Sequence[str]) -> str:
    return ", ".join(CHECKS[check].label for check in checks)


def build_verdict_table(result: dict, *, title: str, attributions: Attributions, remarks: Sequence[str]) -> ReportTable:
    """Return each check's limit, values and verdicts. `remarks` start the caption.

    A visual call that has no entry in `attributions` is marked as a suggestion.
    """
    scans = get_scans(result)
    has_change = "corrected" in scans
    header = ["Check", "Limit", *(heading for scan in scans for heading in (SCANS[scan], "Verdict"))]
    if has_change:
        header.append("Corrected − acquired" if "degraded" in scans else "Change")
    table = ReportTable("Phantom", title, header, " ".join([*remarks, *_build_notes(result)]), label_columns=2)
    for check in CHECKS:
        cells = [Cell(CHECKS[check].label), Cell(_describe_limit(result, check))]
        for scan, measurements in scans.items():
            footnote = attributions.get((scan, check), "suggested, not yet confirmed") if check in VISUAL_CALLS else ""
            cells.append(Cell(_format_scan_value(result, scan, check), marker=table.add_footnote(footnote)))
            cells.append(_build_verdict_cell(measurements["verdicts"][check]))
        if has_change:
            cells.append(Cell(_format_change(result, check)))
        table.add_row(*cells)
    cells = [Cell("Overall"), Cell("")]
    for measurements in scans.values():
        cells += [Cell(""), _build_verdict_cell(measurements["overall"])]
    if has_change:
        cells.append(Cell(""))
    table.add_row(*cells)
    return table


def _build_verdict_cell(verdict: str) -> Cell:
    return Cell(VERDICT_LABELS[verdict], css_class=f"report-verdict-{verdict}")


def build_detail_table(result: dict) -> ReportTable:
    """Return the measurements that have no limit. The caption has the phantom's position and the acquisition."""
    scans = get_scans(result)
    formatters: dict[str, Callable[[dict], str]] = {
        "Pixel, slice gap": _format_spacing,
        "CT numbers: mean of slices": lambda measurements: _format_slice_range(measurements["slices"]["1"]),
        "CNR: mean of slices": lambda measurements: _format_slice_range(measurements["slices"]["2"]),
        "CNR of each slice": lambda measurements: ", ".join(
            f"{row['cnr']:.2f}" for row in measurements["cnr_by_slice"]
        ),
        "Modulation by lp/cm": _format_modulations,
        "Strongest ring": lambda measurements: _format_ring(measurements["ring"]),
        "Strongest streak": lambda measurements: _format_artifact(measurements["streak"]),
    }
    header = ["Measurement", *(SCANS[scan] for scan in scans)]
    caption = [_describe_position(result["position"])]
    if len(scans) > 1:
        caption.append("All scans are measured in the regions found on the scan as acquired.")
    caption.append(_format_acquisition(result["acquisition"]))
    table = ReportTable("Phantom details", "Details", header, " ".join(caption).strip(), label_columns=len(header))
    for label, format_detail in formatters.items():
        table.add_row(label, *map(format_detail, scans.values()))
    return table


def get_modulations(measurements: dict) -> dict[int, float]:
    """Return the modulation of each measurable bar pattern, by increasing frequency in lp/cm."""
    modulations = measurements["modulation"].items()
    return dict(sorted((int(frequency), value) for frequency, value in modulations if value is not None))


def _format_spacing(measurements: dict) -> str:
    slice_spacing, _, pixel_size = measurements["grid"]["spacing_mm"]
    return f"{pixel_size:.3g} mm, {slice_spacing:.3g} mm"


def _format_slice_range(slice_numbers: Sequence[int]) -> str:
    return f"{min(slice_numbers)} to {max(slice_numbers)}" if len(slice_numbers) > 1 else str(slice_numbers[0])


def _format_modulations(measurements: dict) -> str:
    modulations = get_modulations(measurements).items()
    return ", ".join(f"{frequency}:\N{NO-BREAK SPACE}{value:.1%}" for frequency, value in modulations)


def _format_artifact(artifact: dict) -> str:
    return f"{artifact['contrast_hu']:+.1f} HU, {artifact['signal_to_noise']:.0f} × noise"


def _format_ring(ring: dict) -> str:
    return _format_artifact(ring) + (f", radius {ring['radius_mm']:g} mm" if ring["seen"] else "")


def _describe_position(position: dict) -> str:
    right_mm, below_mm = position["off_centre_mm"]
    mirroring = ", mirrored (feet first)" if position["mirrored"] else ""
    return (
        f"The phantom is {right_mm:z.1f} mm right of and {below_mm:z.1f} mm below the picture's centre, "
        f"rolled {position['roll_degrees']:z.1f}° clockwise{mirroring} "
        f"and {position['skew_degrees']:.1f}° from square to the slices."
    )


def _format_acquisition(fields: Mapping[str, str | float]) -> str:
    return "; ".join(
        f"{name} {value:g}" if isinstance(value, int | float) else f"{name} {value}"
        for name, value in sorted(fields.items())
    )


def format_summary(result: dict) -> list[str]:
    """Return the verdicts and notes as lines of plain text."""
    scans = get_scans(result)
    lines = [f"{'':20}{'Limit':32}" + "".join(f"{SCANS[scan]:24}" for scan in scans)]
    for check in CHECKS:
        line = f"{CHECKS[check].label:20}{_describe_limit(result, check):26}"
        for scan, measurements in scans.items():
            verdict = measurements["verdicts"][check].replace("not_applicable", "")
            line += f"{_format_scan_value(result, scan, check):>14} {verdict:9}"
        lines.append(line)
    overall_verdicts = (f"{'':15}{measurements['overall']:9}" for measurements in scans.values())
    lines.append(f"{'Overall':46}{''.join(overall_verdicts)}")
    return [line.rstrip() for line in lines] + _build_notes(result)


def format_measurement(check: str, value: float | str | None, limit: Limit) -> str:
    """Format `value` with its unit, adding decimals if rounding would change its verdict under `limit`."""
    if value is None:
        return "not seen"
    if isinstance(value, str) or check in VISUAL_CALLS:
        return VISUAL_CALLS[check][value if isinstance(value, str) else int(value)]
    decimals = CHECKS[check].decimals
    while decimals < 6 and limit.get_verdict(round(value, decimals)) != limit.get_verdict(value):
        decimals += 1
    return f"{value:z.{decimals}f} {CHECKS[check].unit}".strip()


def _format_scan_value(result: dict, scan: str, check: str) -> str:
    return format_measurement(check, get_measurement(get_scans(result)[scan], check), get_limit(result, check))


def _format_change(result: dict, check: str) -> str:
    acquired_value, corrected_value = (get_measurement(scan, check) for scan in (result, result["corrected"]))
    if isinstance(acquired_value, int | float) and isinstance(corrected_value, int | float):
        return f"{corrected_value - acquired_value:+z.{CHECKS[check].decimals}f}"
    return ""


def _describe_limit(result: dict, check: str) -> str:
    return "not judged" if check in get_unjudged_checks(result) else _format_limit(get_limit(result, check))


def _format_limit(limit: Limit) -> str:
    if limit.check == "artifacts":
        return "none seen"
    if limit.min is not None and limit.max is not None:
        text = f"{limit.min:g} to {limit.max:g}"
    elif limit.min is not None:
        text = f"at least {limit.min:g}"
    else:
        text = "no limit" if limit.max is None else f"up to {limit.max:g}"
    if limit.minor_max is not None:
        text += f"; minor to {limit.minor_max:g}"
    return f"{text} (site)" if limit.source == "site" else text


def _build_notes(result: dict) -> list[str]:
    notes = []
    if unjudged_limits := [limit for limit in ACR_LIMITS if limit.check in get_unjudged_checks(result)]:
        voltage = f"This scan is at {result['kvp']:g} kVp" if result["kvp"] else "The file gives no tube voltage"
        notes.append(
            f"{voltage}, so {', '.join(limit.check for limit in unjudged_limits)} have no verdict: "
            f"the ACR's limits for them hold at {unjudged_limits[0].kvp_min:g} to {unjudged_limits[0].kvp_max:g} kVp."
            + ("" if result["kvp"] else " Repeat the check with the tube voltage given.")
        )
    if simulation := result.get("degraded", {}).get("simulation"):
        description = DEGRADATIONS[simulation["degradation"]].lower()
        notes.append(
            f"The degraded scan has simulated {description} ({simulation['severity']}, seed {simulation['seed']})."
        )
    if "corrected" in result and result["corrected"]["unchanged"]:
        consequence = "" if "degraded" in result else ", so this check does not test the model"
        notes.append(f"The correction changed no pixel of the measured slices{consequence}.")
    for scan, measurements in get_scans(result).items():
        pixel_size = max(measurements["grid"]["spacing_mm"][1:])
        modulations = get_modulations(measurements)
        resolves_finest_measurable = measurements["resolution_lp_per_cm"] == max(modulations, default=0)
        if resolves_finest_measurable and len(modulations) < len(measurements["modulation"]):
            notes.append(f"{SCANS[scan]}: pixels of {pixel_size:.3g} mm cannot hold a finer bar pattern.")
    return notes
