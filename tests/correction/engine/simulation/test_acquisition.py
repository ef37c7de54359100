import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation as Turn

from correction.engine.simulation.ct.acquisition import simulate_acquisition
from correction.engine.simulation.ct.motion import GantryRotation, Motion

SIZE, PIXEL_MM = 96, 2.0
HEIGHTS = np.arange(20) * 2.5
IN_PLANE_MM = (np.arange(SIZE) - (SIZE - 1) / 2) * PIXEL_MM
POINTS = np.stack(np.meshgrid(HEIGHTS - HEIGHTS.mean(), IN_PLANE_MM, IN_PLANE_MM, indexing="ij")[::-1], axis=-1)
BLOBS = {(40, -25, 3): 1000, (-30, 45, -4): 1500, (0, 0, 0): 600}


def evaluate_gaussian_blobs(points):
    return sum(hu * np.exp(-((points - centre) ** 2).sum(-1) / (2 * 9**2)) for centre, hu in BLOBS.items()) - 1000


def simulate_scan(*rotations, **settings):
    motion_free = torch.tensor(evaluate_gaussian_blobs(POINTS)).float()
    return simulate_acquisition(motion_free, PIXEL_MM, HEIGHTS, Motion(0, list(rotations)), **settings).numpy()


@pytest.mark.parametrize(
    "pose", [[0] * 6, [7, -4, 0, 0, 0, 0], [0, 0, 2.5, 0, 0, 0], [0, 0, 0, 0, 0, 5], [3, 2, -1, 5, -4, 3]]
)
def test_a_head_in_a_constant_pose_is_reconstructed_in_that_pose(pose):
    rotation_matrix = Turn.from_euler("xyz", pose[3:], degrees=True).as_matrix()
    expected = evaluate_gaussian_blobs((POINTS - pose[:3]) @ rotation_matrix)
    assert abs(simulate_scan(GantryRotation(2, "mild", 70, [pose] * 5)) - expected)[8:12].max() < 50


@pytest.mark.parametrize("radius", [595, 400])
def test_each_view_uses_the_pose_at_its_acquisition_time(radius):
    """The reference computes exact line integrals along each fan ray, then weighted fan-beam back-projection."""
    rotation = GantryRotation(
        2, "severe", 30, [[0] * 6, [4, 1, 1, 0, 2, 1], [9, -3, 2, 2, 3, 4], [5, -8, 0, 4, 1, 2], [2] * 6]
    )
    view_count, step, z = 240, 1.8 / radius, POINTS[10, 0, 0, 2]
    fan_angles, lags = np.arange(-90, 91) * step, np.arange(-180, 181)
    kernel = np.where(lags % 2, -1 / (np.pi * np.sin(lags * step + 1e-12)) ** 2, (lags == 0) / (4 * step**2)) / 2
    expected = np.full((SIZE, SIZE), -1000.0)
    poses = CubicSpline(np.linspace(0, 1, 5), rotation.poses, bc_type="natural")(np.arange(view_count) / view_count)
    for view, pose in enumerate(poses):
        rotation_matrix, shift = Turn.from_euler("xyz", pose[3:], degrees=True).as_matrix(), pose[:3]
        angle = np.radians(30) + 2 * np.pi * view / view_count
        source = np.array([-radius * np.cos(angle), -radius * np.sin(angle), z])
        rays = np.stack([np.cos(angle + fan_angles), np.sin(angle + fan_angles), 0 * fan_angles], axis=-1)
        ray_offsets = {hu: np.cross(rotation_matrix @ centre + shift - source, rays) for centre, hu in BLOBS.items()}
        line_integrals = sum(
            hu * 9 * np.sqrt(2 * np.pi) * np.exp(-(d**2).sum(-1) / 162) for hu, d in ray_offsets.items()
        )
        filtered_projection = np.convolve(line_integrals * radius * np.cos(fan_angles), kernel, "valid") * step
        offset = (POINTS[10, ..., 0] - source[0] + 1j * (POINTS[10, ..., 1] - source[1])) * np.exp(-1j * angle)
        expected += (
            np.interp(np.angle(offset), fan_angles, filtered_projection) / abs(offset) ** 2 * (2 * np.pi / view_count)
        )
    artifact_mae = abs(expected - evaluate_gaussian_blobs(POINTS[10])).mean()
    assert abs(simulate_scan(rotation, source_mm=radius)[10] - expected).mean() < 0.12 * artifact_mae


def test_motion_free_slabs_are_copied_exactly():
    result = simulate_scan(GantryRotation(2, "mild", 0, [[3] * 6] * 5))
    assert np.flatnonzero((result != evaluate_gaussian_blobs(POINTS).astype(np.float32)).any(axis=(1, 2))).tolist() == [
        8,
        9,
        10,
        11,
    ]


def test_an_object_in_a_corner_of_the_image_is_scanned_without_streaks():
    motion_free = torch.full((4, 64, 64), -1000.0)
    motion_free[:, 2:10, 2:10] = 0
    result = simulate_acquisition(
        motion_free, 2.0, HEIGHTS[:4], Motion(0, [GantryRotation(0, "mild", 0, [[0] * 6] * 5)])
    )
    assert (result - motion_free)[:, 5:7, 5:7].abs().max() < 30
    assert (result - motion_free)[:, 16:, 16:].abs().max() < 15
