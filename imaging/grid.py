"""Resamples a case's arms to one grid, so that matrix size, slice count and voxel size do not unblind readers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import permutations

import numpy as np

from imaging.modalities import get_modality
from imaging.mr_scale import Rescale, compute_rescales, compute_window_rescales
from imaging.planes import get_acquisition_axis
from imaging.rendering import compute_window_presets
from imaging.resample import resample_axis, resample_slices
from imaging.values import MAX_VOXELS
from imaging.volume import Volume
from readerstudy.common.errors import InputError

# A fraction of the default window width, above the noise and most ghosting artefacts.
ANATOMY_THRESHOLD_FRACTION = 0.1
MARGIN_MM = np.array([0, 5, 5])
GRID_TOLERANCE_MM = 1e-3
# A fitted grid's voxel limit is the larger of MIN_GRID_VOXEL_LIMIT and MAX_GRID_GROWTH times the largest arm's size.
MIN_GRID_VOXEL_LIMIT, MAX_GRID_GROWTH = 2**27, 8
# An axis with at least this ratio to the median spacing is the slice axis of the acquisition.
THICK_SLICE_RATIO = 1.2
# The LPS directions of the displayed column, row and slice axes, by the patient axis that is normal to the plane.
DISPLAY_AXES = {
    0: np.array([[0, 1, 0], [0, 0, -1], [1, 0, 0]]),
    1: np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
    2: np.eye(3),
}


@dataclass(frozen=True)
class Grid:
    """`shape` and `spacing` (mm) are in the order (slices, rows, columns)."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]


PAPER_GRID = Grid((50, 256, 256), (2.5, 1.0, 1.0))


def get_air_level(volume: Volume) -> int:
    return get_modality(volume.modality).air_level


def compute_anatomy_threshold(volume: Volume) -> float:
    """Return the voxel value above which a voxel counts as anatomy."""
    if (threshold := get_modality(volume.modality).anatomy_threshold) is not None:
        return threshold
    return ANATOMY_THRESHOLD_FRACTION * compute_window_presets(volume)[0].width


def get_viewing_plane(volume: Volume) -> int:
    """Return the LPS axis normal to the display plane: the acquisition's, or 2 (axial) for near-isotropic CT."""
    if not get_modality(volume.modality).has_axial_default:
        return int(abs(volume.affine[:3, 2 - get_acquisition_axis(volume)]).argmax())
    axis_spacings = np.linalg.norm(volume.affine[:3, :3], axis=0)
    if axis_spacings.max() < THICK_SLICE_RATIO * np.median(axis_spacings):
        return 2
    return int(abs(volume.affine[:3, axis_spacings.argmax()]).argmax())


def reorient_for_display(volume: Volume, plane: int | None = None) -> Volume:
    """Return `volume` with axes permuted and flipped to radiological convention (patient's left on the right)."""
    plane = get_viewing_plane(volume) if plane is None else plane
    directions = volume.affine[:3, :3] / np.linalg.norm(volume.affine[:3, :3], axis=0)
    cosines = DISPLAY_AXES[plane] @ directions
    axis_order = max(permutations(range(3)), key=lambda axes: abs(cosines[range(3), axes]).sum())
    if volume.slice_indices is not None and axis_order[2] != 2:
        uniform_indices = np.arange(volume.slice_indices[0], volume.slice_indices[-1] + 0.5)
        voxels = resample_axis(
            volume.voxels, volume.slice_indices, uniform_indices, width=1, axis=0, fill=get_air_level(volume)
        )
        volume = replace(volume, voxels=voxels, slice_indices=None)
    voxels = volume.voxels.transpose([2 - axis for axis in reversed(axis_order)])
    affine, indices = volume.affine[:, [*axis_order, 3]], volume.slice_indices
    for axis in np.flatnonzero(cosines[range(3), axis_order] < 0).tolist():
        last_index = voxels.shape[2 - axis] - 1
        if axis == 2 and indices is not None:
            last_index, indices = indices[-1], indices[-1] - indices[::-1]
        voxels = np.flip(voxels, 2 - axis)
        affine[:, 3] += last_index * affine[:, axis]
        affine[:, axis] *= -1
    return replace(volume, voxels=voxels, affine=affine, slice_indices=indices)


def _has_same_grid(first_volume: Volume, second_volume: Volume) -> bool:
    return (
        first_volume.voxels.shape == second_volume.voxels.shape
        and np.allclose(first_volume.affine, second_volume.affine, rtol=0, atol=GRID_TOLERANCE_MM)
        and np.allclose(first_volume.slice_coordinates, second_volume.slice_coordinates, rtol=0, atol=GRID_TOLERANCE_MM)
    )


