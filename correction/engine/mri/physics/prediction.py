"""Predicts k-space lines without reading them, so that a pose can be judged by how well it matches the prediction."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from correction.engine.mri.physics.kspace import KSpace

ITERATION_COUNT, STEP_SIZE, MOMENTUM = 12, 1.6, 0.7
# The gradient, per pixel, above which diffusion stops. It starts at twice this value.
EDGE_GRADIENT = 0.01
NEIGHBOUR_WEIGHT = 0.35
RING_WIDTH_CYCLES_PER_PIXEL = 0.04


def predict_lines(kspace: KSpace, image: Tensor, neighbours: Sequence[Tensor], is_unknown: Tensor) -> Tensor:
    """Return `image` with the lines `is_unknown` predicted from its other lines and from the adjacent slices.

    neighbours: none to two images. They must not depend on the unknown lines of `image`.
    """
    known_spectrum = kspace.to_spectrum(image) * ~is_unknown[:, None]
    squared_radii = kspace.line_frequencies[:, None].square() + kspace.readout_frequencies.square()
    preconditioner = is_unknown[:, None] * STEP_SIZE / (4 * math.pi**2 * (squared_radii + 1e-4))
    prediction = _diffuse_along_edges(kspace, kspace.to_image(known_spectrum), neighbours, preconditioner)
    if not neighbours:
        return prediction
    neighbour_spectrum = kspace.to_spectrum(torch.stack(list(neighbours)).mean(0))
    gains = _fit_ring_gains(kspace, known_spectrum, neighbour_spectrum, ~is_unknown, squared_radii)
    return prediction + kspace.to_image(NEIGHBOUR_WEIGHT * is_unknown[:, None] * gains * neighbour_spectrum)


def _diffuse_along_edges(kspace: KSpace, image: Tensor, neighbours: Sequence[Tensor], preconditioner: Tensor) -> Tensor:
    """Minimise an edge-preserving penalty over the frequencies at which `preconditioner` is not zero."""
    neighbour_structure = sum(
        _compute_structure_tensor(_compute_gradient(neighbour)) / len(neighbours) for neighbour in neighbours
    )
    velocity = torch.zeros_like(image)
    for iteration in range(ITERATION_COUNT):
        lookahead = image + MOMENTUM * velocity
        gradient = _compute_gradient(lookahead)
        if iteration % 2 == 0:
            edge_gradient = EDGE_GRADIENT * (2 - iteration / ITERATION_COUNT)
            structure = _compute_structure_tensor(gradient) + neighbour_structure
            readout_weight, mixed_weight, phase_weight = _compute_diffusion_tensor(structure / edge_gradient**2)
        penalty_gradient = _apply_gradient_adjoint(
            readout_weight * gradient[0] + mixed_weight * gradient[1],
            mixed_weight * gradient[0] + phase_weight * gradient[1],
        )
        next_image = lookahead - kspace.to_image(kspace.to_spectrum(penalty_gradient) * preconditioner)
        image, velocity = next_image, next_image - image
    return image


def _compute_gradient(images: Tensor) -> Tensor:
    """Return the readout and phase derivatives at the pixel corners, stacked on a new first axis."""
    diagonal, antidiagonal = images.roll((-1, -1), (-2, -1)) - images, images.roll(-1, -2) - images.roll(-1, -1)
    return torch.stack([diagonal + antidiagonal, diagonal - antidiagonal]) / 2


def _apply_gradient_adjoint(readout_flux: Tensor, phase_flux: Tensor) -> Tensor:
    diagonal, antidiagonal = (readout_flux + phase_flux) / 2, (readout_flux - phase_flux) / 2
    return diagonal.roll((1, 1), (0, 1)) - diagonal + antidiagonal.roll(1, 0) - antidiagonal.roll(1, 1)


def _compute_structure_tensor(gradient: Tensor) -> Tensor:
    """Return the three distinct entries of the gradient's outer product, averaged over 3×3 pixels."""
    products = torch.stack([gradient[0].square(), gradient[0] * gradient[1], gradient[1].square()])
    for axis in (-2, -1):
        products = products + products.roll(1, axis) + products.roll(-1, axis)
    return products / 9


def _compute_diffusion_tensor(structure: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the entries of a tensor with the eigenvectors of `structure` that is weakest across an edge."""
    mean, half_difference = (structure[0] + structure[2]) / 2, (structure[0] - structure[2]) / 2
    radius = (half_difference.square() + structure[1].square() + 1e-12).sqrt()
    across, along = 1 / (1 + mean + radius), (1 + (mean - radius).clamp(min=0)).rsqrt()
    isotropic, anisotropy = (across + along) / 2, (across - along) / (2 * radius)
    return isotropic + anisotropy * half_difference, anisotropy * structure[1], isotropic - anisotropy * half_difference


def _fit_ring_gains(
    kspace: KSpace, spectrum: Tensor, neighbour_spectrum: Tensor, is_known: Tensor, squared_radii: Tensor
) -> Tensor:
    """Regress `spectrum` on `neighbour_spectrum` over the known lines, in rings around the centre of k-space."""
    rings = (squared_radii.sqrt() / RING_WIDTH_CYCLES_PER_PIXEL).long()
    weights = squared_radii * (is_known & (kspace.line_frequencies > 0.01))[:, None]
    covariance, variance = (
        torch.bincount(rings.flatten(), ((values * neighbour_spectrum.conj()).real * weights).flatten())
        for values in (spectrum, neighbour_spectrum)
    )
    return (covariance / (variance + 1e-9)).clamp(0, 1)[rings]
