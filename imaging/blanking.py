"""Overwrites a rectangle of the displayed slices with air, to remove burned-in text."""

from dataclasses import dataclass

import numpy as np

from imaging.grid import get_air_level, reorient_for_display
from imaging.volume import Volume
from readerstudy.common.errors import InputError


@dataclass(frozen=True)
class Rectangle:
    """Edges in percent of a displayed slice's width and height, from its top left corner."""

    left: float
    top: float
    right: float
    bottom: float

    def __post_init__(self) -> None:
        if not (0 <= self.left < self.right <= 100 and 0 <= self.top < self.bottom <= 100):
            raise InputError("The rectangle needs left < right and top < bottom, each from 0 to 100 percent.")


def blank_rectangle(volume: Volume, rectangle: Rectangle, depth_range: tuple[float, float] = (0, 1)) -> Volume:
    """Return a copy of `volume`, in its stored axis order, with every voxel that `rectangle` intersects set to air.

    depth_range: the part of the displayed stack to blank, in fractions of its slice count.
    """
    displayed_volume = reorient_for_display(volume)
    fractions = [
        (rectangle.left / 100, rectangle.right / 100),
        (rectangle.top / 100, rectangle.bottom / 100),
        depth_range,
    ]
    # `reorient_for_display` only permutes and flips axes, so each stored axis maps to one displayed axis.
    stored_to_displayed_transform = np.linalg.solve(displayed_volume.affine, volume.affine)
    selections = []
    for axis, coordinates in enumerate(_get_coordinates(volume)):
        displayed_axis = int(abs(stored_to_displayed_transform[:3, axis]).argmax())
        displayed_coordinates = _get_coordinates(displayed_volume)[displayed_axis]
        start, stop = np.round(np.multiply(fractions[displayed_axis], len(displayed_coordinates)), 6)
        first_index = min(int(start), len(displayed_coordinates) - 1)
        selected_coordinates = displayed_coordinates[first_index : max(first_index + 1, int(np.ceil(stop)))]
        positions = (
            stored_to_displayed_transform[displayed_axis, axis] * coordinates
            + stored_to_displayed_transform[displayed_axis, 3]
        )
        selections.append(
            np.flatnonzero((positions > selected_coordinates[0] - 1e-3) & (positions < selected_coordinates[-1] + 1e-3))
        )
    voxels = volume.voxels.copy()
    voxels[np.ix_(*selections[::-1])] = get_air_level(volume)
    return volume.replace_voxels(voxels)


def _get_coordinates(volume: Volume) -> list[np.ndarray]:
    """Return the column, row and slice coordinates that are the inputs of `volume.affine`."""
    _, row_count, column_count = volume.voxels.shape
    return [np.arange(column_count), np.arange(row_count), volume.slice_coordinates]
