"""Finds the scan pairs that the correction benchmarks score."""

from collections.abc import Iterator
from pathlib import Path


def find_pair_paths(pairs_directory: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the paths NAME_still.nii.gz and NAME_motionK.nii.gz of each pair in `pairs_directory`."""
    for path in sorted(pairs_directory.glob("*_motion*.nii.gz")):
        yield path.with_name(path.name.rpartition("_motion")[0] + "_still.nii.gz"), path
