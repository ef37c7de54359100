"""The analysis plan: all settings that affect the results, as one immutable, serializable value."""

import reprlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from analysis.stats.endpoints.agreement import AgreementEndpoint
from analysis.stats.endpoints.base import Endpoint, ItemRole
from analysis.stats.endpoints.registry import AGREEMENT_ENDPOINTS, AUC, ENDPOINTS, MEAN_SCORE, get_endpoint
from analysis.stats.estimate import DEFAULT_ALPHA, Scale
from readerstudy.common.bounded_json import parse_json
from readerstudy.common.errors import InputError

ALL_LESIONS = "all_lesions"
# The item of the reading time.
ALL_READS = "all_reads"
DEFAULT_SEVERITY_ITEM = "motion_artifacts"
DEFAULT_CONFIDENCE_ITEM = "diagnostic_confidence"
PAPER_ARMS = ("motion", "corrected", "reference")
PAPER_QUALITY = ("overall_quality", "sharpness", "motion_artifacts", "diagnostic_confidence")
PAPER_LESIONS = ("edh", "iph", "sdh", "sah", "ivh", "pneumocephalus", "mass_effect", "hydrocephalus")
CHOICES = {
    "endpoint": (*ENDPOINTS, *AGREEMENT_ENDPOINTS),
    "comparison": ("pair", "each_with_baseline"),
    "truth": ("table", "reference"),
    "covariance": ("jackknife", "delong"),
    "readers": ("random", "fixed"),
    "cases": ("random", "fixed"),
    "unit": ("case", "read"),
}
NAME_SETTINGS = ("baseline", "candidate", "reference", "primary_item", "severity_item", "confidence_item")
ITEM_LIST_SETTINGS = ("quality_items", "lesion_items", "measurement_items", "rank_items", "mark_items")
THRESHOLD_SETTINGS = ("present", "absent", "cut", "tolerance", "severe", "low_confidence")
LIST_SETTINGS = (*ITEM_LIST_SETTINGS, "lower_is_better", "subgroups")
MAX_DRAWS = 20_000
MAX_MAGNITUDE = 1e15


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Analysis settings. None is inferred from the ratings; "" disables `reference` or the severity or confidence item.

    `lower_is_better` lists the items on which a lower score is better or, for a lesion, indicates presence.
    Thresholds apply to such an item's scale reversed: on 1 to 5, a `present` of 4 means a score of 2 or less.
    `item_scales` has the items whose scale is not that of their role. Such a lesion has its scale's default thresholds.
    """

    baseline: str | None = None
    candidate: str | None = None
    reference: str | None = None
    quality_items: tuple[str, ...] | None = None
    lesion_items: tuple[str, ...] | None = None
    measurement_items: tuple[str, ...] | None = None
    rank_items: tuple[str, ...] | None = None
    mark_items: tuple[str, ...] | None = None
    lower_is_better: tuple[str, ...] | None = None
    severity_item: str | None = None
    confidence_item: str | None = None
    subgroups: tuple[str, ...] | None = None
    experienced_from: float = 5

    endpoint: str | None = None
    primary_item: str | None = None
    comparison: str = "pair"
    margin: float | None = None
    alpha: float = DEFAULT_ALPHA

    truth: str = "table"
    quality_scale: tuple[float, float] | None = None
    lesion_scale: tuple[float, float] | None = None
    item_scales: Mapping[str, Scale] | None = None
    present: float | None = None
    absent: float | None = None
    cut: float | None = None
    tolerance: float | None = None
    severe: float | None = None
    low_confidence: float | None = None

    covariance: str = "jackknife"
    readers: str = "random"
    cases: str = "random"
    unit: str = "case"
    seed: int = 1
    draws: int = 1000

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if (value is not None or field.default is not None) and (
                requirement := _find_violated_requirement(field.name, value)
            ):
                raise InputError(f"The plan's {field.name} must be {requirement}, not {reprlib.repr(value)}.")
            if isinstance(value, list):
                object.__setattr__(self, field.name, tuple(value))
        item_scales = {item: tuple(scale) for item, scale in (self.item_scales or {}).items()}
        object.__setattr__(self, "item_scales", item_scales or None)
        if self.readers == self.cases == "fixed":
            raise InputError("Readers and cases cannot both be fixed: nothing would be left to vary.")
        if self.present is not None and self.absent is not None and self.absent >= self.present:
            raise InputError("The score for “absent” must be lower than the score for “present”.")
        for name, score in {"present": self.present, "cut": self.cut}.items():
            if self.lesion_scale and score is not None and not self.lesion_scale[0] < score <= self.lesion_scale[1]:
                raise InputError(f"The plan's {name}, {score:g}, must be a score of the scale above its lowest.")

    @property
    def primary_endpoint(self) -> Endpoint | AgreementEndpoint:
        return get_endpoint(self.endpoint)

    @property
    def comparison_endpoint(self) -> Endpoint:
        """The primary endpoint if it is a difference between arms, otherwise the default one."""
        endpoint = self.primary_endpoint
        return (AUC if self.lesion_items else MEAN_SCORE) if isinstance(endpoint, AgreementEndpoint) else endpoint

    def get_items(self, role: ItemRole) -> tuple[str, ...]:
        return (ALL_READS,) if role is ItemRole.READ else getattr(self, f"{role}_items") or ()

    def get_stated_scale(self, item: str) -> Scale | None:
        """Return the scale that the plan states for `item` or for its role."""
        if item in (self.item_scales or {}):
            return (self.item_scales or {})[item]
        if item in (self.lesion_items or ()):
            return self.lesion_scale
        return self.quality_scale if item in (self.quality_items or ()) else None

    def get_threshold_scale(self, name: str) -> Scale | None:
        """Return the stated scale of the setting `name`, one of `THRESHOLD_SETTINGS`."""
        items = {
            "severe": self.severity_item or DEFAULT_SEVERITY_ITEM,
            "low_confidence": self.confidence_item or DEFAULT_CONFIDENCE_ITEM,
        }
        return (self.item_scales or {}).get(items[name], self.quality_scale) if name in items else self.lesion_scale

    def get_pooled_items(self, role: ItemRole) -> tuple[str, ...]:
        """Return `ALL_LESIONS` in a tuple if `role` has several items to pool, otherwise ()."""
        return (ALL_LESIONS,) if role is ItemRole.LESION and len(self.get_items(role)) > 1 else ()

    def get_endpoint_items(self, endpoint: Endpoint | AgreementEndpoint) -> tuple[str, ...]:
        """Return every item that `endpoint` is computed for, in table order."""
        items = tuple(item for role in endpoint.item_roles for item in self.get_items(role))
        return items if isinstance(endpoint, AgreementEndpoint) else items + self.get_pooled_items(endpoint.item_role)

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        if unknown_names := sorted(set(settings) - {field.name for field in fields(cls)}):
            raise InputError(f"The plan has no setting named “{unknown_names[0]}”.")
        return cls(**settings)

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Load a plan from a JSON object of settings, or from the run.json of an earlier run."""
        try:
            settings = parse_json(Path(path).read_bytes())
            if not isinstance(settings, dict):
                raise InputError("A plan is a JSON object of settings.")
            return cls.from_dict(settings["plan"] if isinstance(settings.get("plan"), dict) else settings)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from error

    def to_dict(self) -> dict[str, Any]:
        settings = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        return settings | {
            "item_scales": {item: list(scale) for item, scale in (self.item_scales or {}).items()} or None
        }


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= MAX_MAGNITUDE


