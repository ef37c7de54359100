"""Processing a volume in tiles of a few slices."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from readerstudy.common.errors import InputError

Result = TypeVar("Result")


def split_into_chunks(indices: np.ndarray, chunk_size: int) -> list[np.ndarray]:
    return [indices[start : start + chunk_size] for start in range(0, len(indices), chunk_size)]


class SlidingWindowReader:
    """Reads slices with their neighbours, in increasing order. Each slice is read once and evicted after use."""

    def __init__(
        self,
        slice_count: int,
        stride: int,
        neighbour_offsets: Sequence[int],
        read_slices: Callable[[np.ndarray], Tensor],
    ) -> None:
        self.last_index, self.offsets, self.read_slices = (
            slice_count - 1,
            stride * np.array(neighbour_offsets),
            read_slices,
        )
        self.cache: dict[int, Tensor] = {}

    def read_windows(self, centre_indices: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Return (len(centre_indices), neighbours, rows, columns) windows and their indices, clamped to the stack."""
        indices = (centre_indices[:, None] + self.offsets).clip(0, self.last_index)
        self.cache = {index: image for index, image in self.cache.items() if index >= indices.min()}
        if len(missing_indices := np.setdiff1d(indices, list(self.cache))):
            self.cache.update(zip(missing_indices.tolist(), self.read_slices(missing_indices), strict=True))
        images = torch.stack([self.cache[index] for index in indices.ravel().tolist()])
        return images.unflatten(0, indices.shape), indices


def build_overlapping_tiles(slice_count: int, tile_size: int) -> list[np.ndarray]:
    """Return index arrays of length `tile_size` that cover `slice_count` slices and overlap by at least half."""
    last_start = max(slice_count - tile_size, 0)
    starts = np.linspace(0, last_start, math.ceil(last_start / math.ceil(tile_size / 2)) + 1).round().astype(int)
    return [np.arange(start, min(start + tile_size, slice_count)) for start in starts]


def blend_tiles(tiles: list[np.ndarray], process_tile: Callable[[int], Tensor]) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Blend the outputs of `process_tile(tile_index)` linearly, and yield (indices, slices) once they are final."""
    sums: dict[int, Tensor] = {}
    weights: dict[int, float] = {}
    for tile_index, tile in enumerate(tiles):
        for offset, (index, image) in enumerate(zip(tile.tolist(), process_tile(tile_index), strict=True)):
            weight = min(offset + 1, len(tile) - offset)
            sums[index] = image * weight + sums.get(index, 0)
            weights[index] = weight + weights.get(index, 0)
        final_indices = tile if tile_index == len(tiles) - 1 else tile[tile < tiles[tile_index + 1][0]]
        yield final_indices, torch.stack([sums.pop(index) / weights.pop(index) for index in final_indices.tolist()])


def retry_with_smaller_tiles(function: Callable[[int], Result], tile_size: int) -> Result:
    """Call `function(tile_size)`, and retry with half the tile size after each GPU out-of-memory error."""
    while tile_size:
        try:
            return function(tile_size)
        except torch.OutOfMemoryError:
            tile_size //= 2
        # Free the cache outside the except block, whose traceback references the failed attempt's tensors.
        torch.cuda.empty_cache()
    raise InputError("The GPU has too little free memory for even one slice. Free some, or use the CPU.")
