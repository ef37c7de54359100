"""Keyed hashes that match a patient across imports and studies without storing identifying data."""

import hmac
import re
import unicodedata
from dataclasses import dataclass

from django.conf import settings

from imaging.scan_results import Exam, Patient

# Placeholders that anonymisers write for an id or a name.
PLACEHOLDER_PATTERN = re.compile(
    r"anon\D*|unknown|none|null|removed|redacted|no ?(id|name)|patient|id|n/?a|[0x_.*?^ -]*"
)
FORMATTED_INTEGER_PATTERN = re.compile(r"(\d+|\d{1,3}(?:[,\s]\d{3})+)(?:[.,]00?)?")
MAX_STORED_AGE = 90


def _compute_hmac(purpose: str, *values: str) -> str:
    message = "\0".join((purpose, *values)).encode()
    return hmac.new(str(settings.PATIENT_HASH_KEY).encode(), message, "sha256").hexdigest()


def _normalize_identifier(value: str) -> str:
    value = value.casefold().strip()
    return "" if PLACEHOLDER_PATTERN.fullmatch(value) else value


def _get_patient_key(patient: Patient) -> str:
    name = _normalize_identifier(patient.name)
    return _normalize_identifier(patient.id) or (name and f"{name}\0{patient.birth_date}")


def _get_family_name(name: str) -> str:
    return re.split(r"[\^, ]", name)[0]


def _list_name_forms(name: str) -> set[str]:
    """Return the family name and the whole name of each component group (alphabetic=ideographic=phonetic).

    The first form ignores the groups, for compatibility with the `name_check` that release 0.1.0 stored.
    """
    forms = {_get_family_name(name)}
    for group in name.split("="):
        family_name = _get_family_name(group.lstrip("^"))
        forms |= {family_name, _strip_accents_and_punctuation(family_name), _strip_accents_and_punctuation(group)}
    return forms - {""}


def _strip_accents_and_punctuation(text: str) -> str:
    """Return `text` without accents, separators and punctuation, which some scanners cannot store."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text)))


def compute_source_hash(case_name: str) -> str:
    return _compute_hmac("source", case_name.casefold())


def compute_declared_patient_hash(identifier: str) -> str:
    """Return the hash of a case table's patient `identifier`, or "" for a placeholder.

    A whole number's leading zeros, and the formatting that a spreadsheet or pandas adds to it, are ignored.
    """
    if match := FORMATTED_INTEGER_PATTERN.fullmatch(identifier):
        identifier = re.sub(r"\D", "", match[1])
    key = (identifier.lstrip("0") or "0") if identifier.isdecimal() else _normalize_identifier(identifier)
    return key and _compute_hmac("declared patient", key)


def compute_case_hash(case_name: str, patient_hash: str) -> str:
    return _compute_hmac("case", case_name.casefold(), patient_hash)


def compute_exam_hash(patient: Patient, exam: Exam) -> str:
    return _compute_hmac("exam", _get_patient_key(patient), exam.uid or str(exam.day))


def compute_erased_hash(key: str) -> str:
    return _compute_hmac("erased", key)


@dataclass(frozen=True)
class Identity:
    """The hashed identity of a patient. A field is empty if the files lack its attribute.

    Two sites can assign one id to different patients, so `name_check` and `birth_check` are one-byte checksums of the
    family name and birth date: too short to recover the value, but they detect 255 of 256 mismatches.

    name_hashes: the hashes of every name form that another system may write. They are compared but never stored.
    """

    patient_hash: str = ""
    name_check: str = ""
    birth_check: str = ""
    sex: str = ""
    name_hashes: frozenset[str] = frozenset()

    @classmethod
    def from_patient(cls, patient: Patient) -> "Identity":
        key, name = _get_patient_key(patient), _normalize_identifier(patient.name)
        family_name = _get_family_name(name.lstrip("=^").partition("=")[0])
        return cls(
            patient_hash=key and _compute_hmac("patient", key),
            name_check=family_name and _compute_hmac("name", key, family_name)[:2],
            birth_check=key and patient.birth_date and _compute_hmac("birth", key, patient.birth_date)[:2],
            sex=patient.sex if patient.sex in ("F", "M") else "",
            name_hashes=frozenset(_compute_hmac("name", key, form) for form in _list_name_forms(name)),
        )

    def has_conflict_with(self, other: "Identity") -> bool:
        pairs = (self.patient_hash, other.patient_hash), (self.birth_check, other.birth_check), (self.sex, other.sex)
        return any(
            value and other_value and value != other_value for value, other_value in pairs
        ) or self._has_different_name(other)

    def _has_different_name(self, other: "Identity") -> bool:
        if not self.name_check or not other.name_check:
            return False
        if self.name_hashes and other.name_hashes:
            return self.name_hashes.isdisjoint(other.name_hashes)
        # A stored case has only its `name_check`.
        checksums, other_checksums = (
            {identity.name_check, *(digest[:2] for digest in identity.name_hashes)} for identity in (self, other)
        )
        return checksums.isdisjoint(other_checksums)

    def is_same_as(self, other: "Identity") -> bool:
        return bool(self.patient_hash) and self.patient_hash == other.patient_hash and not self.has_conflict_with(other)


def compute_day_mask(patient: Patient) -> int:
    """Return the pseudorandom offset that is added to the day of a case's first scan before storage.

    It is derived from the patient id, which is not stored, so only a later import of that patient can subtract it.
    """
    return int(_compute_hmac("day", _get_patient_key(patient))[:15], 16)
