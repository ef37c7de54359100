"""The in-memory representation of a scan."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np

from imaging.modalities import AIR_HU

# Fingerprints rescale volumes with a lower peak (such as 0 to 1), which would round to the same few integers.
MIN_UNSCALED_PEAK = 100
# They also rescale volumes with a higher peak, whose values would be clipped to the int16 maximum.
MAX_UNSCALED_PEAK = 2**16


@dataclass(frozen=True, eq=False)
class Volume:
    """A stack of parallel slices, in the order and orientation of the source file.

    voxels: (slices, rows, columns), in real-world values (HU for CT); int16 where that is exact, else float32.
    affine: 4×4, from (column, row, slice, 1) to patient LPS millimetres. Gantry tilt is a shear in it.
    modality: a code in `imaging.modalities`, or "" if the file does not specify it.
    slice_indices: for uneven slice spacing, the increasing third coordinate of each slice; None means 0, 1, 2, ...
    fields: allow-listed acquisition attributes, by DICOM keyword. They do not identify the patient.
    """

    voxels: np.ndarray
    affine: np.ndarray
    modality: str = ""
    slice_indices: np.ndarray | None = None
    fields: dict[str, str | float] = field(default_factory=dict)

    @property
    def spacing(self) -> tuple[float, float, float]:
        """Millimetres between slices (along their normal), rows and columns: the order of `voxels`' axes."""
        row_vector, column_vector, slice_vector = self.affine[:3, :3].T
        normal = np.cross(row_vector, column_vector)
        spacing = abs(slice_vector @ normal) / np.linalg.norm(normal)
        return float(spacing), float(np.linalg.norm(column_vector)), float(np.linalg.norm(row_vector))

    @property
    def slice_coordinates(self) -> np.ndarray:
        """The third input coordinate of `affine` for each slice."""
        return np.arange(len(self.voxels), dtype=float) if self.slice_indices is None else self.slice_indices

    def replace_voxels(self, voxels: np.ndarray) -> "Volume":
        """Return a copy with the given `voxels`, and the same geometry and `fields`."""
        return replace(self, voxels=voxels)

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 hash of the voxel histogram, which is invariant to file format, axis order and flips."""
        counts = np.zeros(2**16, np.int64)
        peak = 0 if self.voxels.dtype.kind != "f" else max(self.voxels.max(), -self.voxels.min())
        for plane in self.voxels:
            if 0 < peak < MIN_UNSCALED_PEAK or peak > MAX_UNSCALED_PEAK:
                plane = plane * (10 * MIN_UNSCALED_PEAK / peak)
            integers = plane if plane.dtype == np.int16 else np.rint(plane).clip(-(2**15), 2**15 - 1).astype(np.int16)
            counts += np.bincount(integers.ravel().view(np.uint16), minlength=2**16)
        values, counts = np.arange(-(2**15), 2**15, dtype=np.int32), np.roll(counts, 2**15)
        # Exclude padding, whose value depends on the file format's loader.
        is_included = (values > AIR_HU) & (counts > 0)
        return hashlib.sha256(values[is_included].tobytes() + counts[is_included].tobytes()).hexdigest()