def _compute_shear(volume: Volume) -> np.ndarray:
    """Return the in-plane offset per slice that gantry tilt causes, as (vertical, horizontal) in mm."""
    row_vector, column_vector, slice_vector = volume.affine[:3, :3].T
    return np.array([slice_vector @ column_vector, slice_vector @ row_vector]) / volume.spacing[1:]


class _SourceGeometry:
    """The sample positions and anatomy bounds of a source grid, in mm along its slice normal, columns and rows."""

    def __init__(self, reference: Volume, masks: Iterable[np.ndarray]) -> None:
        """Compute the geometry of `reference`. `masks` has the `_pack_anatomy_mask` of each volume on its grid."""
        self.affine, self.shear = reference.affine, _compute_shear(reference)
        self.spacing = np.array(reference.spacing)
        self.slice_positions = reference.slice_coordinates * self.spacing[0]
        self.slice_origins = np.column_stack([self.slice_positions, np.outer(reference.slice_coordinates, self.shear)])
        self.slice_spacing = (
            float(np.median(np.diff(self.slice_positions))) if len(self.slice_positions) > 1 else self.spacing[0]
        )
        anatomy_mask = reduce(np.bitwise_or, masks)
        if not anatomy_mask.any():
            anatomy_mask[:] = 0xFF
        points, weights = [], []
        for slice_origin, packed_mask in zip(self.slice_origins, anatomy_mask, strict=True):
            if packed_mask.any():
                mask = np.unpackbits(packed_mask, axis=1, count=reference.voxels.shape[2]).view(bool)
                row_counts, column_counts = mask.sum(axis=1), mask.sum(axis=0)
                index_statistics = [(0, 0, 0), _compute_min_mean_max(row_counts), _compute_min_mean_max(column_counts)]
                points.append(slice_origin + np.transpose(index_statistics) * self.spacing)
                weights.append(row_counts.sum())
        minima, centroids, maxima = np.swapaxes(points, 0, 1)
        self.anatomy_min, self.anatomy_max = minima.min(axis=0), maxima.max(axis=0)
        self.anatomy_centroid = np.average(centroids, axis=0, weights=weights)
        # If set, it replaces the origin that centres a grid on the anatomy.
        self.fixed_origin: np.ndarray | None = None

    def _get_scan_to_mm(self) -> np.ndarray:
        scan_to_mm = np.diag([*self.spacing[::-1], 1])
        scan_to_mm[:2, 2] = self.shear[::-1]
        return scan_to_mm

    def locate_patient_point(self, point: np.ndarray) -> np.ndarray:
        """Return the position of `point`, in patient LPS millimetres, along the slice normal, columns and rows."""
        return (self._get_scan_to_mm() @ np.linalg.solve(self.affine, [*point, 1]))[2::-1]

    def compute_origin(self, grid: Grid) -> np.ndarray:
        """Return the origin in mm that centres `grid` on the anatomy, or aligns a short grid with the vertex."""
        span = (np.array(grid.shape) - 1) * grid.spacing
        is_too_small = self.anatomy_max - self.anatomy_min > span
        origin = np.where(is_too_small, self.anatomy_centroid, (self.anatomy_min + self.anatomy_max) / 2) - span / 2
        if is_too_small[0]:
            origin[0] = self.anatomy_max[0] - span[0]
        if self.fixed_origin is not None:
            origin = self.fixed_origin
        # Snap to the source sample positions to avoid unnecessary interpolation.
        step = np.array([self.slice_spacing, *self.spacing[1:]])
        return self.anatomy_min + np.ceil((origin - self.anatomy_min) / step - 0.5 - GRID_TOLERANCE_MM) * step

    def compute_patient_transform(self, grid: Grid) -> np.ndarray:
        """Return the 4×4 map from (column, row, slice, 1) of `grid` to this scan's patient LPS millimetres."""
        grid_to_mm = np.diag([*grid.spacing[::-1], 1])
        grid_to_mm[:3, 3] = self.compute_origin(grid)[::-1]
        return self.affine @ np.linalg.solve(self._get_scan_to_mm(), grid_to_mm)

    def resample_volume(self, volume: Volume, grid: Grid) -> Iterator[np.ndarray]:
        """Yield the slices of `volume` on `grid`."""
        origin, air_level = self.compute_origin(grid), get_air_level(volume)
        targets = [origin[axis] + np.arange(grid.shape[axis]) * grid.spacing[axis] for axis in range(3)]

        def resample_in_plane(index: int) -> np.ndarray:
            pixels = np.maximum(volume.voxels[index], air_level)
            for axis in (1, 2):
                source = self.slice_origins[index, axis] + np.arange(volume.voxels.shape[axis]) * self.spacing[axis]
                pixels = resample_axis(
                    pixels, source, targets[axis], width=grid.spacing[axis], axis=axis - 1, fill=air_level
                )
            return pixels

        return resample_slices(
            resample_in_plane, self.slice_positions, targets[0], width=grid.spacing[0], fill=air_level
        )


