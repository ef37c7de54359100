"""Decoding of the volume transport format, equivalent to the viewer's."""

import zlib

import numpy as np

from readerstudy.reading.transport import FRAME_HEADER


def iter_frames(content):
    """Yield (slice index, compressed data, complete frame with header and padding) for each frame in `content`."""
    offset = 0
    while offset < len(content):
        index, length, padded_length = FRAME_HEADER.unpack_from(content, offset)
        frame = content[offset : offset + FRAME_HEADER.size + padded_length]
        yield index, frame[FRAME_HEADER.size :][:length], frame
        offset += len(frame)


def decode_volume(content, rows, columns):
    slices = {}
    for index, data, _ in iter_frames(content):
        low_bytes, high_bytes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(2, rows, columns).astype(int)
        zigzag = low_bytes + 256 * high_bytes
        slices[index] = np.where(zigzag % 2, -(zigzag + 1) // 2, zigzag // 2).cumsum(0).cumsum(1).astype(np.int16)
    return np.stack([slices[index] for index in range(len(slices))])
