"""A clean scan as a stack of slices in contrast units, with the tissue masks that the measurements use.

A contrast unit is 1 HU for CT, and 1/200 of the reference intensity for MR, so that one set of contrasts and
tolerances serves both. Arrays are (slices, rows, columns).
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import ndimage

from correction.engine.core.axial import AxialView, validate_ct_volume
from correction.engine.core.intensity import BONE_HU, SOFT_TISSUE_WINDOW
from correction.engine.core.mr_stack import MriStack
from imaging.modalities import AIR_HU, MR, get_modality
from imaging.values import cast_voxels
from imaging.volume import Volume

MR_REFERENCE_UNITS = 200
# MR values below this are air or bone. It exceeds the contrast of the darkest finding.
MR_TISSUE_THRESHOLD = 30
LOCAL_RANGE_RADIUS_MM = 2


class Anatomy(ABC):
    """source: the clean scan. spacing: mm between slices, rows and columns.

    tissue_window: the range to which values are clipped before smoothing, so that bone does not spread into tissue.
    response_window: the range in which a finding is visible. display_window: that of the gallery.
    edge_window: the range in which sharpness is measured. It excludes padding and metal, which a model may clip.
    """

    tissue_window: tuple[float, float]
    response_window: tuple[float, float]
    display_window: tuple[float, float]
    edge_window: tuple[float, float]
    max_tissue_value: float

    def __init__(self, source: Volume, spacing: tuple[float, ...]) -> None:
        self.source, self.spacing = source, np.array(spacing)
        self.voxel_ml = float(self.spacing.prod()) / 1000
        self.values = self.read_values(source)

    @abstractmethod
    def read_values(self, volume: Volume) -> np.ndarray:
        """Return the float32 stack of `volume`, which is on the grid of `source`, in contrast units."""

    @abstractmethod
    def build_volume(self, values: np.ndarray) -> Volume:
        """Return the inverse of `read_values`, with the dtype of `source`."""

    @abstractmethod
    def find_tissue(self, values: np.ndarray) -> np.ndarray:
        """Return where `values`, which may be degraded, show soft tissue."""

    @property
    @abstractmethod
    def boundary_mask(self) -> np.ndarray:
        """The skull, against which rim findings lie."""

    @property
    @abstractmethod
    def interior_mask(self) -> np.ndarray:
        """The soft tissue at least 6 mm from bone and air."""

    @cached_property
    def tissue_mask(self) -> np.ndarray:
        return self.find_tissue(self.values)

    @cached_property
    def organ_mask(self) -> np.ndarray:
        """`interior_mask` extended to the skull."""
        return self.tissue_mask & self.dilate_in_plane(self.interior_mask, 6)

    @cached_property
    def near_skull_mask(self) -> np.ndarray:
        """The part of `organ_mask` that is 2 to 6 mm from `boundary_mask`."""
        is_adjacent, is_near = (self.dilate_in_plane(self.boundary_mask, radius_mm) for radius_mm in (2, 6))
        return self.organ_mask & is_near & ~is_adjacent

    @cached_property
    def local_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and maximum of the smoothed scan within LOCAL_RANGE_RADIUS_MM of each voxel."""
        smoothed_values, size = self.smooth_soft_tissue(self.values), self.compute_filter_size(0, LOCAL_RANGE_RADIUS_MM)
        return ndimage.minimum_filter(smoothed_values, size), ndimage.maximum_filter(smoothed_values, size)

    def smooth_in_plane(self, values: np.ndarray, sigma_mm: float = 1) -> np.ndarray:
        return ndimage.gaussian_filter(values, sigma_mm / self.spacing[1:], axes=(1, 2))

    def smooth_soft_tissue(self, values: np.ndarray, sigma_mm: float = 1) -> np.ndarray:
        return self.smooth_in_plane(values.astype(np.float32).clip(*self.tissue_window), sigma_mm)

    def dilate_in_plane(self, mask: np.ndarray, radius_mm: float) -> np.ndarray:
        return ndimage.maximum_filter(mask, self.compute_filter_size(0, radius_mm))

    def compute_filter_size(self, z_radius_mm: float, in_plane_radius_mm: float) -> np.ndarray:
        radii_mm = np.array([z_radius_mm, in_plane_radius_mm, in_plane_radius_mm])
        return 2 * np.round(radii_mm / self.spacing).astype(int) + 1


class CtAnatomy(Anatomy):
    tissue_window = SOFT_TISSUE_WINDOW
    response_window = (-50, BONE_HU)
    display_window = (-10, 100)
    edge_window = (AIR_HU, 1000)
    max_tissue_value = 100

    def __init__(self, source: Volume) -> None:
        self.axial_view = AxialView(source)
        super().__init__(source, self.axial_view.volume.spacing)

    def read_values(self, volume: Volume) -> np.ndarray:
        return np.ascontiguousarray(AxialView(volume).volume.voxels, np.float32)

    def build_volume(self, values: np.ndarray) -> Volume:
        return self.axial_view.restore_orientation(cast_voxels(values, self.source.voxels.dtype))

    def find_tissue(self, values: np.ndarray) -> np.ndarray:
        return (values >= 0) & (values <= self.max_tissue_value)

    @cached_property
    def boundary_mask(self) -> np.ndarray:
        return self.values > BONE_HU

    @cached_property
    def interior_mask(self) -> np.ndarray:
        """Only the largest component is included, which excludes the eyes and neck muscles."""
        is_tissue = abs(self.smooth_in_plane(self.values) - 40) < 60
        labels, _ = ndimage.label(~self.dilate_in_plane(~is_tissue, 6))
        return self.tissue_mask & (labels == np.bincount(labels[labels > 0], minlength=2)[1:].argmax() + 1)


class MriAnatomy(Anatomy):
    tissue_window = response_window = edge_window = (-np.inf, np.inf)
    display_window = (0, MR_REFERENCE_UNITS)
    max_tissue_value = np.inf

    def __init__(self, source: Volume) -> None:
        stack = MriStack(source)
        self.axis, self.unit = stack.axis, np.float32(stack.reference_intensity / MR_REFERENCE_UNITS)
        super().__init__(source, (source.spacing[stack.axis], *stack.pixel_mm))

    def read_values(self, volume: Volume) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(volume.voxels, self.axis, 0), np.float32) / self.unit

    def build_volume(self, values: np.ndarray) -> Volume:
        voxels = cast_voxels(np.moveaxis(values, 0, self.axis) * self.unit, self.source.voxels.dtype)
        return self.source.replace_voxels(np.ascontiguousarray(voxels))

    def find_tissue(self, values: np.ndarray) -> np.ndarray:
        return values > MR_TISSUE_THRESHOLD

    @cached_property
    def boundary_mask(self) -> np.ndarray:
        return ~self.find_tissue(self.smooth_in_plane(self.values))

    @cached_property
    def interior_mask(self) -> np.ndarray:
        return self.tissue_mask & ~self.dilate_in_plane(self.boundary_mask, 6)


def build_anatomy(clean: Volume) -> Anatomy:
    """Return the anatomy for `clean.modality`. Raise InputError if the values do not fit that modality."""
    if get_modality(clean.modality) is MR:
        return MriAnatomy(clean)
    validate_ct_volume(clean)
    return CtAnatomy(clean)
