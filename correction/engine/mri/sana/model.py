"""SANA-I2I: text-free conditional flow matching in the latent space of a deep-compression autoencoder."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.devices import use_mixed_precision
from correction.engine.core.edm import SeededNoise
from correction.engine.core.model import SamplingOptions
from correction.engine.core.optimizers import create_muon_and_adam
from correction.engine.core.recipe import TrainerConfig
from correction.engine.mri.sana import network
from correction.engine.mri.sana.autoencoder import LatentModel
from correction.engine.mri.sana.network import TIMESTEPS, Architecture
from correction.engine.mri.sana.preprocessing import sample_crop
from readerstudy.common.errors import InputError

CONDITION_DROPOUT_PROBABILITY = 0.1
SMALL_LATENT_CROP_SIZE = 16


class SanaModel(LatentModel):
    """In variant "primary", guidance drops the condition and keeps the control branch; in "bis", it drops both.

    If the architecture has a `residual_std`, the denoiser is preconditioned as in Karras et al. (2022), for a Gaussian
    prior of that standard deviation around the source latent. It then need not learn to copy the source.
    A `sampling_shift` above `flow_shift` ends a few solver steps at more noise, so their result is nearer the mean.
    """

    default_width = 64
    default_steps = 5
    learning_rate = 1e-4
    batch_size = 16
    supports_guidance = True
    trainer_config = TrainerConfig(warm_up_steps=30, has_decay=False, max_gradient_norm=0.1)

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.flow_shift, self.residual_std = architecture["flow_shift"], architecture.get("residual_std")
        self.sampling_shift: float = architecture.get("sampling_shift") or self.flow_shift
        self.drops_control = architecture["variant"] == "bis"
        self.autoencoder.requires_grad_(False)
        self.denoiser = network.Denoiser(architecture["transformer"])
        token_size = self.autoencoder.spatial_compression_ratio * self.denoiser.transformer.config.patch_size
        if self.size % token_size:
            raise InputError(f"The size must be a multiple of {token_size}, not {self.size}.")
        if self.pretrained:
            self.denoiser.transformer.enable_gradient_checkpointing()
            self.denoiser.control.enable_gradient_checkpointing()
        else:
            # The paper's learning rate and batch size are for fine-tuning a large pretrained network.
            self.learning_rate, self.batch_size, self.trainer_config = 5e-3, 4, TrainerConfig()
            torch.nn.init.zeros_(self.denoiser.transformer.proj_out.weight)
            torch.nn.init.zeros_(self.denoiser.transformer.proj_out.bias)

    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        if not self.pretrained:
            return create_muon_and_adam(self.denoiser, learning_rate, include_linear=True)
        from pytorch_optimizer import CAME

        return [CAME(self.denoiser.parameters(), learning_rate, (0.9, 0.999, 0.9999), weight_decay=0, foreach=False)]

    @torch.no_grad()
    def build_pool_entry(self, group: Sequence[Tensor], device: torch.device) -> Tensor:
        """Return the (slices, 2, channels, rows, columns) latents of the images from `prepare_example`."""
        with use_mixed_precision(device):
            return self.encode_images(torch.cat(list(group)).flatten(0, 1).to(device)).unflatten(0, (-1, 2))

    def sample_batch(self, pool: Sequence[Tensor], batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        pairs = [pool[index][rng.integers(len(pool[index]))] for index in rng.integers(len(pool), size=batch_size)]
        if not self.pretrained:
            pairs = [sample_crop(pair, SMALL_LATENT_CROP_SIZE, rng) for pair in pairs]
        target, source = torch.stack(pairs).unbind(1)
        return {"target": target, "source": source}

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the flow matching loss. t (0 for the image, 1 for noise) is logit-normal, shifted by `flow_shift`."""
        target = batch["target"]
        t = torch.randn(len(target), device=target.device).sigmoid()
        t = self.flow_shift * t / (1 + (self.flow_shift - 1) * t)
        noise, condition_mask = torch.randn_like(target), (torch.rand_like(t) >= CONDITION_DROPOUT_PROBABILITY).float()
        velocity = self._predict_velocity(
            target.lerp(noise, t.view(-1, 1, 1, 1)), t * TIMESTEPS, batch["source"], condition_mask
        )
        return {"flow": ((velocity - (noise - target)) / self._get_prior_std(condition_mask)).square().mean()}

    def _get_control_mask(self, condition_mask: Tensor) -> Tensor:
        return condition_mask if self.drops_control else torch.ones_like(condition_mask)

    def _get_prior_std(self, condition_mask: Tensor) -> Tensor:
        """Return `residual_std` for each sample whose source is given, and 1 for the rest, as (batch, 1, 1, 1)."""
        return 1 + ((self.residual_std or 1) - 1) * self._get_control_mask(condition_mask).view(-1, 1, 1, 1)

    def _predict_velocity(self, x: Tensor, timestep: Tensor, source: Tensor, condition_mask: Tensor) -> Tensor:
        control_mask = self._get_control_mask(condition_mask)
        if self.residual_std is None:
            return self.denoiser(x, timestep, source, condition_mask, control_mask)
        t = timestep.view(-1, 1, 1, 1) / TIMESTEPS
        prior_mean, prior_std = source * control_mask.view(-1, 1, 1, 1), self._get_prior_std(condition_mask)
        variance = ((1 - t) * prior_std).square() + t.square()
        score = (x - (1 - t) * prior_mean) / variance
        expected_noise, expected_latent = t * score, prior_mean + (1 - t) * prior_std.square() * score
        residual = self.denoiser(expected_latent, timestep, source, condition_mask, control_mask)
        return expected_noise - expected_latent + prior_std * variance.rsqrt() * residual

    def _process_images(self, images: Tensor, indices: np.ndarray, sampling: SamplingOptions) -> Tensor:
        solver = network.create_solver(self.sampling_shift, sampling.steps, images.device)
        guidance_weights = {1.0: sampling.guidance, 0.0: 1 - sampling.guidance}
        with use_mixed_precision(images.device):
            source = self.encode_images(images)
            x = SeededNoise(sampling.seed, indices.tolist(), source.shape[1:], images.device)()
            for timestep in solver.timesteps:
                velocity = sum(
                    weight
                    * self._predict_velocity(x, timestep.expand(len(x)), source, x.new_full((len(x),), condition_mask))
                    for condition_mask, weight in guidance_weights.items()
                    if weight
                )
                x = solver.step(velocity, timestep, x).prev_sample
            return self.decode_latents(x)


def load_pretrained_model(source: str, **overrides: object) -> tuple[SanaModel, Architecture]:
    """Load Sana's weights from `source`, with a zero-output control branch copied from its first blocks."""
    architecture, autoencoder_weights, transformer_weights = network.load_pretrained_weights(source)
    architecture |= overrides
    model = SanaModel(architecture)
    model.autoencoder.load_state_dict(autoencoder_weights)
    model.denoiser.transformer.load_state_dict(transformer_weights)
    model.denoiser.init_control_from_transformer()
    return model, architecture
