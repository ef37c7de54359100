"""Corrects the moved slices of a stack: estimates the motion of each, and solves for the motion-free image."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.devices import create_thread_pool
from correction.engine.core.model import SamplingOptions
from correction.engine.core.outcomes import SlabOutcome, SlabStatus
from correction.engine.mri.physics.detection import DETECTION_PROGRESS, Detection, gather_with_neighbours
from correction.engine.mri.physics.kspace import KSpace
from correction.engine.mri.physics.matrix import resize_spectrum
from correction.engine.mri.physics.networks import MotionDetector, Restorer
from correction.engine.mri.physics.reconstruction import SliceProblem
from correction.engine.mri.physics.search import estimate_motion

# A wrong pose amplifies ghosts and leaves a misfit. Between these ratios, the result fades to the first estimate.
TRUSTED_MISFIT_RATIO, MAX_MISFIT_RATIO = 0.2, 0.7
ESTIMATION_PROGRESS = 0.1


@dataclass(frozen=True)
class StackCorrection:
    detector: MotionDetector
    restorer: Restorer
    detection: Detection
    sampling: SamplingOptions

    def correct_slices(self, slices: Tensor) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield each corrected slice on the grid of `slices`, from which `detection` was computed."""
        stack, sampling = self.detection.stack, self.sampling
        moved_indices = np.flatnonzero(self.detection.motion_logits.cpu() > 0).tolist()
        for index in set(range(len(stack))).difference(moved_indices):
            sampling.report_slab(SlabOutcome(index, index, SlabStatus.STILL))
        # The restorer borrows from adjacent slices, which would carry a slice's ghosts back into its own prediction.
        independent_estimates = stack.clone()
        with create_thread_pool() as pool:
            estimates = pool.map(
                lambda index: self._restore_alone(stack[index], self.detection.line_states[[index]]), moved_indices
            )
            for index, estimate in zip(moved_indices, estimates, strict=True):
                independent_estimates[index] = estimate.clamp(min=0)
                sampling.progress(float(np.interp(index, [0, len(stack)], [DETECTION_PROGRESS, ESTIMATION_PROGRESS])))
            results = pool.map(partial(self._correct_slice, independent_estimates), moved_indices)
            for completed_count, (outcome, change) in enumerate(results, start=1):
                sampling.report_slab(outcome)
                if change is not None:
                    indices = np.array([outcome.first_slice])
                    yield indices, slices[indices] + resize_spectrum(change, _get_shape(slices))
                sampling.progress(float(np.interp(completed_count, [0, len(moved_indices)], [ESTIMATION_PROGRESS, 1])))

    def _correct_slice(self, independent_estimates: Tensor, index: int) -> tuple[SlabOutcome, Tensor | None]:
        """Return the outcome of slice `index`, and its change along the stored axes if a rigid motion explains it."""
        problem = self._build_problem(index)
        neighbours = [
            independent_estimates[other_index]
            for other_index in (index - 1, index + 1)
            if 0 <= other_index < len(independent_estimates) and independent_estimates[other_index].any()
        ]
        estimate = estimate_motion(problem, neighbours, self.sampling.steps)
        if not estimate.is_line_explained.any():
            return SlabOutcome(index, index, SlabStatus.UNEXPLAINED), None
        reconstruction = problem.reconstruct_image(estimate.motion, estimate.confidence)
        misfit_ratio = round(reconstruction.misfit_ratio, 3)
        if not misfit_ratio < MAX_MISFIT_RATIO:
            return SlabOutcome(index, index, SlabStatus.UNEXPLAINED, misfit_ratio), None
        readout_mm, phase_mm = self.detection.pixel_mm
        poses = [
            np.round([readout_shift * readout_mm, phase_shift * phase_mm, 0, 0, 0, degrees], 2).tolist()
            for degrees, readout_shift, phase_shift in estimate.motion.poses.tolist()
        ]
        # The networks remove the ghosts of lines that have a wrong pose.
        refined_image = self._restore_alone(reconstruction.image)
        weight = np.interp(reconstruction.misfit_ratio, [TRUSTED_MISFIT_RATIO, MAX_MISFIT_RATIO], [1, 0])
        change = problem.estimate.lerp(refined_image, float(weight)) - problem.acquired
        outcome = SlabOutcome(index, index, SlabStatus.CORRECTED, misfit_ratio, poses)
        return outcome, change.mT if self.detection.is_transposed else change

    # Not inference mode, whose tensors autograd rejects when it computes the solver's adjoint.
    @torch.no_grad()
    def _build_problem(self, index: int) -> SliceProblem:
        acquired, neighbours = gather_with_neighbours(self.detection.stack, np.array([index]))
        output = self.restorer(acquired, neighbours, self.detection.line_states[[index]])
        row_count, line_count = _get_shape(acquired)
        readout_mm, phase_mm = self.detection.pixel_mm
        return SliceProblem(
            KSpace((row_count, line_count), readout_mm / phase_mm, acquired.device),
            acquired[0, 0],
            estimate=output.images[-1][0, 0].clamp(min=0),
            expected_error=F.interpolate(output.log_scale.exp(), scale_factor=2.0)[0, 0, :row_count, :line_count],
            corruption_probabilities=output.line_logits[0, -1].sigmoid(),
        )

    @torch.inference_mode()
    def _restore_alone(self, image: Tensor, line_state: Tensor | None = None) -> Tensor:
        """Return the restorer's estimate from `image` without its neighbours. `line_state` is detected if None."""
        inputs = gather_with_neighbours(image[None], np.array([0]))
        return self.restorer(*inputs, self.detector(*inputs)[0] if line_state is None else line_state).images[-1][0, 0]


def _get_shape(images: Tensor) -> tuple[int, int]:
    return images.shape[-2], images.shape[-1]
