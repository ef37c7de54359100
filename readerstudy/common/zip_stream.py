"""Writes a zip file as a stream of chunks, so that memory does not depend on the size of its entries."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class ZipEntry:
    """`file` is seekable, and is read from its start."""

    name: str
    file: IO[bytes]


class _ChunkBuffer(io.RawIOBase):
    """An unseekable output, for which `zipfile` writes sizes after the data instead of rewriting headers."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self.chunks.append(bytes(data))
        return len(data)

    def drain_chunks(self) -> list[bytes]:
        chunks, self.chunks = self.chunks, []
        return [chunk for chunk in chunks if chunk]


def iter_zip_chunks(entries: Iterable[ZipEntry]) -> Iterator[bytes]:
    """Yield a zip file of `entries`. If `entries` raises, the central directory is omitted, so the file is invalid."""
    buffer = _ChunkBuffer()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for entry in entries:
            is_large = entry.file.seek(0, io.SEEK_END) > zipfile.ZIP64_LIMIT // 2
            entry.file.seek(0)
            zip_file.compresslevel = 0 if entry.name.endswith(".gz") else 1
            with zip_file.open(entry.name, "w", force_zip64=is_large) as member:
                while chunk := entry.file.read(CHUNK_BYTES):
                    member.write(chunk)
                    yield from buffer.drain_chunks()
    yield from buffer.drain_chunks()
