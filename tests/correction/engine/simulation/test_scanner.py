import math

import pytest
import torch

from correction.engine.core.shapes import blur_slices
from correction.engine.simulation.ct import radon
from correction.engine.simulation.ct.scanner import Discretization, Scanner
from correction.engine.simulation.ct.trajectory import Trajectory

GRID = Discretization(size=64, pixel_mm=4.0, view_count=48, context=2, rank=5)


def sample_normal_tensor(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def build_scanner(trajectory):
    return Scanner(GRID, trajectory, torch.full((len(trajectory),), 5.0), torch.full((len(trajectory),), 2.0))


@pytest.fixture
def trajectory():
    return Trajectory(2 * sample_normal_tensor(2, 5, 6), torch.tensor([0.4, 4.0]), torch.tensor([1.0, -1.5]))


@pytest.fixture
def window():
    """Return a smooth object within the field of view that varies linearly along z."""
    axis = torch.arange(64) - 31.5
    value, slope = blur_slices(1000 * sample_normal_tensor(2, 64, 64) * (torch.hypot(axis, axis[:, None]) < 22), 2)
    return (value + torch.linspace(-1, 1, 5)[:, None, None] * slope).expand(2, -1, -1, -1)


def test_the_adjoint_satisfies_the_inner_product_identity(trajectory):
    scanner, windows, scans = (
        build_scanner(trajectory),
        sample_normal_tensor(2, 7, 64, 64),
        sample_normal_tensor(2, 3, 64, 64, seed=1),
    )
    expected = (scanner.forward(windows) * scans).sum((1, 2, 3))
    assert (windows * scanner.adjoint(scans)).sum((1, 2, 3)).tolist() == pytest.approx(expected.tolist(), rel=1e-3)


@pytest.mark.parametrize("parameter", [12, 13, 14, 15, 16, 17, 30, 31])
def test_the_jacobian_agrees_with_finite_differences(trajectory, window, parameter):
    def project_with_offsets(offsets):
        knots = trajectory.knots + offsets[:30].view(5, 6)
        perturbed_trajectory = Trajectory(knots, trajectory.start_angle + offsets[30], trajectory.fan + offsets[31])
        return build_scanner(perturbed_trajectory).forward(window)[:, 0]

    step = 0.02 if parameter == 30 else 0.2
    offsets = torch.eye(32)[parameter] * step
    expected = (project_with_offsets(offsets) - project_with_offsets(-offsets)) / (2 * step)
    predicted_scan, jacobian = build_scanner(trajectory).linearize(window)
    assert torch.allclose(predicted_scan, project_with_offsets(0 * offsets), atol=0.05)
    assert (jacobian[:, parameter] - expected).norm() < 0.3 * expected.norm()


def test_a_negative_fan_is_the_opposite_start_angle(trajectory, window):
    opposite_trajectory = Trajectory(trajectory.knots, trajectory.start_angle + math.pi, -trajectory.fan)
    assert torch.allclose(
        build_scanner(opposite_trajectory).forward(window), build_scanner(trajectory).forward(window), atol=0.1
    )


def test_a_slab_s_scan_does_not_depend_on_its_batch(trajectory, window):
    batched_scans, unbatched_scan = (
        build_scanner(trajectory).forward(window),
        build_scanner(trajectory[1:]).forward(window[1:]),
    )
    assert torch.allclose(batched_scans[1:], unbatched_scan, atol=0.02)


def test_matrices_built_in_batches_produce_the_cached_result(window, monkeypatch):
    cached_projection = radon.Radon(64, 48, window.device).project(window)
    monkeypatch.setattr(radon, "MAX_CACHED_SIZE", 0)
    assert torch.allclose(radon.Radon(64, 48, window.device).project(window), cached_projection, atol=0.02)
