"""A plan's settings as text, with labels in place of keys."""

from collections.abc import Mapping

from analysis.stats.endpoints.registry import get_endpoint
from analysis.stats.plan import ALL_LESIONS, ALL_READS, ITEM_LIST_SETTINGS

ARM_SETTINGS = ("baseline", "candidate", "reference")
ITEM_SETTINGS = (*ITEM_LIST_SETTINGS, "lower_is_better", "primary_item", "severity_item", "confidence_item")


def describe_setting(name: str, value: object, item_labels: Mapping[str, str], arm_labels: Mapping[str, str]) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(describe_setting(name, entry, item_labels, arm_labels) for entry in value) or "none"
    if isinstance(value, Mapping):
        return ", ".join(f"{item_labels.get(item, item)} {low:g} to {high:g}" for item, (low, high) in value.items())
    if value in (None, ""):
        return "none"
    if name == "endpoint":
        return get_endpoint(str(value)).label.removeprefix("the ")
    if name in ITEM_SETTINGS:
        is_total = value in (ALL_LESIONS, ALL_READS)
        return str(value).replace("_", " ") if is_total else item_labels.get(str(value), str(value))
    if name in ARM_SETTINGS:
        return arm_labels.get(str(value), str(value))
    return f"{value:g}" if isinstance(value, float) else str(value)