def _pack_anatomy_mask(volume: Volume) -> np.ndarray:
    """Return one bit per voxel, packed along rows: whether it exceeds `compute_anatomy_threshold(volume)`."""
    threshold = compute_anatomy_threshold(volume)
    return np.array([np.packbits(pixels > threshold, axis=1) for pixels in volume.voxels])


def _compute_min_mean_max(counts: np.ndarray) -> tuple[float, float, float]:
    nonzero_indices = np.flatnonzero(counts)
    return nonzero_indices[0], np.average(nonzero_indices, weights=counts[nonzero_indices]), nonzero_indices[-1]


def _fit_grid(geometries: list[_SourceGeometry]) -> Grid:
    """Return a grid that covers all anatomy in `geometries`, with their minimum pixel and maximum slice spacing.

    The former preserves in-plane detail. The latter is needed because thin slices cannot be recovered from thick ones.
    """
    pixel_spacing = min(geometry.spacing[1:].min() for geometry in geometries)
    spacing = np.array([max(geometry.slice_spacing for geometry in geometries), pixel_spacing, pixel_spacing])
    extent = np.max([geometry.anatomy_max - geometry.anatomy_min for geometry in geometries], axis=0) + 2 * MARGIN_MM
    shape = np.ceil(extent / spacing - GRID_TOLERANCE_MM).astype(int) + 1
    return Grid(tuple(shape.tolist()), tuple(spacing.tolist()))


def _anchor_geometries(
    geometries: list[_SourceGeometry], anchors: np.ndarray, grid: Grid | None
) -> tuple[list[_SourceGeometry], Grid]:
    """Return `geometries` with origins that put each arm's anchor at one position of the grid, and that grid.

    A given `grid` is centred on the anchors. Otherwise the grid is fitted to the anatomy of all arms.
    """
    positions = np.array([geometry.locate_patient_point(a) for geometry, a in zip(geometries, anchors, strict=True)])
    if grid:
        start = -(np.array(grid.shape) - 1) * grid.spacing / 2
    else:
        spacing = _fit_grid(geometries).spacing
        start = ([geometry.anatomy_min for geometry in geometries] - positions).min(axis=0) - MARGIN_MM
        end = ([geometry.anatomy_max for geometry in geometries] - positions).max(axis=0) + MARGIN_MM
        shape = np.ceil((end - start) / spacing - GRID_TOLERANCE_MM).astype(int) + 1
        grid = Grid(tuple(shape.tolist()), spacing)
    anchored_geometries = list(map(copy, geometries))
    for geometry, position in zip(anchored_geometries, positions, strict=True):
        geometry.fixed_origin = position + start
    return anchored_geometries, grid


def compute_arm_rescales(loaders: Sequence[Callable[[], Volume]], modality_code: str) -> list[Rescale]:
    """Return the `Rescale` that brings each arm to the value range of the others."""
    modality = get_modality(modality_code)
    if modality.unit:
        return [Rescale()] * len(loaders)
    if modality.is_projection:
        return compute_window_rescales(load() for load in loaders)
    return compute_rescales([compute_window_presets(load())[0] for load in loaders])


def _check_grid_size(grid: Grid, volumes: Sequence[Volume]) -> None:
    largest_size = max(volume.voxels.size for volume in volumes)
    if math.prod(grid.shape) > min(MAX_VOXELS, max(MIN_GRID_VOXEL_LIMIT, MAX_GRID_GROWTH * largest_size)):
        raise InputError(
            f"its arms need a common grid of {'×'.join(map(str, grid.shape[::-1]))} voxels, because one has pixels of "
            f"{grid.spacing[1]:.3g} mm; check their voxel spacing"
        )


def _drop_voxels(volume: Volume) -> Volume:
    """Return `volume` with its voxels replaced by a broadcast array of the same shape, which uses no memory."""
    return volume.replace_voxels(np.broadcast_to(np.int16(0), volume.voxels.shape))


