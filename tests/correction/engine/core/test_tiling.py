import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from correction.engine.core.tiling import blend_tiles, build_overlapping_tiles, retry_with_smaller_tiles
from readerstudy.common.errors import InputError


def test_fifty_slices_produce_the_paper_s_four_stacks():
    assert [(stack[0], len(stack)) for stack in build_overlapping_tiles(50, 20)] == [
        (0, 20),
        (10, 20),
        (20, 20),
        (30, 20),
    ]


@given(st.integers(1, 90), st.integers(1, 25))
def test_blending_yields_each_slice_once_with_its_own_value(count, size):
    stacks = build_overlapping_tiles(count, size)
    slice_indices, images = zip(*blend_tiles(stacks, lambda index: torch.tensor(stacks[index]).float()), strict=True)
    assert np.concatenate(slice_indices).tolist() == list(range(count))
    assert torch.allclose(torch.cat(images), torch.arange(count).float())


def build_memory_limited_function(max_tile_size):
    def process_tile(tile_size):
        if tile_size > max_tile_size:
            raise torch.OutOfMemoryError
        return tile_size

    return process_tile


def test_out_of_memory_falls_back_to_smaller_tiles():
    assert retry_with_smaller_tiles(build_memory_limited_function(7), 20) == 5


def test_out_of_memory_for_one_slice_raises_an_input_error():
    with pytest.raises(InputError, match="too little free memory"):
        retry_with_smaller_tiles(build_memory_limited_function(0), 20)
