"""The hashes by which an erasure finds the screenings that have a patient's scans."""

from collections.abc import Set
from dataclasses import dataclass, field

from imaging.scan_results import LoadedSeries
from imaging.uniform_spacing import compute_fingerprints
from readerstudy.cases.erased import ERASED_PATIENT_MESSAGE, ErasedIndex
from readerstudy.cases.identity import Identity
from readerstudy.common.errors import InputError


@dataclass
class ScanIdentifiers:
    """The content of `Screening.scan_identifiers`. Each of `identities` has the arguments of an `Identity`."""

    fingerprints: list[str] = field(default_factory=list)
    identities: list[dict[str, str]] = field(default_factory=list)

    def add_series(self, series: LoadedSeries) -> None:
        """Add the hashes of `series`. Raise InputError if its patient has been erased."""
        fingerprints, identity = compute_fingerprints(series.volume), Identity.from_patient(series.patient)
        erased_index = ErasedIndex()
        if erased_index.contains_any_scan(fingerprints) or erased_index.contains_patient(identity):
            raise InputError(f"{series.title}: {ERASED_PATIENT_MESSAGE}")
        self.fingerprints += sorted(fingerprints)
        if identity.patient_hash:
            field_names = ("patient_hash", "name_check", "birth_check")
            self.identities.append({name: getattr(identity, name) for name in field_names})

    def contains_patient(self, fingerprints: Set[str], identity: Identity) -> bool:
        stored_identities = (Identity(**values, name_hashes=frozenset()) for values in self.identities)
        return not fingerprints.isdisjoint(self.fingerprints) or any(map(identity.is_same_as, stored_identities))
