"""Resampling between a scan's native pixels and the models' working grid of 256×256 pixels at 1 mm."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.align import warp_slices
from correction.engine.core.intensity import compand_hu, expand_to_hu
from correction.engine.core.shapes import SIZE
from imaging.modalities import AIR_HU
from imaging.values import MAX_UNDECLARED_PADDING_HU
from imaging.volume import Volume

DEFAULT_SLICE_SPACING_MM = 2.5
# The maximum of the standard HU scale and of the training data. On an extended scale, metal is ten times higher.
MAX_HU = 3071
# Native fine detail is attenuated where the correction is well above this, since it belongs to the replaced tissue.
DETAIL_ATTENUATION_HU = 80.0


@dataclass(frozen=True)
class CorrectedSlices:
    """The slices `indices`, each (256, 256) HU, before and after correction. `before` has `transforms` applied."""

    indices: np.ndarray
    before: Tensor
    after: Tensor
    transforms: Tensor | None = None


class WorkingStack:
    """A volume on the working grid. Slices are resampled on demand, so memory is independent of the slice count."""

    def __init__(self, axial: Volume, device: torch.device) -> None:
        self.voxels, self.device = axial.voxels, device
        self.pixel_mm = axial.spacing[1:]
        spacings = np.diff(axial.slice_coordinates)
        self.slice_spacing_mm = axial.spacing[0] * (float(np.median(spacings)) if len(spacings) else 1)
        self.z_positions_mm = axial.slice_coordinates * axial.spacing[0]
        self.stride = max(1, round(DEFAULT_SLICE_SPACING_MM / self.slice_spacing_mm))
        is_tissue = self.voxels[:: len(self) // 16 + 1] > -300
        rows, columns = (
            _AxisResampler(is_tissue.sum(axis=(0, 2 - axis)), self.pixel_mm[axis], device) for axis in (0, 1)
        )
        self.rows, self.columns = rows, columns

    def __len__(self) -> int:
        return len(self.voxels)

    def read_slices(self, indices: np.ndarray) -> Tensor:
        density = self._read_native_slices(indices).clamp_(AIR_HU, MAX_HU) - AIR_HU
        return self.rows.to_working_matrix @ density @ self.columns.to_working_matrix.T + AIR_HU

    def to_native(self, corrected: CorrectedSlices) -> np.ndarray:
        """Apply `corrected` to the native slices, preserving detail finer than 1 mm."""
        source_hu = self._read_native_slices(corrected.indices)
        native_hu, metal_excess_hu = source_hu.clamp(AIR_HU, MAX_HU), (source_hu - MAX_HU).clamp_(min=0)
        if corrected.transforms is not None:
            origin_mm = (self.rows.origin_mm, self.columns.origin_mm)
            native_hu = warp_slices(native_hu, corrected.transforms, self.pixel_mm, origin_mm).clamp_(min=AIR_HU)
            if metal_excess_hu.any():
                metal_excess_hu = warp_slices(
                    metal_excess_hu, corrected.transforms, self.pixel_mm, origin_mm, "nearest"
                )
        # Interpolating in HU would ring from the skull into the brain.
        input_hu, corrected_hu = (
            expand_to_hu(self.rows.to_native_matrix @ compand_hu(images) @ self.columns.to_native_matrix.T)
            for images in (corrected.before, corrected.after)
        )
        output_hu = corrected_hu + (native_hu - input_hu) / (
            1 + ((corrected_hu - input_hu) / DETAIL_ATTENUATION_HU).square()
        )
        output_hu = torch.where(self.rows.is_covered[:, None] & self.columns.is_covered, output_hu, native_hu)
        output_hu = torch.where(metal_excess_hu > 0, metal_excess_hu + MAX_HU, output_hu.clamp_(AIR_HU, MAX_HU))
        return torch.where(source_hu <= MAX_UNDECLARED_PADDING_HU, source_hu, output_hu).cpu().numpy()

    def _read_native_slices(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(self.voxels[indices].astype(np.float32, order="C")).to(self.device)


class _AxisResampler:
    """Resampling along rows or columns. It is the identity if `pixel_mm` is 1."""

    def __init__(self, tissue_counts: np.ndarray, pixel_mm: float, device: torch.device) -> None:
        extent_mm = len(tissue_counts) * pixel_mm
        centres = (np.arange(len(tissue_counts)) + 0.5) * pixel_mm
        max_offset_mm = max(extent_mm - SIZE, 0) / 2
        offset_mm = np.clip(
            np.average(centres, weights=tissue_counts + 1e-6) - extent_mm / 2, -max_offset_mm, max_offset_mm
        )
        start_mm = round((extent_mm / 2 + offset_mm - SIZE / 2) / pixel_mm) * pixel_mm
        self.origin_mm = start_mm + SIZE / 2 - extent_mm / 2
        distance = torch.tensor(abs(start_mm + np.arange(SIZE)[:, None] + 0.5 - centres), device=device)
        box_mm = max(1, pixel_mm)
        self.to_working_matrix = (((box_mm + pixel_mm) / 2 - distance).clamp(0, pixel_mm) / box_mm).float()
        inner_weights, outer_weights = (
            (1.5 * distance - 2.5) * distance**2 + 1,
            ((2.5 - 0.5 * distance) * distance - 4) * distance + 2,
        )
        cubic_weights = (torch.where(distance < 1, inner_weights, outer_weights) * (distance < 2)).T
        self.to_native_matrix = (cubic_weights / cubic_weights.sum(1, keepdim=True).clamp(min=0.1)).float()
        self.is_covered = distance.amin(0) <= 0.501
