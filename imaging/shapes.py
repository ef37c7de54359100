"""Lines, angles and regions drawn on a plane of a display grid, and their measures.

A display grid's in-plane axes are parallel to patient axes, and gantry tilt is a shear between its slices.
"""

from dataclasses import dataclass
from enum import StrEnum
from itertools import product

import numpy as np

from imaging.patient_axes import NORMAL_AXES
from readerstudy.common.errors import InputError

# Allows for coordinates that are rounded to 0.01 voxel.
COPLANAR_TOLERANCE_VOXELS = 0.1


class ShapeKind(StrEnum):
    LINE = "line"
    ANGLE = "angle"
    BOX = "box"
    ELLIPSE = "ellipse"
    OUTLINE = "outline"


@dataclass(frozen=True)
class Shape:
    """`points` has one (column, row, slice) per vertex, on a grid with `affine` and `grid_shape` (slice, row, column).

    A box or an ellipse has two opposite corners of its bounding box, and an angle has its vertex in the middle.
    """

    kind: ShapeKind
    plane: str
    points: np.ndarray
    affine: np.ndarray
    grid_shape: tuple[int, ...]

    @property
    def points_mm(self) -> np.ndarray:
        return self.points @ self.affine[:3, :3].T

    @property
    def plane_axes(self) -> list[int]:
        return [axis for axis in range(3) if axis != NORMAL_AXES[self.plane]]

    @property
    def plane_points_mm(self) -> np.ndarray:
        return self.points_mm[:, self.plane_axes]

    @property
    def steps_mm(self) -> np.ndarray:
        """The voxel size along each patient axis."""
        in_plane_steps = np.abs(self.affine[:3, :2]).sum(axis=1)
        return np.where(in_plane_steps > 1e-6, in_plane_steps, np.abs(self.affine[:3, 2]))

    @property
    def is_coplanar(self) -> bool:
        axis = NORMAL_AXES[self.plane]
        return bool(np.ptp(self.points_mm[:, axis]) <= COPLANAR_TOLERANCE_VOXELS * self.steps_mm[axis])


def measure_shape(shape: Shape, voxels: np.ndarray) -> dict[str, float]:
    """Return `length_mm`, `angle_degrees`, or a region's `area_mm2`, `mean`, `sd` and `voxel_count` in `voxels`."""
    if not shape.is_coplanar:
        raise InputError(f"The points of the {shape.kind} are not on one {shape.plane} slice.")
    points = shape.plane_points_mm
    if shape.kind is ShapeKind.LINE:
        return {"length_mm": float(np.linalg.norm(points[1] - points[0]))}
    if shape.kind is ShapeKind.ANGLE:
        first_arm, second_arm = (complex(*(end - points[1])) for end in (points[0], points[2]))
        if not first_arm or not second_arm:
            raise InputError("An angle needs three different points.")
        return {"angle_degrees": abs(float(np.angle(second_arm / first_arm, deg=True)))}
    return {"area_mm2": compute_area(shape), **summarize_voxels(voxels, sample_region(shape))}


def compute_area(shape: Shape) -> float:
    """Return the area of a region in mm². An outline that crosses itself has the area of its enclosed samples."""
    points = shape.plane_points_mm
    if shape.kind is not ShapeKind.OUTLINE:
        return float(np.ptp(points, axis=0).prod()) * (np.pi / 4 if shape.kind is ShapeKind.ELLIPSE else 1)
    # The even-odd rule, integrated over thin strips. The shoelace formula would subtract one lobe from another.
    strip_edges, strip_height = np.linspace(points[:, 1].min(), points[:, 1].max(), 1001, retstep=True)
    crossings = np.sort(_find_crossings(points, strip_edges[:-1] + strip_height / 2), axis=1)
    pair_count = crossings.shape[1] // 2
    return float(np.nansum(crossings[:, 1::2] - crossings[:, : 2 * pair_count : 2]) * strip_height)


