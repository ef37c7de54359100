"""The analysis plan as command-line options, for the commands that read ratings."""

from argparse import ArgumentParser
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from analysis.stats import Plan
from analysis.stats.endpoints.base import ItemRole
from analysis.stats.endpoints.registry import DEFAULT_ENDPOINTS
from analysis.stats.plan import CHOICES, DEFAULT_CONFIDENCE_ITEM, DEFAULT_SEVERITY_ITEM, ITEM_LIST_SETTINGS
from analysis.stats.plan_defaults import get_default_thresholds
from analysis.stats.ratings import LIKERT
from readerstudy.common.errors import InputError

# Option names for the plan settings whose field names are unclear as options or collide with another option.
OPTION_NAMES = {
    "quality_items": "quality",
    "lesion_items": "lesions",
    "measurement_items": "measurements",
    "rank_items": "ranks",
    "item_scales": "item-scale",
    "readers": "readers-are",
    "cases": "cases-are",
}
HELP = {
    "baseline": "the arm that others are compared with (motion, or the first)",
    "candidate": "the arm under test (corrected, or the second); differences are candidate minus baseline",
    "reference": "the arm whose reads give the truth (reference, if there is one)",
    "quality_items": "items that score image quality",
    "lesion_items": "items that score whether a lesion is present",
    "measurement_items": "items that are measurements, for limits of agreement",
    "rank_items": "items whose scores are the ranks of the arms, 1 being best (those that hold only rankings)",
    "mark_items": "items of free-response marks (those in the marks)",
    "experienced_from": "the years of experience that divide the readers into two groups",
    "comparison": "the primary one: the candidate with the baseline, or each arm with it, adjusted for their number",
    "item_scales": "the scale of an item that differs from the others of its role; can be repeated",
    "lower_is_better": "items on which a lower score is better or, for a lesion, means present (none)",
    "severity_item": f"the quality item that defines severe motion ({DEFAULT_SEVERITY_ITEM})",
    "confidence_item": f"the quality item that defines low confidence ({DEFAULT_CONFIDENCE_ITEM})",
    "subgroups": "columns of the case table to analyse by (all with 2 to 10 values, apart from sex)",
    "endpoint": f"the primary endpoint ({DEFAULT_ENDPOINTS[ItemRole.LESION].key}; "
    f"{DEFAULT_ENDPOINTS[ItemRole.QUALITY].key} where there are no lesion items)",
    "primary_item": "its item (all_lesions, or the first)",
    "margin": "the non-inferiority margin, on the endpoint's scale; for agreement, the worst acceptable value",
    "alpha": "the two-sided level",
    "truth": "table: external truth for the items that have it; reference: always the reference arm",
    "quality_scale": "the lowest and highest score of quality items; scores outside are refused",
    "lesion_scale": "the same for lesion items",
    "present": "the lowest score that means present",
    "absent": "the highest score that means absent",
    "cut": "the lowest positive score for sensitivity and specificity (as --present)",
    "tolerance": "the largest difference from the reference that is agreement",
    "severe": "the highest baseline median that is severe motion",
    "low_confidence": "the baseline median below which confidence is low",
    "covariance": "of the readers' AUCs",
    "readers": "random generalises to other readers",
    "cases": "random generalises to other cases",
    "unit": "of Tables 2 and 4: each case's median, or single reads, as description",
    "seed": "of the bootstrap",
    "draws": "of the bootstrap",
}
ARGUMENT_KWARGS: dict[str, dict[str, Any]] = {
    **{name: {"choices": choices} for name, choices in CHOICES.items()},
    **{name: {"metavar": "ARM"} for name in ("baseline", "candidate", "reference")},
    **{name: {"metavar": "ITEM"} for name in ("severity_item", "confidence_item", "primary_item")},
    **{name: {"metavar": "NAME", "nargs": "*"} for name in (*ITEM_LIST_SETTINGS, "subgroups")},
    "item_scales": {"metavar": ("ITEM", "LOW", "HIGH"), "nargs": 3, "action": "append"},
    "lower_is_better": {"metavar": "ITEM", "nargs": "+"},
    **{name: {"metavar": "N", "type": int} for name in ("seed", "draws")},
    **{name: {"metavar": ("LOW", "HIGH"), "nargs": 2, "type": float} for name in ("quality_scale", "lesion_scale")},
}


def add_plan_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("analysis plan", "Options take the place of the plan file's settings.")
    group.add_argument("--plan", type=Path, metavar="FILE", help="a JSON plan, or the run.json of an earlier run")
    for field in fields(Plan):
        option = OPTION_NAMES.get(field.name, field.name.replace("_", "-"))
        kwargs = ARGUMENT_KWARGS.get(field.name, {"metavar": "X", "type": float})
        group.add_argument(f"--{option}", dest=f"plan_{field.name}", help=_format_help(field.name), **kwargs)


def _format_help(name: str) -> str:
    """Return the help text of setting `name`, followed by its default if that is a constant or a threshold."""
    if (default := getattr(Plan(), name)) is not None:
        return f"{HELP[name]} ({default})"
    if (threshold := get_default_thresholds(LIKERT, LIKERT).get(name)) is not None:
        return f"{HELP[name]} ({threshold:g} on a scale of {LIKERT[0]:g} to {LIKERT[1]:g})"
    return HELP[name]


def build_plan(options: dict[str, Any], default_plan: Plan | None = None) -> Plan:
    overrides = {field.name: options[f"plan_{field.name}"] for field in fields(Plan)}
    plan = Plan.from_file(options["plan"]) if options["plan"] else default_plan or Plan()
    if scales := overrides["item_scales"]:
        try:
            overrides["item_scales"] = {item: (float(low), float(high)) for item, low, high in scales}
        except ValueError as error:
            raise InputError(f"--item-scale takes an item and two numbers: {error}.") from error
    return replace(plan, **{name: value for name, value in overrides.items() if value is not None})
