"""Endpoints that measure agreement. They are no difference between arms, and have their own rows."""

import math
from dataclasses import dataclass
from enum import StrEnum

from analysis.stats.endpoints.base import ItemRole
from analysis.stats.estimate import Scale


class Bound(StrEnum):
    """The confidence limit that is compared with the margin."""

    LOWER = "lower"
    UPPER = "upper"
    BOTH = "both"


@dataclass(frozen=True, kw_only=True)
class AgreementEndpoint:
    """An endpoint that needs no truth. Its `statistics` are rows of `table`, and `bound` must clear the margin."""

    key: str
    table: str
    statistics: tuple[str, ...]
    item_roles: tuple[ItemRole, ...]
    label: str
    explanation: str
    bound: Bound
    max_margin: float = 1

    def find_margin_error(self, margin: float | None, scale: Scale | None) -> str:
        if not margin or margin < self.max_margin:
            return ""
        return f"The margin for {self.label} is a fraction below {self.max_margin:g}, not {margin:g}."


INTERCHANGEABILITY = AgreementEndpoint(
    key="interchangeability",
    table="interchangeability",
    statistics=("interchangeability",),
    item_roles=(ItemRole.LESION, ItemRole.QUALITY),
    label="the interchangeability index",
    explanation="The index is the agreement that two of these readers lose when one of them changes arm; 0 is none.",
    bound=Bound.UPPER,
)
ARM_KAPPA = AgreementEndpoint(
    key="arm_kappa",
    table="arm_kappa",
    statistics=("kappa",),
    item_roles=(ItemRole.LESION, ItemRole.QUALITY, ItemRole.MEASUREMENT),
    label="kappa between arms",
    explanation="It compares one reader's two reads, averaged over readers; 1 is perfect agreement and 0 is chance.",
    bound=Bound.LOWER,
)
AGREEMENT_LIMITS = AgreementEndpoint(
    key="agreement_limits",
    table="bland_altman",
    statistics=("lower_limit", "upper_limit"),
    item_roles=(ItemRole.MEASUREMENT,),
    label="the limits of agreement",
    explanation="They hold 95% of the differences between one reader's two measurements.",
    bound=Bound.BOTH,
    max_margin=math.inf,
)
ICC = AgreementEndpoint(
    key="icc",
    table="icc",
    statistics=("icc2_1",),
    item_roles=(ItemRole.LESION, ItemRole.QUALITY, ItemRole.MEASUREMENT),
    label="the ICC among readers",
    explanation="It is ICC(2,1); 1 is perfect agreement and 0 is chance.",
    bound=Bound.LOWER,
)
