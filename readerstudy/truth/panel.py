"""The expert panel: its opinions, the verdict on each case and item, and storing the verdicts as the study's truth."""

from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import Any
from uuid import UUID

from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.concurrency import check_version, compute_version, lock_study
from readerstudy.models import CaseAnswer, Item, Role, Study, User
from readerstudy.truth import lesions
from readerstudy.truth.consensus import combine_opinions
from readerstudy.truth.geometry import load_geometries
from readerstudy.truth.lesions import Lesion, Truth

# The `CaseTask.name` of each role's task.
EXPERT_TASK, ADJUDICATION_TASK = "expert", "adjudication"
PROTOCOL_SECTION = "truth_rule"


class Status(StrEnum):
    WAITING = "waiting for experts"
    UNREADABLE = "cannot be read"
    AGREED = "agreed"
    MAJORITY = "decided by majority"
    DISPUTED = "waiting for an adjudicator"
    ADJUDICATED = "adjudicated"


@dataclass(frozen=True)
class Verdict:
    """`opinions` are the experts', in the order of their invitation. `truth` is None until it is decided."""

    case: str
    item: Item
    status: Status
    opinions: list[Truth]
    truth: Truth | None = None

    @property
    def needs_adjudicator(self) -> bool:
        return self.status in (Status.DISPUTED, Status.ADJUDICATED)


def _load_current_answers(study: Study, filters: dict[str, str]) -> dict[tuple[str, str, UUID], dict[str, CaseAnswer]]:
    """Return the active members' non-null answers by key, by task name, case label and author id."""
    answers = CaseAnswer.objects.filter(case__study=study, task__in=[EXPERT_TASK, ADJUDICATION_TASK], **filters)
    current_answers: dict[tuple[str, str, UUID], dict[str, CaseAnswer]] = defaultdict(dict)
    for answer in answers.filter(author__active=True).select_related("case").order_by("version"):
        answers_by_key = current_answers[answer.task, answer.case.label, answer.author_id]
        if answer.value is None:
            answers_by_key.pop(answer.key, None)
        else:
            answers_by_key[answer.key] = answer
    return current_answers


def _get_opinion(answers: dict[str, CaseAnswer], item: Item) -> Truth | None:
    answer = answers.get(item.key)
    # An item's kind can change until a reader begins, which invalidates its answers.
    if answer is None or "unreadable" in answers or isinstance(answer.value, list) != (item.kind == Item.Kind.MARKS):
        return None
    if item.kind == Item.Kind.MARKS:
        return Truth.from_lesions(map(Lesion.from_json, answer.derived or ()))
    return Truth(bool(answer.value))


def list_verdicts(study: Study, label: str = "") -> list[Verdict]:
    """Return a verdict for each lesion item and analysed case, or only the case with `label`. Empty without experts."""
    expert_ids = list(study.members.filter(role=Role.EXPERT, active=True).values_list("id", flat=True))
    if study.is_draft or not expert_ids:
        return []
    filters = {"case__label": label} if label else {}
    answers, geometries = _load_current_answers(study, filters), load_geometries(study, **filters)
    adjudicator_id: Any = study.members.filter(role=Role.ADJUDICATOR, active=True).values_list("id", flat=True).first()
    items = list(study.items.filter(role=Item.Role.LESION))

    def decide_item(case: str, item: Item) -> Verdict:
        expert_answers = [answers[EXPERT_TASK, case, expert_id] for expert_id in expert_ids]
        voter_answers = [entry for entry in expert_answers if "unreadable" not in entry]
        opinions = [opinion for entry in voter_answers if (opinion := _get_opinion(entry, item))]
        if not opinions or len(opinions) < len(voter_answers):
            return Verdict(case, item, Status.WAITING if voter_answers else Status.UNREADABLE, opinions)
        for rule, status in ((Study.TruthRule.ADJUDICATOR, Status.AGREED), (study.truth_rule, Status.MAJORITY)):
            if truth := combine_opinions(opinions, rule, geometries[case]):
                return Verdict(case, item, status, opinions, truth)
        truth = _get_opinion(answers[ADJUDICATION_TASK, case, adjudicator_id], item)
        return Verdict(case, item, Status.ADJUDICATED if truth else Status.DISPUTED, opinions, truth)

    labels = study.cases.analysed().values_list("label", flat=True)
    return [decide_item(case, item) for case in labels if case in geometries for item in items]


def find_unstored_truths(study: Study, verdicts: list[Verdict]) -> lesions.Truths:
    """Return the decided truths in `verdicts` that differ from the stored ones."""
    stored_truths = lesions.load_truths(study)
    truths = {(verdict.case, verdict.item.key): verdict.truth for verdict in verdicts if verdict.truth}
    return {key: truth for key, truth in truths.items() if stored_truths.get(key) != truth}


def compute_verdicts_version(verdicts: list[Verdict]) -> str:
    return compute_version([(verdict.case, verdict.item.key, verdict.truth) for verdict in verdicts if verdict.truth])


def store_verdicts(study: Study, user: User, *, reason: str = "", base_version: str | None = None) -> list[str]:
    """Store each decided verdict as an upload would, and return the labels of the changed cases."""
    with lock_study(study) as study:
        verdicts = list_verdicts(study)
        check_version(base_version, compute_verdicts_version(verdicts), "the experts' answers")
        if not (truths := find_unstored_truths(study, verdicts)):
            raise InputError("Nothing was saved: the experts have decided nothing that is not stored already.")
        return lesions.save_truths(study, user, truths, source="experts", reason=reason)


def get_truth_rule(study: Study) -> str:
    return str(study.truth_rule)


def set_truth_rule(study: Study, rule: Any, user: User) -> None:
    """Set how the experts' disagreements are decided. It is fixed once an expert has answered."""
    if rule not in Study.TruthRule.values:
        raise InputError(f"{PROTOCOL_SECTION}: expected {' or '.join(Study.TruthRule.values)}, got {rule!r}.")
    with lock_study(study) as locked_study:
        if rule == locked_study.truth_rule:
            return
        if CaseAnswer.objects.filter(case__study=study, task=EXPERT_TASK).exists():
            raise InputError("An expert has begun, so the rule for disagreements cannot change.")
        Study.objects.filter(id=study.id).update(truth_rule=rule)
        study.truth_rule = rule
        audit.record(audit.Action.TRUTH_RULE_CHANGED, study=study, user=user, rule=rule)
