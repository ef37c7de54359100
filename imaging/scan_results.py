"""The result types of a file scan: loaded series, and skipped ones with a reason."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path, PurePosixPath

from imaging.volume import Volume

NAN_PADDING_NOTE = "NaN around the image became air"


@dataclass(frozen=True)
class SourceFile:
    """An input file. `name` is its display path, in which an archive is a directory; `path` is its location on disk.

    error: for an archive that could not be extracted, the reason.
    voxel_path: for the .hdr file of a NIfTI pair, the path of its .img file.
    """

    name: PurePosixPath
    path: Path
    error: str = ""
    voxel_path: Path | None = None


@dataclass(frozen=True)
class Patient:
    """Patient attributes, empty where absent from the file. They are identifying, so never stored in the database."""

    id: str = ""
    name: str = ""
    birth_date: str = ""
    sex: str = ""
    age: float | None = None


@dataclass(frozen=True)
class Exam:
    """The acquisition time and scanner of a series. They are identifying, so never stored in the database.

    uid: the StudyInstanceUID. day: the date's ordinal. second: seconds since midnight, or 0 if unknown.
    """

    uid: str = ""
    day: int | None = None
    second: int = 0
    model: str = ""
    station: str = ""
    body_part: str = ""

    @property
    def date(self) -> date | None:
        return date.fromordinal(self.day) if self.day else None

    @property
    def scanner(self) -> str:
        return ", ".join(filter(None, (self.model, self.station))) or "Unnamed scanner"


@dataclass(frozen=True)
class RemoteSeries:
    """A series in a PACS search result. Every field may identify the patient.

    notice: why the series cannot be retrieved at present, if that is known.
    """

    uid: str
    patient: Patient
    exam: Exam
    study_description: str
    number: int | None
    description: str
    instances: int | None
    notice: str = ""


@dataclass(frozen=True)
class LoadedSeries:
    """A usable series. Every field except `volume` may identify the patient.

    name: the directory or file that contains it.
    notes: messages for the user about irregularities that were handled during loading.
    pass_number: the 1-based number of this pass, if the DICOM series contains overlapping passes.
    """

    name: str
    volume: Volume
    number: int | None = None
    description: str = ""
    patient: Patient = field(default_factory=Patient)
    exam: Exam = field(default_factory=Exam)
    notes: tuple[str, ...] = ()
    pass_number: int | None = None

    @property
    def title(self) -> str:
        title = format_series_title(self.name, self.number)
        return f"{title}, pass {self.pass_number}" if self.pass_number else title

    @property
    def size_description(self) -> str:
        """The dimensions and spacing as text, in the order columns, rows, slices."""
        dimensions = "×".join(map(str, self.volume.voxels.shape[::-1]))
        return f"{dimensions} voxels of {'×'.join(f'{length:.3g}' for length in self.volume.spacing[::-1])} mm"


@dataclass(frozen=True)
class SkippedSeries:
    """A series or group of files that cannot be used. `reason` is a clause that follows the title and a colon.

    is_expected: true for content that is not a scan, such as a localizer or a text file. If false, data may be missing.
    exam_uid: the StudyInstanceUID, if known.
    """

    name: str
    reason: str
    number: int | None = None
    is_expected: bool = False
    exam_uid: str = ""

    @property
    def title(self) -> str:
        return format_series_title(self.name, self.number)

    def __str__(self) -> str:
        return f"{self.title}: {self.reason}"


def format_series_title(name: str, number: int | None) -> str:
    return name if number is None else f"{name}, series {number}"
