"""Filters on images of HU + 1000 at 1 mm, shared by the motion fit and the solver."""

import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.shapes import SIZE
from correction.engine.simulation.ct.radon import get_centred_axis

# Scanners clip values below air, so a pixel at or below this level is only an upper bound on the true value.
CLIP_LEVEL = 0.5
ANTIALIAS_PIXELS = 0.65


def compute_gradient_magnitude(images: Tensor) -> Tensor:
    return torch.hypot(*torch.gradient(images, dim=(-2, -1)))


def downsample_images(images: Tensor, size: int) -> Tensor:
    if size == SIZE:
        return images
    distance = get_centred_axis(size, images.device)[:, None] - get_centred_axis(SIZE, images.device) * (size / SIZE)
    weights = F.normalize(F.threshold((-(distance / ANTIALIAS_PIXELS).square() / 2).exp(), 1e-6, 0), p=1)
    return weights @ images @ weights.T
