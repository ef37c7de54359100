"""An import's scan result and the coordinator's decisions. They identify patients, so are stored only in staging."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from imaging.scan_results import Exam, Patient, format_series_title
from readerstudy.cases.identity import Identity


@dataclass(frozen=True)
class Scan:
    """A usable series. `index` is the base name of its staged voxel and thumbnail files.

    arm: the key of a series slot, or that of an arm if the scan's series type was not given.
    beside_a_loss: true if another series in its arm (in its DICOM study, if unsorted) could not be loaded.
    """

    index: int
    arm: str
    source: str
    number: int | None
    description: str
    size: str
    notes: list[str]
    fingerprint: str
    patient: Patient
    exam: Exam
    beside_a_loss: bool = False

    @property
    def title(self) -> str:
        return format_series_title(self.source, self.number)

    @property
    def day(self) -> int | None:
        return self.exam.day

    @cached_property
    def identity(self) -> Identity:
        return Identity.from_patient(self.patient)


@dataclass
class SourceCase:
    """A case as defined by the directory layout or the manifest. `age` and `sex` come from the manifest.

    losses: an error message for each scan that could not be loaded.
    manifest_rows: the `number` and `other_cells` of each of its manifest rows.
    """

    name: str
    age: float | None = None
    sex: str = ""
    scans: list[Scan] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    manifest_rows: list[tuple[int, dict[str, str]]] = field(default_factory=list)


class ScreenedScan(NamedTuple):
    """A portable scan in the case flow: its exam hash (`key`), and its `case` name or the `reason` for having none."""

    key: str
    case: str
    reason: str


@dataclass
class ImportScanResult:
    """The result of scanning an import's files. The field names are stored in staging.

    left_out, unpaired: (source name, reason) pairs.
    unsorted: for an upload that is to be paired, all its scans, without arms.
    portable: the scanners that the user selected as portable.
    """

    cases: list[SourceCase] = field(default_factory=list)
    left_out: list[tuple[str, str]] = field(default_factory=list)
    unsorted: list[Scan] | None = None
    portable: list[str] = field(default_factory=list)
    unpaired: list[tuple[str, str]] = field(default_factory=list)
    met: list[ScreenedScan] = field(default_factory=list)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "ImportScanResult":
        return cls(
            cases=[SourceCase(**case | {"scans": _deserialize_scans(case["scans"])}) for case in data["cases"]],
            left_out=[tuple(entry) for entry in data["left_out"]],
            unsorted=data["unsorted"] and _deserialize_scans(data["unsorted"]),
            portable=data["portable"],
            unpaired=[tuple(entry) for entry in data["unpaired"]],
            met=[ScreenedScan(*values) for values in data["met"]],
        )


def _deserialize_scans(entries: list[dict[str, Any]]) -> list[Scan]:
    return [Scan(**deserialize_patient_and_exam(entry)) for entry in entries]


def deserialize_patient_and_exam(data: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON object `data` with its "patient" and "exam" entries converted to dataclasses."""
    return data | {"patient": Patient(**data["patient"]), "exam": Exam(**data["exam"])}


@dataclass
class Decisions:
    """The coordinator's decisions. `actions`, `scans` and `labels` are keyed by source case name.

    actions: one of `CasePlan.options`.
    scans: by arm key, the index of the selected scan, or None to skip the arm.
    labels: the labels reserved for new cases. A reserved label is never reassigned.
    listed: the rows of the most recently downloaded label list.
    column_uses, blank_truth: the `ColumnChoices` for the manifest's other columns.
    """

    actions: dict[str, str] = field(default_factory=dict)
    scans: dict[str, dict[str, int | None]] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    listed: list[list[Any]] | None = None
    column_uses: dict[str, str] = field(default_factory=dict)
    blank_truth: str = ""
