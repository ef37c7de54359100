"""Searches a home directory for planted values."""

import zlib

GZIP_MAGIC = b"\x1f\x8b\x08"


def iterate_contents(path):
    """Yield the bytes of `path`, and as much as can be decompressed of each gzip stream in it."""
    content = path.read_bytes()
    yield content
    offset = -1
    while (offset := content.find(GZIP_MAGIC, offset + 1)) >= 0:
        decompressor, parts = zlib.decompressobj(wbits=31), []
        try:
            for start in range(offset, min(len(content), offset + 2**16), 64):
                parts.append(decompressor.decompress(content[start : start + 64]))
        except zlib.error:
            pass  # A blob that spans database pages is interrupted by page headers.
        yield b"".join(parts)


def find_planted_values(home, values_by_name):
    """Return the names of the values that occur in the name or content of any file under `home`."""
    paths = [path for path in home.rglob("*") if path.is_file()]
    contents = [content for path in paths for content in (path.name.encode(), *iterate_contents(path))]
    encoded_values = {
        name: value.encode() if isinstance(value, str) else value for name, value in values_by_name.items()
    }
    return {name for name, value in encoded_values.items() if any(value in content for content in contents)}
