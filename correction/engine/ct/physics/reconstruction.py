"""Iterative reconstruction that alternates between the motion fit, the MAP solver and the refiner network."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from correction.engine.ct.physics import solver
from correction.engine.ct.physics.fitting import KERNEL_MM, MeanSlabs, MotionFit
from correction.engine.ct.physics.networks import RefinerInput, compute_motion_features
from correction.engine.ct.physics.search import search_motion
from correction.engine.ct.physics.slabs import CONTEXT, Slab, average_slabs
from correction.engine.ct.slab.networks import Restorer
from correction.engine.simulation.ct.scanner import Scanner
from correction.engine.simulation.ct.trajectory import Trajectory
from imaging.modalities import AIR_HU

KNOT_COUNT = 9
FIRST_ANGLE_OFFSETS = (-0.1, -0.05, 0.05, 0.1)
LATER_ANGLE_OFFSETS = (-0.025, 0.025)
STEPS_PER_JACOBIAN = 3
# Conjugate-gradient steps in each iteration. The first steps reduce the skull's large errors, so a finding near bone
# needs the longer last solve. The refiner is trained on this many iterations; more would amplify its errors.
SOLVER_STEP_COUNTS = (4, 4, 12)
MAX_ITERATIONS = len(SOLVER_STEP_COUNTS)
PHASES_PER_ITERATION = 3


@dataclass(frozen=True)
class Iteration:
    """solution: (slices, 256, 256) HU, the solver's output. prior_mean: its starting estimate, in the moved slices."""

    trajectory: Trajectory
    solution: Tensor
    prior_mean: Tensor


