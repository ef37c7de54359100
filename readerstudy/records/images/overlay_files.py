"""Exports what an aided arm shows over a series: its score and boxes for the sidecar, and its mask as NIfTI."""

from pathlib import Path
from typing import Any

import numpy as np

from imaging.files import write_volume
from imaging.masks import Mask, resample_mask
from imaging.uniform_spacing import resample_to_uniform_spacing
from imaging.volume import Volume
from readerstudy.models import Series


def write_overlay(series: Series, volume: Volume, stem: Path, to_patient: Any = None) -> dict[str, Any] | None:
    """Write the mask, if any, on the grid of `volume`. Return the sidecar's entry, or None if there is no overlay.

    to_patient: the 4×4 map from the voxels of `volume` to the source scan's LPS mm, if that is not its affine.
    """
    overlay = series.case.overlays.filter(arm=series.arm).first() if series.series_type.position == 0 else None
    if overlay is None:
        return None
    mask_name = f"{stem.name}.mask.nii.gz" if overlay.mask else None
    if overlay.mask and mask_name:
        grid = resample_to_uniform_spacing(volume)
        voxels = np.zeros(grid.voxels.shape, np.int16)
        if mask := resample_mask(Mask.from_json(overlay.mask), to_patient or grid.affine, voxels.shape):
            start = np.rint(mask.affine[2::-1, 3]).astype(int)
            voxels[tuple(map(slice, start, start + mask.voxels.shape))] = mask.voxels
        write_volume(Volume(voxels, grid.affine), stem.with_name(mask_name))
    return {"score": overlay.score, "boxes": overlay.boxes, "mask": mask_name}
