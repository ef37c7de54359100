"""The wire format of volumes for the viewer. Volumes are packed once at launch and streamed unchanged.

A packed volume is one frame per slice, ordered by distance from the first displayed slice. A frame is three
little-endian uint32 (slice index, data length, padded length), the data, and the padding. The data is a zlib stream of
the slice's differences along both axes, zigzag-coded as uint16: all the low bytes, then all the high bytes.
"""

import hashlib
import random
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from readerstudy.core import storage
from readerstudy.core.storage import Record

FORMAT = 1
FRAME_HEADER = struct.Struct("<III")
CHUNK_BYTES = 2**18
MAX_PADDING_FRACTION = 0.15


def get_first_slice_index(slice_count: int) -> int:
    return slice_count // 2


def _compress_slice(pixels: np.ndarray) -> bytes:
    zero = np.int16(0)
    differences = np.diff(np.diff(pixels, axis=0, prepend=zero), axis=1, prepend=zero)
    zigzag_codes = ((differences << 1) ^ (differences >> 15)).astype("<i2", order="C")
    # On noisy data, run-length encoding is faster and compresses better than the default match search.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return compressor.compress(zigzag_codes.view(np.uint8).reshape(-1, 2).T.tobytes()) + compressor.flush()


def pack_volumes(arms: Iterable[np.ndarray]) -> list[Record]:
    """Store a case's `arms`, each int16 (slices, rows, columns), and return one storage record per arm.

    All frames are padded to one length, so that sizes cannot reveal an arm. That length is known only after the last
    arm, so the compressed slices are spooled to a temporary file.
    """
    with tempfile.TemporaryFile() as spool:
        # `map` releases each arm before requesting the next; a loop variable would retain two in memory.
        spooled_arms = list(map(partial(_spool_slices, spool), arms))
        # A frame without padding would identify the noisiest arm. Computing the padding fraction requires every arm.
        seed = b"".join(slices[0].read_bytes(spool) for slices in spooled_arms)
        padding_fraction = MAX_PADDING_FRACTION * random.Random(seed).random()
        padded_length = round(
            max(spooled_slice.length for slices in spooled_arms for spooled_slice in slices) * (1 + padding_fraction)
        )
        return [_store_frames(partial(_build_frames, spool, slices, padded_length)) for slices in spooled_arms]


class _SpooledSlice(NamedTuple):
    slice_index: int
    offset: int
    length: int

    def read_bytes(self, spool: IO[bytes]) -> bytes:
        spool.seek(self.offset)
        return spool.read(self.length)


def _spool_slices(spool: IO[bytes], voxels: np.ndarray) -> list[_SpooledSlice]:
    slice_order = sorted(range(len(voxels)), key=lambda index: abs(index - get_first_slice_index(len(voxels))))
    return [_SpooledSlice(index, spool.tell(), spool.write(_compress_slice(voxels[index]))) for index in slice_order]


def _build_frames(spool: IO[bytes], slices: list[_SpooledSlice], padded_length: int) -> Iterator[bytes]:
    # Random padding cannot be removed by a compressing proxy. The seed must not depend on the arm's identity.
    padding_rng = random.Random(slices[0].read_bytes(spool))
    for spooled_slice in slices:
        header = FRAME_HEADER.pack(spooled_slice.slice_index, spooled_slice.length, padded_length)
        yield header + spooled_slice.read_bytes(spool) + padding_rng.randbytes(padded_length - spooled_slice.length)


def _store_frames(build_frames: Callable[[], Iterator[bytes]]) -> Record:
    """Write the frames and return their record. `build_frames` is called twice, because the hash is the file name."""
    digest, size, checksum = hashlib.sha256(), 0, 0
    for frame in build_frames():
        digest.update(frame)
        size, checksum = size + len(frame), crc32(frame, checksum)
    record = {"format": FORMAT, "sha256": digest.hexdigest(), "size": size, "crc32": checksum}
    with storage.write_volume_file(storage.get_frames_path(record)) as file:
        file.writelines(build_frames())
    return record


def _read_chunks(record: Record) -> Iterator[bytes]:
    with storage.get_frames_path(record).open("rb") as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def read_verified_chunks(record: Record) -> Iterator[bytes]:
    """Verify size and CRC-32, then return the chunks. Verifying before streaming allows an HTTP error response."""
    storage.check_format(record, FORMAT)
    size = checksum = 0
    try:
        for chunk in _read_chunks(record):
            size, checksum = size + len(chunk), crc32(chunk, checksum)
    except OSError as error:
        raise storage.report_damaged_image(storage.get_frames_path(record)) from error
    if (size, checksum) != (record["size"], record["crc32"]):
        raise storage.report_damaged_image(storage.get_frames_path(record))
    return _read_chunks(record)
