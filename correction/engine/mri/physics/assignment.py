"""Assigns a pose to both sides of each line: the most likely path of a hidden Markov model over pairs of poses."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from correction.engine.mri.physics.kspace import LineMotion
from correction.engine.mri.physics.matching import LineMatcher

# In units of log-likelihood: the cost for one side to change its pose, and the gain for which a pose is kept.
SWITCH_COST, MIN_POSE_GAIN = 5.0, 20.0
LINE_NETWORK_WEIGHT = 0.7
# Above this z-score the log-likelihood grows linearly, so that one line cannot decide for its neighbours.
MAX_GAUSSIAN_SCORE = 8.0
IMPOSSIBLE = -1e4
SEARCH_PASS_COUNT = 2
CONFIDENCE_SMOOTHING_LINES = 1.5


@dataclass(frozen=True)
class Assignment:
    """fitted_sides: (2, tested lines, readout), the part of each target that the pose of each side explains.

    confidence: (tested lines,) the z-score of the side with less support, given the other side.
    """

    motion: LineMotion
    fitted_sides: Tensor
    confidence: Tensor


class PoseAssigner:
    """Decides `lines`. Lines that are moved in `fixed_motion` keep their poses, and all others are at rest."""

    def __init__(
        self, matcher: LineMatcher, lines: Tensor, corruption_probabilities: Tensor, fixed_motion: LineMotion
    ) -> None:
        self.matcher, self.lines, self.fixed_motion = matcher, lines, fixed_motion
        self.fixed_pose_count = int(fixed_motion.pose_indices.max()) + 1
        self.rest_priors = -LINE_NETWORK_WEIGHT * corruption_probabilities[lines].logit(1e-3).clamp(min=0)
        # A switch is cheaper where the line network sees the edge of a block.
        edges = corruption_probabilities.diff(prepend=corruption_probabilities[:1]).abs()
        self.switch_costs = (SWITCH_COST * (1 - 0.7 * edges)).cpu().numpy()

    def find_motion(self) -> Assignment:
        """Alternate between searching for poses in what is still unexplained, and assigning lines to poses."""
        assignment = self._assign_lines(self.fixed_motion.poses)
        for pass_index in range(SEARCH_PASS_COUNT):
            new_poses = self.matcher.search_poses(self.matcher.targets - assignment.fitted_sides.sum(0))
            assignment = self._assign_lines(torch.cat([assignment.motion.poses, new_poses]))
            min_pose_gain = MIN_POSE_GAIN if pass_index == SEARCH_PASS_COUNT - 1 else 0
            assignment = self._assign_lines(self._refine_poses(assignment), min_pose_gain)
        return assignment

    def _refine_poses(self, assignment: Assignment) -> Tensor:
        """Refine each pose that has more lines under test than fixed lines."""
        poses = assignment.motion.poses.clone()
        for pose_index in range(1, len(poses)):
            has_pose = (assignment.motion.pose_indices[self.lines] == pose_index).T
            if has_pose.any(0).sum() > (self.fixed_motion.pose_indices == pose_index).any(1).sum():
                residuals = self.matcher.targets - (assignment.fitted_sides * ~has_pose[..., None]).sum(0)
                poses[pose_index] = self.matcher.refine_pose(poses[pose_index], residuals, has_pose.any(0))
        return poses

    def _assign_lines(self, poses: Tensor, min_pose_gain: float = 0) -> Assignment:
        templates = self.matcher.build_templates(poses)
        vectors = torch.view_as_real(templates).flatten(2).transpose(0, 1)
        scores = (vectors * torch.view_as_real(self.matcher.targets).flatten(1)[:, None]).sum(2)
        overlaps = vectors @ vectors.mT
        kept_indices, path = self._select_poses(self._compute_log_likelihoods(scores, overlaps), min_pose_gain)
        motion = LineMotion(poses[kept_indices], torch.from_numpy(path).to(poses.device))

        sides = torch.tensor(kept_indices, device=poses.device)[motion.pose_indices[self.lines]].T
        rows = torch.arange(len(self.lines), device=poses.device)
        side_scores, overlap = scores[rows, sides], overlaps[rows, sides[0], sides[1]]
        amplitudes = (side_scores.sum(0) / _compute_pair_energy(overlap)).clamp(min=0)
        partial_scores = (side_scores - overlap * side_scores.flip(0)) * (1.001 - overlap.square()).abs().rsqrt()
        confidence = self._smooth_within_segments(partial_scores, motion).amin(0) * (sides[0] != sides[1])
        return Assignment(motion, amplitudes[:, None] * templates[sides, rows], confidence)

    def _compute_log_likelihoods(self, scores: Tensor, overlaps: Tensor) -> np.ndarray:
        """Return (all lines, poses, poses): the likelihood that a line is a multiple of two templates' sum."""
        pair_scores = ((scores[:, :, None] + scores[:, None]) * _compute_pair_energy(overlaps).rsqrt()).clamp(min=0)
        gaussian_scores = pair_scores.clamp(max=MAX_GAUSSIAN_SCORE)
        tested_likelihoods = gaussian_scores * (pair_scores - gaussian_scores / 2) - 1
        tested_likelihoods[:, 0, 0] += 1 + self.rest_priors
        first_sides, second_sides = self.fixed_motion.pose_indices.T
        likelihoods = scores.new_full((len(first_sides), *overlaps.shape[1:]), IMPOSSIBLE)
        all_lines = torch.arange(len(first_sides), device=scores.device)
        likelihoods[all_lines, first_sides, second_sides] = likelihoods[all_lines, second_sides, first_sides] = 0
        likelihoods[self.lines] = tested_likelihoods
        return likelihoods.cpu().numpy()

    def _select_poses(self, log_likelihoods: np.ndarray, min_pose_gain: float) -> tuple[list[int], np.ndarray]:
        """Drop poses that are unused or gain too little. Return the other poses' indices, and the path over those."""

        def find_path(indices: list[int]) -> tuple[np.ndarray, float]:
            return find_best_path(log_likelihoods[:, indices][:, :, indices], self.switch_costs)

        kept_indices = list(range(log_likelihoods.shape[1]))
        while True:
            path, score = find_path(kept_indices)
            positions = range(self.fixed_pose_count, len(kept_indices))
            if unused_positions := set(positions) - set(path.flat):
                kept_indices = np.delete(kept_indices, list(unused_positions)).tolist()
                continue
            if not min_pose_gain or not positions:
                return kept_indices, path
            gains = [score - find_path(np.delete(kept_indices, position).tolist())[1] for position in positions]
            if min(gains) > min_pose_gain:
                return kept_indices, path
            del kept_indices[positions[np.argmin(gains)]]

    def _smooth_within_segments(self, values: Tensor, motion: LineMotion) -> Tensor:
        segments = motion.label_segments()[self.lines]
        distances = (self.lines[:, None] - self.lines).abs()
        weights = (segments[:, None] == segments) * (-distances / CONFIDENCE_SMOOTHING_LINES).exp()
        return values @ weights / weights.sum(0)


