"""The supported modalities, with the unit and display windows of each."""

from dataclasses import dataclass
from typing import NamedTuple

AIR_HU = -1000


class Window(NamedTuple):
    name: str
    center: float
    width: float


class PercentileWindow(NamedTuple):
    """A window that spans two percentiles of a volume's values."""

    name: str
    low: float
    high: float


class AcquiredWindow(NamedTuple):
    """The window that a radiograph's file specifies."""

    name: str


WindowPreset = Window | PercentileWindow | AcquiredWindow


@dataclass(frozen=True)
class Modality:
    """The properties that differ between modalities.

    code: the DICOM Modality, as stored in `Volume.modality` and `Study.modality`.
    unit: the unit of voxel values, or "" if their scale is arbitrary.
    air_level: the voxel value of air, which is also the padding value.
    anatomy_threshold: the value above which a voxel is anatomy; None if it is computed per volume.
    window_presets: the default presets of a series type, with the initial one first.
    has_axial_default: whether near-isotropic volumes are displayed axially, instead of in their acquisition plane.
    has_interleaved_slices: whether one acquisition can consist of several interleaved passes.
    is_projection: whether a series is a single image, with no position in the patient.
    """

    code: str
    label: str
    unit: str
    air_level: int
    window_presets: tuple[WindowPreset, ...]
    anatomy_threshold: float | None = None
    has_axial_default: bool = False
    has_interleaved_slices: bool = False
    is_projection: bool = False

    @property
    def is_hounsfield(self) -> bool:
        return self.unit == "HU"


BRAIN_WINDOW = Window("Brain", 40, 80)
CT = Modality(
    code="CT",
    label="CT",
    unit="HU",
    air_level=AIR_HU,
    anatomy_threshold=-500,
    window_presets=(BRAIN_WINDOW, Window("Subdural", 75, 215), Window("Bone", 600, 2800)),
    has_axial_default=True,
)
MR = Modality(
    code="MR",
    label="MRI",
    unit="",
    air_level=0,
    window_presets=(
        PercentileWindow("Standard", 0.5, 99.5),
        PercentileWindow("Dark tissue", 0.5, 95),
        PercentileWindow("Bright fluid", 0.5, 99.99),
    ),
    has_interleaved_slices=True,
)
RADIOGRAPHY = Modality(
    code="DX",
    label="Radiography or mammography",
    unit="",
    air_level=0,
    window_presets=(AcquiredWindow("As acquired"), PercentileWindow("Full range", 0, 100)),
    is_projection=True,
)
VOLUME_MODALITIES = {modality.code: modality for modality in (CT, MR)}
MODALITIES = VOLUME_MODALITIES | {RADIOGRAPHY.code: RADIOGRAPHY}


def get_modality(code: str, default: Modality = CT) -> Modality:
    """Return the modality with `code`, or `default` if `code` is "", as it is for NIfTI files."""
    return MODALITIES[code] if code else default
