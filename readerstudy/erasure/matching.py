"""Finds the cases of one patient in all studies."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum
from uuid import UUID

from readerstudy.cases.erased import list_fingerprints
from readerstudy.cases.identity import Identity
from readerstudy.cases.patients import get_case_identity
from readerstudy.core.patient_groups import select_identifying_series
from readerstudy.models import Case, CaseValue
from readerstudy.models.case_tables import PATIENT_COLUMN


class Evidence(StrEnum):
    """Why a case is considered to be the patient's."""

    SELECTED = "the selected case"
    COPY = "a copy of the case"
    SCAN = "same scan"
    DECLARATION = "same patient in the case table"
    IDENTITY = "same patient id, and same name or birth date"
    PATIENT_ID = "same patient id; no name or birth date to compare"


@dataclass(frozen=True)
class MatchedCase:
    case: Case
    evidence: Evidence


def _has_equal_checksum(first: Identity, second: Identity) -> bool:
    pairs = (first.name_check, second.name_check), (first.birth_check, second.birth_check)
    return any(value and value == other_value for value, other_value in pairs)


def _iterate_neighbours(case: Case) -> Iterator[MatchedCase]:
    """Yield the cases that are directly related to `case`, strongest evidence first."""
    cases = Case.objects.select_related("study", "patient")
    for other_case in cases.filter(uid=case.uid):
        yield MatchedCase(other_case, Evidence.COPY)
    same_scans = select_identifying_series().filter(fingerprint__in=list_fingerprints(case))
    for other_case in cases.filter(id__in=same_scans.values("case")):
        yield MatchedCase(other_case, Evidence.SCAN)
    declarations = CaseValue.objects.filter(column__study=case.study, column__name=PATIENT_COLUMN).exclude(case=None)
    if declaration := declarations.filter(case=case).first():
        for other_case in cases.filter(case_values__in=declarations.filter(value=declaration.value)):
            yield MatchedCase(other_case, Evidence.DECLARATION)
        cases = cases.exclude(id__in=declarations.values("case"))  # Declarations override imported identities.
    identity = get_case_identity(case)
    for other_case in cases.filter(patient__id_hash=identity.patient_hash):
        if identity.is_same_as(other_identity := get_case_identity(other_case)):
            is_confirmed = _has_equal_checksum(identity, other_identity)
            yield MatchedCase(other_case, Evidence.IDENTITY if is_confirmed else Evidence.PATIENT_ID)


def find_patient_cases(case: Case, visible_study_ids: Collection[UUID]) -> list[MatchedCase]:
    """Return `case` and all cases that are transitively related to it by any `Evidence`.

    Sites reuse anonymised ids such as "001", so `Evidence.PATIENT_ID` suffices only in `visible_study_ids`, whose cases
    the user reviews. In other studies, `erased.describe_possibly_erased_cases` blocks further use of the case.
    """
    matches, matched_ids = [MatchedCase(case, Evidence.SELECTED)], {case.id}
    for match in matches:  # Breadth-first: the loop appends to `matches`.
        for neighbour in _iterate_neighbours(match.case):
            if neighbour.case.id in matched_ids:
                continue
            if neighbour.evidence is Evidence.PATIENT_ID and neighbour.case.study_id not in visible_study_ids:
                continue
            is_by_identity = neighbour.evidence in (Evidence.IDENTITY, Evidence.PATIENT_ID)
            if is_by_identity and _has_id_collision(neighbour.case, matches):
                continue
            matches.append(neighbour)
            matched_ids.add(neighbour.case.id)
    return matches


def _has_id_collision(case: Case, matches: list[MatchedCase]) -> bool:
    """Return whether `case` has the patient id of one of `matches`, but another name, birth date or sex."""
    identity = get_case_identity(case)
    return any(
        identity.patient_hash == other_identity.patient_hash and identity.has_conflict_with(other_identity)
        for other_identity in (get_case_identity(match.case) for match in matches)
    )
