"""NRRD output for tilted scans. ITK, and thus 3D Slicer, rejects a sheared grid in NIfTI but supports it in NRRD."""

from pathlib import Path

import numpy as np
from isal import igzip

from imaging.volume import Volume


def write_nrrd(volume: Volume, path: Path) -> None:
    """Write `volume`, which needs uniform slice spacing, with an LPS affine in millimetres and gzipped voxels."""
    type_name, dtype = ("short", "<i2") if volume.voxels.dtype == np.int16 else ("float", "<f4")
    *directions, origin = (f"({','.join(map(repr, column))})" for column in volume.affine[:3].T.tolist())
    header = {
        "type": type_name,
        "dimension": 3,
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, volume.voxels.shape[::-1])),
        "space directions": " ".join(directions),
        "space origin": origin,
        "kinds": "domain domain domain",
        "endian": "little",
        "encoding": "gzip",
    }
    with path.open("wb") as file:
        file.write("".join(["NRRD0004\n", *(f"{key}: {value}\n" for key, value in header.items()), "\n"]).encode())
        with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as stream:
            for pixels in volume.voxels:
                stream.write(pixels.astype(dtype, copy=False).tobytes())