def _find_crossings(vertices: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Return the x at which each edge of a polygon crosses each of `ys`, or NaN, with shape (y, edge)."""
    (start_x, start_y), (end_x, end_y) = vertices.T, np.roll(vertices, -1, axis=0).T
    is_crossed = (start_y > ys[:, None]) != (end_y > ys[:, None])
    slopes = np.divide(end_x - start_x, end_y - start_y, out=np.zeros(len(vertices)), where=end_y != start_y)
    return np.where(is_crossed, start_x + (ys[:, None] - start_y) * slopes, np.nan)


def _compute_mask(shape: Shape, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Return which samples of the region's bounding box are inside it, with shape (y, x)."""
    points = shape.plane_points_mm
    if shape.kind is ShapeKind.BOX:
        return np.ones((len(ys), len(xs)), dtype=bool)
    if shape.kind is ShapeKind.ELLIPSE:
        (center_x, center_y), (radius_x, radius_y) = points.mean(axis=0), np.ptp(points, axis=0) / 2
        return np.hypot((xs - center_x) * radius_y, (ys[:, None] - center_y) * radius_x) <= radius_x * radius_y
    crossings = _find_crossings(points, ys)
    rows, edges = np.nonzero(~np.isnan(crossings))
    toggles = np.zeros((len(ys), len(xs) + 1), dtype=bool)
    np.logical_xor.at(toggles, (rows, np.searchsorted(xs, crossings[rows, edges])), True)
    return np.logical_xor.accumulate(toggles, axis=1)[:, :-1]


def sample_region(shape: Shape, oversampling: int = 1) -> np.ndarray:
    """Return the (column, row, slice) of the pixel centres in a region, or of `oversampling`² samples per pixel."""
    matrix, normal_axis = shape.affine[:3, :3], NORMAL_AXES[shape.plane]
    is_acquired_plane = not np.abs(matrix[normal_axis, :2]).max() > 1e-6
    origin = matrix[:, 2] * round(shape.points[0, 2]) if is_acquired_plane else np.zeros(3)
    grid_corners = np.array(list(product(*((-0.5, size - 0.5) for size in shape.grid_shape[::-1])))) @ matrix.T
    lower = np.maximum(shape.points_mm.min(axis=0), grid_corners.min(axis=0)) - origin
    upper = np.minimum(shape.points_mm.max(axis=0), grid_corners.max(axis=0)) - origin
    steps = shape.steps_mm / oversampling
    xs, ys = (
        origin[axis] + steps[axis] * np.arange(np.ceil(lower[axis] / steps[axis]), upper[axis] // steps[axis] + 1)
        for axis in shape.plane_axes
    )
    rows, columns = np.nonzero(_compute_mask(shape, xs, ys))
    samples = np.empty((len(rows), 3))
    samples[:, shape.plane_axes] = np.column_stack([xs[columns], ys[rows]])
    samples[:, normal_axis] = shape.points_mm[:, normal_axis].mean()
    return samples @ np.linalg.inv(matrix).T


def summarize_voxels(voxels: np.ndarray, samples: np.ndarray) -> dict[str, float]:
    """Return the `mean`, sample `sd` and `voxel_count` of the distinct voxels nearest to `samples`.

    `samples` are (column, row, slice). Interpolating at them would underestimate the noise.
    """
    indices = np.floor(samples[:, ::-1] + 0.5).astype(np.int64)
    indices = indices[((indices >= 0) & (indices < voxels.shape)).all(axis=1)]
    flat_indices = np.sort(np.ravel_multi_index(tuple(indices.T), voxels.shape))
    flat_indices = flat_indices[np.diff(flat_indices, prepend=-1) > 0]
    if len(flat_indices) < 2:
        raise InputError("A region must contain at least 2 voxels of the image. Draw it larger.")
    values = voxels[np.unravel_index(flat_indices, voxels.shape)].astype(np.float64)
    return {"mean": float(values.mean()), "sd": float(values.std(ddof=1)), "voxel_count": len(values)}
