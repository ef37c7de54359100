"""An MR volume as a stack of slices in the acquisition plane."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.similarity import compute_reference_intensity
from imaging.planes import get_acquisition_axis
from imaging.values import cast_voxels, is_plausible_hounsfield
from imaging.volume import Volume
from readerstudy.common.errors import InputError

MIN_SIDE, MAX_SIDE = 32, 2048
PHASE_AXIS_BY_DICOM_DIRECTION = {"ROW": "rows", "COL": "columns"}


@dataclass(frozen=True)
class MriAcquisition:
    """pixel_mm: the spacing of the rows and of the columns. The other fields are None unless DICOM states them.

    phase_axis: "rows" or "columns", along which the ghosts run. matrix: the acquired (rows, columns).
    """

    pixel_mm: tuple[float, float] = (1.0, 1.0)
    phase_axis: str | None = None
    matrix: tuple[int, int] | None = None


class MriStack:
    """voxels: a (slices, rows, columns) view of `source.voxels`. reference_intensity: the value normalised to 1."""

    def __init__(self, source: Volume) -> None:
        if source.modality not in ("", "MR"):
            raise InputError(f"The scan is {source.modality}, not MR.")
        if not np.isfinite([source.voxels.min(), source.voxels.max()]).all():
            raise InputError("The scan holds values that are not finite numbers.")
        self.source, self.axis = source, get_acquisition_axis(source)
        self.voxels, self.reference_intensity = (
            np.moveaxis(source.voxels, self.axis, 0),
            compute_reference_intensity(source.voxels),
        )
        # Resampling causes small negative values; CT, phase and standardised images have large ones.
        if self.reference_intensity < 0 or (source.voxels < -0.1 * self.reference_intensity).mean() > 0.01:
            ct_hint = ", as CT does" if is_plausible_hounsfield(source.voxels) else ""
            raise InputError(
                f"The scan is not an MR magnitude image: it goes down to {source.voxels.min():g}{ct_hint}."
            )
        rows, columns = self.voxels.shape[1:]
        if min(rows, columns) < MIN_SIDE or max(rows, columns) > MAX_SIDE:
            raise InputError(f"Its slices are {columns}×{rows} pixels; each side must be {MIN_SIDE} to {MAX_SIDE}.")
        row_spacing_mm, column_spacing_mm = np.delete(source.spacing, self.axis).tolist()
        self.pixel_mm: tuple[float, float] = (row_spacing_mm, column_spacing_mm)

    def get_acquisition(self) -> MriAcquisition:
        # The DICOM attributes describe the stored slices only.
        fields = self.source.fields if self.axis == 0 else {}
        phase_axis = PHASE_AXIS_BY_DICOM_DIRECTION.get(str(fields.get("InPlanePhaseEncodingDirection")))
        matrix = None
        if "AcquisitionMatrix" in fields:
            # The values are the frequency steps along a row and along a column, and then the phase steps likewise.
            sides = np.array(str(fields["AcquisitionMatrix"]).split("\\"), int).reshape(2, 2).max(0)[::-1]
            matrix = tuple(sides.tolist()) if sides.all() else None
        return MriAcquisition(self.pixel_mm, phase_axis, matrix)

    def to_normalized_tensor(self) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(self.voxels, np.float32) / np.float32(self.reference_intensity))

    def replace_slices(self, replacements: Iterable[tuple[np.ndarray, Tensor]]) -> Volume:
        """Return a copy of `source` with `replacements` applied. Each is (indices, normalised slices)."""
        voxels = self.source.voxels.copy(order="K")
        for indices, slices in replacements:
            values = (slices.clamp(min=0) * self.reference_intensity).cpu().numpy()
            np.moveaxis(voxels, self.axis, 0)[indices] = cast_voxels(values, voxels.dtype)
        return self.source.replace_voxels(voxels)
