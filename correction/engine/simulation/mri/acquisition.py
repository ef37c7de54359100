"""Scanner effects that a model must preserve: bias field, blur, ringing, noise and masked margins."""

import math

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.shapes import blur_slices, compute_soft_mask, sample_smooth_noise, sample_white_noise


def apply_scanner_effects(stack: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply random scanner effects to `stack`, (slices, size, size) with bright tissue near 1."""
    slice_count, size, _ = stack.shape
    frequency = 2 * torch.fft.fftfreq(size).abs()

    def sample_field(scale: float) -> Tensor:
        return sample_smooth_noise(rng, (1, size, size), 1, scale)[0]

    def sample_passband() -> Tensor:
        cutoff = 1.1 if rng.random() < 0.5 else rng.uniform(0.55, 1)
        return (-rng.uniform(0, 0.7) * frequency.square()).exp() * compute_soft_mask(
            frequency - cutoff, rng.uniform(0.01, 0.3)
        )

    def sample_echo_decay(max_decay: float) -> Tensor:
        """Return a filter for T2 decay over a long echo train, which blurs one axis with a long-tailed kernel."""
        undecayed_fraction = 1 - rng.uniform(0, max_decay)
        return (
            undecayed_fraction
            + (1 - undecayed_fraction) * (-frequency / math.exp(rng.uniform(math.log(0.06), math.log(0.8)))).exp()
        )

    gains = torch.from_numpy(rng.normal(1, rng.uniform(0, 0.04), (slice_count, 1, 1))).float()
    biased_stack = stack * gains * (sample_field(size / 2.5) * rng.uniform(0.05, 0.35)).exp()
    # Fat and muscle have a shorter T2 than fluid.
    short_t2_signal = biased_stack * (sample_field(size / 3) * 2 + 1).sigmoid()
    spectrum = torch.fft.fft2(short_t2_signal) * sample_echo_decay(1) + torch.fft.fft2(
        biased_stack - short_t2_signal
    ) * sample_echo_decay(0.5)
    noise_std = (
        math.exp(rng.uniform(math.log(0.002), math.log(0.025))) * (sample_field(size / 3) * rng.uniform(0, 0.6)).exp()
    )
    noise = torch.view_as_complex(sample_white_noise(rng, (slice_count, size, size, 2))) * noise_std
    image = torch.fft.ifft2((spectrum + torch.fft.fft2(noise)) * (sample_passband()[:, None] * sample_passband()))
    # Sum-of-squares coil combination causes a nonzero noise floor in the background.
    magnitude = (
        image.real.square() + image.imag.square() + noise_std.square() * rng.choice([0, rng.uniform(0, 3)])
    ).sqrt()
    if rng.random() < 0.35:
        axis = torch.linspace(-1, 1, size)
        magnitude *= axis[:, None].abs() ** 6 + axis.abs() ** 6 + 0.15 * sample_field(size / 2) < rng.uniform(0.7, 1.6)
    return magnitude.mT.contiguous() if rng.random() < 0.5 else magnitude


def apply_surface_coil_effects(stack: Tensor, rng: np.random.Generator) -> Tensor:
    """Shade `stack` and its noise strongly, and darken its background as a vendor's filter does."""
    size = stack.shape[-1]
    shaded_stack = stack * (sample_smooth_noise(rng, (1, size, size), 1, size / 3) * rng.uniform(0, 0.7)).exp()
    return shaded_stack.square() / (shaded_stack + rng.uniform(1e-4, 0.03))


def sharpen_slices(stack: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply a random unsharp mask to the square root of `stack`, which limits the undershoot in dark regions."""
    roots = stack.sqrt()
    return (roots + rng.uniform(0.5, 2.5) * (roots - blur_slices(roots, rng.uniform(1, 3)))).clamp_(min=0).square_()
