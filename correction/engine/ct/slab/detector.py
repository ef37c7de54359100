"""The per-slice motion classifier and its training data.

Its input has 2 mm pixels, which suppresses scanner-specific noise texture.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from correction.engine.core.intensity import apply_soft_window
from correction.engine.core.shapes import SIZE, blur_slices, sample_white_noise
from correction.engine.simulation.ct.anatomy.objects import add_head_holder, generate_block_phantom
from correction.engine.simulation.ct.pairs import CtPair
from imaging.modalities import AIR_HU

NEIGHBOUR_OFFSETS = (-2, -1, 0, 1, 2)
PHANTOM_PROBABILITY, MOTION_FREE_PROBABILITY = 0.08, 0.25


class Detector(nn.Module):
    """Takes (batch, neighbours, 128, 128) HU. Patches without tissue are ignored, as padding resembles streaks."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        in_channels = 64
        for out_channels, kernel_size in [
            (width, 1),
            (width, 3),
            *((2 * width, kernel_size) for kernel_size in (2, 3, 2, 3, 3)),
        ]:
            convolution = nn.Conv2d(
                in_channels, out_channels, kernel_size, 2 if kernel_size == 2 else 1, (kernel_size - 1) // 2, bias=False
            )
            layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
            in_channels = out_channels
        self.body = nn.Sequential(*layers)
        self.head = nn.Conv2d(in_channels, 1, 1)
        self.verdict = nn.Sequential(nn.Linear(2 * in_channels, in_channels), nn.ReLU(), nn.Linear(in_channels, 1))

    def forward(self, stacks: Tensor) -> Tensor:
        """Return a motion logit for the centre slice of each of `stacks`; 0 for a slice without tissue."""
        return self._compute_logits(*self._extract_patch_features(stacks))

    def compute_loss(self, stacks: Tensor, labels: Tensor) -> Tensor:
        """Return the slice-level plus the patch-level cross-entropy. The patch term gives denser supervision."""
        features, tissue_weights = self._extract_patch_features(stacks)
        patch_logits = self.head(features).float()
        patch_loss = F.binary_cross_entropy_with_logits(
            patch_logits, labels.view(-1, 1, 1, 1).expand_as(patch_logits), tissue_weights, reduction="sum"
        )
        return F.binary_cross_entropy_with_logits(
            self._compute_logits(features, tissue_weights), labels
        ) + patch_loss / len(labels)

    def _extract_patch_features(self, stacks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features of each 16 mm patch, and its fraction of the centre slice's tissue."""
        centre_slices = stacks[:, NEIGHBOUR_OFFSETS.index(0), None]
        windowed_channels = torch.cat(
            [apply_soft_window(centre_slices), centre_slices / 600, apply_soft_window(centre_slices - AIR_HU)], dim=1
        )
        gradient_magnitude = torch.hypot(*torch.gradient(windowed_channels, dim=(2, 3)))
        z_differences = stacks.diff(dim=1)
        log_magnitudes = (
            torch.cat(
                [20 * gradient_magnitude, z_differences.abs() / 10, z_differences.diff(dim=1).abs() / 10], dim=1
            ).log1p()
            / 2
        )
        high_pass = (8 * (windowed_channels - F.avg_pool2d(windowed_channels, 3, 1, 1))).tanh()
        packed_channels = F.pixel_unshuffle(torch.cat([windowed_channels, log_magnitudes, high_pass], dim=1), 2)
        tissue_fraction = F.avg_pool2d((centre_slices > -300).float(), 8)
        tissue_weights = tissue_fraction / tissue_fraction.sum((2, 3), keepdim=True).clamp(min=1e-3)
        return self.body(packed_channels.contiguous(memory_format=torch.channels_last)), tissue_weights

    def _compute_logits(self, features: Tensor, tissue_weights: Tensor) -> Tensor:
        pooled_features = [
            (features * tissue_weights).sum((2, 3)),
            (features * (tissue_weights > 0)).amax((2, 3)).float() / 3,
        ]
        return self.verdict(torch.cat(pooled_features, dim=1))[:, 0].float() * tissue_weights.sum((1, 2, 3))


def sample_phantoms(rng: np.random.Generator) -> Tensor:
    phantoms = torch.stack([generate_block_phantom(rng) for _ in range(4)])
    phantoms[:2] = add_head_holder(phantoms[:2], 2.5, rng)
    return phantoms.half()


def sample_batch(pool: Sequence[tuple[CtPair, Tensor]], batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
    """Sample a detector batch from `pool`, whose entries are (pair, phantom slices)."""
    stacks, labels = zip(
        *(_sample_stack(*pool[int(index)], rng) for index in rng.integers(len(pool), size=batch_size)), strict=True
    )
    downsampled_stacks = torch.stack(
        [augment_scanner_effects(stack.flip([0] if rng.random() < 0.5 else []), rng) for stack in stacks]
    )
    return {"coarse": downsampled_stacks, "coarse_moved": torch.tensor(labels)}


def _sample_stack(pair: CtPair, phantoms: Tensor, rng: np.random.Generator) -> tuple[Tensor, float]:
    random_value = rng.random()
    if random_value < PHANTOM_PROBABILITY:
        # Phantoms change abruptly between modules, and must be labelled motion-free.
        modules = rng.integers(len(phantoms), size=2)
        return _downsample_slices(phantoms[np.where(np.array(NEIGHBOUR_OFFSETS) > rng.integers(-3, 3), *modules)]), 0.0
    # Simulate thicker slices, wider or uneven slice spacing, and single-slice scans.
    z_positions = rng.integers(len(pair.is_moved)) + np.array(NEIGHBOUR_OFFSETS) * rng.choice(
        [0, 1, 2], p=[0.04, 0.8, 0.16]
    )
    thickness = rng.uniform(0.4, 1.1) if rng.random() < 0.4 else 0.1
    z_positions = (z_positions + rng.uniform(-0.4, 0.4, len(z_positions)) * (rng.random() < 0.5)).clip(
        0, len(pair.is_moved) - 1
    )
    weights = torch.softmax(
        -(torch.tensor((np.arange(len(pair.is_moved)) - z_positions[:, None]) / thickness) ** 2) / 2, 1
    )
    is_used = weights.amax(0) > 0.01
    weights = F.normalize(weights[:, is_used].float(), p=1)
    is_motion_free = random_value < PHANTOM_PROBABILITY + MOTION_FREE_PROBABILITY
    label = (
        0.0
        if is_motion_free
        else min(1.0, float(weights[NEIGHBOUR_OFFSETS.index(0)] @ pair.is_moved[is_used].float()) * 2)
    )
    return torch.tensordot(
        weights, _downsample_slices((pair.motion_free if is_motion_free else pair.motion_corrupted)[is_used]), 1
    ), label


def _downsample_slices(slices: Tensor) -> Tensor:
    return F.avg_pool2d(slices.float().clamp_(min=AIR_HU), 2)


def augment_scanner_effects(hu: Tensor, rng: np.random.Generator) -> Tensor:
    """Randomise sharpness, noise, field of view and orientation, so that only motion predicts the label."""
    hu += (hu - blur_slices(hu, 0.7)) * rng.uniform(-0.6, 0.4)
    hu += sample_white_noise(rng, hu.shape) * rng.exponential(1.5) + rng.normal(0, 4)
    if rng.random() < 0.4:
        centred_axis = 2 * torch.arange(SIZE // 2) - SIZE / 2
        hu.masked_fill_(torch.hypot(centred_axis, centred_axis[:, None]) > rng.uniform(105, 135), AIR_HU)
    hu = hu.clamp_(min=AIR_HU).flip([axis for axis in (1, 2) if rng.random() < 0.5])
    return hu.mT if rng.random() < 0.25 else hu