def _is_scale(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_number, value)) and value[0] < value[1]


def _find_violated_requirement(name: str, value: Any) -> str:
    """Return the requirement on setting `name` that `value` violates, or "" if `value` is valid."""
    is_list = isinstance(value, list | tuple)
    if name in CHOICES:
        is_valid, requirement = value in CHOICES[name], " or ".join(CHOICES[name])
    elif name in NAME_SETTINGS:
        is_valid, requirement = isinstance(value, str), "a name"
    elif name in LIST_SETTINGS:
        is_valid, requirement = is_list and all(isinstance(entry, str) for entry in value), "a list of names"
    elif name.endswith("_scale"):
        is_valid, requirement = _is_scale(value), "the lowest and the highest score"
    elif name == "item_scales":
        is_valid = isinstance(value, Mapping) and all(isinstance(key, str) and _is_scale(value[key]) for key in value)
        requirement = "the lowest and the highest score of each item"
    elif name == "seed":
        is_valid, requirement = type(value) is int and 0 <= value < 2**128, "a whole number from 0 to 2¹²⁸ − 1"
    elif name == "draws":
        is_valid, requirement = (
            type(value) is int and 100 <= value <= MAX_DRAWS,
            f"a whole number from 100 to {MAX_DRAWS:,}",
        )
    elif name == "alpha":
        is_valid, requirement = _is_number(value) and 0 < value < 0.5, "between 0 and 0.5"
    elif name == "margin":
        is_valid, requirement = (
            _is_number(value) and value > 0,
            "the size of the loss that would matter, above 0 and within the scale",
        )
    elif name in ("tolerance", "experienced_from"):
        is_valid, requirement = _is_number(value) and value >= 0, "0 or more"
    else:
        is_valid, requirement = _is_number(value), "a number"
    return "" if is_valid else requirement
