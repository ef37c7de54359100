"""Declares which of a study's cases share a patient."""

import secrets
from collections.abc import Collection, Iterable

from django.db import transaction

from readerstudy.cases.case_tables import store
from readerstudy.cases.case_tables.columns import PATIENT
from readerstudy.common.errors import InputError
from readerstudy.core import audit, patient_groups
from readerstudy.core.concurrency import check_version, compute_version
from readerstudy.models import Case, Study, User


def list_same_patient_labels(case: Case) -> list[str]:
    """Return the sorted labels of the study's other cases with the patient of `case`."""
    case_ids = patient_groups.find_same_patient_cases(case.study, [case.id], case.study) - {case.id}
    return list(case.study.cases.filter(id__in=case_ids).values_list("label", flat=True))


def resolve_labels(study: Study, labels: Iterable[str]) -> set[str]:
    """Return `labels` in their stored letter case. Raise InputError if one is not a case of `study`."""
    stored_labels = {label.casefold(): label for label in study.cases.values_list("label", flat=True)}
    try:
        return {stored_labels[label.casefold()] for label in labels}
    except KeyError as error:
        raise InputError(f"{study.name} has no case with the label “{error.args[0][:40].upper()}”.") from None


@transaction.atomic
def declare_same_patient(case: Case, labels: Collection[str], user: User, *, base_version: str | None = None) -> None:
    """Declare that `labels` are the other cases of the patient of `case`, overriding the imported identities.

    A listed case brings its own patient's other cases. Previously linked cases that are omitted become another patient.
    base_version: the `compute_version` of the `list_same_patient_labels` that the user saw.
    """
    study = case.study.lock_for_update()
    old_labels = list_same_patient_labels(case)
    check_version(base_version, compute_version(old_labels), f"the cases that share a patient with {case.label}")
    old_group, new_group = {case.label, *old_labels}, {case.label, *resolve_labels(study, labels)}
    for group in patient_groups.list_patient_groups(study, study.cases.all()):
        if case.label not in group and not new_group.isdisjoint(group):
            new_group.update(group)
    if new_group == old_group:
        return
    stored_values, new_values = store.load_values(study).get(PATIENT, {}), dict[str, str]()
    for group_labels in (sorted(old_group - new_group), sorted(new_group)):
        # Reuse an uploaded value if possible, so that later uploads of that patient still match.
        candidates = (stored_values[label] for label in group_labels if label in stored_values)
        value = next((value for value in candidates if value not in new_values.values()), secrets.token_hex(32))
        new_values |= dict.fromkeys(group_labels, value)
    with store.record_change(study, user, audit.Action.PATIENT_DECLARED) as detail:
        store.save_values(study, {PATIENT: new_values})
        detail.update(cases=sorted(new_group), separated=sorted(old_group - new_group))
