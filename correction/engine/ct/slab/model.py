"""The `default` preset: detect moved slices, align them, estimate the motion-free image, and sample the residual."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.align import compute_thumbnails, estimate_transforms, warp_slices
from correction.engine.core.devices import use_mixed_precision
from correction.engine.core.edm import Edm, SeededNoise
from correction.engine.core.intensity import KNEE_HU, apply_soft_window, compand_hu
from correction.engine.core.model import CtModel, SamplingOptions
from correction.engine.core.optimizers import create_muon_and_adam
from correction.engine.core.shapes import SIZE, blur_slices
from correction.engine.core.tiling import SlidingWindowReader, split_into_chunks
from correction.engine.core.working import CorrectedSlices, WorkingStack
from correction.engine.ct import losses
from correction.engine.ct.slab import detector, examples
from correction.engine.ct.slab.networks import CENTRE_INDEX, NEIGHBOUR_OFFSETS, Denoiser, Estimate, Restorer
from correction.engine.simulation.ct.pairs import CtPair
from imaging.modalities import AIR_HU

EDM = Edm(sigma_min=0.1, sigma_max=20, sigma_data=1, p_mean=0.3, p_std=1.6, s_churn=0, heun=False)
# A higher "response" weight preserves more contrast in bleeds near the skull, but also more streaks there.
LOSS_WEIGHTS = {
    "brain": 1,
    "bone": 1,
    "lesions": 3,
    "response": 26,
    "false_blood": 0.5,
    "spread": 0.003,
    "edm": 0.02,
    "detection": 0.02,
}
# High, since modifying a motion-free slice is harmful. Motion missed at this threshold is about 1% of the total error.
MOTION_LOGIT_THRESHOLD = 2.5
MAX_NOISE_SCALE_HU, HIGH_PASS_SIGMA_MM = 4.0, 1.5
DETECTION_PROGRESS_FRACTION = 0.2


class SlabModel(CtModel):
    default_width = 32
    default_steps = 4
    learning_rate = 1.5e-3
    batch_size = 8

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.restorer = Restorer([width * level for level in (1, 2, 3, 4)])
        self.denoiser = Denoiser(width)
        self.detector = detector.Detector(width)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def prepare_example(self, pair: CtPair, rng: np.random.Generator) -> examples.Example:
        return examples.prepare_example(pair, rng)

    def sample_batch(
        self, pool: Sequence[examples.Example], batch_size: int, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        return examples.sample_batch(pool, batch_size, rng)

    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        return create_muon_and_adam(self, learning_rate)

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        estimate, target = self.restorer(batch["stacks"], batch["moved"]), batch["target"]
        hu = estimate.hu
        residual = (compand_hu(target) - estimate.companded).detach()
        patch = Estimate(*map(_crop_patch, (estimate.companded, estimate.log_scale, estimate.features)))
        network = partial(self.denoiser, self.denoiser.encode_context(patch))
        terms = {
            "brain": losses.compute_brain_loss(hu, target),
            "bone": losses.compute_bone_loss(hu, target),
            "lesions": losses.compute_lesion_loss(hu, target, batch["lesions"] + batch["scanned_lesions"]),
            "response": self._compute_response_loss(batch, hu),
            "false_blood": losses.compute_false_blood_loss(hu, target),
            "spread": F.avg_pool2d(residual.abs(), 2) / estimate.log_scale.exp() + estimate.log_scale,
            "edm": EDM.compute_loss(network, (_crop_patch(residual) / patch.error_scale).clamp(-3, 3)),
            "detection": self.detector.compute_loss(batch["coarse"], batch["coarse_moved"]),
        }
        return {name: LOSS_WEIGHTS[name] * term.mean() for name, term in terms.items()}

    def _compute_response_loss(self, batch: dict[str, Tensor], hu: Tensor) -> Tensor:
        """Return the weighted squared error between the added lesions and the change that they cause in `hu`."""
        subset = slice(max(1, len(hu) // 2))
        lesion_hu = batch["lesion_hu"][subset]
        lesion_free_hu = self.restorer(batch["stacks"][subset] - lesion_hu, batch["moved"][subset]).hu
        response = apply_soft_window(hu[subset]) - apply_soft_window(lesion_free_hu)
        expected_response = apply_soft_window(
            lesion_free_hu.detach() + lesion_hu[:, CENTRE_INDEX, None]
        ) - apply_soft_window(lesion_free_hu.detach())
        # The squared error penalises one erased lesion more than many slightly attenuated ones.
        return (2 * (response - expected_response)).square() * batch["lesions"][subset]

    def get_tile_size(self, device: torch.device) -> int:
        return 64 if device.type == "cuda" else 4

    def correct_slices(self, stack: WorkingStack, sampling: SamplingOptions) -> Iterator[CorrectedSlices]:
        is_moved, thumbnails = self._detect_motion(stack, sampling)
        transforms = estimate_transforms(thumbnails, is_moved, stack.stride)
        batches = split_into_chunks(np.flatnonzero(is_moved.cpu()), sampling.tile_size)
        aligned_reader = SlidingWindowReader(
            len(stack),
            stack.stride,
            NEIGHBOUR_OFFSETS,
            lambda indices: warp_slices(stack.read_slices(indices), transforms[indices]).clamp_(min=AIR_HU),
        )
        for batch_index, indices in enumerate(batches):
            stacks, window_indices = aligned_reader.read_windows(indices)
            noise = SeededNoise(sampling.seed, indices.tolist(), (1, SIZE, SIZE), stack.device)
            corrected_hu = self._sample_slices(
                stacks, is_moved[torch.from_numpy(window_indices)].float(), noise, sampling.steps
            )
            yield CorrectedSlices(indices, stacks[:, CENTRE_INDEX], corrected_hu, transforms[indices])
            sampling.progress(
                DETECTION_PROGRESS_FRACTION + (1 - DETECTION_PROGRESS_FRACTION) * (batch_index + 1) / len(batches)
            )

    def _detect_motion(self, stack: WorkingStack, sampling: SamplingOptions) -> tuple[Tensor, Tensor]:
        """Return the `is_moved` mask and all thumbnails. Uses float32, so that rounding cannot change the mask."""
        logits, thumbnail_batches = [], []
        coarse_reader = SlidingWindowReader(
            len(stack),
            stack.stride,
            detector.NEIGHBOUR_OFFSETS,
            lambda indices: F.avg_pool2d(stack.read_slices(indices), 2),
        )
        for indices in split_into_chunks(np.arange(len(stack)), sampling.tile_size):
            logits.append(self.detector(coarse_reader.read_windows(indices)[0]))
            thumbnail_batches.append(compute_thumbnails(stack.read_slices(indices)))
            sampling.progress(DETECTION_PROGRESS_FRACTION * (indices[-1] + 1) / len(stack))
        # A slab is about 10 mm thick, so a median filter removes much shorter runs of detections.
        filter_radius = round(4.4 / stack.slice_spacing_mm)
        padded_logits = F.pad(torch.cat(logits)[None], (filter_radius, filter_radius), mode="replicate")[0]
        return padded_logits.unfold(0, 2 * filter_radius + 1, 1).median(
            dim=1
        ).values > MOTION_LOGIT_THRESHOLD, torch.cat(thumbnail_batches)

    def _sample_slices(self, stacks: Tensor, is_moved: Tensor, noise: SeededNoise, step_count: int) -> Tensor:
        with use_mixed_precision(stacks.device):
            estimate = self.restorer(stacks, is_moved)
            residual = EDM.generate_samples(
                partial(self.denoiser, self.denoiser.encode_context(estimate)), noise, step_count
            )
        # Use only the high-pass part of the sample, so that no seed or step count can create a lesion.
        noise_hu = residual.clamp(-3, 3) * (estimate.error_scale * KNEE_HU).clamp(max=MAX_NOISE_SCALE_HU)
        return (estimate.hu + noise_hu - blur_slices(noise_hu, HIGH_PASS_SIGMA_MM))[:, 0]


def _crop_patch(images: Tensor) -> Tensor:
    """Return a strip of `images` from the edge to the centre, which suffices for the denoiser's receptive field."""
    rows, columns = images.shape[2:]
    return images[..., rows // 2 - rows // 8 : rows // 2 + rows // 8, : columns // 2].detach()
