"""Changes of truth after launch. Each needs a reason, and its event has the old and new values for the report."""

from collections import defaultdict
from typing import Any

from readerstudy.cases.case_tables import store
from readerstudy.cases.case_tables.columns import TRUTH_PREFIX
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.concurrency import lock_study
from readerstudy.models import Study, User

MAX_REASON_LENGTH = 1000
TRUTH_VALUES = {"positive": 1, "negative": 0, "unknown": None}
REASON_REQUIRED_MESSAGE = "Nothing was saved: a change of truth after launch needs a reason, which the report shows."
# In an event's detail. By case label, then by item key: [old value, new value].
TRUTH_KEY = "truth"
TruthDifferences = dict[str, dict[str, list[int | None]]]


def find_differences(study: Study, new_values: store.ValuesByColumn) -> TruthDifferences:
    """Return the changes of truth that saving `new_values` would make.

    A draft has none, and neither has a save that only fills empty cells before any result has been seen.
    """
    if study.is_draft:
        return {}
    stored_values, labels = store.load_values(study), set(study.cases.values_list("label", flat=True))
    differences: TruthDifferences = defaultdict(dict)
    overwrites_value = False
    for name in (name for name in new_values if name.startswith(TRUTH_PREFIX)):
        for label, value in new_values[name].items():
            if label in labels and (old_value := stored_values.get(name, {}).get(label)) != value:
                differences[label][name.removeprefix(TRUTH_PREFIX)] = [old_value, value]
                overwrites_value |= old_value is not None
    return differences if overwrites_value or study.events.filter(action=audit.Action.RESULTS_VIEWED).exists() else {}


def clean_reason(reason: str) -> str:
    if not (reason := reason.strip()):
        raise InputError(REASON_REQUIRED_MESSAGE)
    if len(reason) > MAX_REASON_LENGTH:
        raise InputError(f"The reason has {len(reason):,} characters; the limit is {MAX_REASON_LENGTH:,}.")
    return reason


def build_event_detail(study: Study, new_values: store.ValuesByColumn, reason: str) -> dict[str, Any]:
    """Return the `audit.record` arguments for saving `new_values`. Raise InputError if a required `reason` is empty."""
    if not (differences := find_differences(study, new_values)):
        return {}
    reason = clean_reason(reason)
    erasable = {
        case: {TRUTH_KEY: {case.label: differences[case.label]}, "reason": reason}
        for case in study.cases.filter(label__in=differences)
    }
    return {"erasable": erasable}


def change_case_truth(study: Study, user: User, *, case: str, item: str, truth: str, reason: str) -> None:
    """Set the truth of the lesion `item` for the case with the label `case`. `truth` is a key of `TRUTH_VALUES`."""
    with lock_study(study) as study:
        name, value = TRUTH_PREFIX + item, TRUTH_VALUES[truth]
        label = study.cases.filter(label__iexact=case).values_list("label", flat=True).first()
        if label is None:
            raise InputError(f"The study has no case {case}.")
        if item not in store.get_lesion_labels(study):
            raise InputError(f"The study has no lesion item {item}.")
        # One stored value would replace the reference arm's truth for all other cases with "unknown".
        if (stored_values := store.load_values(study).get(name)) is None:
            raise InputError(f"No truth is stored for {item}. Upload it for all cases first.")
        if stored_values.get(label) == value:
            raise InputError(f"Nothing was changed: the truth of {label} for {item} is already {truth}.")
        with store.record_change(study, user, audit.Action.TRUTH_CHANGED) as detail:
            detail.update(build_event_detail(study, {name: {label: value}}, reason), case=label, item=item)
            store.save_values(study, {name: {label: value}})