def find_best_path(log_likelihoods: np.ndarray, switch_costs: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the (lines, 2) Viterbi path through `log_likelihoods`, (lines, poses, poses), and its score.

    switch_costs: (lines,) the cost for one side to have another pose than in the previous line.
    """
    scores, score_history = np.zeros_like(log_likelihoods[0]), []
    for line_likelihoods, cost in zip(log_likelihoods, switch_costs, strict=True):
        scores = np.maximum(scores, scores.max(0) - cost)
        scores = np.maximum(scores, scores.max(1, keepdims=True) - cost) + line_likelihoods
        score_history.append(scores)
    pose_count = len(scores)
    is_switch = 1 - np.eye(pose_count, dtype=np.float32)
    path = [divmod(int(scores.argmax()), pose_count)]
    for previous_scores, cost in zip(score_history[-2::-1], switch_costs[:0:-1], strict=True):
        switch_counts = is_switch[path[-1][0], :, None] + is_switch[path[-1][1]]
        path.append(divmod(int((previous_scores - cost * switch_counts).argmax()), pose_count))
    return np.array(path[::-1]), float(scores.max())


def _compute_pair_energy(overlaps: Tensor) -> Tensor:
    """Return the squared norm of the sum of two unit templates, bounded below where they cancel."""
    return (2 + 2 * overlaps).clamp(min=0.3)
