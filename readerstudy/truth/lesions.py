"""A case's lesions. They are stored with its truth for a marks item, so the two cannot contradict each other."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from django.db.models import QuerySet

from readerstudy.cases.case_tables import store, truth_changes
from readerstudy.cases.case_tables.columns import TRUTH_PREFIX
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.models import Arm, CaseValue, Item, Series, Study, User

MAX_LESIONS_PER_CASE = 100
# In an event's erasable detail. By case label: the keys of the items whose lesions changed.
CHANGED_LESIONS_KEY = "changed_lesions"


@dataclass(frozen=True)
class Position:
    """`center` is [x, y, z] in the patient LPS millimetres of the scan with this arm key and series type name."""

    arm: str
    series_type: str
    center: list[float]

    @classmethod
    def from_series(cls, series: Series, center: Iterable[float]) -> "Position":
        return cls(series.arm.key, series.series_type.name, [round(float(value), 3) + 0.0 for value in center])


@dataclass(frozen=True)
class Lesion:
    """A sphere. `number` counts from 1 in its case, and `weight` is relative to the case's other lesions."""

    number: int
    radius_mm: float
    positions: list[Position]
    weight: float = 1.0

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Lesion":
        fields: dict[str, Any] = data | {"positions": [Position(**position) for position in data["positions"]]}
        return cls(**fields)


@dataclass(frozen=True)
class Truth:
    """The truth of one case for one item. `lesions` is empty if it is negative, or if its lesions are not located."""

    is_positive: bool
    lesions: tuple[Lesion, ...] = ()

    @classmethod
    def from_lesions(cls, lesions: Iterable[Lesion]) -> "Truth":
        all_lesions = tuple(lesions)
        return cls(bool(all_lesions), all_lesions)

    @property
    def is_located(self) -> bool:
        """Whether marks can be scored against it."""
        return bool(self.lesions) or not self.is_positive


# By case label and item key.
Truths = dict[tuple[str, str], Truth]


def select_marks_items(study: Study) -> QuerySet[Item]:
    return study.items.filter(role=Item.Role.LESION, kind=Item.Kind.MARKS)


def get_reference_arm(study: Study) -> Arm:
    """Return the arm that lesions are located in by default: the reference, else the original, else the first."""
    arms = study.arms.filter(images_from="")
    return arms.filter(role=Arm.Role.REFERENCE).first() or arms.filter(role=Arm.Role.ORIGINAL).first() or arms[0]


def load_truths(study: Study) -> Truths:
    rows = CaseValue.objects.filter(case__study=study, column__item__isnull=False).values_list(
        "case__label", "column__item__key", "value", "lesions"
    )
    return {
        (label, key): Truth(bool(value), tuple(map(Lesion.from_json, lesions or ())))
        for label, key, value, lesions in rows
    }


def save_truths(
    study: Study, user: User, truths: Mapping[tuple[str, str], Truth], *, source: str, reason: str = ""
) -> list[str]:
    """Save and audit `truths`, and return the labels of the changed cases. Requires the study lock.

    source: "upload" or "experts". As for a case table, a change after launch needs a `reason`.
    """
    stored_truths = load_truths(study)
    changes = {key: truth for key, truth in truths.items() if stored_truths.get(key) != truth}
    new_values: store.ValuesByColumn = {}
    for (label, item_key), truth in changes.items():
        new_values.setdefault(TRUTH_PREFIX + item_key, {})[label] = int(truth.is_positive)
    labels = sorted({label for label, _ in changes})
    with store.record_change(study, user, audit.Action.TRUTH_SET) as detail:
        erasable = truth_changes.build_event_detail(study, new_values, reason).get("erasable", {})
        for label, item_keys in _find_reportable_changes(study, stored_truths, changes).items():
            case_detail = erasable.setdefault(study.cases.get(label=label), {})
            case_detail.update({CHANGED_LESIONS_KEY: {label: item_keys}, "reason": truth_changes.clean_reason(reason)})
        store.save_values(study, new_values)
        for (label, item_key), truth in changes.items():
            if truth.lesions:
                rows = CaseValue.objects.filter(case__study=study, case__label=label, column__item__key=item_key)
                rows.update(lesions=list(map(asdict, truth.lesions)))
        detail.update(erasable=erasable, source=source, cases=labels, columns=sorted({key for _, key in changes}))
    return labels


def _find_reportable_changes(study: Study, stored_truths: Truths, changes: Truths) -> dict[str, list[str]]:
    """Return the item keys by case label for which `changes` alter the lesions of a case that stays positive."""
    if study.is_draft:
        return {}
    were_results_seen = study.events.filter(action=audit.Action.RESULTS_VIEWED).exists()
    keys_by_label: dict[str, list[str]] = {}
    for (label, item_key), truth in changes.items():
        old_truth = stored_truths.get((label, item_key))
        if old_truth and old_truth.is_positive and truth.is_positive and (old_truth.lesions or were_results_seen):
            keys_by_label.setdefault(label, []).append(item_key)
    return keys_by_label


def check_lesion_count(count: int) -> None:
    if count > MAX_LESIONS_PER_CASE:
        raise InputError(f"the case has {count:,} lesions; the limit is {MAX_LESIONS_PER_CASE}")