class Reconstruction:
    """scan, estimate: (slices, 256, 256) HU. `estimate` is updated in place, in the slices of `slabs`.

    batch_size: the number of slabs, or blocks of slices, per call of the operator. Results do not depend on it.
    on_progress: called after every batch, and may raise to cancel.
    """

    def __init__(
        self,
        scan: Tensor,
        estimate: Tensor,
        slabs: Sequence[Slab],
        batch_size: int,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        self.scan, self.estimate, self.slabs = scan, estimate, slabs
        self.batch_size, self.on_progress = batch_size, on_progress
        self.indices = self._to_tensor(np.concatenate([slab.indices for slab in slabs]))
        self.neighbours = self._to_tensor(np.concatenate([slab.get_neighbours() for slab in slabs]))
        self.slab_indices = self._to_tensor(np.repeat(np.arange(len(slabs)), [len(slab.indices) for slab in slabs]))
        self.slice_spacing_mm = scan.new_tensor([slab.slice_spacing_mm for slab in slabs])
        self.is_moved = torch.zeros(len(scan), dtype=torch.bool, device=scan.device).index_fill_(0, self.indices, True)

    def initialize_estimate(self, aligned: Tensor, restorer: Restorer) -> None:
        """Set `estimate` from `aligned`, the output of `align_slices`. It is independent of any fitted motion."""
        for batch in self._iterate_batches(len(self.indices)):
            neighbours = self.neighbours[batch]
            restored_hu = restorer(aligned[neighbours], self.is_moved[neighbours].float()).hu[:, 0]
            self.estimate[self.indices[batch]] = restored_hu.clamp(min=AIR_HU)

    def find_motion(self) -> Trajectory:
        trajectories = []
        for _, slabs in self._iterate_mean_slabs():
            fit = MotionFit(slabs)
            candidates = [
                replace(candidate, knots=candidate.sample_poses(KNOT_COUNT)) for candidate in search_motion(slabs)
            ]
            best_trajectory = fit.select_trajectory(
                [fit.search_start_angle(candidate, FIRST_ANGLE_OFFSETS) for candidate in candidates]
            )
            trajectories.append(fit.refine_trajectory(best_trajectory, STEPS_PER_JACOBIAN))
        return Trajectory.concatenate(trajectories)

    def refine_motion(self, trajectory: Trajectory) -> Trajectory:
        trajectories = []
        for batch, slabs in self._iterate_mean_slabs():
            fit = MotionFit(slabs)
            trajectories.append(
                fit.refine_trajectory(
                    fit.search_start_angle(trajectory[batch], LATER_ANGLE_OFFSETS), STEPS_PER_JACOBIAN
                )
            )
        return Trajectory.concatenate(trajectories)

    def run_iterations(
        self,
        trajectory: Trajectory,
        refine: Callable[[RefinerInput], Tensor],
        iteration_count: int = MAX_ITERATIONS,
        on_phase_start: Callable[[], None] = lambda: None,
    ) -> Iterator[Iteration]:
        """Fit the motion, solve, and update `estimate` with `refine`. Yield each of `iteration_count` iterations."""
        for step_count in SOLVER_STEP_COUNTS[:iteration_count]:
            on_phase_start()
            trajectory = self.refine_motion(trajectory)
            on_phase_start()
            iteration = Iteration(trajectory, self.solve_slabs(trajectory, step_count), self.estimate[self.indices])
            on_phase_start()
            self.update_estimate(iteration.solution, trajectory, refine)
            yield iteration

    def compute_misfits(self, trajectory: Trajectory) -> tuple[Tensor, Tensor]:
        """Return each slab's misfit between estimate and scan under `trajectory`, and under no motion."""
        motion_misfits, static_misfits = [], []
        for batch, slabs in self._iterate_mean_slabs():
            fit = MotionFit(slabs)
            motion_misfits.append(fit.compute_misfit(fit.predict_scan(trajectory[batch])))
            static_misfits.append(fit.compute_static_misfit(trajectory[batch]))
        return torch.cat(motion_misfits), torch.cat(static_misfits)

    def solve_slabs(self, trajectory: Trajectory, step_count: int) -> Tensor:
        """Return a copy of `estimate` after `step_count` conjugate-gradient steps that fit it to `scan`."""
        blocks = [
            (slab_index, block) for slab_index, slab in enumerate(self.slabs) for block in slab.split_into_blocks()
        ]
        solution = self.estimate.clone()
        for batch in self._iterate_batches(len(blocks)):
            block_slab_indices, lengths = np.array([(slab_index, len(block)) for slab_index, block in blocks[batch]]).T
            offsets = np.arange(-CONTEXT, lengths.max() + CONTEXT)
            windows = self._to_tensor(
                np.stack(
                    [
                        (block[0] + self.slabs[n].stride * offsets).clip(*self.slabs[n].bounds)
                        for n, block in blocks[batch]
                    ]
                )
            )
            block_indices = windows[:, CONTEXT:-CONTEXT]
            is_measured = self._to_tensor(np.arange(lengths.max()) < lengths[:, None])
            slab_indices = self._to_tensor(block_slab_indices)
            slice_spacing_mm = self.slice_spacing_mm[slab_indices]
            scanner = Scanner(
                solver.GRID, trajectory[slab_indices], slice_spacing_mm, torch.full_like(slice_spacing_mm, KERNEL_MM)
            )
            update = solver.solve_blocks(
                scanner,
                self.scan[block_indices] - AIR_HU,
                is_measured,
                self.estimate[windows] - AIR_HU,
                self.is_moved[windows],
                step_count,
            )
            solution[block_indices[is_measured]] += update[:, CONTEXT:-CONTEXT][is_measured]
        return solution

    def get_refiner_input(self, solution: Tensor, trajectory: Trajectory, batch: slice) -> RefinerInput:
        """Return the refiner's input for the slices `indices[batch]`."""
        indices, neighbours = self.indices[batch], self.neighbours[batch]
        motion = compute_motion_features(trajectory[self.slab_indices[batch]])
        return RefinerInput(
            solution[neighbours], self.is_moved[neighbours], self.estimate[indices], self.scan[indices], motion
        )

    def update_estimate(
        self, solution: Tensor, trajectory: Trajectory, refine: Callable[[RefinerInput], Tensor]
    ) -> None:
        for batch in self._iterate_batches(len(self.indices)):
            refined_hu = refine(self.get_refiner_input(solution, trajectory, batch))
            self.estimate[self.indices[batch]] = refined_hu.clamp(min=AIR_HU)

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.scan.device)

    def _iterate_batches(self, count: int) -> Iterator[slice]:
        for start in range(0, count, self.batch_size):
            yield slice(start, start + self.batch_size)
            self.on_progress(min(1, (start + self.batch_size) / count))

    def _iterate_mean_slabs(self) -> Iterator[tuple[slice, MeanSlabs]]:
        for batch in self._iterate_batches(len(self.slabs)):
            scan, window = (average_slabs(volume, self.slabs[batch]) - AIR_HU for volume in (self.scan, self.estimate))
            yield batch, MeanSlabs(scan[:, CONTEXT], window, self.slice_spacing_mm[batch])
