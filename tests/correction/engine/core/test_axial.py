from itertools import permutations, product

import numpy as np
import pytest

from correction.engine.core.axial import AxialView
from imaging.volume import Volume

VOXELS = np.arange(3 * 4 * 5, dtype=np.int16).reshape(3, 4, 5)
TILTED = np.array([[0.5, 0, 0, -9], [0, 0.6, 0, 4], [0, -0.2, 2, 7], [0, 0, 0, 1]])


def compute_voxel_positions(volume):
    k, row, column = np.unravel_index(volume.voxels.argsort(axis=None), volume.voxels.shape)
    return volume.affine @ np.stack([column, row, volume.slice_coordinates[k], np.ones(len(k))])


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_any_axis_order_and_direction_is_reoriented_to_axial_and_restored(order):
    for signs in product([1, -1], repeat=3):
        source = Volume(VOXELS, TILTED[:, [*order, 3]] * [*signs, 1])
        axial_view = AxialView(source)
        assert np.allclose(axial_view.volume.affine[:3, :3], TILTED[:3, :3])
        assert np.allclose(compute_voxel_positions(axial_view.volume), compute_voxel_positions(source))
        assert np.array_equal(axial_view.restore_orientation(axial_view.volume.voxels).voxels, VOXELS)


def test_uneven_gaps_scanned_downward_preserve_their_positions():
    source = Volume(VOXELS, np.diag([1, 1, -2.0, 1]), slice_indices=np.array([0, 1, 4.0]))
    axial_view = AxialView(source)
    assert axial_view.z_positions_mm.tolist() == [0, 6, 8]
    assert np.allclose(compute_voxel_positions(axial_view.volume), compute_voxel_positions(source))
