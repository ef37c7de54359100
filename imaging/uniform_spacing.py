"""Resamples a volume with non-uniform slice spacing for NIfTI, which supports only uniform spacing."""

from dataclasses import replace

import numpy as np

from imaging.volume import Volume


def resample_to_uniform_spacing(volume: Volume) -> Volume:
    """Return `volume` linearly interpolated to uniform slice spacing, or unchanged if `slice_indices` is None."""
    source_indices = volume.slice_indices
    if source_indices is None:
        return volume
    target_indices = np.linspace(
        source_indices[0], source_indices[-1], max(round(source_indices[-1] - source_indices[0]), 1) + 1
    )
    voxels = np.empty((len(target_indices), *volume.voxels.shape[1:]), volume.voxels.dtype)
    for plane, position in zip(
        voxels, np.interp(target_indices, source_indices, np.arange(len(source_indices))), strict=True
    ):
        lower_index = min(int(position), len(source_indices) - 2)
        fraction = np.float32(position - lower_index)
        interpolated_plane = volume.voxels[lower_index] * (1 - fraction) + volume.voxels[lower_index + 1] * fraction
        plane[:] = interpolated_plane if voxels.dtype.kind == "f" else np.rint(interpolated_plane)
    index_transform = np.eye(4)
    index_transform[2, 2:] = target_indices[1] - target_indices[0], target_indices[0]
    return replace(volume, voxels=voxels, affine=volume.affine @ index_transform, slice_indices=None)


def compute_fingerprints(volume: Volume) -> set[str]:
    """Return the fingerprint of `volume` and, if its slice spacing is non-uniform, that of its NIfTI resampling."""
    if volume.slice_indices is None:
        return {volume.compute_fingerprint()}
    return {volume.compute_fingerprint(), resample_to_uniform_spacing(volume).compute_fingerprint()}
