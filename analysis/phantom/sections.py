"""A scan as axial slices in millimetres, and access to one slice in phantom coordinates."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from analysis.phantom.design import Disc
from imaging.modalities import AIR_HU
from imaging.volume import Volume
from readerstudy.common.errors import InputError

GRID_TOLERANCE_MM = 0.01


@dataclass(frozen=True, eq=False)
class SliceStack:
    """Axial slices in LPS order: columns increase to the patient's left, rows posteriorly, and slices superiorly.

    voxels: (slices, rows, columns) in HU.
    corners: per slice, the position of its first pixel as x + iy, in patient millimetres along the slice axes.
    z: per slice, millimetres along the normal.
    pixel: width + i·height of a pixel.
    slice_numbers: per slice, its 1-based index in the file's order.
    """

    voxels: np.ndarray
    corners: np.ndarray
    z: np.ndarray
    pixel: complex
    slice_numbers: np.ndarray

    @classmethod
    def from_volume(cls, volume: Volume) -> "SliceStack":
        steps = volume.affine[:3, 2::-1].T
        directions = np.abs(steps / np.linalg.norm(steps, axis=1, keepdims=True))
        slice_axis = int(directions[:, 2].argmax())
        row_axis, column_axis = sorted({0, 1, 2} - {slice_axis}, key=lambda axis: directions[axis, 0])
        voxels = volume.voxels.transpose(slice_axis, row_axis, column_axis)
        if slice_axis != 0 and volume.slice_indices is not None:
            raise InputError("its slices are unevenly spaced and not axial; give the axial series.")
        coordinates = volume.slice_coordinates if slice_axis == 0 else np.arange(len(voxels))
        corners = volume.affine[:3, 3] + np.outer(coordinates, steps[slice_axis])
        in_plane_steps = []
        for axis, step, patient_axis in ((2, steps[column_axis], 0), (1, steps[row_axis], 1)):
            if step[patient_axis] < 0:
                corners = corners + step * (voxels.shape[axis] - 1)
                voxels, step = np.flip(voxels, axis), -step
            in_plane_steps.append(step)
        width, height = np.linalg.norm(in_plane_steps, axis=1)
        x, y = in_plane_steps[0] / width, in_plane_steps[1] / height
        z = corners @ np.cross(x, y)
        order = slice(None, None, 1 if z[-1] >= z[0] else -1)
        origins = corners @ x + 1j * (corners @ y)
        return cls(voxels[order], origins[order], z[order], complex(width, height), np.arange(1, len(z) + 1)[order])

    @property
    def slice_spacing(self) -> float:
        """The median distance between slices, in millimetres."""
        return float(np.median(np.diff(self.z))) if len(self.z) > 1 else 0.0

    def has_same_grid(self, other: "SliceStack") -> bool:
        return self.voxels.shape == other.voxels.shape and all(
            np.allclose(positions, other_positions, rtol=0, atol=GRID_TOLERANCE_MM)
            for positions, other_positions in (
                (self.z, other.z),
                (self.corners, other.corners),
                (self.pixel, other.pixel),
            )
        )

    def get_section(self, index: int, transform: "PhantomTransform") -> "Section":
        return Section(
            self.voxels[index], complex(self.corners[index]), self.pixel, transform, int(self.slice_numbers[index])
        )


@dataclass(frozen=True)
class PhantomTransform:
    """The in-plane pose of the phantom. `rotation` is a unit complex number. A feet-first phantom is `mirrored`."""

    centre: complex
    rotation: complex
    mirrored: bool

    def map_to_scan(self, points: np.ndarray | complex) -> np.ndarray:
        return self.centre + self.rotation * (-np.conj(points) if self.mirrored else np.asarray(points))

    def map_to_phantom(self, points: np.ndarray | complex) -> np.ndarray:
        rotated_points = (np.asarray(points) - self.centre) / self.rotation
        return -np.conj(rotated_points) if self.mirrored else rotated_points


@dataclass(frozen=True, eq=False)
class Section:
    """One slice, (rows, columns) in HU. Its methods accept and return points in phantom coordinates."""

    pixels: np.ndarray
    corner: complex
    pixel: complex
    transform: PhantomTransform
    slice_number: int

    @property
    def pixel_size(self) -> float:
        return max(self.pixel.real, self.pixel.imag)

    @property
    def image_centre(self) -> complex:
        """The centre of the image, in phantom coordinates."""
        return complex(self.map_to_points(*((np.array(self.pixels.shape) - 1) / 2)))

    def map_to_indices(self, points: np.ndarray | complex) -> np.ndarray:
        """Return the fractional (row, column) of each of `points`, stacked on a new first axis."""
        offsets = self.transform.map_to_scan(points) - self.corner
        return np.array([offsets.imag / self.pixel.imag, offsets.real / self.pixel.real])

    def map_to_points(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.transform.map_to_phantom(self.corner + columns * self.pixel.real + 1j * rows * self.pixel.imag)

    def get_bounding_box(self, disc: Disc) -> tuple[slice, slice]:
        """Return the row and column slices that enclose `disc`, clipped to the image."""
        radius_pixels = disc.radius / np.array([self.pixel.imag, self.pixel.real])
        centre = self.map_to_indices(disc.centre)
        start = np.clip(np.ceil(centre - radius_pixels), 0, self.pixels.shape).astype(int)
        stop = np.clip(np.floor(centre + radius_pixels) + 1, 0, self.pixels.shape).astype(int)
        return slice(start[0], stop[0]), slice(start[1], stop[1])

    def get_disc_pixels(self, disc: Disc) -> tuple[np.ndarray, np.ndarray]:
        """Return the uninterpolated HU of the pixels centred in `disc`, and their offsets from `disc.centre`."""
        box = self.get_bounding_box(disc)
        offsets = self.map_to_points(*np.ogrid[box]) - disc.centre
        mask = np.abs(offsets) <= disc.radius
        return self.pixels[box][mask].astype(float), offsets[mask]

    def get_disc_values(self, disc: Disc) -> np.ndarray:
        return self.get_disc_pixels(disc)[0]

    def sample_points(self, points: np.ndarray) -> np.ndarray:
        """Return the linearly interpolated HU at `points`, or `AIR_HU` outside the image."""
        return ndimage.map_coordinates(
            self.pixels, self.map_to_indices(points), output=np.float32, order=1, cval=AIR_HU
        )


def compute_block_means(pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Average blocks of `rows` × `columns` pixels over the last two axes. Incomplete blocks are dropped."""
    height, width = pixels.shape[-2] // rows, pixels.shape[-1] // columns
    row_sums = pixels[..., : height * rows, :].reshape(*pixels.shape[:-2], height, rows, -1).sum(-2, dtype=np.float32)
    return np.sum([row_sums[..., i : width * columns : columns] for i in range(columns)], axis=0) / (rows * columns)


def compute_robust_sd(values: np.ndarray) -> float:
    """Estimate the standard deviation of `values` from their median absolute deviation."""
    return float(1.4826 * np.median(np.abs(values - np.median(values))))
