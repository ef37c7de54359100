"""Binary masks: cropped to their bounding box, stored as JSON, and mapped between voxel grids."""

import base64
import math
import zlib
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

PROBABILITY_THRESHOLD = 0.5


def compute_box_corners(lower: Any, upper: Any, affine: Any) -> np.ndarray:
    """Return the 8 corners, (8, 3), of the box from `lower` to `upper`, mapped through the 4×4 `affine`."""
    return np.array(list(product(*zip(lower, upper, strict=True), [1]))) @ np.asarray(affine)[:3].T


def transform_points(points: Any, affine: Any) -> np.ndarray:
    """Return `points`, (n, 3), mapped through the 4×4 `affine`."""
    matrix = np.asarray(affine)
    return np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]


@dataclass(frozen=True, eq=False)
class Mask:
    """`voxels` is boolean (slices, rows, columns). `affine` maps (column, row, slice, 1) of it to outer coordinates."""

    voxels: np.ndarray
    affine: np.ndarray

    @property
    def corners(self) -> np.ndarray:
        return compute_box_corners([-0.5] * 3, np.array(self.voxels.shape[::-1]) - 0.5, self.affine)

    def to_json(self) -> dict[str, Any]:
        """Return `shape`, `affine` and `bits`: base64 of a zlib stream of one bit per voxel, high bit first."""
        bits = base64.b64encode(zlib.compress(np.packbits(self.voxels).tobytes())).decode()
        return {"shape": list(self.voxels.shape), "affine": self.affine.tolist(), "bits": bits}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Mask":
        packed_bits = np.frombuffer(zlib.decompress(base64.b64decode(data["bits"])), np.uint8)
        voxels = np.unpackbits(packed_bits, count=math.prod(data["shape"])).view(bool)
        return cls(voxels.reshape(data["shape"]), np.array(data["affine"]))


def _translate(affine: np.ndarray, start: Any) -> np.ndarray:
    translation = np.eye(4)
    translation[:3, 3] = start
    return affine @ translation


def build_mask(values: np.ndarray, affine: np.ndarray) -> Mask | None:
    """Return the positive labels in `values`, or the probabilities from a half, as a cropped mask. None if empty."""
    is_probability = values.dtype.kind == "f" and values.max() <= 1
    voxels = values >= PROBABILITY_THRESHOLD if is_probability else values > 0
    if not voxels.any():
        return None
    indices = [np.flatnonzero(voxels.any(axis=other_axes)) for other_axes in ((1, 2), (0, 2), (0, 1))]
    cropped_voxels = voxels[tuple(slice(axis_indices[0], axis_indices[-1] + 1) for axis_indices in indices)]
    return Mask(cropped_voxels, _translate(affine, [axis_indices[0] for axis_indices in reversed(indices)]))


def resample_mask(mask: Mask, grid_affine: Any, grid_shape: Any) -> Mask | None:
    """Return `mask` on a grid, with an affine that maps to the grid's voxels. None if no part of it is on the grid.

    A voxel is set if its centre is in the mask, or if it contains the centre of a mask voxel. The latter keeps a
    finding that lies between two thick slices.
    """
    to_grid = np.linalg.solve(grid_affine, mask.affine)
    corners = Mask(mask.voxels, to_grid).corners
    start = np.maximum(np.floor(corners.min(axis=0)), 0).astype(int)
    size = np.minimum(np.ceil(corners.max(axis=0)) + 1, grid_shape[::-1]).astype(int) - start
    if (size <= 0).any():
        return None
    to_crop = _translate(np.eye(4), -start) @ to_grid
    voxels = np.zeros(size[::-1], bool)

    def map_indices(rows: np.ndarray, columns: np.ndarray, index: int, matrix: np.ndarray, shape: Any) -> Any:
        """Return which of the points lie inside `shape` under `matrix`, and their (slice, row, column) indices."""
        points = np.rint(transform_points(np.column_stack([columns, rows, np.full(len(rows), index)]), matrix))
        is_inside = ((points >= 0) & (points < shape[::-1])).all(axis=1)
        return is_inside, tuple(points[is_inside].astype(int).T[::-1])

    rows, columns = np.indices(voxels.shape[1:]).reshape(2, -1)
    for index, plane in enumerate(voxels):
        is_inside, mask_indices = map_indices(rows, columns, index, np.linalg.inv(to_crop), mask.voxels.shape)
        plane.ravel()[is_inside] = mask.voxels[mask_indices]
    for index, plane in enumerate(mask.voxels):
        rows, columns = np.nonzero(plane)
        voxels[map_indices(rows, columns, index, to_crop, voxels.shape)[1]] = True
    return build_mask(voxels, _translate(np.eye(4), start))
