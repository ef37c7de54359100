"""The plan's defaults that depend on the arms and items, shared by a study's plan and a ratings file's.

Constant defaults are on the fields of `Plan`, and the default endpoints in `endpoints.DEFAULT_ENDPOINTS`.
"""

import math
from collections.abc import Sequence

from analysis.stats.estimate import Scale
from analysis.stats.plan import THRESHOLD_SETTINGS, Plan

MAX_LIKERT_STEPS = 10


def complete_arm_pair(test_arms: Sequence[str], *, baseline: str, candidate: str, corrected: str) -> tuple[str, str]:
    """Return (baseline, candidate), choosing each that is "" from `test_arms`, or "" if no arm is available.

    The candidate defaults to the `corrected` arm, if that is not "". Otherwise arms are assigned in order.
    """
    if not candidate and len(test_arms) > 1:
        candidate = corrected
    baseline = baseline or next((arm for arm in test_arms if arm != candidate), "")
    return baseline, candidate or next((arm for arm in test_arms if arm != baseline), "")


def get_default_thresholds(quality_scale: Scale | None, lesion_scale: Scale | None) -> dict[str, float]:
    """Return the paper's thresholds for a 1-5 scale, generalized to other scales. A None scale contributes none."""
    defaults = {}
    if quality_scale:
        defaults = {"severe": quality_scale[0], "low_confidence": sum(quality_scale) / 2}
    if lesion_scale:
        span, midpoint = lesion_scale[1] - lesion_scale[0], sum(lesion_scale) / 2
        if 2 <= span <= MAX_LIKERT_STEPS:
            defaults |= {
                "present": math.floor(midpoint) + 1,
                "absent": math.ceil(midpoint) - 1,
                "tolerance": (span + 1) // 4,
            }
        else:
            defaults |= {"present": midpoint + span / 4, "absent": midpoint - span / 4, "tolerance": span / 4}
    return {name: float(value) for name, value in defaults.items()}


def fill_default_thresholds(plan: Plan, quality_scale: Scale | None, lesion_scale: Scale | None) -> Plan:
    """Return `plan` with each unset threshold at its default for the scales. `cut` defaults to `present`."""
    settings = plan.to_dict()
    for name in THRESHOLD_SETTINGS:
        if settings[name] is None:
            scale = plan.get_threshold_scale(name)
            settings[name] = get_default_thresholds(scale or quality_scale, scale or lesion_scale).get(name)
    if settings["cut"] is None:
        settings["cut"] = settings["present"]
    return Plan.from_dict(settings)
