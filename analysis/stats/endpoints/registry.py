"""The endpoints that a plan can name as primary.

To add one, subclass `Endpoint` or `FractionEndpoint` and list an instance in `ENDPOINTS`.
mypy rejects that instance if its class omits a member.
"""

from analysis.stats.endpoints.agreement import AGREEMENT_LIMITS, ARM_KAPPA, ICC, INTERCHANGEABILITY, AgreementEndpoint
from analysis.stats.endpoints.base import Endpoint, ItemRole
from analysis.stats.endpoints.diagnosis import (
    Auc,
    DecisionAccuracy,
    NegativePredictiveValue,
    PositivePredictiveValue,
    Sensitivity,
    Specificity,
)
from analysis.stats.endpoints.marks import Afroc, FalseMarks, HighestRating, LesionSensitivity, WeightedAfroc
from analysis.stats.endpoints.scores import MeanRank, MeanScore, ReadingTime, VisualGrading
from readerstudy.common.errors import InputError

AUC, MEAN_SCORE, MEAN_RANK, READING_TIME = Auc(), MeanScore(), MeanRank(), ReadingTime()
WEIGHTED_AFROC, AFROC, LESION_SENSITIVITY, FALSE_MARKS = WeightedAfroc(), Afroc(), LesionSensitivity(), FalseMarks()
VISUAL_GRADING = VisualGrading()
# In the order of the forms and the report.
ENDPOINTS: dict[str, Endpoint] = {
    endpoint.key: endpoint
    for endpoint in (
        *(AUC, Sensitivity(), Specificity(), PositivePredictiveValue(), NegativePredictiveValue(), DecisionAccuracy()),
        *(WEIGHTED_AFROC, AFROC, HighestRating(), LESION_SENSITIVITY, FALSE_MARKS),
        *(MEAN_SCORE, VISUAL_GRADING, MEAN_RANK, READING_TIME),
    )
}
AGREEMENT_ENDPOINTS = {endpoint.key: endpoint for endpoint in (INTERCHANGEABILITY, ARM_KAPPA, AGREEMENT_LIMITS, ICC)}
DEFAULT_ENDPOINTS: dict[ItemRole, Endpoint] = {
    ItemRole.LESION: AUC,
    ItemRole.MARK: WEIGHTED_AFROC,
    ItemRole.QUALITY: MEAN_SCORE,
    ItemRole.RANK: MEAN_RANK,
}
# In order of precedence, for a plan that names no endpoint.
FALLBACK_ENDPOINTS: list[Endpoint | AgreementEndpoint] = [*DEFAULT_ENDPOINTS.values(), AGREEMENT_LIMITS]


def get_endpoint(key: str | None) -> Endpoint | AgreementEndpoint:
    """Return the endpoint named `key`, or the default for lesion items if `key` is empty."""
    return (AGREEMENT_ENDPOINTS.get(key) or ENDPOINTS[key]) if key else DEFAULT_ENDPOINTS[ItemRole.LESION]


def require_sizable(endpoint: Endpoint | AgreementEndpoint) -> Endpoint:
    """Return `endpoint`, or raise InputError if Hillis's sample size method does not apply to it."""
    if isinstance(endpoint, AgreementEndpoint):
        raise InputError(f"There is no sample size method for {endpoint.label}. Choose another endpoint.")
    return endpoint
