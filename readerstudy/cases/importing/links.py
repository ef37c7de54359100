"""Case labels, and the list that links them to their sources. The user must download it before the import."""

import random
import re
from collections.abc import Iterator
from itertools import count, product
from typing import NamedTuple

from django.db.models import Max

from readerstudy.cases.erased import list_erased_labels
from readerstudy.cases.importing.plan import JOIN, NEW, CasePlan
from readerstudy.cases.importing.staged_state import Decisions
from readerstudy.common.tables import encode_csv
from readerstudy.core import database
from readerstudy.models import Case, ImportBatch, LabelCode, Study

LABEL_PREFIXES = "CSKMNPQ"
# No vowels, so that a label is neither a word nor a date such as MAR001.
CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"
# A label is a letter of `LABEL_PREFIXES`, the study's `LabelCode` and a number.
LABEL_PATTERN = re.compile(r"(?P<prefix>[A-Z])(?P<code>[A-Z]*)(?P<number>\d+)")


class Link(NamedTuple):
    """One imported scan. `case` and `source` are the original case and file names."""

    label: str
    case: str
    arm: str
    source: str
    series: int | None
    patient_id: str


def reserve_labels(batch: ImportBatch, plans: list[CasePlan], decisions: Decisions) -> None:
    """Assign labels to the new cases in random order, in `decisions.labels`. Call with the study locked.

    Numbers are never reused, even after a discard or removal, so an old list cannot identify the wrong patient.
    """
    unlabelled_names = [
        plan.source.name for plan in plans if plan.action == NEW and plan.source.name not in decisions.labels
    ]
    random.SystemRandom().shuffle(unlabelled_names)
    labels = [*batch.study.cases.values_list("label", flat=True), *decisions.labels.values()]
    labels += list_erased_labels(batch.study)
    matches = sorted(filter(None, map(LABEL_PATTERN.fullmatch, labels)), key=lambda match: int(match["number"]))
    code = _reserve_label_code(batch.study)
    prefix = _choose_prefix(matches[-1]["prefix"] if matches else "", code, [plan.source.name for plan in plans])
    last_reserved_number = batch.study.imports.aggregate(last=Max("last_label_number"))["last"]
    last_number = max([last_reserved_number, *(int(match["number"]) for match in matches)])
    for number, name in enumerate(unlabelled_names, start=last_number + 1):
        decisions.labels[name] = f"{prefix}{code}{number:03}"
    ImportBatch.objects.filter(id=batch.id).update(last_label_number=last_number + len(unlabelled_names))


def _iterate_label_codes() -> Iterator[str]:
    for length in count():
        yield from map("".join, product(CODE_LETTERS, repeat=length))


def _reserve_label_code(study: Study) -> str:
    """Return the code of `study`, reserving the first that no other study has or had. Call it in a transaction."""
    database.lock_table(LabelCode)
    if label_code := LabelCode.objects.filter(study=study).first():
        return label_code.code
    other_labels = Case.objects.exclude(study=study).values_list("label", flat=True)
    used_codes = {match["code"] for match in map(LABEL_PATTERN.fullmatch, other_labels) if match}
    used_codes.update(LabelCode.objects.values_list("code", flat=True))
    code = next(code for code in _iterate_label_codes() if code not in used_codes)
    return LabelCode.objects.create(study=study, code=code).code


def _choose_prefix(last_prefix: str, code: str, source_names: list[str]) -> str:
    """Return a prefix letter that `source_names` do not use, so that labels cannot be confused with source names."""
    matches = (LABEL_PATTERN.fullmatch(name.upper()) for name in source_names)
    used_prefixes = {match["prefix"] for match in matches if match and match["code"] == code}
    return next((prefix for prefix in last_prefix + LABEL_PREFIXES if prefix not in used_prefixes), LABEL_PREFIXES[0])


def get_case_label(plan: CasePlan, decisions: Decisions) -> str:
    """Return the label of the joined case, the reserved label of a new case, or "" if none is reserved."""
    return plan.match.case.label if plan.match and plan.action == JOIN else decisions.labels.get(plan.source.name, "")


def build_links(plans: list[CasePlan], decisions: Decisions) -> list[Link]:
    return [
        Link(get_case_label(plan, decisions), plan.source.name, scan.arm, scan.source, scan.number, scan.patient.id)
        for plan in sorted(plans, key=lambda plan: get_case_label(plan, decisions))
        for scan in plan.scans_to_store
    ]


def is_link_list_current(plans: list[CasePlan], decisions: Decisions) -> bool:
    """Return whether the last downloaded list, `decisions.listed`, equals the links for `plans`."""
    return decisions.listed == [list(link) for link in build_links(plans, decisions)]


def serialize_links_csv(links: list[Link]) -> bytes:
    return encode_csv(Link._fields, links)