class CommonGrid:
    """The display grid of a case's arms. Arms are loaded on demand, so only one is in memory at a time.

    If all arms share a uniform grid, their voxels and its shear are preserved. Otherwise each arm retains its slice
    plane and is centred, with one translation for arms that share a grid. There is no registration, which would blur
    only some arms. If `grid` is None, it is fitted to the anatomy of all arms.

    anchors: a point in each arm's patient coordinates, (arms, 3). The arms are aligned at these instead of centred.
    rescales: by default, `compute_arm_rescales` of `loaders`.

    The transforms of studies launched by release 0.1.0 are recomputed with this class, so its output must not change.
    """

    def __init__(
        self,
        loaders: Sequence[Callable[[], Volume]],
        grid: Grid | None = None,
        *,
        anchors: np.ndarray | None = None,
        rescales: Sequence[Rescale] | None = None,
    ) -> None:
        self._loaders = loaders
        self._plane = get_viewing_plane(loaders[0]())
        self._geometries = geometries = [_drop_voxels(reorient_for_display(load(), self._plane)) for load in loaders]
        reference = geometries[0]
        self._rescales = rescales or compute_arm_rescales(loaders, reference.modality)
        reference_indices = [
            next(i for i, other in enumerate(geometries) if _has_same_grid(geometry, other)) for geometry in geometries
        ]
        # One entry per arm; empty if no arm is resampled.
        self._source_geometries: list[_SourceGeometry] = []
        shear = np.zeros(2)
        is_aligned = anchors is None or np.allclose(anchors, anchors[0], rtol=0, atol=GRID_TOLERANCE_MM)
        if grid is None and reference.slice_indices is None and not any(reference_indices) and is_aligned:
            grid, shear = Grid(reference.voxels.shape, reference.spacing), _compute_shear(reference)
        else:
            source_geometries = {
                reference_index: self._locate_anatomy(reference_index, reference_indices)
                for reference_index in set(reference_indices)
            }
            self._source_geometries = [source_geometries[reference_index] for reference_index in reference_indices]
            if anchors is not None:
                self._source_geometries, grid = _anchor_geometries(self._source_geometries, anchors, grid)
            grid = grid or _fit_grid(self._source_geometries)
            _check_grid_size(grid, geometries)
        self._grid, self._affine = grid, np.eye(4)
        self._affine[:3, :3] = DISPLAY_AXES[self._plane].T * grid.spacing[::-1]
        self._affine[:3, 2] += shear[::-1] @ DISPLAY_AXES[self._plane][:2]

    @property
    def resampling_grid(self) -> Grid | None:
        """The grid to which the arms are resampled, or None if they keep their voxels."""
        return self._grid if self._source_geometries else None

    def _load_arm(self, index: int) -> Volume:
        return reorient_for_display(self._rescales[index].apply(self._loaders[index]()), self._plane)

    def _locate_anatomy(self, reference_index: int, reference_indices: list[int]) -> _SourceGeometry:
        masks = (
            _pack_anatomy_mask(self._load_arm(index))
            for index, arm_reference_index in enumerate(reference_indices)
            if arm_reference_index == reference_index
        )
        return _SourceGeometry(self._geometries[reference_index], masks)

    def resample_arm(self, index: int) -> Volume:
        """Return arm `index` as int16 in display order, with the common affine and only its window in `fields`.

        Values are clipped to the air level, because values below it are scanner-specific.
        """
        volume, reference = self._load_arm(index), self._geometries[0]
        slices = (
            self._source_geometries[index].resample_volume(volume, self._grid)
            if self._source_geometries
            else volume.voxels
        )
        voxels = np.empty(self._grid.shape, np.int16)
        for slice_index, pixels in enumerate(slices):
            voxels[slice_index] = _convert_to_int16(pixels, get_air_level(reference))
        fields = {name: value for name, value in volume.fields.items() if name in ("WindowCenter", "WindowWidth")}
        return Volume(voxels, self._affine, reference.modality, fields=fields)

    def compute_patient_transform(self, index: int) -> np.ndarray:
        """Return the 4×4 map from displayed (column, row, slice, 1) to the LPS millimetres of arm `index`."""
        if self._source_geometries:
            return self._source_geometries[index].compute_patient_transform(self._grid)
        return self._geometries[index].affine


def resample_to_common_grid(volumes: Sequence[Volume], grid: Grid | None = None) -> list[Volume]:
    """Return `CommonGrid.resample_arm` for each of `volumes`, all in memory."""
    common_grid = CommonGrid([partial(replace, volume) for volume in volumes], grid)
    return [common_grid.resample_arm(index) for index in range(len(volumes))]


def _convert_to_int16(values: np.ndarray, air_level: int) -> np.ndarray:
    values = values.clip(air_level, np.iinfo(np.int16).max)
    return (values if values.dtype.kind == "i" else np.rint(values)).astype(np.int16)
