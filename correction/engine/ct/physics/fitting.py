"""Gauss-Newton refinement of each slab's motion, from its scan and an estimate of the motion-free volume.

All slices of a slab share their motion, so the fit uses the slab's mean slice. Images are HU + 1000.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.shapes import blur_slices
from correction.engine.ct.physics.images import compute_gradient_magnitude, downsample_images
from correction.engine.ct.physics.priors import build_knot_precision, compute_knot_penalty
from correction.engine.ct.physics.slabs import CONTEXT
from correction.engine.simulation.ct.scanner import Discretization, Scanner
from correction.engine.simulation.ct.trajectory import Trajectory

GRID = Discretization(size=128, pixel_mm=2.0, view_count=64, context=CONTEXT, rank=3)
KERNEL_MM = 0.55
# The residual's standard deviation is NOISE_HU in flat tissue, and EDGE_MM times the gradient at an edge.
NOISE_HU, EDGE_MM = 4.0, 0.2
# The scale of the Cauchy loss, in standard deviations.
OUTLIER_SCALE = 1.5
# Residuals are correlated, so this area is weighted as one independent measurement.
CORRELATION_MM2 = 60.0
# A mean slice below this level was clipped at air in most of its slices.
CLIPPED_MEAN = 2.0
FAN_STD, MAX_FAN = 0.6, 2.5
KNOT_DAMPING, ANGLE_DAMPING = 1.0, 100.0
STEP_SIZE = 0.9
# Kernel widths for the no-motion hypothesis, so that blur from a soft kernel is not attributed to motion.
STATIC_KERNELS_MM = (0.0, 0.6, 1.0, 1.5)


@dataclass(frozen=True)
class MeanSlabs:
    """At 1 mm. scan: (slabs, 256, 256). window: (slabs, 2·CONTEXT + 1, 256, 256), the estimate with its neighbours."""

    scan: Tensor
    window: Tensor
    slice_spacing_mm: Tensor

    def compute_edge_strength(self) -> Tensor:
        """Return the mean gradient magnitude of the scan and the estimate, in HU/mm."""
        return (
            blur_slices(
                compute_gradient_magnitude(self.scan) + compute_gradient_magnitude(self.window[:, CONTEXT]), 1.5
            )
            / 2
        )


class MotionFit:
    def __init__(self, slabs: MeanSlabs) -> None:
        self.scan, self.window = downsample_images(slabs.scan, GRID.size), downsample_images(slabs.window, GRID.size)
        self.slice_spacing_mm = slabs.slice_spacing_mm
        self.std = (
            (downsample_images(slabs.compute_edge_strength(), GRID.size) * EDGE_MM).square_().add_(NOISE_HU**2).sqrt_()
        )

    def predict_scan(self, trajectory: Trajectory, kernel_mm: float = KERNEL_MM) -> Tensor:
        return self._build_scanner(trajectory, kernel_mm).forward(self.window)[:, 0]

    def compute_misfit(self, predicted: Tensor) -> Tensor:
        """Return, per slab, twice the negative log-likelihood of the scan."""
        losses = (self._compute_residual(predicted) / OUTLIER_SCALE).square().log1p()
        return losses.sum((1, 2)) * (OUTLIER_SCALE**2 * GRID.pixel_mm**2 / CORRELATION_MM2)

    def compute_static_misfit(self, trajectory: Trajectory) -> Tensor:
        """Return the lowest misfit without motion, in the estimate's pose or in the mean pose of `trajectory`."""
        mean_pose = trajectory.knots.mean(1, keepdim=True).expand_as(trajectory.knots)
        misfits = []
        for knots in (mean_pose, torch.zeros_like(mean_pose)):
            unblurred_scan = self.predict_scan(Trajectory(knots, trajectory.start_angle, trajectory.fan), 0)
            misfits += [
                self.compute_misfit(blur_slices(unblurred_scan, kernel_mm / GRID.pixel_mm + 1e-3))
                for kernel_mm in STATIC_KERNELS_MM
            ]
        return torch.stack(misfits).amin(0)

    def compute_loss(self, trajectory: Trajectory, predicted: Tensor) -> Tensor:
        return self.compute_misfit(predicted) + compute_knot_penalty(trajectory.knots)

    def select_trajectory(self, candidates: Sequence[Trajectory]) -> Trajectory:
        """Return, per slab, the candidate with the lowest loss."""
        losses = torch.stack([self.compute_loss(candidate, self.predict_scan(candidate)) for candidate in candidates])
        slab_count = len(self.scan)
        best_indices = losses.nan_to_num(torch.inf).argmin(0) * slab_count + torch.arange(
            slab_count, device=losses.device
        )
        return Trajectory.concatenate(candidates)[best_indices]

    def search_start_angle(self, trajectory: Trajectory, offsets: Sequence[float]) -> Trajectory:
        """Return, per slab, `trajectory` with the start-angle offset (0 or one of `offsets`, radians) of lowest loss.

        A discrete search is needed because streaks are too narrow for gradient steps.
        """
        return self.select_trajectory([trajectory, *(trajectory.move_seam(offset) for offset in offsets)])

    def refine_trajectory(self, trajectory: Trajectory, step_count: int) -> Trajectory:
        """Return `trajectory` after `step_count` reweighted Gauss-Newton steps that share one Jacobian.

        A step that does not decrease a slab's loss is rejected, and that slab's step size is halved.
        """
        predicted_scan, jacobian = self._build_scanner(trajectory, KERNEL_MM).linearize(self.window)
        jacobian = (jacobian / self.std[:, None]).flatten(2)
        loss = self.compute_loss(trajectory, predicted_scan)
        step_size = torch.full_like(loss, STEP_SIZE)
        for _ in range(step_count):
            update = self._solve_step(trajectory, predicted_scan, jacobian) * step_size[:, None]
            candidate = Trajectory(
                trajectory.knots + update[:, :-2].unflatten(1, (-1, 6)),
                trajectory.start_angle + update[:, -2],
                (trajectory.fan + update[:, -1]).clamp(-MAX_FAN, MAX_FAN),
            )
            candidate_scan = self.predict_scan(candidate)
            candidate_loss = self.compute_loss(candidate, candidate_scan)
            is_better = candidate_loss < loss
            trajectory, loss = candidate.select(is_better, trajectory), candidate_loss.where(is_better, loss)
            predicted_scan = candidate_scan.where(is_better[:, None, None], predicted_scan)
            step_size = step_size.where(is_better, step_size / 2)
        return trajectory

    def _build_scanner(self, trajectory: Trajectory, kernel_mm: float) -> Scanner:
        return Scanner(GRID, trajectory, self.slice_spacing_mm, torch.full_like(self.slice_spacing_mm, kernel_mm))

    def _compute_residual(self, predicted: Tensor) -> Tensor:
        return (self.scan - predicted.where(self.scan > CLIPPED_MEAN, predicted.clamp(min=0))) / self.std

    def _solve_step(self, trajectory: Trajectory, predicted: Tensor, jacobian: Tensor) -> Tensor:
        residual = self._compute_residual(predicted)
        is_informative = (predicted > 0) | (self.scan > CLIPPED_MEAN)
        weights = is_informative * (GRID.pixel_mm**2 / CORRELATION_MM2) / (1 + (residual / OUTLIER_SCALE).square())
        weighted_jacobian = jacobian * weights.flatten(1)[:, None]
        precision = F.pad(build_knot_precision(trajectory.knots), (0, 2, 0, 2))
        precision[:, -1, -1] = FAN_STD**-2
        fan_deviation = trajectory.fan - trajectory.fan.round().clamp(-1, 1)
        deviation = torch.cat([F.pad(trajectory.knots.flatten(1), (0, 1)), fan_deviation[:, None]], dim=1)
        gradient = weighted_jacobian @ residual.flatten(1)[..., None] - precision @ deviation[..., None]
        hessian = weighted_jacobian @ jacobian.mT + precision
        hessian.diagonal(dim1=1, dim2=2).add_(KNOT_DAMPING)[:, -2] += ANGLE_DAMPING
        return torch.linalg.solve_ex(hessian, gradient)[0][..., 0]
