"""Reorientation of a volume to (superior, posterior, left) axis order, and the inverse."""

from dataclasses import replace

import numpy as np

from imaging.values import is_plausible_hounsfield
from imaging.volume import Volume
from readerstudy.common.errors import InputError


class AxialView:
    """`volume` is a transposed and flipped view of the voxels of `source`, with no resampling."""

    def __init__(self, source: Volume) -> None:
        self.source = source
        axis_vectors = source.affine[:3, 2::-1]
        cosines = abs(axis_vectors / np.linalg.norm(axis_vectors, axis=0))
        # With uneven slice gaps (`slice_indices` is set), the acquired slice axis must remain axis 0.
        superior_axis = 0 if source.slice_indices is not None else int(cosines[2].argmax())
        posterior_axis, left_axis = sorted(
            {0, 1, 2} - {superior_axis}, key=lambda axis: cosines[0, axis] - cosines[1, axis]
        )
        self.axis_order = (superior_axis, posterior_axis, left_axis)
        self.flipped_axes = tuple(axis for axis in range(3) if axis_vectors[2 - axis, self.axis_order[axis]] < 0)
        affine = source.affine[:, [2 - left_axis, 2 - posterior_axis, 2 - superior_axis, 3]]
        voxels, indices = source.voxels.transpose(self.axis_order), source.slice_indices
        for axis in self.flipped_axes:
            last_index = indices[-1] if axis == 0 and indices is not None else voxels.shape[axis] - 1
            affine[:, 3] += affine[:, 2 - axis] * last_index
            affine[:, 2 - axis] *= -1
        if indices is not None and 0 in self.flipped_axes:
            indices = indices[-1] - indices[::-1]
        self.volume = replace(source, voxels=np.flip(voxels, self.flipped_axes), affine=affine, slice_indices=indices)

    @property
    def z_positions_mm(self) -> np.ndarray:
        return self.volume.slice_coordinates * self.volume.spacing[0]

    def restore_orientation(self, voxels: np.ndarray) -> Volume:
        """Return `voxels`, which has the shape of `self.volume`, as a volume on the grid of `self.source`."""
        restored_voxels = np.flip(voxels, self.flipped_axes).transpose(np.argsort(self.axis_order))
        return self.source.replace_voxels(np.ascontiguousarray(restored_voxels))


def validate_ct_volume(volume: Volume) -> None:
    """Raise InputError if the modality of `volume` is not CT, or its values cannot be Hounsfield units."""
    if volume.modality not in ("", "CT"):
        raise InputError(f"The scan is {volume.modality}, not CT.")
    min_value, max_value = float(volume.voxels.min()), float(volume.voxels.max())
    if not np.isfinite([min_value, max_value]).all():
        raise InputError("The scan holds values that are not finite numbers.")
    if not is_plausible_hounsfield(volume.voxels):
        raise InputError(
            f"The scan is not CT in Hounsfield units: its values run from {min_value:g} to {max_value:g}, "
            "where a head has air near -1000 and tissue near 0. If it is MR, give --model mri or --modality mri."
        )
