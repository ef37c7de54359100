import numpy as np
import pytest

from imaging.shapes import Shape, ShapeKind, measure_shape
from readerstudy.common.errors import InputError

VOXELS = np.random.default_rng(0).integers(-100, 100, (8, 40, 30))
# Columns 0.5 mm apart, rows 1 mm and slices 3 mm.
AFFINE = np.diag([0.5, 1, 3, 1])
SLICES, ROWS, COLUMNS = np.indices(VOXELS.shape)


def measure(kind, points, plane="axial", affine=AFFINE):
    return measure_shape(Shape(ShapeKind(kind), plane, np.array(points, dtype=float), affine, VOXELS.shape), VOXELS)


def test_lengths_and_angles_are_in_millimetres_not_voxels():
    assert measure("line", [(0, 0, 2), (6, 4, 2)]) == {"length_mm": 5}
    assert measure("line", [(0, 7, 0), (8, 7, 1)], "coronal") == {"length_mm": 5}
    assert measure("angle", [(8, 4, 2), (0, 0, 2), (0, 9, 2)])["angle_degrees"] == pytest.approx(45)


@pytest.mark.parametrize("tilt_mm", [0, 0.7])
@pytest.mark.parametrize(
    ("kind", "points", "mask", "area"),
    [
        ("box", [(9.5, 20.5), (3.5, 10.5)], (abs(COLUMNS - 6.5) < 3) & (abs(ROWS - 15.5) < 5), 30),
        ("box", [(-9, -9), (2.5, 1.5)], (COLUMNS < 3) & (ROWS < 2), 60.375),
        ("ellipse", [(3.9, 14.9), (16.1, 25.1)], np.hypot((COLUMNS - 10) / 6.1, (ROWS - 20) / 5.1) < 1, 48.868),
        ("outline", [(0.5, 0.5), (20.7, 0.5), (0.5, 20.7)], (COLUMNS > 0) & (ROWS > 0) & (COLUMNS + ROWS < 22), 102.01),
    ],
)
def test_a_region_has_the_statistics_of_the_voxels_whose_centres_it_contains(kind, points, mask, area, tilt_mm):
    affine = AFFINE.copy()
    affine[1, 2] = tilt_mm
    values = VOXELS[mask & (SLICES == 3)]
    expected = {"area_mm2": area, "mean": values.mean(), "sd": values.std(ddof=1), "voxel_count": len(values)}
    assert measure(kind, [(*point, 3) for point in points], affine=affine) == pytest.approx(expected, rel=1e-4)


def test_a_region_on_a_reformatted_plane_has_one_voxel_per_slice_and_row():
    assert measure("box", [(5, 9.5, 0.5), (5, 19.5, 4.5)], "sagittal")["mean"] == VOXELS[1:5, 10:20, 5].mean()


def test_both_lobes_of_a_crossed_outline_count():
    assert measure("outline", [(0, 0, 0), (20, 20, 0), (0, 20, 0), (20, 0, 0)])["area_mm2"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("kind", "points", "message"),
    [
        ("line", [(0, 0, 0), (5, 5, 1)], "not on one axial slice"),
        ("ellipse", [(4.1, 4.1, 0), (4.4, 4.4, 0)], "at least 2 voxels"),
        ("outline", [(-9, -9, 0), (-5, -9, 0), (-5, -5, 0)], "at least 2 voxels"),
        ("angle", [(1, 1, 0), (1, 1, 0), (5, 5, 0)], "three different points"),
    ],
)
def test_a_shape_that_cannot_be_measured_is_rejected(kind, points, message):
    with pytest.raises(InputError, match=message):
        measure(kind, points)
