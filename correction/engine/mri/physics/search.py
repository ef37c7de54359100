"""Estimates the motion of one slice, in rounds: lines that one round explains improve the next round's prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from correction.engine.mri.physics.assignment import PoseAssigner
from correction.engine.mri.physics.kspace import LineMotion, scale_lines
from correction.engine.mri.physics.matching import MAX_LINE_FREQUENCY, LineMatcher, compute_search_scale
from correction.engine.mri.physics.prediction import predict_lines
from correction.engine.mri.physics.reconstruction import SliceProblem

MAX_ROUNDS = 3
MIN_CORRUPTION_PROBABILITY = 0.3
# Lines 0 and 1 define the rest pose.
FIRST_MOVABLE_LINE = 2
MIN_CONFIDENCE = 2.0
# Later rounds also retest alternate runs of this many explained lines, which a narrow gap predicts better.
RETEST_RUN_LINES = 6
PREDICTION_PRIOR_PRECISION = 0.1


@dataclass(frozen=True)
class MotionEstimate:
    """confidence: (lines,) the z-score of each line's poses."""

    motion: LineMotion
    confidence: Tensor

    @property
    def is_line_explained(self) -> Tensor:
        return self.confidence > MIN_CONFIDENCE


def estimate_motion(problem: SliceProblem, neighbours: Sequence[Tensor], round_count: int) -> MotionEstimate:
    """neighbours: estimates of the adjacent slices, as `predict_lines` takes them."""
    kspace, probabilities = problem.kspace, problem.corruption_probabilities
    line_indices = torch.arange(len(probabilities), device=probabilities.device)
    is_suspect = (probabilities > MIN_CORRUPTION_PROBABILITY) & (line_indices >= FIRST_MOVABLE_LINE)
    is_in_band = kspace.line_frequencies < MAX_LINE_FREQUENCY / compute_search_scale(kspace)
    rest = LineMotion(probabilities.new_zeros(1, 3), line_indices.new_zeros(len(line_indices), 2))
    estimate = MotionEstimate(rest, torch.zeros_like(probabilities))
    first_prediction = predict_lines(kspace, problem.estimate, neighbours, is_suspect)
    for round_index in range(min(round_count, MAX_ROUNDS)):
        is_fixed = estimate.is_line_explained & (line_indices // RETEST_RUN_LINES % 2 == round_index % 2)
        is_tested = is_suspect & ~is_fixed
        lines = torch.nonzero(is_tested & is_in_band)[:, 0]
        if not len(lines):
            continue
        fixed_motion = LineMotion(estimate.motion.poses, estimate.motion.pose_indices * is_fixed[:, None])
        if is_fixed.any():
            image = problem.fit_real_part(
                fixed_motion, (~is_tested).float(), first_prediction, PREDICTION_PRIOR_PRECISION
            )
            image = problem.estimate + scale_lines(image - problem.estimate, is_suspect)
            prediction = predict_lines(kspace, image, neighbours, is_tested)
        else:
            prediction = first_prediction
        matcher = LineMatcher(kspace, problem.acquired, prediction, lines)
        assignment = PoseAssigner(matcher, lines, probabilities, fixed_motion).find_motion()
        estimate = MotionEstimate(assignment.motion, estimate.confidence.index_put((lines,), assignment.confidence))
        if not estimate.is_line_explained.any():
            break
    return estimate
