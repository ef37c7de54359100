"""The diffusion formulation of Karras et al. (2022), in their notation. The slab and paper models use it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# F(c_in · x, c_noise), with its conditioning inputs already bound.
Network = Callable[[Tensor, Tensor], Tensor]


class SeededNoise:
    """One noise generator per sample of a batch, so that the result is independent of batching and device."""

    def __init__(self, seed: int, sample_ids: Sequence[int], shape: Sequence[int], device: torch.device) -> None:
        states = [np.random.SeedSequence([seed, sample_id]).generate_state(1)[0] for sample_id in sample_ids]
        self.generators = [torch.Generator().manual_seed(int(state)) for state in states]
        self.shape, self.device = tuple(shape), device

    def __call__(self) -> Tensor:
        return torch.stack([torch.randn(self.shape, generator=generator) for generator in self.generators]).to(
            self.device
        )


@dataclass(frozen=True)
class Edm:
    """The defaults are those of the published CT model."""

    sigma_min: float = 0.002
    sigma_max: float = 80.0
    sigma_data: float = 0.5
    rho: float = 7.0
    p_mean: float = -1.2
    p_std: float = 1.2
    s_churn: float = 80.0
    s_tmin: float = 0.05
    s_tmax: float = 50.0
    s_noise: float = 1.003
    heun: bool = True

    def denoise(self, network: Network, x: Tensor, sigma: Tensor) -> Tensor:
        """Return D(x; σ). `sigma` has one value per sample."""
        broadcast_sigma = sigma.view(-1, *[1] * (x.ndim - 1))
        c_in = (broadcast_sigma**2 + self.sigma_data**2).rsqrt()
        c_skip, c_out = (self.sigma_data * c_in) ** 2, broadcast_sigma * self.sigma_data * c_in
        return c_skip * x + c_out * network(c_in * x, sigma.log() / 4).float()

    def compute_loss(self, network: Network, clean: Tensor) -> Tensor:
        # Stratified noise levels have the same distribution as independent ones, but give a less noisy gradient.
        quantiles = (torch.randperm(len(clean)) + torch.rand(len(clean))) / len(clean)
        sigma = (torch.special.ndtri(quantiles.clamp(1e-6, 1 - 1e-6)) * self.p_std + self.p_mean).exp().to(clean.device)
        noisy_images = clean + torch.randn_like(clean) * sigma.view(-1, *[1] * (clean.ndim - 1))
        weight = (sigma**2 + self.sigma_data**2) / (sigma * self.sigma_data) ** 2
        return (weight * (self.denoise(network, noisy_images, sigma) - clean).square().flatten(1).mean(1)).mean()

    def compute_sigmas(self, step_count: int) -> list[float]:
        roots = np.linspace(self.sigma_max ** (1 / self.rho), self.sigma_min ** (1 / self.rho), step_count)
        return [*(roots**self.rho).tolist(), 0.0]

    def generate_samples(
        self,
        network: Network,
        sample_noise: Callable[[], Tensor],
        step_count: int,
        on_step: Callable[[int], None] | None = None,
    ) -> Tensor:
        """Run Algorithm 2 of Karras et al. If `heun` is false, omit its second-order correction."""

        def compute_derivative(x: Tensor, t: float) -> Tensor:
            return (x - self.denoise(network, x, x.new_full((len(x),), t))) / t

        t = self.compute_sigmas(step_count)
        x = sample_noise() * t[0]
        for i in range(step_count):
            gamma = min(self.s_churn / step_count, math.sqrt(2) - 1) if self.s_tmin <= t[i] <= self.s_tmax else 0
            t_hat = t[i] * (1 + gamma)
            if gamma:
                x = x + math.sqrt(t_hat**2 - t[i] ** 2) * self.s_noise * sample_noise()
            d = compute_derivative(x, t_hat)
            if self.heun and t[i + 1] > 0:
                d = (d + compute_derivative(x + (t[i + 1] - t_hat) * d, t[i + 1])) / 2
            x = x + (t[i + 1] - t_hat) * d
            if on_step:
                on_step(i + 1)
        return x
