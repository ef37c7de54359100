"""The latent space of SANA-I2I, and the training of an autoencoder for the small preset."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.model import SamplingOptions
from correction.engine.core.optimizers import create_muon_and_adam
from correction.engine.core.similarity import compute_ssim
from correction.engine.core.tiling import split_into_chunks
from correction.engine.mri.model import MriModel
from correction.engine.mri.sana import network
from correction.engine.mri.sana.network import Architecture
from correction.engine.mri.sana.preprocessing import (
    apply_to_square_tiles,
    compand_intensity,
    crop_centre,
    expand_intensity,
    sample_crop,
)
from correction.engine.simulation.mri.pairs import MriPair

CROP_SIZE = 48
# Noise as large as the flow's errors makes the distance between latents track the difference between images.
MAX_LATENT_NOISE_STD = 0.3
L1_WEIGHT, LATENT_SCALE_WEIGHT, SSIM_STRIDE = 5, 2, 3


class LatentModel(MriModel):
    """Base class of models that process `size`×`size` images in [-1, 1] through a deep-compression autoencoder."""

    def __init__(self, architecture: Architecture) -> None:
        torch.nn.Module.__init__(self)
        self.size, self.is_companded = architecture["size"], architecture.get("companded", False)
        self.pretrained = architecture["pretrained"]
        self.autoencoder = network.build_autoencoder(architecture["autoencoder"])

    def get_tile_size(self, device: torch.device) -> int:
        return 16 if device.type == "cuda" or not self.pretrained else 1

    def prepare_example(self, pair: MriPair, rng: np.random.Generator) -> Tensor:
        """Return (slices, 2, size, size) motion-free and corrupted images, each pair transposed with p = 0.5."""
        # A model that trains on enlarged images from scratch learns to remove all fine detail as an artifact.
        size = self.size if self.pretrained else min(self.size, *pair.motion_free.shape[1:])
        slice_pairs = torch.stack(
            [crop_centre(images, size) for images in (pair.motion_free, pair.motion_corrupted)], dim=1
        )
        return torch.stack([slice_pair.mT if rng.random() < 0.5 else slice_pair for slice_pair in slice_pairs])

    def encode_images(self, images: Tensor) -> Tensor:
        """Encode (batch, rows, columns) `images` in [-1, 1], repeated over the autoencoder's input channels."""
        levels = compand_intensity(images) if self.is_companded else images
        channels = levels[:, None].expand(-1, self.autoencoder.config.in_channels, -1, -1)
        return self.autoencoder.encode(channels).latent.float() * self.autoencoder.config.scaling_factor

    def decode_latents(self, latents: Tensor) -> Tensor:
        levels = self.autoencoder.decode(latents / self.autoencoder.config.scaling_factor).sample.float().mean(1)
        return expand_intensity(levels) if self.is_companded else levels

    def correct_slices(self, slices: Tensor, sampling: SamplingOptions) -> Iterator[tuple[np.ndarray, Tensor]]:
        for indices in split_into_chunks(np.arange(len(slices)), sampling.tile_size):
            process = partial(self._process_images, indices=indices, sampling=sampling)
            yield indices, apply_to_square_tiles(slices[indices], self.size, process)
            sampling.progress((indices[-1] + 1) / len(slices))

    @abstractmethod
    def _process_images(self, images: Tensor, indices: np.ndarray, sampling: SamplingOptions) -> Tensor:
        """Return the output for `images`, which are square tiles of the slices `indices`."""


class AutoencoderModel(LatentModel):
    """Reconstructs its input. Its SSIM on motion-free scans bounds that of a SANA-I2I with this autoencoder."""

    learning_rate = 4e-3
    batch_size = 6

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.autoencoder.to(memory_format=torch.channels_last)
        # Each residual branch ends in a normalisation, whose unit gain would initially mask the signal.
        for name, parameter in self.autoencoder.named_parameters():
            if name.endswith(".norm.weight"):
                torch.nn.init.zeros_(parameter)

    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        return create_muon_and_adam(self, learning_rate)

    def sample_batch(self, pool: Sequence[Tensor], batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        stacks = [pool[index].flatten(0, 1) for index in rng.integers(len(pool), size=batch_size)]
        crops = [sample_crop(stack[rng.integers(len(stack))], CROP_SIZE, rng) for stack in stacks]
        return {"images": torch.stack(crops)}

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        images = batch["images"]
        latents = self.encode_images(images)
        noise_std = MAX_LATENT_NOISE_STD * torch.rand_like(latents[:, :1, :1, :1])
        reconstruction = self.decode_latents(latents + noise_std * torch.randn_like(latents))
        return {
            "l1": L1_WEIGHT * (reconstruction - images).abs().mean() / 2,
            "ssim": 1 - compute_ssim((reconstruction + 1) / 2, (images + 1) / 2, SSIM_STRIDE).mean(),
            "latent_scale": LATENT_SCALE_WEIGHT * (latents.square().mean().sqrt() - 1).square(),
        }

    def _process_images(self, images: Tensor, indices: np.ndarray, sampling: SamplingOptions) -> Tensor:
        return self.decode_latents(self.encode_images(images))
