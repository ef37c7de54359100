"""Which cases show one patient, within a study and across studies."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple
from uuid import UUID

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from readerstudy.models import ArmSource, Case, CaseValue, Series, Study
from readerstudy.models.case_tables import PATIENT_COLUMN
from readerstudy.models.cases import format_case_uid

# `Volume.compute_fingerprint` of a scan that has only air.
BLANK_FINGERPRINT = hashlib.sha256(b"").hexdigest()
STUDY_PAIR_CACHE_SIZE = 1024


class _StoredIdentity(NamedTuple):
    case_id: UUID
    id_hash: str
    name_check: str
    birth_check: str

    def is_compatible_with(self, other: "_StoredIdentity") -> bool:
        """Return whether no checksum differs. Two sites can assign one patient id to different people."""
        pairs = (self.name_check, other.name_check), (self.birth_check, other.birth_check)
        return not any(value and other_value and value != other_value for value, other_value in pairs)


def select_identifying_series() -> QuerySet[Series]:
    """Return the series whose fingerprint identifies one patient.

    That omits blank scans, and any common or derived series that several cases of some study share, such as an atlas
    or a faulty model's constant output.
    """
    same_scans = Series.objects.filter(fingerprint=OuterRef("fingerprint"))
    in_other_case = same_scans.filter(series_type=OuterRef("series_type")).exclude(case=OuterRef("case"))
    # A follow-up that takes a derived arm without its input has only `provenance`.
    is_acquired = Q(made_from=None, provenance={}, series_type__common=False, arm__images_from="") & ~Q(
        arm__source__method=ArmSource.Method.IMPORTED
    )
    is_unique = ~Exists(same_scans.filter(Exists(in_other_case)))
    return Series.objects.exclude(fingerprint=BLANK_FINGERPRINT).filter(is_acquired | is_unique)


def _load_identities(cases: QuerySet[Case]) -> dict[str, list[_StoredIdentity]]:
    """Return the imported identities of `cases`, by `id_hash`."""
    identities = defaultdict(list)
    fields = ("id", "patient__id_hash", "patient__name_check", "patient__birth_check")
    for identity in map(_StoredIdentity._make, cases.exclude(patient=None).order_by().values_list(*fields)):
        identities[identity.id_hash].append(identity)
    return identities


def _list_linked_pairs(study: Study) -> list[tuple[UUID, UUID]]:
    """Return pairs of case ids with one patient. If both cases have a declared patient, it overrides the import."""
    declared_values = CaseValue.objects.filter(column__study=study, column__name=PATIENT_COLUMN).exclude(case=None)
    values_by_case = dict(declared_values.values_list("case", "value"))
    first_case_by_value: dict[Hashable, UUID] = {}
    pairs = [(first_case_by_value.setdefault(value, case_id), case_id) for case_id, value in values_by_case.items()]
    # This runs on a reader's requests, so only the ids that occur several times are loaded.
    id_hash_counts = study.cases.order_by().values("patient__id_hash").annotate(case_count=Count("id"))
    repeated_hashes = id_hash_counts.filter(case_count__gt=1).values("patient__id_hash")
    for identities in _load_identities(study.cases.filter(patient__id_hash__in=repeated_hashes)).values():
        pairs += [
            (first.case_id, second.case_id)
            for first, second in combinations(identities, 2)
            if first.is_compatible_with(second)
            and not (first.case_id in values_by_case and second.case_id in values_by_case)
        ]
    return pairs


def find_patient_groups(study: Study) -> list[frozenset[UUID]]:
    """Return the case ids of each patient who has several cases in `study`, by import or by declaration."""
    groups: dict[UUID, frozenset[UUID]] = {}
    for first_id, second_id in _list_linked_pairs(study):
        if second_id not in groups.get(first_id, {first_id}):
            group = frozenset([*groups.get(first_id, [first_id]), *groups.get(second_id, [second_id])])
            groups |= dict.fromkeys(group, group)
    return list(set(groups.values()))


def list_patient_groups(study: Study, cases: QuerySet[Case]) -> list[list[str]]:
    """Return the sorted labels of each patient who has several of `cases`."""
    labels = dict(cases.values_list("id", "label"))
    groups = (sorted(labels[case_id] for case_id in group if case_id in labels) for group in find_patient_groups(study))
    return sorted(group for group in groups if len(group) > 1)


def build_patient_labels(study: Study) -> dict[str, str]:
    """Return an opaque patient label by case label. It derives from a random case uid, never from the identity."""
    uids = dict(study.cases.values_list("label", "uid"))
    for group in list_patient_groups(study, study.cases.all()):
        uids |= dict.fromkeys(group, uids[group[0]])
    return {label: format_case_uid(uid, prefix="p") for label, uid in uids.items()}


def _expand_to_patient_groups(study: Study, case_ids: Collection[UUID]) -> set[UUID]:
    return set(case_ids).union(*(group for group in find_patient_groups(study) if not group.isdisjoint(case_ids)))


@lru_cache(maxsize=STUDY_PAIR_CACHE_SIZE)
def may_share_patients(study_id: UUID, other_study_id: UUID) -> bool:
    """Return False only if `find_same_patient_cases` can find nothing between two launched studies.

    It is cached, because after launch a study gains no case, and no case's uid, scan or identity changes.
    """
    cases, series = Case.objects.filter(study=study_id), Series.objects.filter(case__study=study_id)
    return (
        Case.objects.filter(study=other_study_id)
        .filter(
            Q(uid__in=cases.values("uid"))
            | Q(patient__id_hash__in=cases.values("patient__id_hash"))
            | Q(series__fingerprint__in=series.values("fingerprint"))
        )
        .exists()
    )


def find_same_patient_cases(study: Study, case_ids: Collection[UUID], target_study: Study) -> set[UUID]:
    """Return the ids of the cases in `target_study` that show a patient of `case_ids`, which are cases of `study`.

    Across studies, cases are linked by a follow-up copy, an identical scan or their imported identity.
    """
    case_ids = _expand_to_patient_groups(study, case_ids)
    if target_study.id == study.id:
        return case_ids
    cases = study.cases.filter(id__in=case_ids)
    fingerprints = select_identifying_series().filter(case__in=cases).values("fingerprint")
    cases_with_same_scan = Series.objects.filter(fingerprint__in=fingerprints).values("case")
    copies = target_study.cases.filter(Q(uid__in=cases.values("uid")) | Q(id__in=cases_with_same_scan))
    target_ids = set(copies.values_list("id", flat=True))
    identities = _load_identities(cases)
    for id_hash, candidates in _load_identities(target_study.cases.filter(patient__id_hash__in=identities)).items():
        target_ids |= {
            candidate.case_id for candidate in candidates if any(map(candidate.is_compatible_with, identities[id_hash]))
        }
    return _expand_to_patient_groups(target_study, target_ids) if target_ids else target_ids
