from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from correction.engine.core.solver import solve_conjugate_gradients
from correction.engine.mri.physics.assignment import find_best_path
from correction.engine.mri.physics.kspace import KSpace, LineMotion, MotionOperator, build_taper, scale_lines
from correction.engine.mri.physics.matrix import resize_spectrum, select_working_shape
from correction.engine.mri.physics.prediction import predict_lines
from correction.engine.mri.physics.reconstruction import SliceProblem
from correction.engine.mri.physics.search import estimate_motion
from correction.engine.simulation.mri.kspace import Movement, SliceSimulator
from tests.mr_scans import make_abdomen_volume

# Lines 20 to 29 have a different pose on each side of k-space.
MOVEMENTS = [Movement(list(range(12, 30)), (4.0, -2.0), 3.0), Movement(list(range(-44, -19)), (-3.0, 3.0), -4.0)]


def build_slice(side):
    """Return a slice with air around it. An odd `side` gives the simulator and the operator one centre of rotation."""
    image = torch.from_numpy(make_abdomen_volume(1).voxels[1] / np.float32(700))
    image = image * build_taper(image, 10)
    return torch.nn.functional.pad(image, (14, side - 174, 14, side - 174))


def build_motion(line_count, pixel_mm):
    poses = [[-movement.degrees, *np.divide(movement.shift_mm, pixel_mm)] for movement in MOVEMENTS]
    pose_indices = torch.zeros(line_count // 2 + 1, 2, dtype=torch.long)
    pose_indices[12:30, 0], pose_indices[20:45, 1] = 1, 2
    return LineMotion(torch.tensor([[0, 0, 0], *poses]).float(), pose_indices)


@pytest.mark.parametrize("pixel_mm", [(1.0, 1.0), (0.8, 1.3)])
def test_the_operator_matches_the_simulator_which_rotates_in_the_image_domain(pixel_mm):
    image = build_slice(193)
    expected = SliceSimulator(image, pixel_mm).simulate_image(MOVEMENTS)
    operator = MotionOperator(KSpace((193, 193), pixel_mm[0] / pixel_mm[1], image.device), build_motion(193, pixel_mm))
    assert (operator.compute_complex_image(image).abs() - expected).norm() < 0.08 * (image - expected).norm()


def test_the_poses_and_their_lines_are_recovered_and_their_solution_fits_better_than_that_of_wrong_poses():
    image, expected = build_slice(193), build_motion(193, (1, 1))
    acquired = SliceSimulator(image, (1.0, 1.0)).simulate_image(MOVEMENTS)
    kspace, is_moved = KSpace((193, 193), 1, image.device), expected.is_line_moved
    first_estimate = acquired - 0.5 * scale_lines(acquired, is_moved)
    problem = SliceProblem(kspace, acquired, first_estimate, torch.ones_like(image), is_moved * 0.98 + 0.01)
    estimate = estimate_motion(problem, [], 3)

    distances = torch.cdist(estimate.motion.poses, expected.poses, p=torch.inf)
    assert distances.amin(0).max() < 0.5
    actual_indices = distances.argmin(1)[estimate.motion.pose_indices]
    assert (actual_indices.sort().values != expected.pose_indices.sort().values).any(1).sum() <= 3
    result = problem.reconstruct_image(estimate.motion, estimate.confidence)
    assert (result.image - image).norm() < 0.5 * (acquired - image).norm()

    wrong_result = problem.reconstruct_image(
        replace(estimate.motion, poses=-estimate.motion.poses), estimate.confidence
    )
    assert wrong_result.misfit_ratio > 1.5 * result.misfit_ratio


def test_a_prediction_does_not_depend_on_the_lines_that_it_predicts():
    image, kspace = build_slice(192), KSpace((192, 192), 1, torch.device("cpu"))
    is_unknown = (torch.arange(97) >= 15) & (torch.arange(97) < 22)
    unknown_part = scale_lines(image, is_unknown)
    prediction = predict_lines(kspace, image, [], is_unknown)
    assert torch.allclose(predict_lines(kspace, image - 3 * unknown_part, [], is_unknown), prediction, atol=1e-3)
    assert (prediction - image).norm() < 0.8 * unknown_part.norm()


@pytest.mark.parametrize("seed", range(3))
def test_the_best_path_has_the_highest_score_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    log_likelihoods, switch_costs = rng.normal(0, 2, (4, 3, 3)), rng.uniform(0, 2, 4)

    def score_path(path):
        path = np.reshape(path, (4, 2))
        switch_counts = (np.diff(path, axis=0) != 0).sum(1)
        return log_likelihoods[range(4), *path.T].sum() - switch_counts @ switch_costs[1:]

    best_path, score = find_best_path(log_likelihoods, switch_costs)
    assert score == pytest.approx(score_path(best_path))
    assert score == pytest.approx(max(map(score_path, product(range(3), repeat=8))))


def test_conjugate_gradients_solve_each_system_of_a_batch():
    generator = torch.Generator().manual_seed(0)
    factor, right_hand_sides = torch.randn(5, 5, generator=generator), torch.randn(2, 5, generator=generator)
    remainder, variances = factor @ factor.T, torch.arange(1.0, 6)
    solutions = solve_conjugate_gradients(lambda x: x * variances, lambda x: x @ remainder, right_hand_sides, 10)
    assert torch.allclose(solutions @ (remainder + torch.diag(1 / variances)), right_hand_sides, atol=1e-3)


def test_the_working_shape_follows_the_stated_matrix_or_else_the_spectrum():
    slices = torch.randn(2, 96, 128, generator=torch.Generator().manual_seed(0))
    interpolated_slices = resize_spectrum(slices, (192, 256))
    assert torch.allclose(resize_spectrum(interpolated_slices, (96, 128)), slices, atol=0.5)
    assert select_working_shape(slices, None) == (96, 128)
    assert select_working_shape(slices, (256, 256)) == (96, 128)
    assert select_working_shape(interpolated_slices, None) == pytest.approx((104, 138), abs=8)
    assert select_working_shape(interpolated_slices, (72, 128)) == (96, 128)
