"""Finds the transform between the patient coordinates of two scans of one patient."""

import numpy as np

from imaging.grid import CommonGrid, compute_anatomy_threshold
from imaging.masks import transform_points
from imaging.volume import Volume

SAMPLE_COUNT = 50_000


def compute_centering(source: Volume, target: Volume) -> np.ndarray:
    """Return the transform from `source` to `target` that a common grid of the two implies."""
    grid = CommonGrid([lambda: source, lambda: target])
    return grid.compute_patient_transform(1) @ np.linalg.inv(grid.compute_patient_transform(0))


def select_transform(source: Volume, target: Volume, alignment: np.ndarray) -> np.ndarray:
    """Return the identity if the images agree by patient coordinates as well as by `alignment`, else `alignment`.

    No header can decide it: NIfTI has no frame of reference, and a patient can move within one.
    """
    return max(np.eye(4), alignment, key=lambda transform: compute_correlation(source, target, transform))


def compute_correlation(source: Volume, target: Volume, transform: np.ndarray) -> float:
    """Return the correlation of `source` with `target` under `transform`, a 4×4 map between their patient coordinates.

    It is computed at seeded random voxels of `source` that lie in `target`, and is -1 if either side is constant.
    """
    indices = np.random.default_rng(0).integers(0, source.voxels.shape, (SAMPLE_COUNT, 3))
    source_points = np.column_stack([indices[:, 2], indices[:, 1], source.slice_coordinates[indices[:, 0]]])
    points = transform_points(source_points, np.linalg.solve(target.affine, transform @ source.affine))
    coordinates = target.slice_coordinates
    bounds = [coordinates[0] - 1, *coordinates, coordinates[-1] + 1]
    points[:, 2] = np.interp(points[:, 2], bounds, range(-1, len(coordinates) + 1))
    target_indices = np.rint(points[:, ::-1]).astype(int)
    is_inside = ((target_indices >= 0) & (target_indices < target.voxels.shape)).all(axis=1)
    # The floor removes differences between the scanners' padding values.
    samples = [
        np.maximum(volume.voxels[tuple(voxel_indices[is_inside].T)], compute_anatomy_threshold(volume)).astype(float)
        for volume, voxel_indices in ((source, indices), (target, target_indices))
    ]
    if not is_inside.any() or not all(map(np.ptp, samples)):
        return -1
    return float(np.corrcoef(samples)[0, 1])
