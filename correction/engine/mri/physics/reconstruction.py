"""MAP estimation of a motion-free slice from its acquired magnitude and its motion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from correction.engine.core.shapes import blur_slices
from correction.engine.core.solver import solve_conjugate_gradients
from correction.engine.mri.physics.kspace import KSpace, LineMotion, MotionOperator, build_taper, scale_lines

ITERATION_COUNT, GAUSS_NEWTON_STEP_COUNT = 6, 2
# Relative to the precision of an explained line: that of the prior at its mean expected error, and its upper limit.
PRIOR_PRECISION, MAX_PRIOR_PRECISION = 0.04, 3.0
# The typical diagonal entry of the data term's normal matrix, which the preconditioner adds to the prior's.
DATA_CURVATURE = 0.5
BORDER_PIXELS = 20
FULL_CONFIDENCE, MIN_CONFIDENCE_FRACTION = 4.5, 0.05


@dataclass(frozen=True)
class Reconstruction:
    """misfit_ratio: the mean error with which `image` in motion gives the scan, over that of the estimate at rest."""

    image: Tensor
    misfit_ratio: float


@dataclass(frozen=True)
class SliceProblem:
    """One acquired slice with the network's outputs for it. Images are (readout, phase).

    estimate: the prior's mean. expected_error: its mean absolute error. corruption_probabilities: one for each line.
    """

    kspace: KSpace
    acquired: Tensor
    estimate: Tensor
    expected_error: Tensor
    corruption_probabilities: Tensor

    def reconstruct_image(self, motion: LineMotion, confidence: Tensor) -> Reconstruction:
        """Return the image that explains the acquired magnitude. A line that is not explained follows `estimate`."""
        line_weights = torch.where(
            motion.is_line_moved,
            (confidence / FULL_CONFIDENCE).clamp(MIN_CONFIDENCE_FRACTION, 1).square(),
            (1 - self.corruption_probabilities) ** 4,
        )
        relative_precision = (self.expected_error.mean() / self.expected_error).square()
        prior_precision = (PRIOR_PRECISION * relative_precision).clamp(max=MAX_PRIOR_PRECISION)
        image = self.fit_real_part(motion, line_weights, self.estimate, prior_precision).clamp(min=0)
        operator = MotionOperator(self.kspace, self._orient_sides(motion, image))
        for _ in range(GAUSS_NEWTON_STEP_COUNT):
            forward = _linearize_magnitude(operator, image)
            image = self._solve(forward, line_weights, self._border_weights, self.estimate, prior_precision, image)
            image = image.clamp(min=0)
        misfit = (operator.compute_complex_image(image).abs() - self.acquired) * self._border_weights
        return Reconstruction(image, float(misfit.abs().mean() / (self.acquired - self.estimate).abs().mean()))

    def fit_real_part(
        self, motion: LineMotion, line_weights: Tensor, prior_mean: Tensor, prior_precision: Tensor | float
    ) -> Tensor:
        """Fit the tissue alone, where the magnitude is near the real part and the order of the sides has no effect."""
        forward = MotionOperator(self.kspace, motion).compute_real_part
        return self._solve(forward, line_weights, self._tissue_weights, prior_mean, prior_precision, prior_mean)

    @cached_property
    def _ghost_power(self) -> Tensor:
        return blur_slices((self.acquired - self.estimate).square(), 3) + 1e-9

    @cached_property
    def _border_weights(self) -> Tensor:
        """Near the border the scan shows tissue that has moved in from outside the field, which the model lacks."""
        return build_taper(self.acquired, BORDER_PIXELS)

    @cached_property
    def _tissue_weights(self) -> Tensor:
        signal_power = blur_slices(self.estimate, 2).square()
        return self._border_weights * (signal_power / (signal_power + 2 * self._ghost_power)).sqrt()

    def _solve(
        self,
        forward: Callable[[Tensor], Tensor],
        line_weights: Tensor,
        pixel_weights: Tensor,
        prior_mean: Tensor,
        prior_precision: Tensor | float,
        initial_image: Tensor,
    ) -> Tensor:
        """Minimise the weighted misfit of `forward`, which is linear, plus the prior's quadratic penalty."""
        variable = initial_image.detach().requires_grad_()
        predicted_image = forward(variable)

        def backproject(residual: Tensor) -> Tensor:
            """Weight `residual`, and apply the adjoint of `forward`, which is the gradient of an inner product."""
            weighted_residual = pixel_weights * scale_lines(pixel_weights * residual, line_weights)
            return torch.autograd.grad((predicted_image * weighted_residual).sum(), variable, retain_graph=True)[0]

        misfit = self.acquired - predicted_image.detach()
        gradient = backproject(misfit) - prior_precision * (initial_image - prior_mean)
        update = solve_conjugate_gradients(
            lambda images: images / (prior_precision + DATA_CURVATURE),
            lambda images: backproject(forward(images[0])) - DATA_CURVATURE * images,
            gradient[None],
            ITERATION_COUNT,
        )
        return initial_image + update[0]

    def _orient_sides(self, motion: LineMotion, image: Tensor) -> LineMotion:
        """Decide for each segment which pose belongs to line +k. A swap negates the segment's imaginary part.

        The squared magnitude has a product of imaginary parts for each pair of segments, so the best signs maximise a
        quadratic form.
        """
        segments = motion.label_segments()
        labels = segments[motion.pose_indices[:, 0] != motion.pose_indices[:, 1]].unique()
        if len(labels) < 2:
            return motion
        is_in_segment = labels[:, None] == segments
        predicted_image = MotionOperator(self.kspace, motion).compute_complex_image(image)
        parts = scale_lines(predicted_image.imag, is_in_segment).flatten(1)
        imaginary_power = parts.square().sum(0)
        predicted_power = predicted_image.real.flatten().square() + imaginary_power
        weights = 1 / ((self._ghost_power + 0.3 * self._ghost_power.mean()).flatten() * (predicted_power + 1e-4))
        couplings = (parts * weights * (self.acquired.flatten().square() - predicted_power)) @ parts.T
        couplings.fill_diagonal_(0)
        scales = (parts.square() @ (weights * imaginary_power) + 1e-12) ** 0.25
        signs = torch.linalg.eigh(couplings / scales / scales[:, None]).eigenvectors[:, -1].sign()
        while (agreements := signs * (couplings @ signs)).min() < -1e-6 * couplings.abs().max():
            signs[agreements.argmin()] *= -1
        is_swapped = is_in_segment[signs < 0].any(0)
        return LineMotion(
            motion.poses, torch.where(is_swapped[:, None], motion.pose_indices.flip(1), motion.pose_indices)
        )


def _linearize_magnitude(operator: MotionOperator, image: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the linear map that agrees to first order, at `image`, with the magnitude of the output of `operator`."""
    inverse_phase = operator.compute_complex_image(image).sgn().conj_physical()
    return lambda trial_image: (operator.compute_complex_image(trial_image) * inverse_phase).real
