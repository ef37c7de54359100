import zlib

import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from readerstudy.reading import transport
from tests.factories import make_head_volume
from tests.frames import decode_volume, iter_frames


def encode_volumes(*arms):
    return [b"".join(transport.read_verified_chunks(record)) for record in transport.pack_volumes(arms)]


@given(arrays(np.int16, array_shapes(min_dims=3, max_dims=3)))
def test_voxels_round_trip_exactly_in_any_memory_order(voxels):
    for content in encode_volumes(voxels, np.asfortranarray(voxels)):
        assert np.array_equal(decode_volume(content, *voxels.shape[1:]), voxels)


def test_slices_are_compressed_and_ordered_outwards_from_the_initial_slice():
    voxels = make_head_volume(shape=(6, 128, 128)).voxels
    [content] = encode_volumes(voxels)
    assert [index for index, *_ in iter_frames(content)] == [3, 2, 4, 1, 5, 0]
    assert len(content) < voxels.nbytes / 3


def test_smooth_and_noisy_arms_have_equal_frame_lengths_and_are_incompressible():
    noisy_voxels = np.random.default_rng(0).normal(30, 50, (4, 128, 128)).astype(np.int16)
    contents = encode_volumes(noisy_voxels, np.full_like(noisy_voxels, 30))
    frame_lengths = [(len(data), len(frame)) for content in contents for _, data, frame in iter_frames(content)]
    [length] = {length for _, length in frame_lengths}
    assert max(frame_lengths)[0] + transport.FRAME_HEADER.size < length
    assert all(len(zlib.compress(content)) > 0.99 * len(content) for content in contents)
