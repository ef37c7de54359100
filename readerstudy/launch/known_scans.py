"""Detects readers who may be unblinded by membership of another study that contains the same scans."""

from collections import defaultdict

from django.db import transaction
from django.db.models import QuerySet

from readerstudy.core import audit
from readerstudy.models import Member, Series, Study, User
from readerstudy.reading.sessions import get_active_readers

FINDING_KIND = "known scan"
FINDING_TEXT = (
    "These readers belong to another study with the same scans, where they may see them or learn their arms. "
    "Washout is kept across studies, but blinding within each study alone."
)


def find_known_cases(study: Study) -> dict[Member, list[str]]:
    """Return the sorted labels of known cases by reader. Omit the other study: the coordinator may lack access.

    A case is known if the reader's other study has one of its scans, or a scan of another of its patient's cases in
    `study`. A shared patient is insufficient: anyone could then import a patient id to test for it in other studies.
    """
    study_series = Series.objects.filter(case__in=study.cases.analysed())
    shared_series = Series.objects.filter(fingerprint__in=study_series.values("fingerprint")).exclude(case__study=study)
    readers = {reader.user_id: reader for reader in get_active_readers(study).exclude(user=None)}
    known_series = shared_series.filter(case__study__members__user__in=list(readers))
    labels_by_fingerprint = _map_fingerprints_to_labels(study_series)
    labels_by_reader: dict[Member, set[str]] = defaultdict(set)
    for fingerprint, user_id in known_series.values_list("fingerprint", "case__study__members__user"):
        labels_by_reader[readers[user_id]] |= labels_by_fingerprint[fingerprint]
    return {reader: sorted(labels) for reader, labels in labels_by_reader.items()}


def _map_fingerprints_to_labels(series: QuerySet[Series]) -> dict[str, set[str]]:
    """Return, for each scan in `series`, the labels of its cases and of their patients' other cases in `series`."""
    rows = series.values_list("fingerprint", "case__label", "case__patient")
    labels_by_patient = defaultdict(set)
    for _, label, patient_id in rows:
        if patient_id:
            labels_by_patient[patient_id].add(label)
    labels_by_fingerprint: dict[str, set[str]] = defaultdict(set)
    for fingerprint, label, patient_id in rows:
        labels_by_fingerprint[fingerprint] |= {label, *labels_by_patient[patient_id]}
    return labels_by_fingerprint


def find_unacknowledged_cases(study: Study) -> dict[Member, list[str]]:
    """Return `find_known_cases` minus acknowledged cases. Every reader with `awaits_approval` has an entry."""
    acknowledged_pairs = {
        (case_label, reader_label)
        for detail in study.events.filter(action=audit.Action.FINDING_ACKNOWLEDGED).values_list("detail", flat=True)
        if detail["kind"] == FINDING_KIND
        for case_label, reader_labels in detail["cases"].items()
        for reader_label in reader_labels.split("; ")
    }
    labels_by_reader: dict[Member, list[str]] = {
        reader: [] for reader in get_active_readers(study).filter(awaits_approval=True)
    }
    for reader, labels in find_known_cases(study).items():
        if new_labels := [label for label in labels if (label, reader.label) not in acknowledged_pairs]:
            labels_by_reader[reader] = new_labels
    return labels_by_reader


def require_approval_if_known(reader: Member) -> None:
    """Set `awaits_approval` if the study is open and `reader` has unacknowledged known cases."""
    if reader.study.state == Study.State.OPEN and reader in find_unacknowledged_cases(reader.study):
        reader.awaits_approval = True
        reader.save(update_fields=["awaits_approval"])


@transaction.atomic
def approve_reader(reader: Member, *, actor: User) -> None:
    study = reader.study.lock_for_update()
    if (labels := find_unacknowledged_cases(study).get(reader)) is None:
        return
    reader.awaits_approval = False
    reader.save(update_fields=["awaits_approval"])
    cases = dict.fromkeys(labels, reader.label)
    audit.record(
        audit.Action.FINDING_ACKNOWLEDGED, study=study, user=actor, kind=FINDING_KIND, text=FINDING_TEXT, cases=cases
    )
