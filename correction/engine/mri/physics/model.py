"""The bundled MRI model, and the training of its networks, whose first estimate is the prior of the reconstruction."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.model import SamplingOptions
from correction.engine.core.optimizers import create_muon_and_adam
from correction.engine.core.similarity import compute_ssim
from correction.engine.mri.model import MriModel
from correction.engine.mri.physics.correction import StackCorrection
from correction.engine.mri.physics.detection import detect_motion
from correction.engine.mri.physics.networks import MotionDetector, Restorer, pack_pixels
from correction.engine.mri.physics.search import MAX_ROUNDS
from correction.engine.simulation.mri.pairs import MriPair

LOSS_WEIGHTS = {"error": 25, "earlier": 3, "ssim": 2, "lines": 0.3, "moved": 0.05, "spread": 0.01}
# Ghosts lie along the phase axis, so a batch has that whole axis but only some strips of the readout axis.
STRIP_COUNT, STRIP_ROWS = 3, 32
MOTION_FREE_PROBABILITY = 0.07
END_SLICE_PROBABILITY = 0.12


class MriPhysicsModel(MriModel):
    default_width = 32
    default_steps = MAX_ROUNDS
    learning_rate = 2e-3
    batch_size = 4

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.finder, self.restorer = MotionDetector(), Restorer(width)
        self.register_load_state_dict_pre_hook(_drop_flow_weights)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        return create_muon_and_adam(self, learning_rate)

    def get_tile_size(self, device: torch.device) -> int:
        return 68 if device.type == "cuda" else 2

    def sample_batch(self, pool: Sequence[MriPair], batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        side = pool[int(rng.integers(len(pool)))].motion_free.shape[-1]
        same_size_pairs = [pair for pair in pool if pair.motion_free.shape[-1] == side]
        items = [
            _sample_strips(same_size_pairs[index], same_size_pairs[index - 1], rng)
            for index in rng.integers(len(same_size_pairs), size=batch_size)
        ]
        return {name: torch.stack([item[name] for item in items]) for name in items[0]}

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        motion_free, batch_size = batch["motion_free"], len(batch["motion_free"])
        acquired_images, neighbours = torch.cat(
            [batch["motion_corrupted"], batch["negative"][: (batch_size + 3) // 4]]
        ).split([1, 2], dim=1)
        line_state, motion_logits = self.finder(acquired_images, neighbours)
        estimate = self.restorer(acquired_images[:batch_size], neighbours[:batch_size], line_state[:batch_size])
        *intermediate_images, image = estimate.images
        residual = pack_pixels(motion_free - image.detach())
        terms = {
            "error": (image - motion_free).abs(),
            "earlier": (torch.cat(intermediate_images, dim=1) - motion_free).abs(),
            "ssim": 1 - compute_ssim(image[:, 0], motion_free[:, 0], stride=4),
            "lines": F.binary_cross_entropy_with_logits(
                estimate.line_logits, batch["is_line_corrupted"].expand_as(estimate.line_logits)
            ),
            "moved": F.binary_cross_entropy_with_logits(
                motion_logits, F.pad(batch["is_line_corrupted"].amax((1, 2)), (0, len(motion_logits) - batch_size))
            ),
            "spread": residual.abs().mean(1, keepdim=True) / estimate.log_scale.exp() + estimate.log_scale,
        }
        return {name: LOSS_WEIGHTS[name] * term.mean() for name, term in terms.items()}

    def correct_slices(self, slices: Tensor, sampling: SamplingOptions) -> Iterator[tuple[np.ndarray, Tensor]]:
        detection = detect_motion(self.finder, slices, sampling)
        return StackCorrection(self.finder, self.restorer, detection, sampling).correct_slices(slices)


def _drop_flow_weights(module: torch.nn.Module, weights: dict[str, Tensor], *arguments: object) -> None:
    """Migrate a model file of version 0.1.0, which also has a flow network that only added grain."""
    for name in [name for name in weights if name.startswith("velocity.")]:
        del weights[name]


def _sample_strips(pair: MriPair, other_pair: MriPair, rng: np.random.Generator) -> dict[str, Tensor]:
    """Sample readout strips of one slice of `pair`.

    "motion_corrupted" and "negative" contain the slice and its two neighbours. The latter is a negative example
    for the detector: it is motion-free, or has its ghosts along the other axis.
    """
    slice_count, side_length = pair.is_line_corrupted.shape
    index = int(
        rng.choice([0, slice_count - 1]) if rng.random() < END_SLICE_PROBABILITY else rng.integers(1, slice_count - 1)
    )
    indices = np.clip([index, *rng.permutation([index - 1, index + 1])], 0, slice_count - 1)
    starts = (np.arange(STRIP_COUNT) + rng.random(STRIP_COUNT)) * (side_length - STRIP_ROWS) / STRIP_COUNT
    rows = (starts.astype(int)[:, None] + np.arange(STRIP_ROWS)).ravel()
    motion_free, motion_corrupted, negative_example = (
        stack[indices[:, None], rows]
        for stack in (
            pair.motion_free,
            pair.motion_corrupted,
            (pair.motion_free, pair.motion_free.mT, pair.motion_corrupted.mT)[rng.integers(3)],
        )
    )
    is_line_corrupted = pair.is_line_corrupted[index]
    if rng.random() < MOTION_FREE_PROBABILITY:
        motion_corrupted[0], is_line_corrupted = motion_free[0], torch.zeros_like(is_line_corrupted)
    # Simulate neighbours that are motion-free, missing, or distant enough to show other anatomy.
    if (augmentation_index := rng.choice(4, p=[0.82, 0.08, 0.05, 0.05])) and 0 < index < slice_count - 1:
        motion_corrupted[1:] = (
            motion_free[1:],
            motion_corrupted[0].clone(),
            other_pair.motion_corrupted[indices[1:, None], rows],
        )[augmentation_index - 1]
    flipped_axes, gain = [axis for axis in (1, 2) if rng.random() < 0.5], rng.uniform(0.85, 1.15)
    images = {"motion_free": motion_free[:1], "motion_corrupted": motion_corrupted, "negative": negative_example}
    line_labels = (is_line_corrupted | is_line_corrupted.flip(0).roll(1))[None, : side_length // 2 + 1].float()
    return {name: image.flip(flipped_axes) * gain for name, image in images.items()} | {
        "is_line_corrupted": line_labels
    }
