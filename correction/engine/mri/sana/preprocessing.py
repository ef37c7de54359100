"""The paper's preprocessing and its inverse. Slices are (slices, rows, columns), with bright tissue near 1."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.tiling import blend_tiles, build_overlapping_tiles

# Added before the square root, whose slope is otherwise infinite at zero intensity.
COMPANDING_OFFSET = 0.01


def crop_centre(slices: Tensor, size: int) -> Tensor:
    """Resize `slices` so that the shorter side is `size`, crop the central square, and scale it to [-1, 1]."""
    slices = _resize_shorter_side(slices, size)
    top, left = ((side - size) // 2 for side in slices.shape[1:])
    return 2 * slices[:, top : top + size, left : left + size] - 1


def sample_crop(images: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """Return a random `size`×`size` crop of the last two axes. An axis shorter than `size` is kept whole."""
    top, left = (rng.integers(max(side - size, 0) + 1) for side in images.shape[-2:])
    return images[..., top : top + size, left : left + size]


def compand_intensity(images: Tensor) -> Tensor:
    """Map `images` in [-1, 1] to a square-root scale, which resolves the faint ghosts in air."""
    return 2 * ((images.clamp(min=-1) + 1) / 2 + COMPANDING_OFFSET).sqrt() - 1


def expand_intensity(levels: Tensor) -> Tensor:
    root = (levels + 1) / 2
    return 2 * (root * root.abs() - COMPANDING_OFFSET) - 1


def apply_to_square_tiles(slices: Tensor, size: int, process: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `process` to `size`×`size` tiles in [-1, 1], and return the result on the grid and scale of `slices`.

    The tiles overlap and cover the slice, because a centre crop would leave the ends of a non-square slice uncorrected.
    """
    if slices.shape[2] > slices.shape[1]:
        return apply_to_square_tiles(slices.mT, size, lambda squares: process(squares.mT).mT).mT
    resized_slices = 2 * _resize_shorter_side(slices, size) - 1
    tiles = build_overlapping_tiles(resized_slices.shape[1], size)
    rows = blend_tiles(tiles, lambda tile_index: process(resized_slices[:, tiles[tile_index]]).transpose(0, 1))
    return _resize_slices((torch.cat([part for _, part in rows]).transpose(0, 1) + 1) / 2, slices.shape[1:])


def _resize_shorter_side(slices: Tensor, size: int) -> Tensor:
    return _resize_slices(slices, [round(side * size / min(slices.shape[1:])) for side in slices.shape[1:]])


def _resize_slices(slices: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(slices[:, None], tuple(shape), mode="bicubic", antialias=True)[:, 0]
