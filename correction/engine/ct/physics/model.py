"""The physics preset: estimate each slab's motion, then reconstruct the motion-free volume from its scan."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.devices import use_full_precision, use_mixed_precision
from correction.engine.core.model import CtModel, SamplingOptions
from correction.engine.core.optimizers import create_muon_and_adam
from correction.engine.core.working import CorrectedSlices, WorkingStack
from correction.engine.ct.physics import examples, losses
from correction.engine.ct.physics.correction import ScanCorrection
from correction.engine.ct.physics.networks import Refiner, RefinerInput, compute_motion_features
from correction.engine.ct.physics.reconstruction import MAX_ITERATIONS, Reconstruction
from correction.engine.ct.slab.detector import Detector
from correction.engine.ct.slab.model import SlabModel
from correction.engine.ct.slab.networks import Restorer
from correction.engine.simulation.ct.pairs import CtPair

FIRST_STAGE_WEIGHT, DETECTOR_WEIGHT = 0.5, 0.02


class PhysicsModel(CtModel):
    default_width = 32
    default_steps = MAX_ITERATIONS
    learning_rate = 1.5e-3
    batch_size = 8
    gpu_group_size = 8

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.detector = Detector(width)
        widths = [width * level for level in (1, 2, 3, 4)]
        self.restorer, self.refiner = Restorer(widths), Refiner(widths)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def copy_first_stage(self, model: SlabModel) -> None:
        """Copy the networks of `model`, and initialise the refiner to compute the same function as its restorer."""
        restorer_weights = model.restorer.state_dict()
        self.restorer.load_state_dict(restorer_weights)
        self.detector.load_state_dict(model.detector.state_dict())
        stem_weight = torch.zeros_like(self.refiner.stem.weight)
        stem_weight[:, : model.restorer.stem.in_channels] = restorer_weights["stem.weight"]
        self.refiner.load_state_dict(restorer_weights | {"stem.weight": stem_weight})

    def get_tile_size(self, device: torch.device) -> int:
        return 64 if device.type == "cuda" else 1

    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        return create_muon_and_adam(self, learning_rate)

    def prepare_example(self, pair: CtPair, rng: np.random.Generator) -> examples.Example:
        return examples.prepare_example(pair, rng)

    @torch.no_grad()
    @use_full_precision()
    def build_pool_entry(self, group: Sequence[examples.Example], device: torch.device) -> examples.Rollout:
        """Reconstruct `group` with the current weights, and record the refiner's inputs."""
        pairs = [example.pair for example in group]
        tensors_by_name = {
            "scan": [pair.motion_corrupted for pair in pairs],
            "aligned": [example.aligned for example in group],
            "target": [pair.motion_free for pair in pairs],
            "lesion_hu": [pair.lesion_hu for pair in pairs],
            "lesions": [pair.lesion_weights for pair in pairs],
        }
        volumes = {name: torch.cat([part.to(device) for part in parts]) for name, parts in tensors_by_name.items()}
        offsets = np.cumsum([0, *(len(pair.motion_free) for pair in pairs[:-1])]).tolist()
        slabs = [slab.shift(offset) for example, offset in zip(group, offsets, strict=True) for slab in example.slabs]
        scan = volumes["scan"].float()
        reconstruction = Reconstruction(scan, scan.clone(), slabs, self.get_tile_size(device))
        with use_mixed_precision(device):
            reconstruction.initialize_estimate(volumes["aligned"].float(), self.restorer)
        refine, records = use_mixed_precision(device)(self.refiner.refine_slices), []
        for iteration in reconstruction.run_iterations(reconstruction.find_motion(), refine):
            motion = compute_motion_features(iteration.trajectory[reconstruction.slab_indices])
            records.append((iteration.solution.half(), iteration.prior_mean.half(), motion))
        solutions, estimates, motions = map(torch.stack, zip(*records, strict=True))
        detector_examples = [
            torch.cat(parts).to(device) for parts in zip(*(example.detector_examples for example in group), strict=True)
        ]
        return examples.Rollout(
            volumes,
            reconstruction.is_moved,
            reconstruction.neighbours,
            solutions,
            estimates,
            motions,
            detector_examples,
        )

    def sample_batch(
        self, pool: Sequence[examples.Rollout], batch_size: int, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        return examples.sample_batch(pool, batch_size, rng)

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        first_stage_hu = self.restorer(batch["first_aligned"], batch["first_is_moved"]).hu[:, 0]
        hu = self.refiner.refine_slices(
            RefinerInput(batch["solution"], batch["is_moved"], batch["estimate"], batch["scan"], batch["motion"])
        )
        detection_loss = self.detector.compute_loss(batch["detector_stacks"], batch["detector_labels"])
        with torch.autocast(hu.device.type, enabled=False):
            first_stage_losses = losses.compute_error_losses(first_stage_hu, batch["first_target"])
            return {
                **losses.compute_error_losses(hu, batch["target"]),
                **losses.compute_finding_losses(hu, batch["target"], batch["lesion_hu"], batch["lesions"]),
                "first_stage": FIRST_STAGE_WEIGHT * (first_stage_losses["brain"] + first_stage_losses["bone"]),
                "detection": DETECTOR_WEIGHT * detection_loss,
            }

    def correct_slices(self, stack: WorkingStack, sampling: SamplingOptions) -> Iterator[CorrectedSlices]:
        return ScanCorrection(self.detector, self.restorer, self.refiner, stack, sampling).correct_slabs()
