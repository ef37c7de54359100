"""Temporary volume files that the steps of a job pass to each other. They contain only voxels and geometry.

Paths are relative to the home directory, which hosts may mount at different locations.
"""

import numpy as np
from django.conf import settings

from imaging.volume import Volume
from readerstudy.common.errors import InputError
from readerstudy.core import storage


def save_staged_volume(relative_path: str, volume: Volume) -> None:
    slice_indices = np.empty(0) if volume.slice_indices is None else volume.slice_indices
    with storage.atomic_write(settings.HOME / relative_path) as file:
        np.savez(file, voxels=volume.voxels, affine=volume.affine, uneven=slice_indices)


def load_staged_volume(relative_path: str, *, modality: str) -> Volume:
    try:
        with np.load(settings.HOME / relative_path) as arrays:
            slice_indices = arrays["uneven"]
            return Volume(arrays["voxels"], arrays["affine"], modality, slice_indices if slice_indices.size else None)
    except FileNotFoundError:
        raise InputError("The scan is no longer kept. Upload it again.") from None
