"""The figures of a screening: measurements pooled over cases, with jackknife intervals."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import special

from correction.engine.evaluation.findings import FINDING_KINDS, FINDING_SIZES
from correction.engine.evaluation.measurements import CaseMeasurements
from correction.engine.evaluation.metrics import divide_or_nan
from correction.engine.evaluation.verdicts import Figure

CONFIDENCE_LEVEL = 0.95
# A kind or size with fewer findings is not considered for the lowest contrast ratio.
MIN_GROUP_SIZE = 3
# The range to which the interval of a figure is clipped, by the first pattern that its name matches.
FIGURE_RANGES = (
    (re.compile("faded|auc"), (0, 1)),
    (re.compile("error_cut|ssim|detail_match"), (-np.inf, 1)),
    (re.compile("psnr|detectability|detail_kept"), (-np.inf, np.inf)),
    (re.compile(""), (0, np.inf)),
)
CONTRAST_FIELDS = [
    ("case", int),
    ("kind", "U8"),
    ("size", "U8"),
    ("before", float),
    ("after", float),
    ("is_clean", bool),
    ("is_faded", bool),
]


def compute_figures(cases: Sequence[CaseMeasurements]) -> dict[str, Figure]:
    """Return the figures by name, omitting those with no finite value.

    Findings and trials of one case are correlated, so the jackknife leaves out whole cases. For a mean of one value
    per case, its interval is Student's t interval.
    """
    rows = [
        (index, entry.kind, entry.size, entry.before, entry.after, entry.is_clean, entry.is_faded)
        for index, case in enumerate(cases)
        for entry in case.contrasts
    ]
    contrasts = np.array(rows, CONTRAST_FIELDS)
    figures = _pool_contrasts(contrasts) | _pool_metrics(cases)
    replicates = [
        _pool_contrasts(contrasts[contrasts["case"] != index]) | _pool_metrics([*cases[:index], *cases[index + 1 :]])
        for index in range(len(cases))
    ]
    return {
        name: _add_interval(name, figure, [replicate.get(name) for replicate in replicates])
        for name, figure in figures.items()
    }


def _add_interval(name: str, figure: Figure, replicates: list[Figure | None]) -> Figure:
    values = [replicate.value for replicate in replicates if replicate]
    # A missing replicate means that one case has all the data.
    if len(values) < max(2, len(replicates)):
        return figure
    standard_error = np.sqrt((len(values) - 1) * np.var(values))
    margin = special.stdtrit(len(values) - 1, (1 + CONFIDENCE_LEVEL) / 2) * standard_error
    minimum, maximum = next(limits for pattern, limits in FIGURE_RANGES if pattern.search(name))
    ci_low = max(figure.value - margin, min(minimum, figure.value))
    ci_high = min(figure.value + margin, max(maximum, figure.value))
    return Figure(figure.value, figure.sample_count, float(ci_low), float(ci_high))


def _pool_metrics(cases: Sequence[CaseMeasurements]) -> dict[str, Figure]:
    figures = {}
    for name in dict.fromkeys(name for case in cases for name in case.metrics):
        if values := [value for case in cases for value in case.metrics.get(name, []) if np.isfinite(value)]:
            figures[name] = Figure(float(np.mean(values)), len(values))
    before, after = (figures.get(f"detectability_{stage}") for stage in ("before", "after"))
    if before and after and before.value > 0:
        figures["detectability_ratio"] = Figure(after.value / before.value, after.sample_count)
    return figures


def _pool_contrasts(contrasts: np.ndarray) -> dict[str, Figure]:
    figures = {}
    for prefix, is_clean in (("", False), ("still_", True)):
        selection = contrasts[contrasts["is_clean"] == is_clean]
        if not len(selection):
            continue
        groups = {kind: selection[selection["kind"] == kind] for kind in FINDING_KINDS}
        groups |= {size: selection[selection["size"] == size] for size in FINDING_SIZES}
        groups = {name: group for name, group in groups.items() if len(group)}
        figures[f"{prefix}faded"] = Figure(float(selection["is_faded"].mean()), len(selection))
        ratios = [
            divide_or_nan(group["after"].sum(), group["before"].sum())
            for group in (selection, *(group for group in groups.values() if len(group) >= MIN_GROUP_SIZE))
        ]
        if np.isfinite(ratios).any():
            figures[f"{prefix}contrast_ratio"] = Figure(float(np.nanmin(ratios)), len(selection))
        for name, group in groups.items():
            figures[f"{prefix}{name}"] = _compute_percentile(group["after"], 50)
        if not is_clean:
            figures |= _describe_degraded_groups(selection, groups)
    return figures


def _describe_degraded_groups(contrasts: np.ndarray, groups: dict[str, np.ndarray]) -> dict[str, Figure]:
    figures = {
        "p10": _compute_percentile(contrasts["after"], 10),
        "p10_before": _compute_percentile(contrasts["before"], 10),
    }
    for name, group in groups.items():
        figures[f"{name}_before"] = _compute_percentile(group["before"], 50)
        figures[f"faded_{name}"] = Figure(float(group["is_faded"].mean()), len(group))
    for name, finding_kind in (("scanned_lesion", "bright"), ("scanned_skull_lesion", "skull")):
        for stage in ("before", "after") if finding_kind in groups else ():
            figures[f"{name}_{stage}_median"] = _compute_percentile(groups[finding_kind][stage], 50)
            figures[f"{name}_{stage}_p10"] = _compute_percentile(groups[finding_kind][stage], 10)
    return figures


def _compute_percentile(values: np.ndarray, percentile: int) -> Figure:
    return Figure(float(np.percentile(values, percentile)), len(values))
