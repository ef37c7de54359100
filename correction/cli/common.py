"""Helpers for the correction commands. This module must not import torch, so that invalid arguments fail quickly."""

import tempfile
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tqdm import tqdm

from correction import registry
from correction.engine.core.model_card import BUNDLED_MODEL_PATHS
from correction.modalities import MODALITIES_BY_OPTION
from imaging.files import build_no_series_error, iter_series
from imaging.rendering import compute_window_presets, render_slice_png
from imaging.scan_results import LoadedSeries, SkippedSeries
from imaging.volume import Volume
from readerstudy.common.errors import InputError

Report = Callable[[str], None]
MONTAGE_SLICE_COUNT = 5


def build_int_parser(minimum: int) -> Callable[[str], int]:
    def parse_int(text: str) -> int:
        if int(text) < minimum:
            raise ArgumentTypeError(f"must be {minimum} or more, not {text}")
        return int(text)

    return parse_int


def build_float_parser(minimum: float, maximum: float) -> Callable[[str], float]:
    def parse_float(text: str) -> float:
        if not minimum <= float(text) <= maximum:
            raise ArgumentTypeError(f"must be from {minimum:g} to {maximum:g}, not {text}")
        return float(text)

    return parse_float


def add_seed_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=build_int_parser(0), default=0, help="the same seed gives the same result (default: 0)"
    )


def add_device_option(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU when there is one)")


def add_model_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", help="ct, mri, a model or ONNX file, or a model's sha256 (default: mri for MR DICOM, else ct)"
    )
    parser.add_argument(
        "--guidance", type=build_float_parser(0, 10), default=1.0, help="SANA-I2I's guidance scale (default: 1)"
    )
    parser.add_argument(
        "--steps", type=build_int_parser(1), help="iterations, or diffusion steps (default: the model's own)"
    )
    add_device_option(parser)
    add_seed_option(parser)


def add_modality_option(parser: ArgumentParser, default_description: str) -> None:
    parser.add_argument(
        "--modality", type=str.lower, choices=MODALITIES_BY_OPTION, help=f"(default: {default_description})"
    )


def find_model(name: str) -> Path:
    if name.lower() in BUNDLED_MODEL_PATHS:
        return BUNDLED_MODEL_PATHS[name.lower()]
    if Path(name).is_file():
        return Path(name)
    if len(name) == 64 and name.isalnum():
        return registry.get_model_path(name.lower())
    raise InputError(
        f"There is no model {name!r}: give {', '.join(BUNDLED_MODEL_PATHS)}, a model file, or a model's sha256."
    )


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback that updates a progress bar. The bar appears only on a terminal, after 1 s."""
    bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc=title, total=1.0, bar_format=bar_format, delay=1, disable=None, leave=False) as bar:

        def update_progress(fraction: float) -> None:
            bar.update(min(fraction, 1) - bar.n)

        yield update_progress


@contextmanager
def stage_output(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, and on success move its entries to `output_directory`.

    Raise InputError, and move nothing, if any of those entries already exists there.
    """
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory} is a file; the output is a folder.")
    existing_ancestor = next(
        ancestor
        for ancestor in [output_directory.absolute(), *output_directory.absolute().parents]
        if ancestor.exists()
    )
    with tempfile.TemporaryDirectory(dir=existing_ancestor, prefix=".writing-") as staging_directory:
        yield Path(staging_directory)
        entries = sorted(Path(staging_directory).iterdir())
        for entry in entries:
            check_path_unused(output_directory / entry.name)
        output_directory.mkdir(parents=True, exist_ok=True)
        for entry in entries:
            entry.replace(output_directory / entry.name)


def check_path_unused(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} already exists. Remove it, or write to another folder.")


def iterate_usable_series(path: Path, report: Report) -> Iterator[LoadedSeries]:
    """Yield each usable series under `path`, and `report` the skipped ones. Raise InputError if none is usable."""
    skip_reasons, has_series = [], False
    for result in iter_series(path):
        if isinstance(result, SkippedSeries):
            skip_reasons.append(str(result))
        else:
            has_series = True
            yield result
    if not has_series:
        raise build_no_series_error(path, skip_reasons)
    for reason in skip_reasons:
        report(f"Left out {reason}")


def render_comparison_png(motion_free: Volume, motion_corrupted: Volume, corrected: Volume) -> bytes:
    """Return a PNG of evenly spaced motion-corrupted slices. Its rows are input, corrected and motion-free."""
    moved_indices = np.flatnonzero((motion_free.voxels != motion_corrupted.voxels).any(axis=(1, 2)))
    displayed_indices = [
        indices[len(indices) // 2] for indices in np.array_split(moved_indices, MONTAGE_SLICE_COUNT) if len(indices)
    ] or [0]
    montage = np.block(
        [list(volume.voxels[displayed_indices]) for volume in (motion_corrupted, corrected, motion_free)]
    )
    return render_slice_png(montage, compute_window_presets(motion_free)[0], spacing=motion_free.spacing[1:])
