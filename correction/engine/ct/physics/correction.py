"""Correction of one scan with the physics preset: propose slabs, reconstruct them, and filter them by misfit ratio."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.align import align_slices, warp_slices
from correction.engine.core.model import SamplingOptions
from correction.engine.core.outcomes import SlabOutcome, SlabStatus
from correction.engine.core.tiling import split_into_chunks
from correction.engine.core.working import CorrectedSlices, WorkingStack
from correction.engine.ct.physics.networks import Refiner
from correction.engine.ct.physics.reconstruction import MAX_ITERATIONS, PHASES_PER_ITERATION, Reconstruction
from correction.engine.ct.physics.slabs import Slab, partition_into_rotations, score_boundaries
from correction.engine.ct.slab.detector import NEIGHBOUR_OFFSETS, Detector
from correction.engine.ct.slab.networks import Restorer
from correction.engine.simulation.ct.trajectory import ROTATION_RADIUS_MM, Trajectory
from imaging.modalities import AIR_HU

# A slab's logit is the detector's mean over its slices. Motion is fitted above PROPOSAL_LOGIT. Above CONFIDENT_LOGIT,
# a slab whose fit is rejected is reported as UNEXPLAINED instead of STILL.
PROPOSAL_LOGIT = 0.0
CONFIDENT_LOGIT = 3.0
# A slab is modified only if its misfit with motion, divided by its misfit without, is below both limits: the first
# applies to the initial estimate, which uses no fitted motion, and the second to the final estimate.
MAX_FIRST_MISFIT_RATIO, MAX_FINAL_MISFIT_RATIO = 0.9, 0.85
# Root-mean-square in-plane motion. Errors in the estimate cause about 0.5 mm in a fit to a motion-free slab.
MIN_MOTION_MM = 0.7
# Slices with fewer 2 mm tissue pixels than this, such as those above the head, are treated as motion-free.
TISSUE_HU, MIN_TISSUE_PIXELS = -300, 100
MAX_DARKENING_HU, MAX_BRIGHTENING_HU = 2.5, 40.0
READ_BATCH_SIZE = 16
REPORTED_POSE_COUNT = 17


@dataclass(frozen=True)
class _Proposal:
    slab: Slab
    logit: float

    def build_outcome(self, status: SlabStatus, ratio: float | None = None, poses: Tensor | None = None) -> SlabOutcome:
        first_index, last_index = self.slab.indices[[0, -1]].tolist()
        rounded_poses = [] if poses is None else poses.double().round(decimals=2).tolist()
        return SlabOutcome(first_index, last_index, status, None if ratio is None else round(ratio, 3), rounded_poses)


class ScanCorrection:
    def __init__(
        self, detector: Detector, restorer: Restorer, refiner: Refiner, stack: WorkingStack, sampling: SamplingOptions
    ) -> None:
        self.detector, self.restorer, self.refiner = detector, restorer, refiner
        self.stack, self.sampling = stack, sampling
        self.scan = torch.cat(
            [stack.read_slices(indices) for indices in split_into_chunks(np.arange(len(stack)), READ_BATCH_SIZE)]
        )
        self.estimate = self.scan.clone()
        self.progress_span = (0.0, 0.0)

    def correct_slabs(self) -> Iterator[CorrectedSlices]:
        """Yield the corrected slices, and report every slab's outcome through `sampling`."""
        proposals = []
        for proposal in self._propose_slabs():
            if proposal.logit > PROPOSAL_LOGIT:
                proposals.append(proposal)
            else:
                self.sampling.report_slab(proposal.build_outcome(SlabStatus.STILL))
        if not proposals:
            return
        reconstruction = self._build_state(proposals)
        self._start_phase(0.1)
        reconstruction.initialize_estimate(
            align_slices(self.scan, reconstruction.is_moved, self.stack.stride), self.restorer
        )
        self._start_phase(0.25)
        trajectory = reconstruction.find_motion()
        self._start_phase(0.26)
        proposals, trajectory, _ = self._filter_explained_slabs(proposals, trajectory, MAX_FIRST_MISFIT_RATIO)
        if not proposals:
            return
        iteration_count = min(self.sampling.steps, MAX_ITERATIONS)
        phase_fraction = 0.72 / (PHASES_PER_ITERATION * iteration_count)
        *_, last_iteration = self._build_state(proposals).run_iterations(
            trajectory,
            self.refiner.refine_slices,
            iteration_count,
            on_phase_start=lambda: self._start_phase(self.progress_span[1] + phase_fraction),
        )
        self._start_phase(0.99)
        proposals, trajectory, ratios = self._filter_explained_slabs(
            proposals, last_iteration.trajectory, MAX_FINAL_MISFIT_RATIO
        )
        for proposal, poses, ratio in zip(proposals, trajectory.sample_poses(REPORTED_POSE_COUNT), ratios, strict=True):
            poses[:, 3:] /= ROTATION_RADIUS_MM
            transform = _build_transform(poses.mean(0))
            for indices in split_into_chunks(proposal.slab.indices, READ_BATCH_SIZE):
                slice_transforms = transform.expand(len(indices), -1, -1)
                input_hu = warp_slices(self.scan[indices], slice_transforms).clamp_(min=AIR_HU)
                corrected_hu = combine_stages(
                    last_iteration.solution[indices], self.estimate[indices], self.scan[indices]
                )
                yield CorrectedSlices(indices, input_hu, corrected_hu, slice_transforms)
            poses[:, 3:].rad2deg_()
            # The fit is invariant to time reversal, so the pose nearer to zero is reported first.
            poses = poses.flip([0] if poses[-1].norm() < poses[0].norm() else [])
            self.sampling.report_slab(proposal.build_outcome(SlabStatus.CORRECTED, ratio, poses))

    def _propose_slabs(self) -> list[_Proposal]:
        stack, downsampled_scan = self.stack, F.avg_pool2d(self.scan, 2)
        neighbour_indices = (np.arange(len(stack))[:, None] + stack.stride * np.array(NEIGHBOUR_OFFSETS)).clip(
            0, len(stack) - 1
        )
        self._start_phase(0.05)
        logit_batches = []
        for indices in split_into_chunks(neighbour_indices, READ_BATCH_SIZE):
            logit_batches.append(self.detector(downsampled_scan[torch.from_numpy(indices)]))
            self._report_progress(min(1, len(logit_batches) * READ_BATCH_SIZE / len(stack)))
        motion_logits, boundary_logits = (
            torch.cat(logit_batches).cpu().numpy(),
            score_boundaries(downsampled_scan, stack.stride),
        )
        has_tissue = (downsampled_scan > TISSUE_HU).sum((1, 2)).cpu().numpy() >= MIN_TISSUE_PIXELS
        motion_logits = np.where(has_tissue, motion_logits, PROPOSAL_LOGIT - 1)
        return [
            _Proposal(
                Slab.from_heights(indices, stack.z_positions_mm, stack.stride), float(motion_logits[indices].mean())
            )
            for indices in partition_into_rotations(stack.z_positions_mm, stack.stride, motion_logits, boundary_logits)
        ]

    def _build_state(self, proposals: list[_Proposal]) -> Reconstruction:
        slabs = [proposal.slab for proposal in proposals]
        return Reconstruction(self.scan, self.estimate, slabs, self.sampling.tile_size, self._report_progress)

    def _filter_explained_slabs(
        self, proposals: list[_Proposal], trajectory: Trajectory, max_ratio: float
    ) -> tuple[list[_Proposal], Trajectory, list[float]]:
        """Return the proposals with a misfit ratio below `max_ratio`, with their trajectories and ratios.

        The other slabs are reported, and their estimate is reset to the scan.
        """
        motion_misfits, static_misfits = self._build_state(proposals).compute_misfits(trajectory)
        ratios = (motion_misfits / static_misfits).nan_to_num(1, 1).tolist()
        has_motion = (trajectory.compute_amplitudes_mm()[:, 0] >= MIN_MOTION_MM).tolist()
        accepted_indices = []
        for index, proposal in enumerate(proposals):
            if has_motion[index] and ratios[index] < max_ratio:
                accepted_indices.append(index)
                continue
            status = SlabStatus.UNEXPLAINED if proposal.logit > CONFIDENT_LOGIT else SlabStatus.STILL
            self.sampling.report_slab(proposal.build_outcome(status, ratios[index]))
            self.estimate[proposal.slab.indices] = self.scan[proposal.slab.indices]
        return (
            [proposals[i] for i in accepted_indices],
            trajectory[torch.tensor(accepted_indices).long()],
            [ratios[i] for i in accepted_indices],
        )

    def _start_phase(self, end: float) -> None:
        """Start a phase that ends at the progress fraction `end`."""
        self.progress_span = (self.progress_span[1], end)

    def _report_progress(self, fraction: float) -> None:
        start, end = self.progress_span
        self.sampling.progress(min(end, start + (end - start) * fraction))


def combine_stages(solution: Tensor, refined_hu: Tensor, scan: Tensor) -> Tensor:
    """Return `solution`, clamped to a range around `refined_hu`, the refiner's output for it. All are in HU.

    The refiner attenuates findings, so `solution` is preferred. The clamp removes the solver's largest errors, mostly
    undershoots adjacent to bone. The lower bound is at most `scan`, because a higher one could erase a finding.
    """
    lower_bound = torch.minimum(refined_hu - MAX_DARKENING_HU, scan)
    return solution.clamp(lower_bound, refined_hu + MAX_BRIGHTENING_HU).clamp_(min=AIR_HU)


def _build_transform(pose: Tensor) -> Tensor:
    """Return the in-plane part of `pose` (millimetres, then radians) as a transform for `warp_slices`."""
    cos, sin = pose[5].cos(), pose[5].sin()
    return torch.stack([cos, -sin, pose[0], sin, cos, pose[1]]).view(2, 3)
